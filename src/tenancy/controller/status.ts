/** Computes the conditions of a FissionTenant that need only the caches. It does no I/O. */

import { grantsIn } from "../../api/grants.ts";
import { ID_PREFIX, type Identity } from "../../api/identities.ts";
import type { FissionTenant } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { describeClaim, workloadNamespacesOf, routeClaimsOf } from "../../api/tenants.ts";
import { findCondition, ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { isDeleting } from "../../kube/objects.ts";
import type { TenancySource } from "../tenant-set.ts";
import { hasEnabledLabel, type TenancyRules } from "./decide.ts";
import type { TenantInformers } from "./informers.ts";

export type TenantConditions = Record<string, ConditionState | undefined>;

/** Returns the conditions that inform an administrator. Only `Listed` can affect `Ready`. */
export function advisoryConditions(
  tenant: FissionTenant,
  informers: TenantInformers,
  rules: TenancyRules,
): TenantConditions {
  return {
    Labelled: labelledCondition(tenant, informers, rules),
    Listed: listedCondition(tenant, rules.source),
    Declared: declaredCondition(tenant),
    RoutesOwned: rules.source.mode === "static" ? undefined : routesOwnedCondition(tenant, informers),
  };
}

function labelledCondition(
  tenant: FissionTenant,
  informers: TenantInformers,
  rules: TenancyRules,
): ConditionState | undefined {
  const name = tenant.spec.namespace;
  if (rules.onboardsAllNamespaces) return undefined;
  if (hasEnabledLabel(informers.namespace(name)))
    return ready("Labelled", `The namespace is labelled ${Label.enabled}=true.`);
  if (!rules.requireNamespaceLabel && !findCondition(tenant, "Labelled")) return undefined;
  const repairNote = rules.requireNamespaceLabel
    ? " Cladding cannot repair its RoleBindings without the label."
    : "";
  return stalled(
    "LabelRemoved",
    `Removing ${Label.enabled}=true offboards nothing: ${name} is still served.${repairNote} ` +
      `Run "clad tenant disable -n ${name}", or "clad tenant enable -n ${name}" to restore the label.`,
  );
}

function listedCondition({ spec }: FissionTenant, source: TenancySource): ConditionState | undefined {
  if (source.mode !== "static") return undefined;
  if (!source.namespaces.includes(spec.namespace)) {
    const fix = "Add it to the chart's additionalFissionNamespaces, or set tenancy.mode=dynamic.";
    return stalled("NotListed", `In static mode, only listed namespaces are served. ${fix}`);
  }
  const hasPlacement = spec.namespace !== "default" && workloadNamespacesOf(spec.namespace, spec).length > 0;
  const hasIgnoredFields = hasPlacement || spec.suspended || spec.budget || spec.routes;
  return hasIgnoredFields
    ? ready(
        "SpecNotApplied",
        "The tenant's budget, routes, placement and suspension apply only with tenancy.mode=dynamic.",
      )
    : ready("Listed", "The chart's values name this namespace.");
}

function declaredCondition({
  metadata,
  spec: { namespace: name },
}: FissionTenant): ConditionState | undefined {
  if (metadata?.annotations?.[Annotation.madeBy] !== "flip") return undefined;
  return stalled(
    "HeldByFlip",
    `${name} was served in static mode and had no FissionTenant, so Cladding created this one to keep serving it. ` +
      `Run "clad tenant enable -n ${name}" to keep the tenant, or "clad tenant disable -n ${name}" to remove it.`,
  );
}

function routesOwnedCondition(tenant: FissionTenant, informers: TenantInformers): ConditionState | undefined {
  const claimsOf = (each: FissionTenant) => routeClaimsOf(informers.specOf(each)).map(describeClaim);
  const claims = claimsOf(tenant);
  const isOtherTenant = (other: FissionTenant) =>
    other.spec.namespace !== tenant.spec.namespace && !isDeleting(other);
  for (const claim of claims) {
    const conflicting = informers
      .byRouteClaim(claim)
      .filter(isOtherTenant)
      .find((other) => claimsOf(other).includes(claim));
    if (conflicting) {
      const cause = `Tenant ${conflicting.spec.namespace} has been given ${claim} too, so both tenants can have routes there.`;
      return stalled("ClaimConflict", `${cause} Remove it from spec.routes of one of the tenants.`);
    }
  }
  return claims.length > 0
    ? ready("RoutesOwned", `No other tenant is served at ${claims.join(", ")}.`)
    : undefined;
}

/** Returns the `Identified` condition, which says whether an earlier tenant had the same name. */
export function identifiedCondition({ spec }: FissionTenant, identity: Identity): ConditionState {
  const { namespace: name } = spec;
  const withheld = grantsIn(spec).filter((grant) => identity.withheld.includes(grant));
  const shown = withheld.length > 5 ? [...withheld.slice(0, 5), `${withheld.length - 5} more`] : withheld;
  const notes = [
    identity.former.length > 0 &&
      `An earlier namespace named ${name} was a different tenant, whose data is kept in quarantine. If this is the same team, ` +
        `run "clad tenant enable -n ${name} --reclaim". "clad tenant purge -n ${name}" deletes that data.`,
    withheld.length > 0 &&
      `These settings were granted to an earlier tenant, and do not apply: ${shown.join(", ")}. ` +
        'Grant them again with "clad tenant enable", or remove them from the spec.',
  ].filter(Boolean);
  const reclaimed = `The tenant has reclaimed the data and settings of an earlier namespace named ${name}.`;
  const recorded = `The tenant's id is in a ConfigMap ${ID_PREFIX}*, so a backup of the namespace includes it.`;
  if (identity.record[identity.latest ?? ""]?.reclaimed)
    return ready("Reclaimed", [reclaimed, ...notes].join(" "));
  return notes.length > 0 ? stalled("NameReused", notes.join(" ")) : ready("IdRecorded", recorded);
}

/** Returns the `Ready` condition, which sums up the others. */
export function readyCondition(
  { spec }: FissionTenant,
  conditions: TenantConditions,
  provisioningFailure: ConditionState | undefined,
): ConditionState {
  const failed = [conditions.Listed, provisioningFailure, conditions.WorkloadsPlaced].find(
    (each) => each?.status === "False",
  );
  if (failed) return failed;
  if (spec.suspended && !conditions.Listed)
    return stalled(
      "Suspended",
      `The tenant is suspended: it runs no pods, and its routes return 503. Run "clad tenant resume -n ${spec.namespace}".`,
    );
  const { WatchActive: watching } = conditions;
  return watching && watching.status !== "True" ? watching : ready("Onboarded", "The namespace is served.");
}
