import { methodsOf } from "../api/defaults.ts";
import type { HttpTrigger } from "../api/kinds.ts";
import { Ledger, WHOLE_INSTALL, type LedgerOptions } from "../api/ledger.ts";
import { ROUTE_RECORDS, type RouteRecord } from "../api/records.ts";
import { compareText, fingerprint, getOrCreate } from "../base/data.ts";
import { MINUTE } from "../base/time.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { claimOf } from "./route.ts";

/** Subtracted for a route that was served before there was a ledger, which makes it negative and keeps the order. */
const BEFORE_THE_LEDGER = 1e13;

/** After an entry's key: when its route stopped being served. */
const PAUSED = "-paused";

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
  return fingerprint([trigger.metadata.name, claimOf(trigger), method]);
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
  readonly #records = new Map<string, RouteRecord>();
  #latest = 0;
  #started = false;

  constructor(options: LedgerOptions) {
    this.ledger = new Ledger(options, ROUTE_RECORDS);
    this.ledger.onChange((tenant) => {
      const record = this.ledger.read(tenant);
      if (record) this.#records.set(tenant, record);
      else this.#records.delete(tenant);
      for (const since of Object.values(record ?? {})) this.#latest = Math.max(this.#latest, since);
      const lapsed = this.#lapsed.get(tenant);
      for (const [key, since] of lapsed ?? []) if (record?.[key] !== since) lapsed?.delete(key);
      if (lapsed?.size === 0) this.#lapsed.delete(tenant);
    });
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
    const record = this.#records.get(tenant);
    return Object.entries(this.#held.get(tenant)?.get(name) ?? {}).some(
      ([key, since]) => (record?.[key] ?? since) !== since,
    );
  }

  /** From here on, a route that we meet is new. Before, it may only be new to us. */
  start(): void {
    this.#started = true;
  }

  /** Notes that the trigger has a route, and gives its standing by method. */
  hold(trigger: Stored<HttpTrigger>, wasTakenAfter: (time: number) => boolean): Map<string, number> {
    const entries = this.#knownOf(trigger).map(({ method, key, since, pausedAt }) => {
      const keeps = since !== undefined && !(pausedAt && wasTakenAfter(pausedAt));
      if (!keeps) this.#lapse(namespaceOf(trigger), [key]);
      if (pausedAt) this.#lapse(namespaceOf(trigger), [key + PAUSED]);
      return { method, key, since: keeps ? since : this.#firstSight(trigger, method) };
    });
    this.#setHeld(
      refOf(trigger),
      entries.map(({ key, since }) => [key, since]),
    );
    return new Map(entries.map(({ method, since }) => [method, since]));
  }

  /** The trigger has no route, for want of a function or of a tenant. It keeps its place unless someone takes it. */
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

  /** A trigger that is deleted and made again starts last in line. One that is only out of our sight does not. */
  release(ref: Ref, deleted: boolean): void {
    if (deleted) return this.#setHeld(ref, []);
    const held = this.#held.get(ref.namespace);
    if (held?.delete(ref.name) && held.size === 0) this.#held.delete(ref.namespace);
  }

  /** The tenant has left. Its record stays, for when it returns. */
  forget(tenant: string): void {
    this.#held.delete(tenant);
  }

  /** The tenants that have, or should have, a record. */
  tenants(): string[] {
    return [...new Set([...this.#held.keys(), ...this.#records.keys()])].filter(
      (name) => name !== WHOLE_INSTALL,
    );
  }

  /** Without `isComplete`, we do not know which triggers the tenant has. */
  async save(tenant: string, isComplete: boolean, signal: AbortSignal): Promise<void> {
    const mayStillCome = !isComplete || Date.now() - this.ledger.arrivedAt(tenant) < RESTORE_PATIENCE_MS;
    const record = this.#records.get(tenant) ?? {};
    const isResting = (key: string) =>
      Date.now() - (record[key.replace(PAUSED, "") + PAUSED] ?? 0) < LONGEST_REST_MS;
    const unseen = Object.entries(record).filter(
      ([key]) => (mayStillCome || isResting(key)) && !this.#lapsed.get(tenant)?.has(key),
    );
    const held = [...(this.#held.get(tenant)?.values() ?? [])].flatMap((entries) => Object.entries(entries));
    const entries = [...unseen, ...held].sort(([a], [b]) => compareText(a, b));
    await this.ledger.write(tenant, entries.length > 0 ? Object.fromEntries(entries) : undefined, signal);
  }

  /** Call it once every tenant has been saved. From then on, no trigger's status is believed. */
  async seal(signal: AbortSignal): Promise<void> {
    if (!this.#records.has(WHOLE_INSTALL))
      await this.ledger.write(WHOLE_INSTALL, { sealed: Date.now() }, signal);
  }

  #knownOf(trigger: Stored<HttpTrigger>) {
    const { namespace: tenant, name } = refOf(trigger);
    const valueOf = (key: string) =>
      (this.#lapsed.get(tenant)?.has(key) ? undefined : this.#records.get(tenant)?.[key]) ??
      this.#held.get(tenant)?.get(name)?.[key];
    return methodsOf(trigger).map((method) => {
      const key = entryKey(trigger, method);
      return { method, key, since: valueOf(key), pausedAt: valueOf(key + PAUSED) };
    });
  }

  #setHeld(ref: Ref, entries: [string, number][]): void {
    const now = Object.fromEntries(entries);
    const before = Object.keys(this.#held.get(ref.namespace)?.get(ref.name) ?? {});
    this.#lapse(
      ref.namespace,
      before.filter((key) => !(key in now)),
    );
    if (entries.length > 0) getOrCreate(this.#held, ref.namespace, () => new Map()).set(ref.name, now);
    else this.release(ref, false);
  }

  #firstSight(trigger: Stored<HttpTrigger>, method: string): number {
    const { creationTimestamp = "", generation } = trigger.metadata;
    const { admittedPath, admittedMethods } = trigger.status ?? {};
    const wasServed = admittedPath === claimOf(trigger) && admittedMethods?.includes(method);
    if (wasServed && !this.#records.has(WHOLE_INSTALL)) return beforeTheLedger(trigger);
    // Triggers that were made while no router ran come in the order of their creation, but after all that are recorded.
    if (!this.#started && generation === 1) return Math.max(Date.parse(creationTimestamp), this.#latest + 1);
    return (this.#latest = Math.max(Date.now(), this.#latest + 1));
  }

  #lapse(tenant: string, keys: string[]): void {
    for (const key of keys) {
      const since = this.#records.get(tenant)?.[key];
      if (since !== undefined) getOrCreate(this.#lapsed, tenant, () => new Map()).set(key, since);
    }
  }
}
