/**
 * Decides in which namespaces a tenant's pods run. A namespace other than the tenant's own is a workload
 * namespace.
 */

import type { FissionTenant } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import {
  isReservedNamespace,
  workloadNamespacesOf,
  placementLabels,
  type Placement,
} from "../../api/tenants.ts";
import { ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { isDeleting } from "../../kube/objects.ts";
import type { TenantInformers } from "./informers.ts";

export interface ResolvedPlacement {
  /** The namespace for new function pods. It is empty if they may not run anywhere. */
  functionNamespace: string;
  builderNamespace: string;
  /**
   * The tenant's workload namespaces: those in the two fields above, and any in which its pods are still
   * draining.
   */
  workloadNamespaces: string[];
  /** The `WorkloadsPlaced` condition. It is absent if the tenant uses only its own namespace. */
  condition?: ConditionState;
}

/**
 * Returns the placement that is in effect. If a requested namespace is rejected, the pods stay where they
 * are. If the tenant has no placement yet, they do not start.
 */
export function resolvePlacement(
  tenant: FissionTenant,
  requested: Placement,
  informers: TenantInformers,
  controlPlane: string,
): ResolvedPlacement {
  const tenantNamespace = tenant.spec.namespace;
  const exists = (name: string) => {
    const namespace = informers.namespace(name);
    return namespace !== undefined && !isDeleting(namespace);
  };
  const provisionedNames = (tenant.status?.workloadNamespaces ?? []).filter(exists);
  const requestedNames = workloadNamespacesOf(tenantNamespace, requested);
  const rejections = new Map(
    requestedNames.map((name) => [name, rejectionOf(tenantNamespace, name, informers, controlPlane)]),
  );

  const choose = (field: keyof Placement) => {
    const name = requested[field] || tenantNamespace;
    if (!rejections.get(name)) return name;
    const current = tenant.status?.[field] ?? "";
    return current === tenantNamespace || provisionedNames.includes(current) ? current : "";
  };
  const chosen = {
    functionNamespace: choose("functionNamespace"),
    builderNamespace: choose("builderNamespace"),
  };
  const placement: ResolvedPlacement = {
    ...chosen,
    workloadNamespaces: [
      ...new Set([...workloadNamespacesOf(tenantNamespace, chosen), ...provisionedNames]),
    ].sort(),
  };
  if (requestedNames.length === 0 && placement.workloadNamespaces.length === 0) return placement;

  const draining = drainingNamespaces(placement);
  const message =
    `Function pods run in ${placement.functionNamespace}, and builders in ${placement.builderNamespace}.` +
    (draining.length > 0 ? ` The pods in ${draining.join(" and ")} are being replaced.` : "");
  const rejection = [...rejections.values()].find(Boolean);
  return { ...placement, condition: rejection ?? ready(draining.length > 0 ? "Moving" : "Placed", message) };
}

/** Returns the workload namespaces that the tenant keeps only until its pods there are gone. */
export function drainingNamespaces(placement: ResolvedPlacement): string[] {
  return placement.workloadNamespaces.filter(
    (name) => name !== placement.functionNamespace && name !== placement.builderNamespace,
  );
}

function rejectionOf(
  tenantNamespace: string,
  name: string,
  informers: TenantInformers,
  controlPlane: string,
): ConditionState | undefined {
  const namespace = informers.namespace(name);
  const workloadOwner = informers.byWorkloadNamespace(name)[0]?.spec.namespace;
  const owner = workloadOwner ?? namespace?.metadata.labels?.[Label.tenant];
  const inUse = (cause: string) =>
    stalled("NamespaceInUse", `${name} ${cause}. Run the pods in another namespace.`);

  if (isReservedNamespace(name, controlPlane)) return inUse("belongs to Kubernetes or to Cladding");
  if (owner && owner !== tenantNamespace) return inUse(`belongs to tenant ${owner}`);
  if (!workloadOwner && informers.byNamespace.has(name)) return inUse("is a tenant itself");
  if (!namespace || isDeleting(namespace)) {
    return stalled(
      "NamespaceNotFound",
      `Namespace ${name} does not exist. Run "kubectl create namespace ${name}".`,
    );
  }
  const missing = placementLabels(tenantNamespace, name)
    .filter(({ namespace, key, value }) => informers.namespace(namespace)?.metadata.labels?.[key] !== value)
    .map(({ namespace, key, value }) => `"kubectl label namespace ${namespace} ${key}=${value}"`);
  if (missing.length === 0) return undefined;
  return stalled(
    "NamespaceNotLabelled",
    `An administrator must assign namespace ${name} to this tenant: run ${missing.join(" and ")}.`,
  );
}
