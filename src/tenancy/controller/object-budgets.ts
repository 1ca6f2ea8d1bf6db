/**
 * Counts each tenant's objects and their bytes, and labels the FissionTenant when either budget is used up.
 * The admission policy in `install/budget-policy.ts` reads that label.
 */

import { FissionTenants, Functions, Packages, TENANT_KINDS, type FissionTenant } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { measure, type Measured } from "../../api/object-use.ts";
import type { Amounts } from "../../api/tenants.ts";
import { MIB } from "../../base/streams.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { Controller, watch, watchSync } from "../../kube/controller.ts";
import { CLUSTER_SCOPE, Informer } from "../../kube/informer.ts";
import { namespaceOf, refOf, type Kind, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { TenantInformers } from "./informers.ts";

const NO_USAGE = { objects: 0, objectBytes: 0 };

/** `objectBytes` is checked first, because it blocks updates as well as creations. */
const LIMITS = ["objectBytes", "objects"] as const;

/** A tenant at its budget can still roll back, until it is over by a quarter, or by this much if that is more. */
const MIN_RESERVE = { objects: 10, objectBytes: 2 * MIB };

function withReserve(name: keyof typeof NO_USAGE, limit: number): number {
  return limit + Math.max(limit / 4, MIN_RESERVE[name]);
}

/** Returns the controller that sets the label, and a function that returns a tenant's usage. */
export function objectBudgets(
  context: Context,
  informers: TenantInformers,
  budgetOf: (tenant: string) => Amounts,
) {
  const { kube, log, signal } = context;
  const informerFor = (kind: Kind) =>
    new Informer<Measured>({ kube, log, signal, kind, transform: measure }).open(CLUSTER_SCOPE);
  const [functions, packages] = [informerFor(Functions), informerFor(Packages)];
  const others = TENANT_KINDS.filter((kind) => kind !== Functions && kind !== Packages);
  const objectInformers = [functions, packages, ...others.map(informerFor)];
  const copiesIn = packages.index((pkg) => (pkg.copyOf ? [namespaceOf(pkg)] : []));
  /** By namespace: the number and size of all its objects. */
  const totals = new Map<string, typeof NO_USAGE>();

  function count(object: Measured, sign: 1 | -1): void {
    const namespace = namespaceOf(object);
    const { objects, objectBytes } = totals.get(namespace) ?? NO_USAGE;
    const total = { objects: objects + sign, objectBytes: objectBytes + sign * (object.bytes ?? 0) };
    if (total.objects === 0) totals.delete(namespace);
    else totals.set(namespace, total);
  }

  /**
   * Returns the tenant's usage, or `undefined` until every kind has been listed. The Packages in which
   * Cladding keeps a Function's last loaded code are not counted. A tenant can write such Packages too, so
   * the exemption covers one for each Function, and no more bytes in total than the budget.
   */
  function usageOf(namespace: string): typeof NO_USAGE | undefined {
    if (!objectInformers.every((informer) => informer.isSynced(CLUSTER_SCOPE))) return undefined;
    const { objects, objectBytes } = totals.get(namespace) ?? NO_USAGE;
    const copies = copiesIn(namespace).filter(({ copyOf = "" }) =>
      functions.get({ namespace, name: copyOf }),
    );
    const copiedBytes = copies.reduce((sum, { bytes = 0 }) => sum + bytes, 0);
    return {
      objects: objects - copies.length,
      objectBytes: objectBytes - Math.min(copiedBytes, budgetOf(namespace).objectBytes ?? Infinity),
    };
  }

  async function updateLabel(tenant: Stored<FissionTenant>, signal: AbortSignal): Promise<undefined> {
    const [ref, usage] = [refOf(tenant), usageOf(tenant.spec.namespace)];
    if (!usage) return;
    const budget = budgetOf(tenant.spec.namespace);
    const exhausted = LIMITS.find((name) => usage[name] >= (budget[name] ?? Infinity));
    const isOverReserve = LIMITS.some((name) => usage[name] >= withReserve(name, budget[name] ?? Infinity));
    const labels = {
      [Label.overBudget]: exhausted ?? null,
      [Label.overReserve]: isOverReserve ? "true" : null,
    };
    if (Object.entries(labels).every(([key, value]) => value === (tenant.metadata.labels?.[key] ?? null)))
      return;
    const patch = { metadata: { labels } };
    const patched = await kube.patch(FissionTenants, ref, patch, { signal }).catch(ignoreStatus(404));
    if (patched) informers.tenants.updateFromWrite(patched);
    if (exhausted) log.warn("a tenant has used up a budget", { tenant: ref.name, budget: exhausted });
  }

  for (const informer of objectInformers)
    informer.onChange(({ object, previous, deleted }) => {
      if (previous) count(previous, -1);
      if (!deleted) count(object, 1);
    });
  const controller = new Controller(context, {
    name: "object-budget",
    for: informers.tenants,
    watches: objectInformers.flatMap((informer) => [
      watch(informer, ({ object }) => informers.byNamespace(namespaceOf(object)).map(refOf)),
      watchSync(informer, () => informers.tenants.all().map(refOf)),
    ]),
    reconcile: ({ object, signal }) => object && updateLabel(object, signal),
  });
  return { controller, usageOf };
}
