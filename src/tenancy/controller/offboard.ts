/**
 * Decides how a tenant's pods leave a namespace before Cladding removes its RoleBindings and keys there. It does no
 * I/O, and takes the time as an argument.
 */

import type { FissionTenant } from "../../api/kinds.ts";
import { MINUTE } from "../../base/time.ts";
import type { Stored } from "../../kube/objects.ts";
import { isProvisioned, type TenancySource } from "../tenant-set.ts";
import { hasEnabledLabel, type ObservedTenant } from "./decide.ts";

/** How long the executor has to drain a tenant's pods before the tenant controller deletes them. */
export const DRAIN_TIMEOUT_MS = 10 * MINUTE;

export type DrainPlan =
  /** The executor drains the pods. The namespace is released when none is left. */
  | "wait"
  /** The tenant controller deletes the pods. The namespace is released when a later list finds none. */
  | "deleteAndWait"
  /** The tenant controller deletes the pods, and releases the namespace at once. */
  | "delete";

export interface OffboardingPlan {
  drain: DrainPlan;
  /** Whether to drain and deprovision the tenant's own namespace, as well as its workload namespaces. */
  includesOwnNamespace: boolean;
}

/** Returns the plan for a FissionTenant that is being deleted. */
export function planOffboarding(
  { tenant, namespace }: Pick<ObservedTenant, "tenant" | "namespace">,
  mode: TenancySource["mode"],
  now: number,
): OffboardingPlan {
  const { creationTimestamp = "", deletionTimestamp = "" } = tenant.metadata;
  const namespaceCreatedAt = namespace?.metadata.creationTimestamp ?? "";
  // A restore can create the namespace again after the tenant was deleted. Its pods then do not belong to the deleted
  // tenant, and its label asks for a new tenant.
  const isRecreated =
    hasEnabledLabel(namespace) &&
    namespaceCreatedAt > creationTimestamp &&
    namespaceCreatedAt >= deletionTimestamp;
  const executorDrains = mode !== "static" && isProvisioned(tenant);
  const isOverdue = now - Date.parse(deletionTimestamp) > DRAIN_TIMEOUT_MS;
  return {
    drain: isOverdue ? "delete" : executorDrains ? "wait" : "deleteAndWait",
    includesOwnNamespace: namespace !== undefined && !isRecreated,
  };
}

/**
 * Returns the plan for a namespace that was provisioned for the tenant but is not in its status. A new FissionTenant
 * waits, because a restore may have brought the pods there but not yet the spec that names the namespace.
 */
export function planOrphanDrain({ metadata }: Stored<FissionTenant>, now: number): DrainPlan {
  return now - Date.parse(metadata.creationTimestamp ?? "") > DRAIN_TIMEOUT_MS ? "delete" : "wait";
}

/**
 * Returns the plan for a workload namespace that the tenant has moved out of. In static mode a move is a chart upgrade:
 * the new executor does not know the old namespace, but routers from before the upgrade still send requests there.
 */
export function planMoveDrain(mode: TenancySource["mode"], controllerUptimeMs: number): DrainPlan {
  return mode === "static" && controllerUptimeMs > DRAIN_TIMEOUT_MS ? "deleteAndWait" : "wait";
}
