import { expect, test } from "vitest";
import type { FunctionPod } from "../../api/function-pods.ts";
import { Annotation } from "../../api/names.ts";
import { FIRST_LOAD_PATH } from "../../api/protocol.ts";
import { sleepOrAbort } from "../../base/time.ts";
import { stalled } from "../../kube/conditions.ts";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { specialize, type SpecializeDeps } from "./specialize.ts";

const annotations = { [Annotation.environmentRevision]: "r" };
const podAt = (resourceVersion: string, labels = {}): FunctionPod => ({
  metadata: { namespace: "shop", name: "pod", uid: "pod", resourceVersion, labels, annotations },
  status: { conditions: [{ type: "Ready", status: "True" }] },
});
const BROKEN = stalled("LoadFailed", "It does not load.");

/**
 * Returns the steps and then the result. The cache starts at version 1 of the pod, and `stored` is the API
 * server's.
 */
async function run(
  firstLoad: (steps: string[]) => Promise<unknown>,
  { stored = podAt("1"), isShared = false, keep = true } = {},
) {
  const steps: string[] = [];
  const step = (name: string) => () => Promise.resolve(void steps.push(name));
  const lifecycle = {
    claim: async ({ metadata: { resourceVersion } }: FunctionPod) => {
      await step(`claim ${resourceVersion}`)();
      return resourceVersion === stored.metadata.resourceVersion;
    },
    markServing: step("mark"),
    claimAsServing: step("claim as serving"),
    discard: step("discard"),
  };
  const fetcher = (path: string) =>
    (path === FIRST_LOAD_PATH ? firstLoad(steps) : step("load")()).then((failure) => ({ failure }));
  const deps = { lifecycle, fetcher, pods: { get: () => stored } } as SpecializeDeps;
  const allowedFunctionsPerContainer = isShared ? "infinite" : "single";
  const env = {
    metadata: {},
    spec: { version: 3, runtime: { image: "node" }, allowedFunctionsPerContainer },
  };
  const resolved = { fn: { metadata: { name: "hello" }, spec: {} }, env } as ResolvedRuntimeFunction;
  const load = { pod: podAt("1"), resolved, signal: new AbortController().signal };
  const result = await specialize(deps, load, () => keep).then(
    (each) => (each.outcome === "failed" ? each.condition : each.outcome),
    String,
  );
  return [...steps, result];
}

const untilClaimed = async (steps: string[]) => {
  while (steps.length === 0) await sleepOrAbort(5);
};

test("a quick load takes one write", async () => {
  expect(await run(() => Promise.resolve())).toEqual(["claim as serving", "serving"]);
});

test("a pod is claimed during a slow load, even if the pod has changed a little", async () => {
  expect(await run(untilClaimed)).toEqual(["claim 1", "mark", "serving"]);
  expect(await run(untilClaimed, { stored: podAt("2") })).toEqual(["claim 1", "claim 2", "mark", "serving"]);
});

test("a pod that is to be shared is claimed before the load", async () => {
  expect(await run(() => Promise.reject(new Error("not called")), { isShared: true })).toEqual([
    "claim 1",
    "load",
    "mark",
    "serving",
  ]);
});

test("a trial pod is deleted after its load", async () => {
  expect(await run(() => Promise.resolve(), { keep: false })).toEqual(["discard", "discarded"]);
});

test("a pod that has failed leaves its pool, and does not serve", async () => {
  expect(await run(() => Promise.resolve(BROKEN))).toEqual(["claim 1", BROKEN]);
  expect(await run(() => Promise.reject(new Error("409")))).toEqual(["claim 1", "Error: 409"]);
});

test("a pod that another function has claimed is left alone, and does not count as a failure", async () => {
  const taken = podAt("2", { functionName: "other" });
  expect(await run(() => Promise.resolve(BROKEN), { stored: taken })).toEqual(["claim 1", "lost"]);
});
