import { describe, expect, test } from "vitest";
import type { FunctionPod } from "../../api/function-pods.ts";
import { OVER_POD_BUDGET, OVER_QUOTA } from "../../api/protocol.ts";
import { progressing, stalled } from "../../kube/conditions.ts";
import type { FunctionState, ResolvedRuntimeFunction } from "../function/types.ts";
import { decide } from "./decide.ts";
import { countFailure } from "./failures.ts";
import { chooseTrialPod, isLoadOverBudget, replacedPods, waitsForPool } from "./starts.ts";
import type { PodStart, ScaleAction, ScaleObservation, ScaleState } from "./types.ts";
import { Label } from "../../api/names.ts";

const NOW = 1_000_000;
const BROKEN = stalled("LoadFailed", "broken");
const MISSING = stalled("PackageNotFound", "missing");
const QUOTA = stalled("QuotaExceeded", "quota");

const pod = (name: string) => ({ metadata: { name, uid: name } }) as FunctionPod;
const pods = (...names: string[]) => names.map(pod);

function resolvedWith(spec: object = {}, envSpec: object = {}, more: object = {}) {
  const env = { metadata: { name: "node" }, spec: { version: 3, runtime: { image: "node" }, ...envSpec } };
  return { fn: { metadata: { name: "f" }, spec }, env, revision: "new", ...more } as ResolvedRuntimeFunction;
}
const POOLED = resolvedWith({ concurrency: 5 });
const SHARED = resolvedWith({}, { allowedFunctionsPerContainer: "infinite" });
const NEWDEPLOY = resolvedWith({ InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy" } } });
const LAST_LOADED = resolvedWith({}, {}, { revision: "old", isFallback: true });

const start = (name: string, resolved = POOLED, isTrial = false): PodStart => ({
  pod: pod(name),
  resolved,
  isTrial,
});
const functionState = (given: Partial<FunctionState> = {}): FunctionState => ({
  ...{ resolved: POOLED, serving: [], outdated: [], previousExecutorPods: [], warm: pods("w1", "w2", "w3") },
  ...given,
});
const failed = (retryAt?: number, revision = "new") => ({
  own: { failures: { revision, count: 3, condition: BROKEN, retryAt } },
});

interface Given extends Partial<FunctionState> {
  /** The pods that one request asks for, and how long it has waited. */
  wants?: number;
  waitedMs?: number;
  isWarmUp?: boolean;
  provisioned?: number;
  isPoolAwaited?: boolean;
  starts?: PodStart[];
  otherStarts?: number;
  assumedPods?: number;
  free?: number;
  replicas?: number;
  state?: Partial<ScaleState>;
}

function observationOf({
  wants,
  waitedMs = 0,
  starts = [],
  otherStarts = 0,
  ...given
}: Given): ScaleObservation {
  return {
    exists: true,
    function: functionState(given),
    requests: wants ? [{ pods: wants, since: NOW - waitedMs, isWarmUp: given.isWarmUp }] : [],
    starts,
    tenantStarts: [...starts, ...Array.from({ length: otherStarts }, (_, i) => start(`other${i}`))],
    assumedPods: given.assumedPods ?? 0,
    pods: () => [],
    replicas: () => given.replicas ?? 0,
    freeBudget: () => given.free ?? Infinity,
    overBudgetMessage: () => "budget",
    isOnUnreachableNode: ({ metadata }) => metadata.name === "unreachable",
    provisionedPods: given.provisioned ?? 0,
    maxStartsAhead: 4,
    isPoolAwaited: () => given.isPoolAwaited ?? false,
  };
}

const decisionFor = (given: Given) =>
  decide({ own: {}, fallback: {}, ...given.state }, observationOf(given), NOW);

function describeAction(action: ScaleAction): string {
  if (action.type === "startPod") return `start ${action.resolved.revision} in ${action.pod.metadata.name}`;
  return action.type === "reject" ? `reject ${action.status}` : action.type;
}

const [a, b] = [pod("a"), pod("b")];
const updating = { serving: [a, b], outdated: [a, b] };
const deployed = { resolved: NEWDEPLOY, warm: [] };
const withFallback = { failure: BROKEN, fallback: functionState({ resolved: LAST_LOADED }) };
const rejected = { deploymentRejection: { revision: "new", condition: stalled("DeploymentRefused", "no") } };

test.each<[string, Given, string[]]>([
  ["nothing happens without demand", {}, []],
  ["a request starts a pod", { wants: 1 }, ["start new in w1"]],
  ["a request that is met gets the pods", { wants: 1, serving: [a] }, ["respond"]],
  ["only the missing pods start", { wants: 3, serving: [a], starts: [start("w1")] }, ["start new in w2"]],
  [
    "an assumed pod counts once",
    { wants: 2, serving: [a], starts: [start("a")], assumedPods: 1 },
    ["start new in w1"],
  ],
  [
    "a pod on an unreachable node is used last",
    { wants: 1, warm: pods("unreachable", "w1") },
    ["start new in w1"],
  ],
  ["a request over the concurrency is rejected", { wants: 6, warm: [] }, ["reject 429"]],
  ["a tenant has at most 32 starts", { wants: 3, otherStarts: 31 }, ["start new in w1"]],

  ["the budget limits the starts", { wants: 3, free: 1 }, ["start new in w1"]],
  ["a full budget rejects", { wants: 1, free: 0 }, [`reject ${OVER_POD_BUDGET}`]],
  ["a full budget does not reject during a start", { wants: 2, free: 0, starts: [start("w1")] }, []],
  [
    "a load into a shared pod needs no budget",
    {
      resolved: SHARED,
      wants: 1,
      free: 0,
      warm: [{ metadata: { ...pod("w1").metadata, labels: { [Label.shared]: "true" } } }],
    },
    ["start new in w1"],
  ],

  ["outdated pods are replaced one at a time", updating, ["start new in w1"]],
  [
    "a replacement whose write has not finished causes no second one",
    { serving: [a, b], outdated: [a], starts: [start("b")], assumedPods: 1 },
    [],
  ],
  ["a replacement may exceed the budget", { ...updating, free: 0 }, ["start new in w1"]],
  [
    "the previous executor's pods serve during their replacement",
    { wants: 1, previousExecutorPods: [a] },
    ["start new in w1", "respond"],
  ],

  ["a backoff rejects and starts nothing", { wants: 1, state: failed(NOW + 1) }, ["reject 424"]],
  ["after a backoff, one pod starts", { wants: 3, state: failed(NOW) }, ["start new in w1"]],
  [
    "a new revision ends the backoff",
    { wants: 2, state: failed(NOW + 1, "old") },
    ["start new in w1", "start new in w2"],
  ],
  [
    "a load request ends the backoff",
    { wants: 1, isLoadRequested: true, state: failed(NOW + 1) },
    ["start new in w1", "startTrial"],
  ],
  [
    "a shared function loads on request, with no trial",
    { resolved: SHARED, isLoadRequested: true },
    ["start new in w1"],
  ],

  [
    "a new blocking condition may be cache lag",
    { wants: 1, resolved: undefined, blockingCondition: MISSING },
    [],
  ],
  [
    "a lasting blocking condition rejects",
    {
      wants: 1,
      resolved: undefined,
      blockingCondition: MISSING,
      state: { own: { blockedSince: NOW - 1000 } },
    },
    ["reject 424"],
  ],
  [
    "a quota is retried for a new request",
    { wants: 1, warm: [], blockingCondition: QUOTA, state: { own: { blockedSince: 1 } } },
    ["retryQuota"],
  ],
  [
    "a quota rejects after that retry",
    { wants: 1, waitedMs: 1000, warm: [], blockingCondition: QUOTA, state: { own: { blockedSince: 1 } } },
    [`reject ${OVER_QUOTA}`],
  ],
  [
    "a pool that stays empty has its tenant repaired",
    { wants: 1, waitedMs: 6000, warm: [], blockingCondition: progressing("Starting", "") },
    ["requestTenantRepair"],
  ],
  ["a request times out", { wants: 1, waitedMs: 120_000, warm: [] }, ["reject 424"]],

  ["a Deployment scales from zero", { ...deployed, wants: 1 }, ["scaleDeployment"]],
  ["a Deployment's replica is in the budget already", { ...deployed, wants: 1, replicas: 1, free: 0 }, []],
  ["one pod of a Deployment is enough", { ...deployed, wants: 3, replicas: 1, serving: [a] }, ["respond"]],
  [
    "a rejected Deployment rejects, and is not scaled",
    { ...deployed, wants: 1, state: rejected },
    ["reject 424"],
  ],
  [
    "a load request does not clear a rejection",
    { ...deployed, wants: 1, isLoadRequested: true, state: rejected },
    ["reject 424"],
  ],

  [
    "a slow load is recorded",
    { wants: 1, starts: [start("w1")], state: { loading: { revision: "new", since: NOW - 5000 } } },
    ["recordSlowLoad"],
  ],
  ["requests go to the fallback", { ...withFallback, wants: 1, state: failed(NOW + 1) }, ["start old in w1"]],
  [
    "the fallback may exceed a budget that new code has used",
    { ...withFallback, wants: 1, free: 0, starts: [start("w1")] },
    ["start old in w2"],
  ],
  ["failed code is retried while no request waits", { ...withFallback, ...updating }, ["start new in w1"]],
  [
    "failed code is not retried while a request waits",
    { ...withFallback, ...updating, wants: 1 },
    ["start old in w1"],
  ],
  [
    "the fallback and a requested load get different pods",
    { ...withFallback, wants: 1, isLoadRequested: true },
    ["start old in w1", "start new in w2", "startTrial"],
  ],
])("%s", (_, given, actions) => {
  expect(decisionFor(given).actions.map(describeAction)).toEqual(actions);
});

test.each<[string, Given, boolean, number | undefined]>([
  ["an idle function is forgotten", { wants: 1, serving: [a] }, false, undefined],
  ["a waiting request is checked again", { wants: 1 }, true, 250],
  ["a replacement is checked again", { ...updating, warm: [] }, true, 250],
  ["a Deployment's rollout needs no timer", { ...deployed, ...updating }, false, undefined],
  ["a start is remembered", { starts: [start("w1")] }, true, undefined],
  ["a failure is remembered", { state: failed(NOW + 1) }, true, undefined],
  ["a rejection is remembered", { ...deployed, state: rejected }, true, undefined],
  [
    "a load request with no warm pod waits for an event",
    { isLoadRequested: true, warm: [] },
    true,
    undefined,
  ],
])("%s", (_, given, hasState, requeueAfterMs) => {
  const decision = decisionFor(given);
  expect([decision.state !== undefined, decision.requeueAfterMs]).toEqual([hasState, requeueAfterMs]);
});

const oldPods = pods("idle", "busy1", "busy2");

test.each<[string, Given, string[]]>([
  ["all idle pods and one busy pod", {}, ["idle", "busy1"]],
  ["no busy pod while a request waits", { wants: 5 }, ["idle"]],
  ["a busy pod if the budget is exceeded", { wants: 5, free: -1 }, ["idle", "busy1"]],
  ["nothing if it does not serve", { serving: oldPods }, []],
  ["nothing if the Function has changed again", { resolved: { ...POOLED, revision: "newer" } }, []],
])("a new pod replaces %s", (_, given, names) => {
  const observation = observationOf({ serving: [...oldPods, a], outdated: oldPods, ...given });
  const replaced = replacedPods(POOLED, observation, ({ metadata }) =>
    metadata.name === "idle" ? 60_000 : 0,
  );
  expect(replaced.map(({ metadata }) => metadata.name)).toEqual(names);
});

describe("a load request", () => {
  test.each<[string, Given, string | undefined]>([
    ["takes a trial pod, even with a full budget", { free: 0 }, "w1"],
    ["waits for the function's own start", { starts: [start("w1")] }, undefined],
    ["waits while the tenant has eight starts", { otherStarts: 8 }, undefined],
  ])("%s", (_, given, name) => {
    expect(chooseTrialPod(observationOf({ ...given, isLoadRequested: true }))?.metadata.name).toBe(name);
  });

  test("is over the budget only if it needs a lasting pod", () => {
    const isOver = (resolved: ResolvedRuntimeFunction) =>
      isLoadOverBudget(observationOf({ resolved, isLoadRequested: true, free: 0 }));
    expect([POOLED, SHARED, NEWDEPLOY].map(isOver)).toEqual([false, true, true]);
  });
});

test("failures are blamed on the function only after the tolerated number", () => {
  const failure = { condition: BROKEN, tolerated: 1 };
  const first = countFailure(undefined, "new", failure, NOW);
  expect(first).toEqual({ revision: "new", count: 1 });
  expect(countFailure(first, "new", failure, NOW)).toMatchObject({ count: 2, condition: BROKEN });
  expect(countFailure(first, "new", failure, NOW).retryAt).toBeGreaterThan(NOW);
  expect(countFailure(first, "newer", failure, NOW).count).toBe(1);
});

const NODE = { runtime: { name: "node" } };

test.each([
  ["a built-in runtime", {}, NODE, { pods: 16, existingPods: 0 }, 1],
  ["a built-in runtime, beside old pods", {}, NODE, { pods: 17, existingPods: 1 }, 1],
  ["a built-in runtime that the router knows", {}, NODE, { pods: 3 }, 3],
  [
    "a setting that the router has not seen yet",
    { requestsPerPod: 1 },
    NODE,
    { pods: 3, existingPods: 0 },
    3,
  ],
  ["an image", {}, {}, { pods: 3, existingPods: 0 }, 3],
])("a burst on %s", (_, spec, envSpec, demand, starts) => {
  const existing = pods("old").slice(0, "existingPods" in demand ? demand.existingPods : 0);
  const decideWith = (serving: FunctionPod[]) => {
    const observation = observationOf({ resolved: resolvedWith(spec, envSpec), serving });
    const requests = [{ ...demand, since: NOW }];
    return decide({ own: {}, fallback: {} }, { ...observation, requests }, NOW).actions.map(
      ({ type }) => type,
    );
  };
  expect(decideWith(existing)).toEqual(Array(starts).fill("startPod"));
  expect(decideWith([...existing, ...pods("a", "b", "c").slice(0, starts)])).toEqual(["respond"]);
});

describe("pods that are loaded ahead of requests", () => {
  const many = pods("w1", "w2", "w3", "w4", "w5", "w6", "w7");
  const warmUp = { wants: 3, isWarmUp: true };

  test.each<[string, Given, number]>([
    ["start with no request", { provisioned: 2 }, 2],
    ["include the pods that serve or start", { provisioned: 3, serving: [a], starts: [start("w1")] }, 1],
    ["leave one warm pod in the pool", { provisioned: 5 }, 2],
    [
      "take the only pod of a pool of one",
      { provisioned: 2, warm: pods("w1"), resolved: resolvedWith({}, { poolsize: 1 }) },
      1,
    ],
    ["begin with one if the code has never loaded", { provisioned: 2, isLoaded: false }, 1],
    ["start at most four at a time", { provisioned: 5, warm: many }, 4],
    ["wait while a router waits for the pool", { provisioned: 2, isPoolAwaited: true }, 0],
    ["do not hold up the function's own request", { provisioned: 5, wants: 3, isPoolAwaited: true }, 3],
    ["stay within the budget", { provisioned: 5, free: 1 }, 1],
    ["stay within the concurrency", { provisioned: 9, serving: pods("a", "b", "c", "d") }, 1],
    ["wait for the backoff after a failure", { provisioned: 2, state: failed(NOW + 1) }, 0],
    ["are retried one at a time", { provisioned: 2, state: failed(NOW) }, 1],
    ["are replaced together", { provisioned: 2, ...updating }, 2],
    ["of a warm-up leave one warm pod too", warmUp, 2],
    ["of a warm-up do not wait for routers with the first pod", { ...warmUp, isPoolAwaited: true }, 1],
    ["of a warm-up exceed a full budget by the first pod", { ...warmUp, free: 0 }, 1],
    ["of a warm-up do not exceed it by a second", { ...warmUp, free: 0, serving: [a] }, 0],
    ["of a warm-up do not add to another one's excess", { ...warmUp, free: -1 }, 0],
  ])("%s", (_, given, count) => {
    const { actions } = decisionFor({
      resolved: resolvedWith({ concurrency: 5 }, { poolsize: 3 }),
      isLoaded: true,
      ...given,
    });
    expect(actions.filter(({ type }) => type === "startPod")).toHaveLength(count);
  });

  test.each<[string, Given, boolean]>([
    ["that has no pod yet", { wants: 1 }, true],
    ["that needs more pods than are starting", { wants: 2, starts: [start("w1")] }, true],
    ["whose pod is loading", { wants: 1, starts: [start("w1")] }, false],
    ["whose function does not resolve", { wants: 1, resolved: undefined }, false],
    ["for a Deployment", { wants: 1, ...deployed }, false],
    ["of a warm-up", warmUp, false],
  ])("whether they give way to a request %s", (_, given, expected) => {
    expect(waitsForPool(observationOf(given), "node")).toBe(expected);
    expect(waitsForPool(observationOf(given), "python")).toBe(false);
  });

  test("get the code that last loaded while the function's own code fails", () => {
    const { actions } = decisionFor({ ...withFallback, provisioned: 2 });
    expect(actions.map(describeAction)).toEqual(["start old in w1"]);
  });

  test("are tried again without an event, but only while some are missing", () => {
    expect(decisionFor({ provisioned: 1, free: 0 }).requeueAfterMs).toBe(1000);
    expect(decisionFor({ provisioned: 1, serving: [a] })).toEqual({ actions: [] });
  });

  test.each([
    [19_000, false],
    [20_000, true],
  ])(
    "of a Deployment's warm-up wait for room in the budget: after %i ms, rejected is %s",
    (waitedMs, expected) => {
      const { actions } = decisionFor({ ...deployed, ...warmUp, free: 0, waitedMs });
      expect(actions.map(describeAction).includes(`reject ${OVER_POD_BUDGET}`)).toBe(expected);
    },
  );

  test("of a Deployment's warm-up are not left to the autoscaler", () => {
    const { actions } = decisionFor({ ...deployed, ...warmUp, serving: [a], replicas: 1 });
    expect(actions.map(describeAction)).toEqual(["scaleDeployment"]);
  });

  test.each([
    [0, 3],
    [2, 2],
    [3, 1],
    [9, 1],
  ])("with %i provisioned, a new pod replaces %i of three idle ones", (provisioned, count) => {
    const outdated = pods("a", "b", "c");
    const observation = observationOf({ provisioned, outdated, serving: [...outdated, pod("new")] });
    expect(replacedPods(POOLED, observation, () => 60_000)).toHaveLength(count);
  });

  test.each([
    { provisioned: 3, free: 0, count: 0 },
    { provisioned: 3, free: -1, count: 1 },
    { provisioned: 4, free: 0, count: 1 },
  ])("a labelled pod is replaced only if the budget is too small: %j", ({ count, ...given }) => {
    const outdated = [{ metadata: { ...pod("a").metadata, labels: { [Label.provisioned]: "true" } } }];
    const observation = observationOf({ ...given, outdated, serving: [...outdated, ...pods("b", "c")] });
    expect(replacedPods(POOLED, observation, () => 0)).toHaveLength(count);
  });
});
