/**
 * Builds Velero's resource modifiers for a restore into another namespace. Velero changes an object's own
 * namespace, but not the namespaces that its spec refers to.
 */

import { Functions, FunctionVersions, Packages, WatchTriggers } from "../../../api/kinds.ts";
import { GROUP, Label } from "../../../api/names.ts";
import type { Kind } from "../../../kube/objects.ts";

/** A Velero rule cannot loop over a list, so there is one rule for each index, up to this length. */
export const MAX_LIST_LENGTH = 32;

const inList = (path: string) => Array.from({ length: MAX_LIST_LENGTH }, (_, i) => `${path}/${i}/namespace`);

const inFunctionSpec = (path: string) => [
  `${path}/environment/namespace`,
  `${path}/package/packageref/namespace`,
  ...inList(`${path}/secrets`),
  ...inList(`${path}/configmaps`),
];

const REFERENCES: [Kind, string[]][] = [
  [Functions, inFunctionSpec("/spec")],
  [FunctionVersions, inFunctionSpec("/spec/snapshot")],
  [Packages, ["/spec/environment/namespace"]],
  [WatchTriggers, ["/spec/namespace"]],
];

export function resourceModifiers(from: string, to: string) {
  // The names are quoted, because Velero would read a namespace such as 2024 as a number.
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
  // Scale the restored pool ReplicaSets to 0. The new tenant gets its own pools, which would not adopt them.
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
