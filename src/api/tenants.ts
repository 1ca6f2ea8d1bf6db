/** Reads a FissionTenant's spec, with the install's defaults applied. */

import { compareText } from "../base/data.ts";
import { parseLongDuration } from "../base/duration.ts";
import { isDeleting, type KubeObject, type Stored } from "../kube/objects.ts";
import { parseQuantity } from "../kube/quantity.ts";
import type { FissionTenant } from "./kinds.ts";
import { Annotation, Label, SYSTEM_NAMESPACES } from "./names.ts";

export type TenantSpec = FissionTenant["spec"];

/** What a tenant has unless its spec says otherwise. */
export type TenantDefaults = Pick<
  TenantSpec,
  "budget" | "retention" | "allow" | "resourceQuota" | "limitRange"
>;

export type Placement = Pick<TenantSpec, "functionNamespace" | "builderNamespace">;

export const BUDGETS = [
  "functionPods",
  "concurrentRequests",
  "requestsPerSecond",
  "concurrentBuilds",
  "archiveBytes",
  "objects",
  "objectBytes",
  "queuedCalls",
  "storeBytes",
] as const;
export type BudgetName = (typeof BUDGETS)[number];

/**
 * A number for each budget. In limits, an absent number means no limit. In usage, it means that nothing was
 * measured.
 */
export type Amounts = Partial<Record<BudgetName, number>>;

export function budgetOf(spec: Partial<TenantSpec>, defaults: TenantDefaults): Amounts {
  const limits = BUDGETS.map(
    (name) => [name, parseQuantity(spec.budget?.[name] ?? defaults.budget?.[name])] as const,
  );
  return Object.fromEntries(limits.filter(([, limit]) => limit > 0));
}

export const DEFAULT_RETENTION = { logs: "7d", results: "24h", deadLetters: "14d" };

/** How long each kind of data is kept, in milliseconds. */
export type Retention = Record<keyof typeof DEFAULT_RETENTION, number>;

export function retentionOf(spec: Partial<TenantSpec>, defaults: TenantDefaults): Retention {
  const periods = { ...DEFAULT_RETENTION, ...defaults.retention, ...spec.retention };
  const ms = (kind: keyof Retention) => parseLongDuration(periods[kind]) ?? Number.MAX_SAFE_INTEGER;
  return { logs: ms("logs"), results: ms("results"), deadLetters: ms("deadLetters") };
}

/** What an administrator has allowed a tenant. */
export type Allowed = NonNullable<TenantSpec["allow"]>;

export function allowedOf(spec: Partial<TenantSpec>, defaults: TenantDefaults): Allowed {
  return { ...defaults.allow, ...spec.allow };
}

/**
 * A host and path prefix that a tenant owns. An empty host or path matches all. The path has no trailing
 * slash.
 */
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

export function isCreatedByCladding({ metadata }: FissionTenant): boolean {
  return ["label", "helm", "flip"].includes(metadata?.annotations?.[Annotation.madeBy] ?? "");
}

/** Returns whether Cladding created the FissionTenant, and nobody has changed it since. */
export function isAutoCreated(tenant: FissionTenant): boolean {
  const { namespace: _, functionNamespace: _function, builderNamespace: _builder, ...own } = tenant.spec;
  return isCreatedByCladding(tenant) && tenant.metadata?.generation === 1 && Object.keys(own).length === 0;
}

/**
 * Returns the FissionTenant that applies when several name one namespace. Age is not used, because a restore
 * resets it.
 */
export function activeTenantAmong(tenants: Stored<FissionTenant>[]): Stored<FissionTenant> | undefined {
  const rank = (tenant: Stored<FissionTenant>) =>
    4 * Number(isDeleting(tenant)) +
    2 * Number(isAutoCreated(tenant)) +
    Number(tenant.metadata.name !== tenant.spec.namespace);
  return tenants.toSorted((a, b) => rank(a) - rank(b) || compareText(a.metadata.name, b.metadata.name))[0];
}

/** Returns the function and builder namespaces that differ from the tenant's own. */
export function workloadNamespacesOf(
  tenant: string,
  { functionNamespace, builderNamespace }: Placement,
): string[] {
  return [...new Set([functionNamespace, builderNamespace])].flatMap((name) =>
    name && name !== tenant ? name : [],
  );
}

/**
 * Returns the labels with which an administrator lets a tenant's pods run in another namespace. Both
 * namespaces need one, because both get RoleBindings, and an admission policy sees only the namespace of the
 * binding.
 */
export function placementLabels(
  tenant: string,
  workloadNamespace: string,
): { namespace: string; key: string; value: string }[] {
  return [
    { namespace: workloadNamespace, key: Label.tenant, value: tenant },
    { namespace: tenant, key: Label.runsIn + workloadNamespace, value: "true" },
  ];
}

/** Returns the labels by which a share may select a FissionTenant. A tenant can cause the one that is left out. */
export function selectableLabelsOf({ metadata }: KubeObject): Record<string, string> {
  const { [Label.overBudget]: _, ...labels } = metadata?.labels ?? {};
  return labels;
}
