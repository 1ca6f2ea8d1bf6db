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
import type { Directory } from "./informers.ts";

/** Where a tenant's pods are to run. */
export interface Site {
  /** Empty if there is nowhere that they may. */
  functionNamespace: string;
  builderNamespace: string;
  /** The namespaces besides its own that it has: those above, and any that its pods have yet to leave. */
  away: string[];
  /** Absent for a tenant that keeps to its own namespace. */
  verdict?: ConditionState;
}

/** A placement that is refused changes nothing: pods stay where they are, or start nowhere if they have not yet. */
export function siteOf(
  tenant: FissionTenant,
  wanted: Placement,
  {
    directory,
    controlPlane,
    provisioned,
  }: { directory: Directory; controlPlane: string; provisioned: boolean },
): Site {
  const home = tenant.spec.namespace;
  const exists = (name: string) => {
    const namespace = directory.namespace(name);
    return namespace !== undefined && !isDeleting(namespace);
  };
  const held = (tenant.status?.workloadNamespaces ?? []).filter(exists);
  const asked = workloadNamespacesOf(home, wanted);
  const refusals = new Map(asked.map((name) => [name, refusalOf(home, name, directory, controlPlane)]));

  const settle = (field: keyof Placement) => {
    const name = wanted[field] || home;
    if (!refusals.get(name)) return name;
    const present = tenant.status?.[field] ?? (provisioned ? home : "");
    return present === home || held.includes(present) ? present : "";
  };
  const site = {
    functionNamespace: settle("functionNamespace"),
    builderNamespace: settle("builderNamespace"),
  };
  const away = [...new Set([...workloadNamespacesOf(home, site), ...held])].sort();
  if (asked.length === 0 && away.length === 0) return { ...site, away };

  const leaving = vacated({ ...site, away });
  const message =
    `Function pods run in ${site.functionNamespace}, and builders in ${site.builderNamespace}.` +
    (leaving.length > 0 ? ` Those in ${leaving.join(" and ")} are being replaced.` : "");
  const verdict =
    [...refusals.values()].find(Boolean) ?? ready(leaving.length > 0 ? "Moving" : "Placed", message);
  return { ...site, away, verdict };
}

/** The namespaces that the tenant keeps only until its pods there are gone. */
export function vacated({ away, functionNamespace, builderNamespace }: Site): string[] {
  return away.filter((name) => name !== functionNamespace && name !== builderNamespace);
}

function refusalOf(
  home: string,
  name: string,
  directory: Directory,
  controlPlane: string,
): ConditionState | undefined {
  const namespace = directory.namespace(name);
  const occupant = directory.occupying(name)[0]?.spec.namespace;
  const owner = occupant ?? namespace?.metadata.labels?.[Label.tenant];
  const taken = (what: string) =>
    stalled("NamespaceInUse", `${name} ${what}. Run the pods in another namespace.`);

  if (isReservedNamespace(name, controlPlane)) return taken("belongs to Kubernetes or to Cladding");
  if (owner && owner !== home) return taken(`belongs to tenant ${owner}`);
  if (!occupant && directory.claiming.has(name)) return taken("is a tenant itself");
  if (!namespace || isDeleting(namespace)) {
    return stalled(
      "NamespaceNotFound",
      `Namespace ${name} does not exist. Run "kubectl create namespace ${name}".`,
    );
  }
  const missing = placementLabels(home, name)
    .filter(({ namespace, key, value }) => directory.namespace(namespace)?.metadata.labels?.[key] !== value)
    .map(({ namespace, key, value }) => `"kubectl label namespace ${namespace} ${key}=${value}"`);
  if (missing.length === 0) return undefined;
  return stalled(
    "NamespaceNotLabelled",
    `An administrator must give ${name} to this tenant: run ${missing.join(" and ")}.`,
  );
}
