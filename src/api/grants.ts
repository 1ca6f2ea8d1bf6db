/** The parts of a FissionTenant's spec that are given to one tenant, and not to whoever has the name later. */
import { describeClaim, routeClaimsOf, type TenantSpec } from "./tenants.ts";

const PLACES = ["functionNamespace", "builderNamespace"] as const;

/** One text for each, such as `routes=shop.example` or `allow.catchAllRoutes`. */
export function grantsIn(spec: TenantSpec): string[] {
  const allowed = Object.entries(spec.allow ?? {}).flatMap(([field, value]) =>
    Array.isArray(value) ? value.map((item) => `allow.${field}=${item}`) : value ? [`allow.${field}`] : [],
  );
  return [
    ...routeClaimsOf(spec).map((claim) => `routes=${describeClaim(claim)}`),
    ...allowed,
    ...(spec.archivesOf ?? []).map((item) => `archivesOf=${item}`),
    ...PLACES.flatMap((field) => (spec[field] ? [`${field}=${spec[field]}`] : [])),
  ];
}

/** The spec as it applies. Where nothing is left of a field, the install's default does. */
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
    ...Object.fromEntries(PLACES.flatMap((field) => (isKept({ [field]: spec[field] }) ? [] : [[field, ""]]))),
  };
}
