/** Velero changes an object's own namespace, and none that its spec names. These rules have it change those too. */
import { Functions, Packages, WatchTriggers } from "../../../api/kinds.ts";
import { GROUP, Label } from "../../../api/names.ts";
import type { Kind } from "../../../kube/objects.ts";

/** A rule cannot loop, so there is one for each place in a list, up to this many. */
export const LONGEST_LIST = 32;

const inList = (field: string) =>
  Array.from({ length: LONGEST_LIST }, (_, i) => `/spec/${field}/${i}/namespace`);

const REFERENCES: [Kind, string[]][] = [
  [
    Functions,
    [
      "/spec/environment/namespace",
      "/spec/package/packageref/namespace",
      ...inList("secrets"),
      ...inList("configmaps"),
    ],
  ],
  [Packages, ["/spec/environment/namespace"]],
  [WatchTriggers, ["/spec/namespace"]],
];

export function resourceModifiers(from: string, to: string) {
  // Quoted, or Velero would take a namespace such as 2024 for a number.
  const [before, after] = [from, to].map((name) => JSON.stringify(name));
  const references = REFERENCES.flatMap(([{ plural }, paths]) =>
    paths.map((path) => ({
      conditions: {
        groupResource: `${plural}.${GROUP}`,
        namespaces: [from],
        matches: [{ path, value: before }],
      },
      patches: [{ operation: "replace", path, value: after }],
    })),
  );
  // The new tenant gets pools of its own, which would not adopt these.
  const pools = {
    conditions: {
      groupResource: "replicasets.apps",
      namespaces: [from],
      labelSelector: { matchLabels: { [Label.executorType]: "poolmgr" } },
    },
    patches: [{ operation: "replace", path: "/spec/replicas", value: "0" }],
  };
  return { version: "v1", resourceModifierRules: [...references, pools] };
}
