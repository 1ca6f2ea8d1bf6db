import { expect, test } from "vitest";
import type { FunctionPod } from "../../api/function-pods.ts";
import { sleepOrAbort } from "../../base/time.ts";
import { stalled } from "../../kube/conditions.ts";
import type { Plan } from "../function/resolve.ts";
import { NeedsClaimError } from "./pod-lifecycle.ts";
import { specialize, type Tools } from "./specialize.ts";

const podAt = (resourceVersion: string, labels = {}): FunctionPod => ({
  metadata: { namespace: "shop", name: "pod", uid: "pod", resourceVersion, labels },
  status: { conditions: [{ type: "Ready", status: "True" }] },
});
const BROKEN = stalled("LoadFailed", "It does not load.");

/** `stored` is the pod as the API server has it, where we set out from version 1. */
async function run(loadUnclaimed: (steps: string[]) => Promise<unknown>, stored = podAt("1")) {
  const steps: string[] = [];
  const step = (name: string) => () => Promise.resolve(void steps.push(name));
  const actions = {
    loadUnclaimed: () => loadUnclaimed(steps),
    claim: async ({ metadata: { resourceVersion } }: FunctionPod) => {
      await step(`claim ${resourceVersion}`)();
      return resourceVersion === stored.metadata.resourceVersion;
    },
    load: step("load"),
    markServing: step("mark"),
    claimAsServing: step("claim as serving"),
  };
  const tools = { actions, pods: { get: () => stored } } as Tools;
  const outcome = await specialize(tools, podAt("1"), {} as Plan, new AbortController().signal).catch(String);
  return [...steps, outcome];
}

const untilClaimed = async (steps: string[]) => {
  while (steps.length === 0) await sleepOrAbort(5);
};

test("a quick load takes one write", async () => {
  expect(await run(() => Promise.resolve())).toEqual(["claim as serving", "serving"]);
});

test("a slow one is claimed meanwhile, even if the pod has changed a little", async () => {
  expect(await run(untilClaimed)).toEqual(["claim 1", "mark", "serving"]);
  expect(await run(untilClaimed, podAt("2"))).toEqual(["claim 1", "claim 2", "mark", "serving"]);
});

test("a pod that takes no order before its claim gets it afterwards", async () => {
  expect(await run(() => Promise.reject(new NeedsClaimError()))).toEqual([
    "claim 1",
    "load",
    "mark",
    "serving",
  ]);
});

test("a pod that has failed leaves its pool, and does not serve", async () => {
  expect(await run(() => Promise.resolve(BROKEN))).toEqual(["claim 1", BROKEN]);
  expect(await run(() => Promise.reject(new Error("409")))).toEqual(["claim 1", "Error: 409"]);
});

test("a pod that has gone to another function is left alone, and is no failure of this one", async () => {
  const taken = podAt("2", { functionName: "other" });
  expect(await run(() => Promise.resolve(BROKEN), taken)).toEqual(["claim 1", "lost"]);
});
