/** How the `functionPods` budget is shared out among a tenant's Deployments. */
import { functionOf, type FunctionPod } from "../../api/function-pods.ts";
import { getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { namespaceOf, type Ref, type Stored } from "../../kube/objects.ts";
import { isTaken, replicasOf, type Inventory } from "../cache/informers.ts";
import type { Demand } from "./replicas.ts";

/** While more than half of a budget is free, changes of use are gathered for this long. */
const GATHER_MS = 5 * SECOND;

/** The replicas that are being written. With these counted, a tenant's functions need not take turns. */
export class ReplicaBudget {
  readonly #inventory: Inventory;
  /** By tenant, and by the function's name. */
  readonly #reserved = new Map<string, Map<string, number>>();

  constructor(inventory: Inventory) {
    this.#inventory = inventory;
  }

  /** `isProvisional` says that the share counts writes which may yet fail. */
  shareOf(fn: Ref): Pick<Demand, "share" | "pooled"> & { isProvisional: boolean } {
    const inventory = this.#inventory;
    const budget = inventory.tenants.get(fn.namespace)?.budget.functionPods;
    if (budget === undefined) return { share: Infinity, pooled: 0, isProvisional: false };
    const replicas = (name: string) => replicasOf(inventory.deploymentsOf({ ...fn, name }));
    let coming = 0;
    for (const [name, reserved] of this.#reserved.get(fn.namespace) ?? [])
      coming += Math.max(reserved - replicas(name), 0);
    const others = inventory.replicasIn(fn.namespace) - replicas(fn.name) + coming;
    // Its own pods from a pool are about to be replaced.
    const own = new Set(inventory.podsOfFunction(fn));
    const pooled = inventory.podsTakenBy(fn.namespace).filter((pod) => !own.has(pod));
    return { share: budget - others, pooled: pooled.length, isProvisional: coming > 0 };
  }

  /** Call it in the same turn as `shareOf`. `write` must have reached the cache when it ends. */
  async reserving<T>({ namespace, name }: Ref, replicas: number, write: () => Promise<T>): Promise<T> {
    const reserved = getOrCreate(this.#reserved, namespace, () => new Map<string, number>());
    reserved.set(name, replicas);
    try {
      return await write();
    } finally {
      reserved.delete(name);
      if (reserved.size === 0) this.#reserved.delete(namespace);
    }
  }
}

interface Change {
  /** The least of a tenant's budget that was free since its functions were last told. */
  room: number;
  timer?: NodeJS.Timeout;
}

/** What one function takes of the budget, or gives back, changes how far others may scale. This tells only those. */
export function followUse(inventory: Inventory, onFunction: (fn: Ref) => void): void {
  const { tenants } = inventory;
  const pending = new Map<string, Change>();

  const tell = (tenant: string) => {
    const { room = Infinity } = pending.get(tenant) ?? {};
    pending.delete(tenant);
    for (const deployment of inventory.deploymentsIn(tenant)) {
      const ref = tenants.toTenantRef(functionOf(deployment));
      const strategy = ref && inventory.functions.get(ref)?.spec.InvokeStrategy?.ExecutionStrategy;
      const most = Math.max(strategy?.MaxScale ?? 0, strategy?.MinScale ?? 0, 1);
      if (ref && most - replicasOf([deployment]) > room) onFunction(ref);
    }
  };
  const onUse = (object: Stored, more: number) => {
    const tenant = tenants.tenantOf(namespaceOf(object));
    const budget = tenants.get(tenant)?.budget.functionPods;
    if (more === 0 || !budget) return;
    const free = budget - inventory.replicasIn(tenant) - inventory.podsTakenBy(tenant).length;
    const change = getOrCreate(pending, tenant, (): Change => ({ room: Infinity }));
    change.room = Math.min(change.room, free, free + more);
    if (change.room > budget / 2) return void (change.timer ??= setTimeout(tell, GATHER_MS, tenant).unref());
    clearTimeout(change.timer);
    tell(tenant);
  };

  const taken = (pod: FunctionPod | undefined) => Number(pod !== undefined && isTaken(pod));
  inventory.pods.onChange(({ object, previous, deleted }) =>
    onUse(object, (deleted ? 0 : taken(object)) - taken(previous)),
  );
  inventory.deployments.onChange(({ object, previous, deleted }) => {
    if (functionOf(object))
      onUse(object, replicasOf(deleted ? [] : [object]) - replicasOf(previous ? [previous] : []));
  });
}
