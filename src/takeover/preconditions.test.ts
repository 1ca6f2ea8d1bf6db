/** Tests the decisions of a takeover: provisioning, closing a migration window, and the Service cutover. */

import type { Namespace, Pod } from "kubernetes-types/core/v1.js";
import { expect, test } from "vitest";
import type { FissionTenant } from "../api/kinds.ts";
import type { Stored } from "../kube/objects.ts";
import { shouldCutOver } from "./controller/service-cutover.ts";
import { fissionWorkloadsAmong } from "./fission-workloads.ts";
import { needsProvisioning, namespacesToSearch, migrationWindowBlocker } from "./preconditions.ts";

const DELETING = { metadata: { deletionTimestamp: "2030-01-01T00:00:00Z" } };
const PLACED = { functionNamespace: "pods", builderNamespace: "a", workloadNamespaces: ["pods"] };
const condition = (type: string, status: "True" | "False") => ({
  conditions: [{ type, status, reason: "", message: "", lastTransitionTime: "" }],
});

interface TenantCase {
  tenantNamespace?: Namespace | null;
  tenant?: Omit<FissionTenant, "spec">;
  isOffboarded?: boolean;
}

test.each<[string, TenantCase, boolean, string[] | undefined]>([
  ["provisioned", { tenant: { status: PLACED } }, false, ["a", "pods"]],
  [
    "marked Ready only by Fission's controller",
    { tenant: { status: condition("Ready", "True") } },
    true,
    undefined,
  ],
  [
    "missing its keys",
    { tenant: { status: { ...PLACED, ...condition("AuthKeyProvisioned", "False") } } },
    true,
    ["a", "pods"],
  ],
  [
    "missing its builder namespace",
    { tenant: { status: { ...PLACED, builderNamespace: "" } } },
    false,
    undefined,
  ],
  ["missing, as in a restore", {}, true, undefined],
  ["being deleted", { tenant: { ...DELETING, status: PLACED } }, false, ["a", "pods"]],
  ["offboarded", { isOffboarded: true }, false, []],
  ["onboarded again", { isOffboarded: true, tenant: {} }, true, undefined],
  ["without its namespace", { tenantNamespace: null }, false, []],
  [
    "losing its namespace, with pods elsewhere",
    { tenantNamespace: DELETING, tenant: { status: PLACED } },
    false,
    ["pods"],
  ],
])("a tenant that is %s", (_, { tenantNamespace = {}, tenant, isOffboarded }, isUnprovisioned, searched) => {
  const lookup = {
    namespace: (name: string) => (name === "a" ? (tenantNamespace ?? undefined) : {}),
    activeTenantFor: () => tenant && { ...tenant, spec: { namespace: "a" } },
    recordOf: () => (isOffboarded ? { at: "", offboarded: { labelled: false } } : undefined),
  };
  expect([needsProvisioning("a", lookup), namespacesToSearch("a", lookup)]).toEqual([
    isUnprovisioned,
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
  ["a pod that Fission created", [EXECUTOR], [{}], "the tenant still has 1 pod that Fission created"],
  [
    "a pod that is terminating, or was evicted",
    [EXECUTOR],
    [DELETING, { status: { phase: "Failed" } }],
    undefined,
  ],
  [
    "a pod that Cladding created",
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
  ["no executor at all", [], [], "Cladding's executor is not ready"],
])("a migration window with %s", (_, components, pods, blocker) => {
  const workloads = { deployments: [], replicaSets: [], pods: pods as Stored<Pod>[] };
  expect(migrationWindowBlocker(components, fissionWorkloadsAmong(workloads))).toBe(blocker);
});

test.each([
  ["Cladding's pods have been ready for a while", {}, false, true],
  ["Cladding's pods have only just become ready", { claddingReadyForMs: 0 }, false, false],
  ["a restarted controller finds it cut over", { claddingReadyForMs: 0 }, true, true],
  ["none of Cladding's pods is ready", { claddingReadyForMs: undefined }, true, false],
  ["Fission's pods have gone", { fissionRuns: false }, true, false],
  ["a rollback has begun", { hasCladdingTemplate: false }, true, false],
])("a Service's selector when %s", (_, change, isCutOver, expected) => {
  const rollout = { claddingReadyForMs: 5000, fissionRuns: true, hasCladdingTemplate: true, ...change };
  expect(shouldCutOver(rollout, isCutOver)).toBe(expected);
});
