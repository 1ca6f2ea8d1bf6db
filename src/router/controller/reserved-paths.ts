/**
 * Keeps a path reserved for its tenant for a while after its route is deleted, so that another tenant cannot take it
 * during a redeployment. Every bucket is also stored in the ledger, so reservations survive a restart of the router.
 */

import { getOrCreate } from "../../base/data.ts";
import { MAX_TIMER_MS, SECOND } from "../../base/time.ts";
import { comparePrecedence, isClaimedBefore } from "../routing/precedence.ts";
import type { RouteBucket } from "../routing/route-bucket.ts";
import type { RouteTable } from "../routing/route-table.ts";
import {
  bucketIdOf,
  decodeBuckets,
  encodeBucket,
  routeKeyIn,
  type LedgerEntry,
} from "./precedence-format.ts";
import type { PrecedenceStore } from "./precedence-store.ts";
import type { TaskQueue } from "./task-queue.ts";

/** A bucket's id contains the path, which the tenant chooses. A bucket with a longer id is reserved in memory only. */
const MAX_STORED_ID_LENGTH = 512;

export interface ReservationSettings {
  /** How long a path stays reserved after its route is deleted. */
  routeHoldMs: number;
  /** A tenant can have this many routes, and this many reserved paths in addition. */
  maxRoutesPerTenant: number;
}

interface Deps {
  table: RouteTable;
  tasks: TaskQueue;
  store: PrecedenceStore;
  triggers: { isSynced(tenant: string): boolean };
}

/** Called when a reservation has ended or the ledger has changed a bucket, with the statuses that this can affect. */
type ChangeListener = (tenant: string, affected: "conflicted" | "all") => void;

interface Reservation {
  startedAt: number;
  /** False if no router saw the route's deletion. It was deleted while no router ran, or a restore has yet to create it. */
  sawDeletion: boolean;
}

export class ReservedPaths {
  readonly #deps: Deps;
  readonly #settings: ReservationSettings;
  readonly #onChange: ChangeListener;
  /** Each tenant's reservations, oldest first. */
  readonly #reservations = new Map<string, Map<RouteBucket, Reservation>>();
  /** The timer for each tenant's oldest reservation. */
  readonly #timers = new Map<string, { startedAt: number; timer: NodeJS.Timeout }>();

  constructor(deps: Deps, settings: ReservationSettings, onChange: ChangeListener) {
    this.#deps = deps;
    this.#settings = settings;
    this.#onChange = onChange;
  }

  /** Starts or ends the bucket's reservation. Call it when one of its routes is added, changed or removed. */
  update(bucket: RouteBucket): void {
    const reservations = this.#reservations.get(bucket.tenant);
    const isFullyUsed = bucket.routes.size > 0 && bucket.unusedMethods().length === 0;
    if (isFullyUsed || bucket.routes.size === 0) reservations?.delete(bucket);
    if (!isFullyUsed && !reservations?.has(bucket))
      this.#reserve(bucket, { startedAt: Date.now(), sawDeletion: true });
  }

  /** Makes the tenant's buckets match the ledger. */
  *restore(tenant: string): Generator {
    const { table, store } = this.#deps;
    const stored = yield* decodeBuckets(store.entries(tenant));

    const buckets = new Map<string, RouteBucket>();
    for (const bucket of table.bucketsOf(tenant)) {
      const id = bucketIdOf(bucket.key);
      yield buckets.set(id, bucket);
      if (this.#reservations.get(tenant)?.get(bucket)?.sawDeletion === false && !stored.has(id))
        this.#release(bucket);
    }

    for (const [id, { first, methods, emptiedAt }] of stored) {
      yield;
      if (!first || (emptiedAt !== undefined && this.#timeLeft(emptiedAt) <= 0)) continue;
      const key = buckets.get(id)?.key ?? routeKeyIn(id);
      if (!key) continue;
      const previous = table.bucketOf(tenant, key)?.first;
      const bucket = table.restore(tenant, key, first, methods);
      if (!previous || comparePrecedence(previous, bucket.first) !== 0) this.#onChange(tenant, "all");
      if (this.#reservations.get(tenant)?.has(bucket)) continue;
      if (bucket.routes.size > 0) this.update(bucket);
      else
        this.#reserve(bucket, { startedAt: emptiedAt ?? Date.now(), sawDeletion: emptiedAt !== undefined });
    }
  }

  /** Releases every bucket of the tenant that has no route. */
  *releaseAll(tenant: string): Generator {
    for (const bucket of [...this.#deps.table.bucketsOf(tenant)]) yield this.#release(bucket);
  }

  /** Returns the entries that the ledger should have for the tenant's buckets. */
  *ledgerEntries(tenant: string): Generator<LedgerEntry> {
    const { table } = this.#deps;
    for (const bucket of table.bucketsOf(tenant)) {
      const id = bucketIdOf(bucket.key);
      if (id.length > MAX_STORED_ID_LENGTH) continue;
      // The precedence of a single method matters only for routes that may share their path.
      const methods = new Map(
        [...bucket.methods].filter(([, each]) => isClaimedBefore(each, table.sharedBefore)),
      );
      const reservation = bucket.routes.size === 0 ? this.#reservations.get(tenant)?.get(bucket) : undefined;
      const emptiedAt = reservation?.sawDeletion ? reservation.startedAt : undefined;
      yield* encodeBucket(id, { first: bucket.first, methods, emptiedAt });
    }
  }

  #reserve(bucket: RouteBucket, reservation: Reservation): void {
    const { tenant } = bucket;
    const all = getOrCreate(this.#reservations, tenant, () => new Map<RouteBucket, Reservation>());
    all.set(bucket, reservation);
    if (all.size > this.#settings.maxRoutesPerTenant) this.#release(all.keys().next().value ?? bucket);
    this.#scheduleExpiry(tenant, reservation.startedAt);
  }

  #scheduleExpiry(tenant: string, startedAt: number): void {
    const scheduled = this.#timers.get(tenant);
    if (scheduled && scheduled.startedAt <= startedAt) return;
    clearTimeout(scheduled?.timer);
    const onTimeout = () => {
      this.#timers.delete(tenant);
      this.#deps.tasks.add(tenant, "expire", () => this.#expire(tenant));
    };
    // Reservations that end within one second are released together.
    const ms = Math.min(Math.max(this.#timeLeft(startedAt), SECOND), MAX_TIMER_MS);
    this.#timers.set(tenant, { startedAt, timer: setTimeout(onTimeout, ms).unref() });
  }

  *#expire(tenant: string): Generator {
    const { triggers, store } = this.#deps;
    let oldest: number | undefined;
    for (const [bucket, reservation] of this.#reservations.get(tenant) ?? []) {
      yield;
      // The reservation starts again while a restore may still create the tenant's triggers.
      if (!reservation.sawDeletion && !triggers.isSynced(tenant) && store.isRestoring(tenant))
        reservation.startedAt = Date.now();
      const { startedAt } = reservation;
      if (this.#timeLeft(startedAt) > 0) oldest = Math.min(oldest ?? startedAt, startedAt);
      else this.#release(bucket);
    }
    if (oldest === undefined) this.#reservations.delete(tenant);
    else this.#scheduleExpiry(tenant, oldest);
  }

  #release(bucket: RouteBucket): void {
    this.#reservations.get(bucket.tenant)?.delete(bucket);
    this.#deps.table.release(bucket);
    this.#onChange(bucket.tenant, "conflicted");
  }

  #timeLeft(startedAt: number): number {
    return startedAt + this.#settings.routeHoldMs - Date.now();
  }
}
