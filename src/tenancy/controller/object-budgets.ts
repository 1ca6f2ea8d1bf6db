import { FissionTenants, Functions, Packages, TENANT_KINDS } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { measure, type Measured } from "../../api/object-use.ts";
import type { Amounts } from "../../api/tenants.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { CLUSTER_SCOPE, Informer } from "../../kube/informer.ts";
import { namespaceOf, refOf, type Kind, type Ref } from "../../kube/objects.ts";
import { WorkQueue } from "../../kube/work-queue.ts";
import type { Context } from "../../component/context.ts";
import type { Directory } from "./informers.ts";

const NOTHING = { objects: 0, objectBytes: 0 };

/** The stricter first. See `install/budget-policy.ts`. */
const LIMITS = ["objectBytes", "objects"] as const;

/** Counts and measures each tenant's objects, and labels the FissionTenant of one that has used its budget up. */
export class ObjectBudgets {
  readonly #context: Context;
  readonly #directory: Directory;
  readonly #budgetOf: (tenant: string) => Amounts;
  readonly #informers: Informer<Measured>[];
  readonly #copiesIn: (tenant: string) => Measured[];
  readonly #use = new Map<string, typeof NOTHING>();
  readonly #queue: WorkQueue;

  constructor(context: Context, directory: Directory, budgetOf: (tenant: string) => Amounts) {
    const { kube, log, signal } = context;
    this.#context = context;
    this.#directory = directory;
    this.#budgetOf = budgetOf;
    this.#queue = new WorkQueue({ reconcile: (ref, signal) => this.#label(ref, signal), log });
    const watch = (kind: Kind) =>
      new Informer<Measured>({ kube, log, signal, kind, transform: measure }).open(CLUSTER_SCOPE);
    const [functions, packages] = [watch(Functions), watch(Packages)];
    const others = TENANT_KINDS.filter((kind) => kind !== Functions && kind !== Packages);
    this.#informers = [functions, packages, ...others.map(watch)];
    const labelledIn = packages.index((pkg) => (pkg.copyOf ? [namespaceOf(pkg)] : []));
    this.#copiesIn = (namespace) =>
      labelledIn(namespace).filter(({ copyOf = "" }) => functions.get({ namespace, name: copyOf }));
    for (const informer of this.#informers) {
      informer.onSyncChange(() =>
        directory.tenants.all().forEach((tenant) => this.#queue.add(refOf(tenant))),
      );
      informer.onChange(({ object, previous, deleted }) => {
        if (previous) this.#count(previous, -1);
        if (!deleted) this.#count(object, 1);
        for (const tenant of directory.claiming(namespaceOf(object))) this.#queue.add(refOf(tenant));
      });
    }
    directory.tenants.onChange(({ object }) => this.#queue.add(refOf(object)));
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#queue.run(leaderSignal, this.#directory.tenants.all().map(refOf));
  }

  /**
   * Nothing until every kind has been listed. Copies of last loaded code are left out. A tenant can write those too, so
   * that holds for one of each Function, and for no more bytes in all than the budget has.
   */
  useOf(tenant: string): typeof NOTHING | undefined {
    if (!this.#informers.every((informer) => informer.isSynced(CLUSTER_SCOPE))) return undefined;
    const { objects, objectBytes } = this.#use.get(tenant) ?? NOTHING;
    const copies = this.#copiesIn(tenant);
    const copiedBytes = copies.reduce((sum, { bytes = 0 }) => sum + bytes, 0);
    return {
      objects: objects - copies.length,
      objectBytes: objectBytes - Math.min(copiedBytes, this.#budgetOf(tenant).objectBytes ?? Infinity),
    };
  }

  #count(object: Measured, sign: 1 | -1): void {
    const namespace = namespaceOf(object);
    const { objects, objectBytes } = this.#use.get(namespace) ?? NOTHING;
    if (objects + sign === 0) this.#use.delete(namespace);
    else
      this.#use.set(namespace, {
        objects: objects + sign,
        objectBytes: objectBytes + sign * (object.bytes ?? 0),
      });
  }

  async #label(ref: Ref, signal: AbortSignal): Promise<undefined> {
    const tenant = this.#directory.tenants.get(ref);
    const use = tenant && this.useOf(tenant.spec.namespace);
    if (!tenant || !use) return;
    const budget = this.#budgetOf(tenant.spec.namespace);
    const usedUp = LIMITS.find((name) => use[name] >= (budget[name] ?? Infinity));
    if (usedUp === tenant.metadata.labels?.[Label.overBudget]) return;
    const patch = { metadata: { labels: { [Label.overBudget]: usedUp ?? null } } };
    const patched = await this.#context.kube
      .patch(FissionTenants, ref, patch, { signal })
      .catch(ignoreStatus(404));
    if (patched) this.#directory.tenants.updateFromWrite(patched);
    if (usedUp) this.#context.log.warn("a tenant has used up a budget", { tenant: ref.name, budget: usedUp });
  }
}
