/** The conditions of a tenant that follow from the caches alone. */
import { grantsIn } from "../../api/grants.ts";
import { ID_PREFIX, type Identity } from "../../api/identities.ts";
import type { FissionTenant } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import {
  describeClaim,
  isReservedNamespace,
  workloadNamespacesOf,
  routeClaimsOf,
} from "../../api/tenants.ts";
import { findCondition, ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { isDeleting, type Stored } from "../../kube/objects.ts";
import type { TenancySource } from "../tenant-set.ts";
import type { Directory } from "./informers.ts";

export type Verdicts = Record<string, ConditionState | undefined>;

export interface Rules {
  controlPlane: string;
  requireNamespaceLabel: boolean;
  source: TenancySource;
  /** In `cluster` mode. */
  enrolAll: boolean;
}

/** Why the tenant cannot be provisioned, if something stands in the way. */
export function obstacle(
  tenant: Stored<FissionTenant>,
  directory: Directory,
  { controlPlane, requireNamespaceLabel }: Rules,
  provisioned: boolean,
): ConditionState | undefined {
  const name = tenant.spec.namespace;
  const namespace = directory.namespace(name);
  const governor = directory.governorOf(name)?.metadata.name ?? "";
  const [occupant] = directory.occupying(name);

  if (isReservedNamespace(name, controlPlane))
    return stalled(
      "ReservedNamespace",
      `${name} belongs to Kubernetes or to Cladding. Use another namespace.`,
    );
  if (governor !== tenant.metadata.name)
    return stalled(
      "DuplicateTenant",
      `FissionTenant ${governor} already stands for ${name}. Delete this one.`,
    );
  if (occupant)
    return stalled(
      "NamespaceInUse",
      `${name} runs the pods of tenant ${occupant.spec.namespace}. Use another namespace.`,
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
  if (requireNamespaceLabel && !provisioned && !isLabelled(directory, name)) {
    const fix = `kubectl label namespace ${name} ${Label.enabled}=true --overwrite`;
    return stalled(
      "NamespaceNotLabelled",
      `An administrator must allow ${name} to be a tenant: run "${fix}".`,
    );
  }
  return undefined;
}

export function isLabelled(directory: Directory, namespace: string): boolean {
  return directory.namespace(namespace)?.metadata.labels?.[Label.enabled] === "true";
}

/** Conditions that tell an administrator something, while the tenant may be served all the same. */
export function remarks(tenant: FissionTenant, directory: Directory, rules: Rules): Verdicts {
  return {
    Labelled: labelVerdict(tenant, directory, rules),
    Listed: listingVerdict(tenant, rules.source),
    Declared:
      tenant.metadata?.annotations?.[Annotation.madeBy] === "flip" ? held(tenant.spec.namespace) : undefined,
    RoutesOwned: rules.source.mode === "static" ? undefined : routesVerdict(tenant, directory),
  };
}

function labelVerdict(tenant: FissionTenant, directory: Directory, rules: Rules): ConditionState | undefined {
  const name = tenant.spec.namespace;
  if (rules.enrolAll) return undefined;
  if (isLabelled(directory, name))
    return ready("Labelled", `The namespace is labelled ${Label.enabled}=true.`);
  if (!rules.requireNamespaceLabel && !findCondition(tenant, "Labelled")) return undefined;
  const repairs = rules.requireNamespaceLabel ? " Its bindings cannot be repaired without the label." : "";
  return stalled(
    "LabelRemoved",
    `Removing ${Label.enabled}=true offboards nothing: ${name} is still served.${repairs} ` +
      `Run "clad tenant disable -n ${name}", or "clad tenant enable -n ${name}" to put it back.`,
  );
}

function listingVerdict({ spec }: FissionTenant, source: TenancySource): ConditionState | undefined {
  if (source.mode !== "static") return undefined;
  if (!source.namespaces.includes(spec.namespace)) {
    const fix = "Add it to the chart's additionalFissionNamespaces, or set tenancy.mode=dynamic.";
    return stalled("NotListed", `In static mode, only listed namespaces are served. ${fix}`);
  }
  const placed = spec.namespace !== "default" && workloadNamespacesOf(spec.namespace, spec).length > 0;
  const unread = placed || spec.suspended || spec.budget || spec.routes;
  return unread
    ? ready(
        "SpecNotApplied",
        "Its own budget, routes, placement and suspension apply only with tenancy.mode=dynamic.",
      )
    : ready("Listed", "The chart's values name this namespace.");
}

function held(name: string): ConditionState {
  return stalled(
    "HeldByFlip",
    `${name} was served in static mode and had no FissionTenant, so this one keeps it served. ` +
      `Run "clad tenant enable -n ${name}" to keep it, or "clad tenant disable -n ${name}".`,
  );
}

function routesVerdict(tenant: FissionTenant, directory: Directory): ConditionState | undefined {
  const claimsOf = (each: FissionTenant) => routeClaimsOf(directory.specOf(each)).map(describeClaim);
  const claims = claimsOf(tenant);
  for (const claim of claims) {
    const rival = directory
      .owning(claim)
      .find(
        (other) =>
          other.spec.namespace !== tenant.spec.namespace &&
          !isDeleting(other) &&
          claimsOf(other).includes(claim),
      );
    if (rival) {
      const cause = `Tenant ${rival.spec.namespace} has been given ${claim} too, so the two share it.`;
      return stalled("ClaimConflict", `${cause} Take it out of spec.routes in one of them.`);
    }
  }
  return claims.length > 0
    ? ready("RoutesOwned", `No other tenant is served at ${claims.join(", ")}.`)
    : undefined;
}

/** The condition `Identified`. */
export function identityVerdict({ spec }: FissionTenant, identity: Identity): ConditionState {
  const { namespace: name } = spec;
  const withheld = grantsIn(spec).filter((grant) => identity.withheld.includes(grant));
  const shown = withheld.length > 5 ? [...withheld.slice(0, 5), `${withheld.length - 5} more`] : withheld;
  const notes = [
    identity.former.length > 0 &&
      `An earlier namespace ${name} was another tenant, whose data is kept in quarantine. If this is the same team, ` +
        `run "clad tenant enable -n ${name} --reclaim". "clad tenant purge -n ${name}" deletes that data.`,
    withheld.length > 0 &&
      `These were granted to an earlier tenant, and do not apply: ${shown.join(", ")}. ` +
        'Grant them again with "clad tenant enable", or take them out of the spec.',
  ].filter(Boolean);
  if (identity.record[identity.latest ?? ""]?.reclaimed)
    return ready(
      "Reclaimed",
      [`It has been given back what an earlier namespace ${name} had.`, ...notes].join(" "),
    );
  return notes.length > 0
    ? stalled("NameReused", notes.join(" "))
    : ready("IdRecorded", `A backup of the namespace has its id, in a ConfigMap ${ID_PREFIX}*.`);
}

/** `Ready`, from the other conditions. */
export function readiness(
  { spec }: FissionTenant,
  verdicts: Verdicts,
  provisioning: ConditionState | undefined,
): ConditionState {
  const flaw = [verdicts.Listed, provisioning, verdicts.WorkloadsPlaced].find(
    (each) => each?.status === "False",
  );
  if (flaw) return flaw;
  if (spec.suspended && !verdicts.Listed)
    return stalled(
      "Suspended",
      `It runs no pods, and its routes answer 503. Run "clad tenant resume -n ${spec.namespace}".`,
    );
  const { WatchActive: watching } = verdicts;
  return watching && watching.status !== "True" ? watching : ready("Onboarded", "The namespace is served.");
}
