/**
 * Decides when a takeover may continue and when a migration window may close. The tenant controller and the
 * CLI both use it.
 */

import type { Namespace, Pod } from "kubernetes-types/core/v1.js";
import { isReady } from "../api/function-pods.ts";
import type { FissionTenant } from "../api/kinds.ts";
import { Label, type Component } from "../api/names.ts";
import type { TenantRecord } from "../api/ledger-records.ts";
import { findCondition } from "../kube/conditions.ts";
import { isDeleting } from "../kube/objects.ts";
import { runningAmong } from "./runtime/fission-state.ts";
import { countWorkloads, type Workloads } from "./fission-workloads.ts";
import { isCladdingComponent } from "./objects.ts";
import { counted } from "../base/data.ts";

/** Looks up tenants by namespace, in caches or in lists. */
export interface TenantLookup {
  namespace(name: string): Namespace | undefined;
  activeTenantFor(name: string): FissionTenant | undefined;
  recordOf(name: string): TenantRecord | undefined;
}

const PROVISIONING_CONDITIONS = ["RBACProvisioned", "ServiceAccountsReady", "AuthKeyProvisioned"];

/**
 * Returns whether Cladding's components would still lack rights or keys in a namespace that Fission serves.
 */
export function needsProvisioning(name: string, lookup: TenantLookup): boolean {
  const tenant = lookup.activeTenantFor(name);
  if (!namespaceExists(name, lookup) || isOffboarded(name, lookup) || (tenant && isDeleting(tenant)))
    return false;
  // Fission's tenant controller writes the same conditions, but only Cladding's writes
  // `status.functionNamespace`.
  return (
    !tenant?.status?.functionNamespace ||
    PROVISIONING_CONDITIONS.some((type) => findCondition(tenant, type)?.status === "False")
  );
}

/**
 * Returns the namespaces in which the tenant can have Fission's pods, or `undefined` while they are unknown.
 */
export function namespacesToSearch(name: string, lookup: TenantLookup): string[] | undefined {
  // Offboarding has already removed the tenant's pods, its Secret and Cladding's rights there.
  if (isOffboarded(name, lookup)) return [];
  const { functionNamespace, builderNamespace, workloadNamespaces } =
    lookup.activeTenantFor(name)?.status ?? {};
  if (namespaceExists(name, lookup) && !(functionNamespace && builderNamespace)) return undefined;
  return [name, ...(workloadNamespaces ?? [])].filter((each) => namespaceExists(each, lookup));
}

/**
 * Returns why a migration window must stay open, if it must. `components` are the control plane's pods, and
 * `workloads` must have been listed after them. `workloads` is absent if the tenant's namespaces are unknown.
 */
export function migrationWindowBlocker(
  components: Pod[],
  workloads: Workloads | undefined,
): string | undefined {
  // These two components can still create pods in any tenant.
  for (const name of ["executor", "buildermgr"])
    if (runningAmong(components, name).length > 0) return `Fission's ${name} is still running`;
  // Without a ready Cladding executor, Fission's executor may only be restarting.
  if (!podsOf("executor", components).some(isReadyCladdingPod)) return "Cladding's executor is not ready";
  if (!workloads) return "the tenant has not been provisioned, so its pods cannot be listed";
  return describeFissionWorkloads(workloads);
}

/** Returns a count of the workloads in words, or `undefined` if there are none. */
export function describeFissionWorkloads(workloads: Workloads): string | undefined {
  if (countWorkloads(workloads) === 0) return undefined;
  const { pods, deployments, replicaSets } = workloads;
  const counts = Object.entries({ pod: pods, Deployment: deployments, ReplicaSet: replicaSets })
    .filter(([, { length }]) => length > 0)
    .map(([noun, { length }]) => counted(length, noun));
  return `the tenant still has ${counts.join(", ")} that Fission created`;
}

export function podsOf(component: Component, pods: Pod[]): Pod[] {
  return pods.filter(({ metadata }) => metadata?.labels?.[Label.component] === component);
}

export function isReadyCladdingPod(pod: Pod): boolean {
  return isCladdingComponent(pod) && isReady(pod) && !isDeleting(pod);
}

/**
 * Returns the record with a change. Its time is later than the old record's even if this clock is behind, so
 * it wins a merge.
 */
export function updatedRecord<R extends { at: string }>(record: R, change: Partial<R>, now = Date.now()): R {
  return { ...record, ...change, at: new Date(Math.max(now, Date.parse(record.at) + 1 || 0)).toISOString() };
}

function namespaceExists(name: string, lookup: TenantLookup): boolean {
  const namespace = lookup.namespace(name);
  return namespace !== undefined && !isDeleting(namespace);
}

/**
 * Returns whether the tenant was offboarded. A missing FissionTenant does not prove that, because a restore
 * may still create it.
 */
function isOffboarded(name: string, lookup: TenantLookup): boolean {
  return !lookup.activeTenantFor(name) && lookup.recordOf(name)?.offboarded !== undefined;
}
