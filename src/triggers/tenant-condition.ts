/** The condition that triggers, canaries and MCP tools report while their tenant is not active. */

import { notServed, suspended } from "../api/conditions.ts";
import type { ConditionState } from "../kube/conditions.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";

/** Returns the condition for an object of a tenant that is not active, or `undefined` if the tenant is active. */
export function inactiveTenantCondition(
  tenants: Pick<TenantSet, "phaseOf">,
  namespace: string,
): ConditionState | undefined {
  const phase = tenants.phaseOf(namespace);
  if (phase === "active") return undefined;
  return phase === "suspended" ? suspended(namespace) : notServed(namespace);
}
