/** When a takeover may go on, and when a window may close. The controller and the CLI both go by this. */
import type { Namespace, Pod } from "kubernetes-types/core/v1.js";
import { isReady } from "../api/function-pods.ts";
import type { FissionTenant } from "../api/kinds.ts";
import { Label, type Component } from "../api/names.ts";
import type { TenantRecord } from "../api/ledger-records.ts";
import { findCondition } from "../kube/conditions.ts";
import { isDeleting } from "../kube/objects.ts";
import { runningAmong } from "./runtime/fission-state.ts";
import { countOf, type Workloads } from "./fission-workloads.ts";
import { isCladdingComponent } from "./objects.ts";

/** What is known of tenants, from caches or from lists. */
export interface Register {
  namespace(name: string): Namespace | undefined;
  governorOf(name: string): FissionTenant | undefined;
  recordOf(name: string): TenantRecord | undefined;
}

const PROVISIONS = ["RBACProvisioned", "ServiceAccountsReady", "AuthKeyProvisioned"];

/** Whether our components would find no rights or keys in a namespace that Fission's are serving. */
export function awaitsProvisioning(name: string, register: Register): boolean {
  const tenant = register.governorOf(name);
  if (!exists(name, register) || hasLeft(name, register) || (tenant && isDeleting(tenant))) return false;
  // Fission's controller writes conditions too, but never the place.
  return (
    !tenant?.status?.functionNamespace ||
    PROVISIONS.some((type) => findCondition(tenant, type)?.status === "False")
  );
}

/** Where the tenant can have pods of Fission's, or `undefined` while that is not known. */
export function namespacesToSearch(name: string, register: Register): string[] | undefined {
  // Offboarding has drained its pods, and taken its Secret and our rights.
  if (hasLeft(name, register)) return [];
  const { functionNamespace, builderNamespace, workloadNamespaces } = register.governorOf(name)?.status ?? {};
  if (exists(name, register) && !(functionNamespace && builderNamespace)) return undefined;
  return [name, ...(workloadNamespaces ?? [])].filter((each) => exists(each, register));
}

/** Why Fission may yet make a pod in any tenant, given the pods of the control plane. */
function whyFissionMayCreate(components: Pod[]): string | undefined {
  const active = ["executor", "buildermgr"].find(
    (component) => runningAmong(components, component).length > 0,
  );
  if (active) return `Fission's ${active} is still running`;
  // Otherwise Fission's might only be between two pods.
  return podsOf("executor", components).some(isOursAndReady) ? undefined : "Cladding's executor is not ready";
}

/** What keeps a window open. `remnants` must have been listed after `components`, and is absent if it could not be. */
export function whatHolds(components: Pod[], remnants: Workloads | undefined): string | undefined {
  const cause = whyFissionMayCreate(components);
  if (cause) return cause;
  return remnants
    ? describeRemnants(remnants)
    : "the tenant has not been provisioned, so its pods cannot be listed";
}

export function describeRemnants(remnants: Workloads): string | undefined {
  if (countOf(remnants) === 0) return undefined;
  const { pods, deployments, replicaSets } = remnants;
  const counts = Object.entries({ pod: pods, Deployment: deployments, ReplicaSet: replicaSets })
    .filter(([, { length }]) => length > 0)
    .map(([noun, { length }]) => `${length} ${noun}${length === 1 ? "" : "s"}`);
  return `the tenant still has ${counts.join(", ")} that Fission created`;
}

export function podsOf(component: Component, pods: Pod[]): Pod[] {
  return pods.filter(({ metadata }) => metadata?.labels?.[Label.component] === component);
}

export function isOursAndReady(pod: Pod): boolean {
  return isCladdingComponent(pod) && isReady(pod) && !isDeleting(pod);
}

/** The record with a change, dated so that it wins over the old one whatever our clock says. */
export function amended<R extends { at: string }>(record: R, change: Partial<R>, now = Date.now()): R {
  return { ...record, ...change, at: new Date(Math.max(now, Date.parse(record.at) + 1 || 0)).toISOString() };
}

function exists(name: string, register: Register): boolean {
  const namespace = register.namespace(name);
  return namespace !== undefined && !isDeleting(namespace);
}

/** A missing FissionTenant is no proof: a restore may have yet to bring it. */
function hasLeft(name: string, register: Register): boolean {
  return !register.governorOf(name) && register.recordOf(name)?.offboarded !== undefined;
}
