import { expect, test } from "vitest";
import { aliasIndexKeys } from "../../api/alias-targets.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import { desiredReplicas } from "../deployment/replicas.ts";
import { extraReplicaOf } from "./extra-replica.ts";

const pod = {
  metadata: { labels: { executorType: "newdeploy" } },
  status: { podIP: "10.0.0.1", conditions: [{ type: "Ready", status: "True" }] },
};

const alias = (version: string, resolvedVersion: string, left?: string, ready = "True", spec = {}) => ({
  metadata: { namespace: "t" },
  spec: { functionName: "f", version, ...spec },
  status: {
    resolvedVersion,
    history: left ? [{ version: left }] : [],
    conditions: [{ type: "Ready", status: ready }],
  },
});

/** Returns the replicas of f-v1, f-v2 and the function g after one step, with a budget of two. */
function step(aliases: object[], before: number[], { isSecondReady = true } = {}) {
  const names = ["f:f-v1", "f:f-v2", "g"];
  const deployment = (name: string) => {
    const [functionName, version] = name.split(":");
    const labels = { executorType: "newdeploy", functionName, "fission.io/function-version": version };
    return { metadata: { namespace: "t", labels }, spec: { replicas: before[names.indexOf(name)] } };
  };
  const caches = {
    aliasesOf: (target: Ref) =>
      aliases.filter((each) => aliasIndexKeys(each as never).includes(keyOf(target))),
    deploymentsOf: ({ name }: Ref) => [deployment(name)],
    deploymentsIn: () => names.map(deployment),
    podsOfFunction: ({ name }: Ref) =>
      before[names.indexOf(name)] && (isSecondReady || name !== "f:f-v2") ? [pod] : [],
  };
  const used = before.reduce((sum, each) => sum + each);
  return names.map((name, i) => {
    const extraReplica = extraReplicaOf({ namespace: "t", name }, caches as never);
    const demand = { replicas: before[i]!, share: 2 - used + before[i]!, pooled: 0, extraReplica };
    const wanted = { isWanted: true, warmUpPods: 1, isIdle: false };
    return desiredReplicas({ spec: {} } as never, { ...demand, ...wanted }).replicas;
  });
}

test.each([
  ["the new version starts", [alias("f-v2", "f-v1")], [1, 0, 1], [1, 1, 1]],
  ["nothing shrinks while it loads", [alias("f-v2", "f-v1")], [1, 1, 1], [1, 1, 1]],
  ["nothing shrinks while routers switch", [alias("f-v2", "f-v2", "f-v1", "Unknown")], [1, 1, 1], [1, 1, 1]],
  ["only the version that was left shrinks", [alias("f-v2", "f-v2", "f-v1")], [1, 1, 1], [0, 1, 1]],
  [
    "a split gets no extra replica",
    [alias("f-v2", "f-v1", undefined, "True", { secondaryVersion: "f-v1", weight: 50 })],
    [1, 0, 1],
    [1, 0, 1],
  ],
  [
    "nor does a move that frees nothing",
    [alias("f-v2", "f-v1"), alias("f-v1", "f-v1")],
    [1, 0, 1],
    [1, 0, 1],
  ],
])("at a full budget, %s", (_, aliases, before, after) => {
  expect(step(aliases, before)).toEqual(after);
});

test("after a move to a version that does not load is abandoned, only that version shrinks", () => {
  expect(step([alias("f-v1", "f-v1")], [1, 1, 1], { isSecondReady: false })).toEqual([1, 0, 1]);
});
