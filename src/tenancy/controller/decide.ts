/** Decides what the tenant controller does with a FissionTenant. It does no I/O. */

import type { Namespace } from "kubernetes-types/core/v1.js";
import type { FissionTenant } from "../../api/kinds.ts";
import { Label, TENANT_FINALIZER } from "../../api/names.ts";
import { isReservedNamespace } from "../../api/tenants.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { hasFinalizer } from "../../kube/metadata.ts";
import { isDeleting, type Stored } from "../../kube/objects.ts";
import { isProvisioned, type TenancySource } from "../tenant-set.ts";

export interface TenancyRules {
  controlPlane: string;
  requireNamespaceLabel: boolean;
  source: TenancySource;
  /** Whether every namespace becomes a tenant, as in `cluster` mode. */
  onboardsAllNamespaces: boolean;
}

/** What the caches say about a FissionTenant and the namespace in its `spec.namespace`. */
export interface ObservedTenant {
  tenant: Stored<FissionTenant>;
  namespace: Stored<Namespace> | undefined;
  /** The name of the FissionTenant that is in effect for the namespace. Any other that names it is a duplicate. */
  activeName: string | undefined;
  /** The other tenant that uses this namespace as a workload namespace, if there is one. */
  workloadOwner: string | undefined;
}

export type TenantAction =
  | { type: "none" | "addFinalizer" | "provision" | "offboard" | "removeFinalizer" }
  /** The tenant cannot be provisioned. `condition` says why, and becomes its `Ready` condition. */
  | { type: "block"; condition: ConditionState };

export function decideTenantAction(observed: ObservedTenant, rules: TenancyRules): TenantAction {
  const { tenant, activeName, workloadOwner } = observed;
  const hasTenantFinalizer = hasFinalizer(tenant, TENANT_FINALIZER);
  if (!isDeleting(tenant)) {
    const condition = blockingCondition(observed, rules);
    return condition
      ? { type: "block", condition }
      : { type: hasTenantFinalizer ? "provision" : "addFinalizer" };
  }
  if (!hasTenantFinalizer) return { type: "none" };

  const name = tenant.spec.namespace;
  // Static mode serves a listed namespace without a FissionTenant, so its RoleBindings and keys must stay.
  const isListed = rules.source.mode === "static" && rules.source.namespaces.includes(name);
  const ownsNamespace =
    activeName === tenant.metadata.name && !workloadOwner && !isReservedNamespace(name, rules.controlPlane);
  return { type: ownsNamespace && !isListed ? "offboard" : "removeFinalizer" };
}

/** Returns whether the namespace has the label `fission.io/enabled=true`. */
export function hasEnabledLabel(namespace: Namespace | undefined): boolean {
  return namespace?.metadata?.labels?.[Label.enabled] === "true";
}

function blockingCondition(
  { tenant, namespace, activeName, workloadOwner }: ObservedTenant,
  { controlPlane, requireNamespaceLabel }: TenancyRules,
): ConditionState | undefined {
  const name = tenant.spec.namespace;
  if (isReservedNamespace(name, controlPlane))
    return stalled(
      "ReservedNamespace",
      `${name} belongs to Kubernetes or to Cladding. Use another namespace.`,
    );
  if (activeName !== tenant.metadata.name)
    return stalled(
      "DuplicateTenant",
      `Namespace ${name} already has FissionTenant ${activeName}. Delete this FissionTenant.`,
    );
  if (workloadOwner)
    return stalled(
      "NamespaceInUse",
      `${name} runs the pods of tenant ${workloadOwner}. Use another namespace.`,
    );
  if (!namespace)
    return stalled(
      "NamespaceNotFound",
      `Namespace ${name} does not exist. Run "clad tenant enable -n ${name}".`,
    );
  if (isDeleting(namespace))
    return stalled(
      "NamespaceTerminating",
      `Namespace ${name} is being deleted. Create it again once it is gone.`,
    );
  if (!requireNamespaceLabel || isProvisioned(tenant) || hasEnabledLabel(namespace)) return undefined;
  const fix = `kubectl label namespace ${name} ${Label.enabled}=true --overwrite`;
  return stalled("NamespaceNotLabelled", `An administrator must allow ${name} to be a tenant: run "${fix}".`);
}
