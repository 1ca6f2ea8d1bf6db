/**
 * The tables of the state store. SQLite and PostgreSQL have the same ones, with only text and numbers in them. Times
 * are in milliseconds since 1970.
 */

import type { Kysely } from "kysely";
import type { InvocationState } from "../../api/invocations.ts";
import type { UsageRecord } from "../../api/store-requests.ts";

/** The sums over one store's rows. Each write updates them, so that no budget check has to count rows. */
export interface Totals {
  queued: number;
  dead: number;
  /** Of queued calls and dead letters. */
  call_bytes: number;
  result_bytes: number;
  log_bytes: number;
}

export interface StoreRow extends Totals {
  store: string;
  /** The tenant's last known `Retention` as JSON. It applies after the tenant has left. */
  retention: string | null;
  /** Usage before this time has one row for each hour and function. */
  compacted_until: number;
}

interface CallRow {
  store: string;
  id: string;
  /** A function's qualified name, or `topic/NAME`. */
  target: string;
  function: string;
  route: string | null;
  /** How many calls have led to this one through destinations. */
  depth: number;
  attempts: number;
  enqueued_at: number;
  last_error: string | null;
  bytes: number;
}

/** A call that waits or runs. */
export interface QueueRow extends CallRow {
  dedup: string | null;
  /** When the first attempt was due. `maxAge` counts from then. */
  due_at: number;
  /** When the next attempt is due. While an attempt runs, this is when its lease ends. */
  run_at: number;
  /** A random token of the attempt that runs. */
  lease: string | null;
  policy: string;
  request: string;
}

/** A call that has finished. Only a dead letter keeps its request. */
export interface ResultRow extends CallRow {
  state: Exclude<InvocationState, "queued" | "running">;
  finished_at: number;
  reason: string | null;
  response: string | null;
  policy: string | null;
  request: string | null;
}

/** Consecutive lines of one container's log. */
export interface LogRow {
  store: string;
  source: string;
  /** The time of the last line, as text with nanoseconds. */
  last_time: string;
  ended_at: number;
  pod: string;
  /** The names of the pod's functions, each between commas. */
  functions: string;
  version: string | null;
  bytes: number;
  /** Compressed with gzip, in base64. */
  lines: string;
}

export interface Tables {
  stores: StoreRow;
  queue: QueueRow;
  results: ResultRow;
  logs: LogRow;
  usage: UsageRecord & { store: string };
}

export type Queries = Kysely<Tables>;

/** The primary key of each table, after `store`. */
export const KEYS = {
  queue: ["id"],
  results: ["id"],
  logs: ["source", "last_time"],
  usage: ["hour", "function", "source"],
} as const;
