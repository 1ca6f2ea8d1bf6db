import type { Deployment } from "kubernetes-types/apps/v1.js";
import { expect, test } from "vitest";
import { settings } from "../../../test/support/pod-settings.ts";
import { FUNCTION_FINALIZER, isFissionDeployment } from "../../api/fission-compat.ts";
import type { FunctionPod } from "../../api/function-pods.ts";
import { Annotation, Label } from "../../api/names.ts";
import type { Stored } from "../../kube/objects.ts";
import type { FunctionState, ResolvedFunction } from "../function/types.ts";
import { decide, type DeploymentObservation } from "./decide.ts";
import { desiredDeployment } from "./desired.ts";

const NOW = Date.parse("2026-01-01T01:00:00Z");
const meta = (name: string) => ({ namespace: "ns", name, uid: name, resourceVersion: "1" });

function resolvedAs(ExecutorType: string, revision = "new", metadata: object = {}, status: object = {}) {
  const InvokeStrategy = { ExecutionStrategy: { ExecutorType, MaxScale: 5 } };
  const fn = {
    metadata: { ...meta("f"), ...metadata },
    spec: { environment: {}, package: {}, InvokeStrategy },
    status,
  };
  const env = { metadata: meta("node"), spec: { version: 3, runtime: { image: "node" } } };
  return { fn, env, revision } as ResolvedFunction;
}
const NEWDEPLOY = resolvedAs("newdeploy");

/**
 * Returns Cladding's Deployment of the function. Another `podSettings` stands for an earlier release of
 * Cladding.
 */
function deployment(
  replicas: number,
  { resolved = NEWDEPLOY, podSettings = settings, annotations = {} } = {},
) {
  const { metadata, spec } = desiredDeployment(resolved, "ns", undefined, podSettings);
  return {
    metadata: {
      ...metadata,
      uid: "d",
      resourceVersion: "7",
      annotations: { ...metadata!.annotations, ...annotations },
    },
    spec: { ...spec, replicas },
  } as Stored<Deployment>;
}

function fissionDeployment(replicas: number) {
  const metadata = { ...meta("fission"), labels: { [Label.executorType]: "newdeploy" } };
  const object = {
    metadata,
    spec: { replicas, template: { spec: { containers: [] } } },
  } as never as Stored<Deployment>;
  expect(isFissionDeployment(object)).toBe(true);
  return object;
}

function pod(name: string, metadata: object = {}): FunctionPod {
  const annotations = { [Annotation.functionRevision]: "new" };
  return {
    metadata: {
      ...meta(name),
      labels: { [Label.executorType]: "newdeploy" },
      annotations,
      ownerReferences: [{}],
      ...metadata,
    },
    status: { conditions: [{ type: "Ready", status: "True" }] },
  } as unknown as FunctionPod;
}

type Given = Partial<Omit<DeploymentObservation, "function">> & { state?: Partial<FunctionState> };

function decisionFor({ state = {}, ...given }: Given) {
  const observed = {
    resolved: NEWDEPLOY,
    serving: [],
    outdated: [],
    previousExecutorPods: [],
    warm: [],
    ...state,
  };
  const observation: DeploymentObservation = {
    tenant: { phase: "active", functionNamespace: "ns" },
    fn: (observed.resolved ?? NEWDEPLOY).fn,
    function: observed,
    deployments: [],
    pods: [...observed.serving, ...observed.previousExecutorPods],
    hasRequests: false,
    settings,
    deploymentNamed: ({ name }) => given.deployments?.find(({ metadata }) => metadata.name === name),
    adopted: () => undefined,
    orphanGraceMs: () => 0,
    idleInMs: () => 30_000,
    budget: () => ({ share: Infinity, pooled: 0 }),
    ...given,
  };
  return decide(observation, NOW);
}

/** Returns the decision in short: the names of what it deletes, its write, and when it runs again. */
function summaryOf(given: Given) {
  const {
    stopPods = [],
    deletePods = [],
    deleteDeployments = [],
    write,
    replacePod,
    requeueAfterMs,
  } = decisionFor(given);
  return [
    ...stopPods.map(({ metadata }) => `stop ${metadata.name}`),
    ...[...deletePods, ...deleteDeployments].map(({ metadata }) => `delete ${metadata.name}`),
    ...(write ? [`${write.type} ${write.resolved.revision} x${write.range.replicas}`] : []),
    ...(replacePod ? [`replace ${replacePod.metadata.name}`] : []),
    ...(requeueAfterMs === undefined ? [] : [`requeue ${requeueAfterMs}`]),
  ];
}

const [p, orphan] = [pod("p"), pod("orphan", { ownerReferences: [] })];
const running = { deployments: [deployment(1)], state: { serving: [p] } };
const earlierRelease = { podSettings: { ...settings, podSpecPatch: { priorityClassName: "earlier" } } };
const pooled = resolvedAs("poolmgr");
const poolPod = pod("pooled", { labels: { [Label.executorType]: "poolmgr" } });
const fallback = {
  resolved: { ...resolvedAs("newdeploy", "old"), isFallback: true },
  serving: [],
  outdated: [],
  previousExecutorPods: [],
  warm: [],
} as FunctionState;
const notReady = (type: string) => ({
  conditions: [{ type, status: "False", lastTransitionTime: "2026-01-01T00:59:00Z" }],
});
const failedPod = (creationTimestamp: string) =>
  ({
    metadata: pod("failed", { creationTimestamp }).metadata,
    status: {
      containerStatuses: [{ name: "fetcher", state: { terminated: { message: "LoadFailed: no" } } }],
    },
  }) as FunctionPod;
const failing = {
  deployments: [deployment(1)],
  state: { resolved: resolvedAs("newdeploy", "new", {}, notReady("Loaded")), fallback },
};
const unnamedSecret = (since: string) => ({
  deployments: [deployment(1)],
  fn: resolvedAs("newdeploy", "new", {}, notReady("Ready")).fn,
  state: {
    resolved: undefined,
    serving: [
      pod("p", { annotations: { "secrets.cladding.dev/a": "db", [Annotation.unnamedSecretSince]: since } }),
    ],
  },
});

test.each<[string, Given, string[]]>([
  ["a new function gets one pod, to show that it loads", {}, ["apply new x1"]],
  ["a pooled function gets no Deployment", { state: { resolved: pooled } }, []],
  ["a function at zero stays there", { deployments: [deployment(0)] }, ["scale new x0"]],
  [
    "a Deployment that has lost its function label keeps its replicas",
    { deploymentNamed: () => deployment(4) },
    ["scale new x4"],
  ],
  ["a request scales it from zero", { deployments: [deployment(0)], hasRequests: true }, ["scale new x1"]],
  [
    "so does a load request",
    { deployments: [deployment(0)], state: { isLoadRequested: true } },
    ["scale new x1"],
  ],
  ["a busy function is checked when it could be idle", running, ["scale new x1", "requeue 30000"]],
  ["an idle function scales to zero", { ...running, idleInMs: () => 0 }, ["scale new x0"]],
  [
    "a function with no ready pod is not idle",
    { deployments: [deployment(1)], idleInMs: () => 0 },
    ["scale new x1"],
  ],
  [
    "a share that may still grow is checked again",
    { budget: () => ({ share: 0, pooled: 0, isProvisional: true }) },
    ["apply new x0", "requeue 1000"],
  ],

  [
    "an update changes the template",
    {
      deployments: [deployment(2, { resolved: resolvedAs("newdeploy", "old") })],
      state: { serving: [p], outdated: [p] },
    },
    ["apply new x2"],
  ],
  [
    "an upgrade of Cladding restarts no serving pod",
    { ...running, deployments: [deployment(1, earlierRelease)] },
    ["scale new x1", "requeue 30000"],
  ],
  [
    "an upgrade reaches a function at zero",
    { deployments: [deployment(0, earlierRelease)] },
    ["apply new x0"],
  ],
  [
    "the replace annotation applies an upgrade",
    {
      ...running,
      deployments: [deployment(1, { ...earlierRelease, annotations: { [Annotation.replace]: "" } })],
    },
    ["apply new x1", "requeue 30000"],
  ],
  ["a function that does not resolve keeps its objects", { ...running, state: { resolved: undefined } }, []],

  [
    "a Deployment serves until the pool has a pod",
    { ...running, state: { resolved: pooled, previousExecutorPods: [p] } },
    [],
  ],
  [
    "and is deleted then",
    { ...running, state: { resolved: pooled, serving: [poolPod], previousExecutorPods: [p] } },
    ["delete newdeploy-f"],
  ],
  [
    "a pod with no ReplicaSet serves until another does",
    { ...running, state: { serving: [orphan] } },
    ["scale new x1", "requeue 30000"],
  ],
  [
    "and is deleted when another does",
    { ...running, state: { serving: [orphan, p] } },
    ["delete orphan", "scale new x1", "requeue 30000"],
  ],

  [
    "Fission's Deployment is only scaled",
    { state: { serving: [p] }, adopted: () => fissionDeployment(3) },
    ["adopt new x3", "requeue 30000"],
  ],
  [
    "a function that Fission had scaled to zero stays there",
    { deployments: [fissionDeployment(0)] },
    ["apply new x0"],
  ],
  [
    "Fission's empty Deployment goes once Cladding's exists",
    { deployments: [fissionDeployment(0), deployment(0)] },
    ["delete fission", "scale new x0"],
  ],

  [
    "a deleted function's objects are deleted",
    { ...running, fn: undefined, pods: [p, orphan] },
    ["delete orphan", "delete newdeploy-f"],
  ],
  [
    "restored objects wait for their Function",
    { ...running, fn: undefined, orphanGraceMs: () => 9 },
    ["requeue 9"],
  ],
  [
    "Fission's finalizer waits for the deletion",
    {
      ...running,
      fn: resolvedAs("newdeploy", "new", { deletionTimestamp: "now", finalizers: [FUNCTION_FINALIZER] }).fn,
    },
    ["delete newdeploy-f"],
  ],
  [
    "a suspended tenant's pods stop first",
    { ...running, tenant: { phase: "suspended", functionNamespace: "ns" } },
    ["stop p", "delete newdeploy-f"],
  ],
  ["a pod with an unnamed Secret has ten minutes", unnamedSecret("2026-01-01T00:51:00Z"), ["requeue 60000"]],
  ["and then its Deployment is deleted", unnamedSecret("2026-01-01T00:50:00Z"), ["delete newdeploy-f"]],

  ["failed code is replaced by the fallback", failing, ["apply old x1"]],
  [
    "a failed pod waits for its retry",
    { ...failing, pods: [failedPod("2026-01-01T00:59:50Z")] },
    ["apply old x1", "requeue 40000"],
  ],
  [
    "and is replaced when that is due",
    { ...failing, pods: [failedPod("2026-01-01T00:59:20Z")] },
    ["apply old x1", "replace failed"],
  ],
])("%s", (_, given, steps) => {
  expect(summaryOf(given)).toEqual(steps);
});

test("a rejected write is retried after 15 s, however soon the function could be idle", () => {
  expect(decisionFor({ ...running, idleInMs: () => 1 })).toMatchObject({
    requeueAfterMs: 500,
    requeueIfRejectedMs: 15_000,
  });
});
