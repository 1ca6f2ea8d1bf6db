/**
 * Encodes and decodes route precedence in the ledger. A tenant's record maps keys to times in milliseconds:
 *
 * - `HASH`: when a trigger claimed its host and path for one method. `HASH-paused`: when it stopped being served.
 * - `first KIND HOST PATH`, `METHOD KIND HOST PATH` and `-paused KIND HOST PATH`: the same times for a bucket.
 *
 * The time of a route from Fission is stored as a negative number. Release 0.1.0 reads and writes the same records, so
 * this format must not change.
 */

import { methodsOf } from "../../api/defaults.ts";
import type { HttpTrigger } from "../../api/kinds.ts";
import type { RouteRecord } from "../../api/ledger-records.ts";
import { getOrCreate, hashObject } from "../../base/data.ts";
import type { Stored } from "../../kube/objects.ts";
import { inheritedPrecedence, type MethodPrecedence, type Precedence } from "../routing/precedence.ts";
import { claimOf, parseRouteKey, type RouteKey } from "../routing/route.ts";

export type LedgerEntry = [key: string, time: number];

/** The precedence of one trigger for one method. */
export interface PrecedenceRecord extends Precedence {
  /** When the route stopped being served although its trigger was not deleted, as when its tenant is offboarded. */
  readonly pausedAt?: number;
}

interface BucketRecord {
  /** Absent if only some parts of the tenant's record have been written yet. */
  first?: Precedence;
  methods: MethodPrecedence;
  /** When the bucket lost its last route. */
  emptiedAt?: number;
}

/** Subtracted from the time of a route from Fission. The result is negative, and the order stays the same. */
const INHERITED_OFFSET = 1e13;

const PAUSED = "-paused";
const FIRST = "first";
const TRIGGER_KEY = /^([0-9a-f]+)(-paused)?$/;
const BUCKET_KEY = /^(\S+) ((exact|prefix) (\S*) (.*))$/s;

function encodeTime({ claimedAt, inheritedFromFission }: Precedence): number {
  return inheritedFromFission ? claimedAt - INHERITED_OFFSET : claimedAt;
}

function decodeTime(time: number): Precedence {
  return { claimedAt: time < 0 ? time + INHERITED_OFFSET : time, inheritedFromFission: time < 0 };
}

/** Returns the id of a `PrecedenceRecord`. It changes when the trigger's host or path changes. */
export function recordIdOf(trigger: Stored<HttpTrigger>, method: string): string {
  return hashObject([trigger.metadata.name, claimOf(trigger), method]);
}

/** Returns the id of the record that a ledger key belongs to, or `undefined` for a bucket's key. */
export function recordIdIn(key: string): string | undefined {
  return TRIGGER_KEY.exec(key)?.[1];
}

export function pausedKeyOf(id: string): string {
  return id + PAUSED;
}

export function encodeRecord(id: string, record: PrecedenceRecord): LedgerEntry[] {
  const claimed: LedgerEntry = [id, encodeTime(record)];
  return record.pausedAt ? [claimed, [pausedKeyOf(id), record.pausedAt]] : [claimed];
}

/** Decodes a record from the times that `read` returns. A field that the ledger lacks is taken from `fallback`. */
export function decodeRecord(
  id: string,
  read: (key: string) => number | undefined,
  fallback?: PrecedenceRecord,
): PrecedenceRecord | undefined {
  const time = read(id);
  const precedence = time === undefined ? fallback : decodeTime(time);
  return precedence && { ...precedence, pausedAt: read(pausedKeyOf(id)) ?? fallback?.pausedAt };
}

/** Returns the record for triggers that Fission serves. They keep Fission's order: by specificity, and then by age. */
export function inheritedRouteRecord(triggers: Stored<HttpTrigger>[]): RouteRecord {
  const entriesOf = (trigger: Stored<HttpTrigger>) =>
    methodsOf(trigger).flatMap((method) =>
      encodeRecord(recordIdOf(trigger, method), inheritedPrecedence(trigger)),
    );
  return Object.fromEntries(triggers.flatMap(entriesOf));
}

export function bucketIdOf({ kind, host, path }: RouteKey): string {
  return `${kind} ${host} ${path}`;
}

export function routeKeyIn(bucketId: string): RouteKey | undefined {
  const [, , , kind, host, path] = BUCKET_KEY.exec(`${FIRST} ${bucketId}`) ?? [];
  const key = parseRouteKey(kind === "prefix" ? { host, prefix: path } : { host, relativeurl: path });
  return key.ok ? key.value : undefined;
}

export function* encodeBucket(id: string, bucket: BucketRecord): Generator<LedgerEntry> {
  const { first, methods, emptiedAt } = bucket;
  if (first) yield [`${FIRST} ${id}`, encodeTime(first)];
  for (const [method, precedence] of methods) yield [`${method} ${id}`, encodeTime(precedence)];
  if (emptiedAt !== undefined) yield [`${PAUSED} ${id}`, emptiedAt];
}

/** Returns the buckets in a tenant's record by id. It yields after each entry, so that a `TaskQueue` can pause it. */
export function* decodeBuckets(
  entries: Iterable<LedgerEntry>,
): Generator<undefined, Map<string, BucketRecord>> {
  const buckets = new Map<string, BucketRecord>();
  for (const [key, time] of entries) {
    yield;
    const [, field, id] = BUCKET_KEY.exec(key) ?? [];
    if (!field || !id) continue;
    const bucket = getOrCreate(buckets, id, (): BucketRecord => ({ methods: new Map() }));
    if (field === PAUSED) bucket.emptiedAt = time;
    else if (field !== FIRST) bucket.methods.set(field, decodeTime(time));
    // After a restore, two parts can have the same key. The earlier time wins.
    else if (!bucket.first || time < encodeTime(bucket.first)) bucket.first = decodeTime(time);
  }
  return buckets;
}
