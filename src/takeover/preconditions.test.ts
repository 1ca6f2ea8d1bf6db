import type { Namespace, Pod } from "kubernetes-types/core/v1.js";
import { expect, test } from "vitest";
import type { FissionTenant } from "../api/kinds.ts";
import type { Stored } from "../kube/objects.ts";
import { selectsOursAlone } from "./controller/service-cutover.ts";
import { remnantsAmong } from "./fission-workloads.ts";
import { awaitsProvisioning, namespacesToSearch, whatHolds } from "./preconditions.ts";

const DELETING = { metadata: { deletionTimestamp: "2030-01-01T00:00:00Z" } };
const PLACED = { functionNamespace: "pods", builderNamespace: "a", workloadNamespaces: ["pods"] };
const condition = (type: string, status: "True" | "False") => ({
  conditions: [{ type, status, reason: "", message: "", lastTransitionTime: "" }],
});

interface Known {
  home?: Namespace | null;
  tenant?: Omit<FissionTenant, "spec">;
  hasLeft?: boolean;
}

test.each<[string, Known, boolean, string[] | undefined]>([
  ["provisioned", { tenant: { status: PLACED } }, false, ["a", "pods"]],
  ["Ready by Fission's word alone", { tenant: { status: condition("Ready", "True") } }, true, undefined],
  [
    "refused its keys",
    { tenant: { status: { ...PLACED, ...condition("AuthKeyProvisioned", "False") } } },
    true,
    ["a", "pods"],
  ],
  [
    "refused a place for its builders",
    { tenant: { status: { ...PLACED, builderNamespace: "" } } },
    false,
    undefined,
  ],
  ["missing, as in a restore", {}, true, undefined],
  ["leaving", { tenant: { ...DELETING, status: PLACED } }, false, ["a", "pods"]],
  ["offboarded", { hasLeft: true }, false, []],
  ["back after an offboarding", { hasLeft: true, tenant: {} }, true, undefined],
  ["without its namespace", { home: null }, false, []],
  [
    "losing its namespace, with pods elsewhere",
    { home: DELETING, tenant: { status: PLACED } },
    false,
    ["pods"],
  ],
])("a tenant that is %s", (_, { home = {}, tenant, hasLeft }, isAwaited, searched) => {
  const register = {
    namespace: (name: string) => (name === "a" ? (home ?? undefined) : {}),
    governorOf: () => tenant && { ...tenant, spec: { namespace: "a" } },
    recordOf: () => (hasLeft ? { at: "", offboarded: { labelled: false } } : undefined),
  };
  expect([awaitsProvisioning("a", register), namespacesToSearch("a", register)]).toEqual([
    isAwaited,
    searched,
  ]);
});

const EXECUTOR: Pod = {
  metadata: { labels: { svc: "executor", "app.kubernetes.io/name": "cladding" } },
  status: { conditions: [{ type: "Ready", status: "True" }] },
};
const STOPPING: Pod = {
  metadata: { ...DELETING.metadata, labels: { svc: "buildermgr" } },
  spec: { containers: [{ name: "", command: ["/fission-bundle"] }] },
  status: {
    containerStatuses: [
      { name: "", image: "", imageID: "", ready: false, restartCount: 0, state: { running: {} } },
    ],
  },
};

test.each<[string, Pod[], Pod[], string | undefined]>([
  ["a pod of Fission's", [EXECUTOR], [{}], "it has 1 pod of Fission's"],
  [
    "one that is terminating, or was evicted",
    [EXECUTOR],
    [DELETING, { status: { phase: "Failed" } }],
    undefined,
  ],
  [
    "a pod of ours",
    [EXECUTOR],
    [{ metadata: { annotations: { "cladding.dev/environment-revision": "1" } } }],
    undefined,
  ],
  [
    "Fission's buildermgr that has yet to stop",
    [EXECUTOR, STOPPING],
    [],
    "Fission's buildermgr is still running",
  ],
  ["no executor at all", [], [], "our executor is not ready"],
])("a window with %s", (_, components, pods, cause) => {
  const workloads = { deployments: [], replicaSets: [], pods: pods as Stored<Pod>[] };
  expect(whatHolds(components, remnantsAmong(workloads))).toBe(cause);
});

test.each([
  ["ours have been ready for a while", {}, false, true],
  ["ours have only just turned ready", { oursReadyForMs: 0 }, false, false],
  ["a new controller finds it so", { oursReadyForMs: 0 }, true, true],
  ["none of ours is ready", { oursReadyForMs: undefined }, true, false],
  ["Fission's have gone", { fissionRuns: false }, true, false],
  ["a rollback has begun", { isTemplateOurs: false }, true, false],
])("a Service's selector when %s", (_, change, doesAlready, expected) => {
  const overlap = { oursReadyForMs: 5000, fissionRuns: true, isTemplateOurs: true, ...change };
  expect(selectsOursAlone(overlap, doesAlready)).toBe(expected);
});
