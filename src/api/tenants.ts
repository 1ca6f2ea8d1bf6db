/** What the fields of a FissionTenant mean. */
import { compareText } from "../base/data.ts";
import { isDeleting, type Stored } from "../kube/objects.ts";
import { parseQuantity } from "../kube/quantity.ts";
import type { FissionTenant } from "./kinds.ts";
import { Annotation, Label, SYSTEM_NAMESPACES } from "./names.ts";

export type TenantSpec = FissionTenant["spec"];

/** What a tenant has unless its spec says otherwise. */
export type TenantDefaults = Pick<TenantSpec, "budget" | "allow" | "resourceQuota" | "limitRange">;

export type Placement = Pick<TenantSpec, "functionNamespace" | "builderNamespace">;

export const BUDGETS = [
  "functionPods",
  "concurrentRequests",
  "requestsPerSecond",
  "concurrentBuilds",
  "archiveBytes",
  "objects",
  "objectBytes",
] as const;
export type BudgetName = (typeof BUDGETS)[number];

/** As limits, an absent one means none. As use, it means that nothing was measured. */
export type Amounts = Partial<Record<BudgetName, number>>;

export function budgetOf(spec: Partial<TenantSpec>, defaults: TenantDefaults): Amounts {
  const limits = BUDGETS.map(
    (name) => [name, parseQuantity(spec.budget?.[name] ?? defaults.budget?.[name])] as const,
  );
  return Object.fromEntries(limits.filter(([, limit]) => limit > 0));
}

/** What an administrator has allowed a tenant. */
export type Allowed = NonNullable<TenantSpec["allow"]>;

export function allowedOf(spec: Partial<TenantSpec>, defaults: TenantDefaults): Allowed {
  return { ...defaults.allow, ...spec.allow };
}

/** An empty host is any host. The path has no slash at its end, so an empty one is every path. */
export interface RouteClaim {
  host: string;
  path: string;
}

export function routeClaimsOf({ routes = [] }: TenantSpec): RouteClaim[] {
  return routes.map(({ host = "", pathPrefix = "" }) => ({ host, path: pathPrefix.replace(/\/+$/, "") }));
}

export function describeClaim({ host, path }: RouteClaim): string {
  return host + path || "/";
}

export function isReservedNamespace(namespace: string, controlPlane: string): boolean {
  return namespace === controlPlane || SYSTEM_NAMESPACES.includes(namespace);
}

/** One that we made, and that nobody has changed since. */
export function isAutoCreated({ metadata, spec }: FissionTenant): boolean {
  const { namespace: _, functionNamespace: _function, builderNamespace: _builder, ...own } = spec;
  const isOurs = ["label", "helm", "flip"].includes(metadata?.annotations?.[Annotation.madeBy] ?? "");
  return isOurs && metadata?.generation === 1 && Object.keys(own).length === 0;
}

/** Of several FissionTenants for one namespace, the one that counts. Age plays no part, since a restore resets it. */
export function activeTenantAmong(tenants: Stored<FissionTenant>[]): Stored<FissionTenant> | undefined {
  const rank = (tenant: Stored<FissionTenant>) =>
    4 * Number(isDeleting(tenant)) +
    2 * Number(isAutoCreated(tenant)) +
    Number(tenant.metadata.name !== tenant.spec.namespace);
  return tenants.toSorted((a, b) => rank(a) - rank(b) || compareText(a.metadata.name, b.metadata.name))[0];
}

/** The namespaces besides the tenant's own that a placement names. */
export function workloadNamespacesOf(
  tenant: string,
  { functionNamespace, builderNamespace }: Placement,
): string[] {
  return [...new Set([functionNamespace, builderNamespace])].flatMap((name) =>
    name && name !== tenant ? name : [],
  );
}

/**
 * The labels with which an administrator lets a tenant's pods run in another namespace. There is one on each side,
 * because admission sees only the namespace that a RoleBinding is made in, and each side gets bindings.
 */
export function placementLabels(
  tenant: string,
  away: string,
): { namespace: string; key: string; value: string }[] {
  return [
    { namespace: away, key: Label.tenant, value: tenant },
    { namespace: tenant, key: Label.runsIn + away, value: "true" },
  ];
}
