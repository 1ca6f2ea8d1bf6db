/**
 * Reads the grants in a FissionTenant's spec. A grant belongs to one tenant, and not to a later tenant of the
 * same name.
 */

import { describeClaim, routeClaimsOf, type TenantSpec } from "./tenants.ts";

const PLACEMENT_FIELDS = ["functionNamespace", "builderNamespace"] as const;

/** Returns one string for each grant, such as `routes=shop.example` or `allow.catchAllRoutes`. */
export function grantsIn(spec: TenantSpec): string[] {
  const allowed = Object.entries(spec.allow ?? {}).flatMap(([field, value]) =>
    Array.isArray(value) ? value.map((item) => `allow.${field}=${item}`) : value ? [`allow.${field}`] : [],
  );
  return [
    ...routeClaimsOf(spec).map((claim) => `routes=${describeClaim(claim)}`),
    ...allowed,
    ...(spec.archivesOf ?? []).map((item) => `archivesOf=${item}`),
    ...PLACEMENT_FIELDS.flatMap((field) => (spec[field] ? [`${field}=${spec[field]}`] : [])),
  ];
}

/**
 * Returns the spec without the withheld grants. A field that is left empty falls back to the install's
 * default.
 */
export function withoutGrants(spec: TenantSpec, withheld: string[]): TenantSpec {
  if (withheld.length === 0) return spec;
  const { namespace } = spec;
  const isKept = (part: Partial<TenantSpec>) =>
    !grantsIn({ namespace, ...part }).some((grant) => withheld.includes(grant));
  const allowed = Object.entries(spec.allow ?? {}).flatMap(([field, value]): [string, unknown][] => {
    if (isKept({ allow: { [field]: value } })) return [[field, value]];
    const kept = Array.isArray(value) ? value.filter((item) => isKept({ allow: { [field]: [item] } })) : [];
    return kept.length > 0 ? [[field, kept]] : [];
  });
  return {
    ...spec,
    routes: spec.routes?.filter((route) => isKept({ routes: [route] })),
    allow: spec.allow && Object.fromEntries(allowed),
    archivesOf: spec.archivesOf?.filter((item) => isKept({ archivesOf: [item] })),
    ...Object.fromEntries(
      PLACEMENT_FIELDS.flatMap((field) => (isKept({ [field]: spec[field] }) ? [] : [[field, ""]])),
    ),
  };
}
