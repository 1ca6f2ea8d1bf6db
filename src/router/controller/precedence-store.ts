/**
 * Reads and writes the ledger's records of route precedence. Precedence is kept in the ledger because a restore resets
 * creation times, and because a tenant can write to its own objects.
 */

import { GLOBAL_SHARD, Ledger, partCount, partOf, type LedgerOptions } from "../../api/ledger.ts";
import { ROUTE_RECORDS, type RouteRecord } from "../../api/ledger-records.ts";
import { getOrCreate } from "../../base/data.ts";
import { MINUTE } from "../../base/time.ts";
import {
  decodeRecord,
  pausedKeyOf,
  recordIdIn,
  type LedgerEntry,
  type PrecedenceRecord,
} from "./precedence-format.ts";

/** How long an entry without a trigger is kept, because a restore may still create the trigger. */
const RESTORE_GRACE_MS = 24 * 60 * MINUTE;

/** How long the entry of a paused route is kept, such as one that was deleted with its namespace. */
const PAUSED_TTL_MS = 30 * RESTORE_GRACE_MS;

/** A tenant's record as JSON parts, ready to write, and the stored record that it is based on. */
export interface EncodedRecord {
  parts: string[];
  basedOn: RouteRecord[] | undefined;
}

export class PrecedenceStore {
  readonly ledger: Ledger<RouteRecord>;
  /** The parts of each tenant's record. They are not merged, because merging a large record blocks the event loop. */
  readonly #parts = new Map<string, RouteRecord[]>();
  /** Each tenant's entries that no longer apply, for as long as the ledger still has them. */
  readonly #expired = new Map<string, Map<string, number>>();
  #latest = 0;

  constructor(options: LedgerOptions) {
    this.ledger = new Ledger(options, ROUTE_RECORDS);
    this.ledger.onChange((tenant) => {
      const [previous, parts] = [this.#parts.get(tenant), this.ledger.parts(tenant)];
      if (parts.length > 0) this.#parts.set(tenant, parts);
      else this.#parts.delete(tenant);
      for (const part of parts.filter((each) => !previous?.includes(each)))
        for (const time of Object.values(part)) this.#latest = Math.max(this.#latest, time);
    });
  }

  /** The latest time that the ledger has had or `nextTime` has returned. */
  get latest(): number {
    return this.#latest;
  }

  /** Returns the current time, or a later one if that is needed to rank after every known route. */
  nextTime(): number {
    return (this.#latest = Math.max(Date.now(), this.#latest + 1));
  }

  /** See `RouteTable.sharedBefore`. Until it is stored, a 0.1.0 router may still admit routes that share a path. */
  get sharedBefore(): number {
    return this.#stored(GLOBAL_SHARD, "sharedBefore") ?? Infinity;
  }

  tenants(): string[] {
    return [...this.#parts.keys()].filter((name) => name !== GLOBAL_SHARD);
  }

  *entries(tenant: string): Generator<LedgerEntry> {
    for (const part of this.#parts.get(tenant) ?? []) for (const key in part) yield [key, part[key] ?? 0];
  }

  /** Returns a record. The ledger's fields override those of `fallback`, unless they have expired. */
  read(tenant: string, id: string, fallback: PrecedenceRecord | undefined): PrecedenceRecord | undefined {
    return decodeRecord(id, (key) => this.#unexpired(tenant, key), fallback);
  }

  /** Returns whether the tenant's record is so new that a restore which created it may still be running. */
  isRestoring(tenant: string): boolean {
    return Date.now() - this.ledger.arrivedAt(tenant) < RESTORE_GRACE_MS;
  }

  /** Ignores a stored record, or only its pause, from now on. The next write removes it from the ledger. */
  expire(tenant: string, id: string, what: "record" | "pause"): void {
    for (const key of what === "record" ? [id, pausedKeyOf(id)] : [pausedKeyOf(id)]) {
      const time = this.#stored(tenant, key);
      if (time !== undefined) getOrCreate(this.#expired, tenant, () => new Map()).set(key, time);
    }
  }

  /** Stops tracking the expired entries that have left the ledger. Call it when the tenant's record changes. */
  *pruneExpired(tenant: string): Generator {
    const expired = this.#expired.get(tenant);
    for (const [key, time] of expired ?? []) yield this.#stored(tenant, key) !== time && expired?.delete(key);
    if (expired?.size === 0) this.#expired.delete(tenant);
  }

  /**
   * Encodes a tenant's record from the `current` entries and the stored ones that must be kept. If `isListed` is false,
   * the tenant's triggers are unknown, so every stored entry that has not expired is kept.
   */
  *encode(
    tenant: string,
    isListed: boolean,
    current: Iterable<LedgerEntry>[],
  ): Generator<undefined, EncodedRecord> {
    const basedOn = this.#parts.get(tenant);
    const keepsAll = !isListed || this.isRestoring(tenant);
    const isKept = (id: string) =>
      keepsAll || Date.now() - (this.#stored(tenant, pausedKeyOf(id)) ?? 0) < PAUSED_TTL_MS;
    const texts = new Map<string, string>();
    // The size counts one brace here, and a comma or the other brace after each entry.
    let bytes = 1;
    const put = ([key, time]: LedgerEntry) => {
      const text = `${JSON.stringify(key)}:${time}`;
      if (!texts.has(key)) bytes += Buffer.byteLength(text) + 1;
      texts.set(key, text);
    };
    for (const [key] of this.entries(tenant)) {
      const [id, time] = [recordIdIn(key), this.#unexpired(tenant, key)];
      yield void (id && time !== undefined && isKept(id) && put([key, time]));
    }
    for (const entries of current) for (const entry of entries) yield void put(entry);

    const groups = Array.from({ length: texts.size && partCount(bytes) }, (): string[] => []);
    for (const [key, text] of texts) yield void groups[partOf(key, groups.length)]?.push(text);
    const parts: string[] = [];
    for (const group of groups) yield void parts.push(`{${group.sort().join(",")}}`);
    return { parts, basedOn };
  }

  /** Writes the record and returns true. If the stored record has changed since `encode` began, it returns false. */
  async write(tenant: string, { parts, basedOn }: EncodedRecord, signal: AbortSignal): Promise<boolean> {
    if (this.#parts.get(tenant) !== basedOn) return false;
    await this.ledger.writeParts(tenant, parts, signal);
    return true;
  }

  /** Stores `sharedBefore` once, after every tenant's record. No later route shares a path with another tenant. */
  async endPathSharing(signal: AbortSignal): Promise<void> {
    if (this.sharedBefore !== Infinity) return;
    const now = this.nextTime();
    // `sealed` is the key that 0.1.0 writes in this record.
    const record = { sealed: now, ...this.ledger.read(GLOBAL_SHARD), sharedBefore: now };
    await this.ledger.write(GLOBAL_SHARD, record, signal);
  }

  /** Returns the earliest time that any part has for the key, as the ledger does when it merges records. */
  #stored(tenant: string, key: string): number | undefined {
    const times = (this.#parts.get(tenant) ?? []).flatMap((part) => part[key] ?? []);
    return times.length > 0 ? Math.min(...times) : undefined;
  }

  #unexpired(tenant: string, key: string): number | undefined {
    const time = this.#stored(tenant, key);
    return time === this.#expired.get(tenant)?.get(key) ? undefined : time;
  }
}
