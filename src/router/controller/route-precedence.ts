import { methodsOf } from "../../api/defaults.ts";
import type { HttpTrigger } from "../../api/kinds.ts";
import { Ledger, partCount, partOf, GLOBAL_SHARD, type LedgerOptions } from "../../api/ledger.ts";
import { ROUTE_RECORDS, type RouteRecord } from "../../api/ledger-records.ts";
import { hashObject, getOrCreate } from "../../base/data.ts";
import { MINUTE } from "../../base/time.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { claimOf } from "../routing/route.ts";

/** Subtracted for a route that was served before there was a ledger, which makes it negative and keeps the order. */
const BEFORE_THE_LEDGER = 1e13;

/** After an entry's key: when its route stopped being served. */
export const PAUSED = "-paused";

/** In the record of the whole install: when routers began to believe no status, and to keep a path for one tenant. */
const SEALED = "sealed";
const SHARED_BEFORE = "sharedBefore";

/** The keys of triggers' entries. `HeldPaths` has the others. */
const OF_A_TRIGGER = /^[0-9a-f]+(-paused)?$/;

export type Entry = [key: string, time: number];

/** A tenant's record that has yet to be written, and the one that it was made from. */
export interface Draft {
  texts: string[];
  before: RouteRecord[] | undefined;
}

/** A record whose trigger we have never seen is kept this long, in case a restore has yet to bring it. */
const RESTORE_PATIENCE_MS = 24 * 60 * MINUTE;

/** And this long if we have seen it go with its namespace. */
const LONGEST_REST_MS = 30 * RESTORE_PATIENCE_MS;

/** For the triggers that Fission serves. Among themselves they then rank as they do there: by specificity, then by age. */
export function inheritedStanding(triggers: Stored<HttpTrigger>[]): RouteRecord {
  return Object.fromEntries(
    triggers.flatMap((trigger) =>
      methodsOf(trigger).map((method) => [entryKey(trigger, method), beforeTheLedger(trigger)]),
    ),
  );
}

function entryKey(trigger: Stored<HttpTrigger>, method: string): string {
  return hashObject([trigger.metadata.name, claimOf(trigger), method]);
}

export function beforeTheLedger({ metadata }: Stored): number {
  return Date.parse(metadata.creationTimestamp ?? "") - BEFORE_THE_LEDGER;
}

/**
 * Since when each trigger has had its host and path, method by method, in milliseconds. That decides between routes.
 * It is kept in the ledger, because a restore resets creation times and a tenant can write to its own objects.
 */
export class Seniority {
  readonly ledger: Ledger<RouteRecord>;
  /** By tenant and trigger: the entries of the triggers that we see. */
  readonly #held = new Map<string, Map<string, RouteRecord>>();
  /** By tenant: the entries of routes that we have seen go, for as long as the ledger still has them. */
  readonly #lapsed = new Map<string, Map<string, number>>();
  /** By tenant: the parts of its record. */
  readonly #records = new Map<string, RouteRecord[]>();
  #latest = 0;
  #started = false;

  constructor(options: LedgerOptions) {
    this.ledger = new Ledger(options, ROUTE_RECORDS);
    this.ledger.onChange((tenant) => {
      const [before, parts] = [this.#records.get(tenant), this.ledger.parts(tenant)];
      if (parts.length > 0) this.#records.set(tenant, parts);
      else this.#records.delete(tenant);
      for (const part of parts.filter((each) => !before?.includes(each)))
        for (const since of Object.values(part)) this.#latest = Math.max(this.#latest, since);
    });
  }

  /** See `RouteTable.sharedBefore`. Until one of us has led, a router that shares paths may still be admitting routes. */
  get sharedBefore(): number {
    return this.#recorded(GLOBAL_SHARD, SHARED_BEFORE) ?? Infinity;
  }

  *recordOf(tenant: string): Generator<Entry> {
    for (const part of this.#records.get(tenant) ?? []) for (const key in part) yield [key, part[key] ?? 0];
  }

  /** Whether a restore that has brought the tenant's record may still be under way. */
  isRestoring(tenant: string): boolean {
    return Date.now() - this.ledger.arrivedAt(tenant) < RESTORE_PATIENCE_MS;
  }

  /** Call it when the tenant's record has changed. */
  *dropLapsed(tenant: string): Generator {
    const lapsed = this.#lapsed.get(tenant);
    for (const [key, since] of lapsed ?? [])
      yield this.#recorded(tenant, key) !== since && lapsed?.delete(key);
    if (lapsed?.size === 0) this.#lapsed.delete(tenant);
  }

  /** No route that we know of is newer than this. */
  get latest(): number {
    return this.#latest;
  }

  /** How many of the tenant's triggers have a standing. */
  countOf(tenant: string): number {
    return this.#held.get(tenant)?.size ?? 0;
  }

  /** Whether the ledger gives the trigger another standing than it has in the table. */
  isOutdated(tenant: string, name: string): boolean {
    return Object.entries(this.#held.get(tenant)?.get(name) ?? {}).some(
      ([key, since]) => (this.#standing(tenant, key) ?? since) !== since,
    );
  }

  /** From here on, a route that we meet is new. Before, it may only be new to us. */
  start(): void {
    this.#started = true;
  }

  /** Notes that the trigger has a route, and gives its standing by method. One that is not served gains none. */
  hold(
    trigger: Stored<HttpTrigger>,
    isServed: boolean,
    wasTakenAfter: (time: number) => boolean,
  ): Map<string, number> {
    const entries = this.#knownOf(trigger).flatMap(({ method, key, since, pausedAt }) => {
      const keeps = since !== undefined && !(pausedAt && wasTakenAfter(pausedAt));
      if (!keeps) this.#lapse(namespaceOf(trigger), [key]);
      if (pausedAt) this.#lapse(namespaceOf(trigger), [key + PAUSED]);
      return keeps || isServed
        ? { method, key, since: keeps ? since : this.#firstSight(trigger, method) }
        : [];
    });
    this.#setHeld(
      refOf(trigger),
      entries.map(({ key, since }) => [key, since]),
    );
    return new Map(entries.map(({ method, since }) => [method, since]));
  }

  /** Whether the trigger has been served in its place. */
  knows(trigger: Stored<HttpTrigger>): boolean {
    return this.#knownOf(trigger).some(({ since }) => since !== undefined);
  }

  isPaused(trigger: Stored<HttpTrigger>): boolean {
    return this.#knownOf(trigger).some(({ pausedAt }) => pausedAt !== undefined);
  }

  /** The trigger has no route, for want of a tenant or of a grant. It keeps its place unless someone takes it. */
  pause(trigger: Stored<HttpTrigger>, hadRoute: boolean): void {
    const now = hadRoute ? Math.max(Date.now(), this.#latest) : undefined;
    const entries = this.#knownOf(trigger).flatMap(({ key, since, pausedAt = now }): [string, number][] => {
      if (since === undefined) return [];
      return pausedAt
        ? [
            [key, since],
            [key + PAUSED, pausedAt],
          ]
        : [[key, since]];
    });
    this.#setHeld(refOf(trigger), entries);
  }

  /** A trigger that is deleted and made again starts last among its tenant's. */
  release(ref: Ref): void {
    this.#setHeld(ref, []);
  }

  /** The tenant has left. Its record stays, for when it returns. */
  forget(tenant: string): void {
    this.#held.delete(tenant);
  }

  /** The tenants that have, or should have, a record. */
  tenants(): string[] {
    return [...new Set([...this.#held.keys(), ...this.#records.keys()])].filter(
      (name) => name !== GLOBAL_SHARD,
    );
  }

  /**
   * The tenant's record as it should be, with the entries of `others`, as JSON in parts for the ledger.
   * Without `isComplete`, we do not know which triggers the tenant has.
   */
  *compose(tenant: string, isComplete: boolean, others: Iterable<Entry>): Generator<undefined, Draft> {
    const before = this.#records.get(tenant);
    const mayStillCome = !isComplete || this.isRestoring(tenant);
    const isResting = (key: string) =>
      Date.now() - (this.#recorded(tenant, key.replace(PAUSED, "") + PAUSED) ?? 0) < LONGEST_REST_MS;
    const entries = new Map<string, string>();
    let bytes = 1;
    const put = ([key, time]: Entry) => {
      const text = `${JSON.stringify(key)}:${time}`;
      bytes += Buffer.byteLength(text) - (entries.get(key)?.length ?? -1);
      entries.set(key, text);
    };
    for (const [key] of this.recordOf(tenant)) {
      const time = OF_A_TRIGGER.test(key) ? this.#standing(tenant, key) : undefined;
      yield void (time !== undefined && (mayStillCome || isResting(key)) && put([key, time]));
    }
    for (const held of this.#held.get(tenant)?.values() ?? []) yield void Object.entries(held).forEach(put);
    for (const entry of others) yield void put(entry);

    const parts = Array.from({ length: entries.size && partCount(bytes) }, (): string[] => []);
    for (const [key, text] of entries) yield void parts[partOf(key, parts.length)]?.push(text);
    const texts: string[] = [];
    for (const part of parts) yield void texts.push(`{${part.sort().join(",")}}`);
    return { texts, before };
  }

  /** Writes nothing, and gives false, if the record has changed since the draft was begun. */
  async save(tenant: string, { texts, before }: Draft, signal: AbortSignal): Promise<boolean> {
    if (this.#records.get(tenant) !== before) return false;
    await this.ledger.writeParts(tenant, texts, signal);
    return true;
  }

  /** Call it once every tenant has been saved. From then on no trigger's status is believed, and no new route shares a path. */
  async seal(signal: AbortSignal): Promise<void> {
    if (this.sharedBefore !== Infinity) return;
    const now = Math.max(Date.now(), this.#latest + 1);
    const record = { [SEALED]: now, ...this.ledger.read(GLOBAL_SHARD), [SHARED_BEFORE]: now };
    await this.ledger.write(GLOBAL_SHARD, record, signal);
  }

  /** The earliest, as when the ledger merges records. */
  #recorded(tenant: string, key: string): number | undefined {
    let earliest: number | undefined;
    for (const part of this.#records.get(tenant) ?? []) {
      const time = part[key];
      if (time !== undefined) earliest = Math.min(time, earliest ?? time);
    }
    return earliest;
  }

  /** What is recorded, unless we have seen it lapse. */
  #standing(tenant: string, key: string): number | undefined {
    const time = this.#recorded(tenant, key);
    return time === this.#lapsed.get(tenant)?.get(key) ? undefined : time;
  }

  #knownOf(trigger: Stored<HttpTrigger>) {
    const { namespace: tenant, name } = refOf(trigger);
    const valueOf = (key: string) => this.#standing(tenant, key) ?? this.#held.get(tenant)?.get(name)?.[key];
    return methodsOf(trigger).map((method) => {
      const key = entryKey(trigger, method);
      return { method, key, since: valueOf(key), pausedAt: valueOf(key + PAUSED) };
    });
  }

  #setHeld(ref: Ref, entries: [string, number][]): void {
    const now = Object.fromEntries(entries);
    const held = this.#held.get(ref.namespace);
    const before = Object.keys(held?.get(ref.name) ?? {});
    this.#lapse(
      ref.namespace,
      before.filter((key) => !(key in now)),
    );
    if (entries.length > 0) getOrCreate(this.#held, ref.namespace, () => new Map()).set(ref.name, now);
    else if (held?.delete(ref.name) && held.size === 0) this.#held.delete(ref.namespace);
  }

  #firstSight(trigger: Stored<HttpTrigger>, method: string): number {
    const { creationTimestamp = "", generation } = trigger.metadata;
    const { admittedPath, admittedMethods } = trigger.status ?? {};
    const wasServed = admittedPath === claimOf(trigger) && admittedMethods?.includes(method);
    if (wasServed && !this.#records.has(GLOBAL_SHARD)) return beforeTheLedger(trigger);
    // Triggers that were made while no router ran come in the order of their creation, but after all that are recorded.
    if (!this.#started && generation === 1) return Math.max(Date.parse(creationTimestamp), this.#latest + 1);
    return (this.#latest = Math.max(Date.now(), this.#latest + 1));
  }

  #lapse(tenant: string, keys: string[]): void {
    for (const key of keys) {
      const since = this.#recorded(tenant, key);
      if (since !== undefined) getOrCreate(this.#lapsed, tenant, () => new Map()).set(key, since);
    }
  }
}
