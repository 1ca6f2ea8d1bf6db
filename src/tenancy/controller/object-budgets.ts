/**
 * Counts each tenant's objects and their bytes, and labels the FissionTenant when either budget is used up.
 * The admission policy in `install/budget-policy.ts` reads that label.
 */

import { FissionTenants, Functions, Packages, TENANT_KINDS, type FissionTenant } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { measure, type Measured } from "../../api/object-use.ts";
import type { Amounts } from "../../api/tenants.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { Controller, watch, watchSync } from "../../kube/controller.ts";
import { CLUSTER_SCOPE, Informer } from "../../kube/informer.ts";
import { namespaceOf, refOf, type Kind, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { Directory } from "./informers.ts";

const NO_USAGE = { objects: 0, objectBytes: 0 };

/** `objectBytes` is checked first, because it blocks updates as well as creations. */
const LIMITS = ["objectBytes", "objects"] as const;

export class ObjectBudgets {
  readonly controller: Controller<FissionTenant>;
  readonly #context: Context;
  readonly #informers: Directory;
  readonly #budgetOf: (tenant: string) => Amounts;
  readonly #objectInformers: Informer<Measured>[];
  readonly #copiesIn: (tenant: string) => Measured[];
  readonly #usage = new Map<string, typeof NO_USAGE>();

  constructor(context: Context, informers: Directory, budgetOf: (tenant: string) => Amounts) {
    const { kube, log, signal } = context;
    this.#context = context;
    this.#informers = informers;
    this.#budgetOf = budgetOf;
    const informerFor = (kind: Kind) =>
      new Informer<Measured>({ kube, log, signal, kind, transform: measure }).open(CLUSTER_SCOPE);
    const [functions, packages] = [informerFor(Functions), informerFor(Packages)];
    const others = TENANT_KINDS.filter((kind) => kind !== Functions && kind !== Packages);
    this.#objectInformers = [functions, packages, ...others.map(informerFor)];
    const allCopiesIn = packages.index((pkg) => (pkg.copyOf ? [namespaceOf(pkg)] : []));
    this.#copiesIn = (namespace) =>
      allCopiesIn(namespace).filter(({ copyOf = "" }) => functions.get({ namespace, name: copyOf }));
    for (const informer of this.#objectInformers)
      informer.onChange(({ object, previous, deleted }) => {
        if (previous) this.#count(previous, -1);
        if (!deleted) this.#count(object, 1);
      });
    this.controller = new Controller(context, {
      name: "object-budget",
      for: informers.tenants,
      watches: this.#objectInformers.flatMap((informer) => [
        watch(informer, ({ object }) => informers.byNamespace(namespaceOf(object)).map(refOf)),
        watchSync(informer, () => informers.tenants.all().map(refOf)),
      ]),
      reconcile: ({ object, signal }) => object && this.#updateLabel(object, signal),
    });
  }

  /**
   * Returns the tenant's usage, or `undefined` until every kind has been listed. The Packages in which
   * Cladding keeps a Function's last loaded code are not counted. A tenant can write such Packages too, so
   * the exemption covers one for each Function, and no more bytes in total than the budget.
   */
  usageOf(tenant: string): typeof NO_USAGE | undefined {
    if (!this.#objectInformers.every((informer) => informer.isSynced(CLUSTER_SCOPE))) return undefined;
    const { objects, objectBytes } = this.#usage.get(tenant) ?? NO_USAGE;
    const copies = this.#copiesIn(tenant);
    const copiedBytes = copies.reduce((sum, { bytes = 0 }) => sum + bytes, 0);
    return {
      objects: objects - copies.length,
      objectBytes: objectBytes - Math.min(copiedBytes, this.#budgetOf(tenant).objectBytes ?? Infinity),
    };
  }

  #count(object: Measured, sign: 1 | -1): void {
    const namespace = namespaceOf(object);
    const { objects, objectBytes } = this.#usage.get(namespace) ?? NO_USAGE;
    if (objects + sign === 0) this.#usage.delete(namespace);
    else
      this.#usage.set(namespace, {
        objects: objects + sign,
        objectBytes: objectBytes + sign * (object.bytes ?? 0),
      });
  }

  async #updateLabel(tenant: Stored<FissionTenant>, signal: AbortSignal): Promise<undefined> {
    const [ref, usage] = [refOf(tenant), this.usageOf(tenant.spec.namespace)];
    if (!usage) return;
    const budget = this.#budgetOf(tenant.spec.namespace);
    const exhausted = LIMITS.find((name) => usage[name] >= (budget[name] ?? Infinity));
    if (exhausted === tenant.metadata.labels?.[Label.overBudget]) return;
    const patch = { metadata: { labels: { [Label.overBudget]: exhausted ?? null } } };
    const patched = await this.#context.kube
      .patch(FissionTenants, ref, patch, { signal })
      .catch(ignoreStatus(404));
    if (patched) this.#informers.tenants.updateFromWrite(patched);
    if (exhausted)
      this.#context.log.warn("a tenant has used up a budget", { tenant: ref.name, budget: exhausted });
  }
}
