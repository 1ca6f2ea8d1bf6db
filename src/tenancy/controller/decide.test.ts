import { expect, test } from "vitest";
import { TENANT_FINALIZER } from "../../api/names.ts";
import { decideTenantAction, type ObservedTenant, type TenancyRules } from "./decide.ts";

const stored = { name: "a", uid: "a", resourceVersion: "1" };
const tenant = (metadata = {}, more = {}) => ({
  metadata: { ...stored, finalizers: [TENANT_FINALIZER], ...metadata },
  spec: { namespace: "a" },
  ...more,
});
const DELETED = { deletionTimestamp: "2026-01-01T00:00:00Z" };
const deleted = tenant(DELETED);
const reserved = { spec: { namespace: "kube-system" } };
const requireLabel = { requireNamespaceLabel: true };
const staticMode = (...namespaces: string[]) => ({
  source: { mode: "static", namespaces, placement: {} } as const,
});
const fissionStatus = { conditions: [{ type: "RBACProvisioned", status: "True" }] };

/** The last column is the action, or the reason of the condition if the action is `block`. */
test.each<[string, Partial<ObservedTenant>, Partial<TenancyRules>, string]>([
  ["a new tenant gets the finalizer first", { tenant: tenant({ finalizers: [] }) }, {}, "addFinalizer"],
  ["a tenant with the finalizer is provisioned", {}, {}, "provision"],
  ["a system namespace is blocked", { tenant: tenant({}, reserved) }, {}, "ReservedNamespace"],
  ["the control plane's namespace is blocked", {}, { controlPlane: "a" }, "ReservedNamespace"],
  ["a second FissionTenant of a namespace is blocked", { activeName: "older" }, {}, "DuplicateTenant"],
  ["another tenant's workload namespace is blocked", { workloadOwner: "b" }, {}, "NamespaceInUse"],
  [
    "a tenant without a namespace is blocked, and gets no finalizer",
    { namespace: undefined, tenant: tenant({ finalizers: [] }) },
    {},
    "NamespaceNotFound",
  ],
  [
    "a terminating namespace is blocked",
    { namespace: { metadata: { ...stored, ...DELETED } } },
    {},
    "NamespaceTerminating",
  ],
  ["a namespace without the required label is blocked", {}, requireLabel, "NamespaceNotLabelled"],
  [
    "a namespace with the required label is provisioned",
    { namespace: { metadata: { ...stored, labels: { "fission.io/enabled": "true" } } } },
    requireLabel,
    "provision",
  ],
  [
    "a provisioned tenant is still served after its label is removed",
    { tenant: tenant({}, { status: { functionNamespace: "a" } }) },
    requireLabel,
    "provision",
  ],
  [
    "conditions that Fission wrote do not replace the required label",
    { tenant: tenant({}, { status: fissionStatus }) },
    requireLabel,
    "NamespaceNotLabelled",
  ],
  ["a deleted tenant is offboarded", { tenant: deleted }, {}, "offboard"],
  [
    "a deleted tenant is offboarded after its namespace is gone",
    { tenant: deleted, namespace: undefined },
    {},
    "offboard",
  ],
  [
    "a deleted tenant without the finalizer is ignored",
    { tenant: tenant({ ...DELETED, finalizers: ["x"] }) },
    {},
    "none",
  ],
  [
    "deleting a duplicate deprovisions nothing",
    { tenant: deleted, activeName: "older" },
    {},
    "removeFinalizer",
  ],
  [
    "deleting a tenant in another's namespace deprovisions nothing",
    { tenant: deleted, workloadOwner: "b" },
    {},
    "removeFinalizer",
  ],
  [
    "deleting a tenant in a system namespace deprovisions nothing",
    { tenant: tenant(DELETED, reserved) },
    {},
    "removeFinalizer",
  ],
  [
    "static mode keeps a listed namespace provisioned",
    { tenant: deleted },
    staticMode("a"),
    "removeFinalizer",
  ],
  ["static mode offboards a namespace that is not listed", { tenant: deleted }, staticMode("b"), "offboard"],
])("%s", (_, observed, rules, expected) => {
  const action = decideTenantAction(
    {
      tenant: tenant(),
      namespace: { metadata: stored },
      activeName: "a",
      workloadOwner: undefined,
      ...observed,
    },
    {
      controlPlane: "cladding",
      requireNamespaceLabel: false,
      source: { mode: "dynamic" },
      onboardsAllNamespaces: false,
      ...rules,
    },
  );
  expect(action.type === "block" ? action.condition.reason : action.type).toBe(expected);
});
