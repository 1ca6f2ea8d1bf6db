/** Ties each store to its tenant: it has the stores' dispatchers and totals, and follows the tenants' identities. */

import { parseStoreName, storeNameOf } from "../api/store-protocol.ts";
import { getOrCreate } from "../base/data.ts";
import { Listeners } from "../base/listeners.ts";
import { throttled, type Logger } from "../base/log.ts";
import { MINUTE, poll, SECOND } from "../base/time.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";
import { Dispatcher, type DispatcherOptions } from "./calls/dispatcher.ts";
import { replicaCapacity } from "./calls/slots.ts";
import { read, write, type Database, type Write } from "./database/database.ts";
import type { Queries, StoreRow } from "./database/tables.ts";
import { limitsOf, type Limits } from "./limits.ts";

export interface StoresOptions extends Pick<DispatcherOptions, "deliver" | "leaseMs"> {
  database: Database;
  tenants: Pick<TenantSet, "get"> & { identities: Pick<TenantSet["identities"], "of"> };
  log: Logger;
  /** Whether the routers can deliver calls. */
  mayDeliver: () => boolean;
}

export class Stores {
  readonly database: Database;
  /** Each store's row, as it was last read or written. */
  readonly totals = new Map<string, StoreRow>();
  readonly settled: Listeners<Parameters<DispatcherOptions["onSettled"]>>;
  readonly #options: StoresOptions;
  readonly #dispatchers = new Map<string, Dispatcher>();
  readonly #capacity = replicaCapacity();
  readonly #warn: ReturnType<typeof throttled>;
  #isDraining = false;

  constructor(options: StoresOptions) {
    this.#options = options;
    this.database = options.database;
    this.settled = new Listeners(options.log);
    this.#warn = throttled(options.log, MINUTE);
  }

  /** Returns the name of the store of a namespace's current tenant. */
  currentOf(namespace: string): string {
    return storeNameOf(namespace, this.#options.tenants.identities.of(namespace));
  }

  /**
   * Returns the store that data under this name belongs in, or `undefined` if its tenant has been purged. It is
   * another one if the name is from before the tenant had an identity, or if two identities have been merged. A key
   * that the ledger lacks stays as it is, since a restore may bring it back.
   */
  ownerOf(store: string): string | undefined {
    const { namespace, key } = parseStoreName(store);
    const identity = this.#options.tenants.identities.of(namespace);
    if (key !== undefined && !identity.keys.includes(key)) return store;
    const tenant = identity.tenantOf(key);
    return identity.isPurged(tenant) ? undefined : storeNameOf(namespace, { current: tenant });
  }

  isCurrent(store: string): boolean {
    return store === this.currentOf(parseStoreName(store).namespace);
  }

  /** Returns the tenant if it is served, and the store is its own and not that of an earlier tenant of its name. */
  tenantOf(store: string) {
    return this.isCurrent(store) ? this.#options.tenants.get(parseStoreName(store).namespace) : undefined;
  }

  limitsOf(store: string): Limits {
    return limitsOf(this.tenantOf(store)?.budget);
  }

  read<T>(store: string, work: (db: Queries) => Promise<T>): Promise<T | undefined> {
    return read(this.database, store, work);
  }

  async write<T>(store: string, work: (tx: Write) => Promise<T>): Promise<T> {
    const { totals, result } = await write(this.database, store, async (tx) => ({
      totals: tx.totals,
      result: await work(tx),
    }));
    this.totals.set(store, totals);
    return result;
  }

  dispatcherOf(store: string): Dispatcher {
    const { deliver, leaseMs, mayDeliver } = this.#options;
    const create = () =>
      new Dispatcher({
        store,
        deliver,
        leaseMs,
        capacity: this.#capacity,
        write: (work) => this.write(store, work),
        limits: () => this.limitsOf(store),
        mayDeliver: () => !this.#isDraining && mayDeliver() && this.tenantOf(store)?.phase === "active",
        onSettled: (ended) => this.settled.call(ended),
        warn: (message, fields) => this.#warn(store, message, fields),
      });
    return getOrCreate(this.#dispatchers, store, create);
  }

  /** Reads every store's row. A store that cannot be read is logged, and keeps no other from being served. */
  async load(): Promise<void> {
    const readRow = (store: string) =>
      this.read(store, (db) =>
        db.selectFrom("stores").selectAll().where("store", "=", store).execute(),
      ).catch((error: unknown) => void this.#warn(store, "cannot read a store", { store, error }));
    const rows = (await this.database.listAll?.()) ?? [];
    if (!this.database.listAll)
      for (const store of await this.database.names()) rows.push(...((await readRow(store)) ?? []));
    this.totals.clear();
    for (const row of rows) this.totals.set(row.store, row);
    this.reload();
  }

  /** Looks for calls that are due, in the stores of one namespace or in all. */
  reload(namespace?: string): void {
    for (const [store, { queued }] of this.totals)
      if (queued > 0 && (!namespace || parseStoreName(store).namespace === namespace))
        this.dispatcherOf(store).reload();
  }

  async drop(store: string): Promise<void> {
    this.#dispatchers.get(store)?.stop();
    this.#dispatchers.delete(store);
    await this.database.drop(store);
    this.totals.delete(store);
  }

  /** Starts no more attempts, and gives the running ones `graceMs` to end. New calls are still accepted. */
  async drain(graceMs: number): Promise<void> {
    this.#isDraining = true;
    const all = () => [...this.#dispatchers.values()];
    await poll(() => all().every(({ running }) => running === 0), { timeoutMs: graceMs });
    for (const dispatcher of all()) dispatcher.abort();
  }

  /** Writes what is left to write, and closes the database. */
  async close(): Promise<void> {
    await poll(() => [...this.#dispatchers.values()].every(({ isIdle }) => isIdle), {
      timeoutMs: 2 * SECOND,
    });
    for (const dispatcher of this.#dispatchers.values()) dispatcher.stop();
    await this.database.close();
  }
}
