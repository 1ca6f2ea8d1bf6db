/** Builds the rows of async calls, and keeps a store's totals in step with them. */

import { randomUUID } from "node:crypto";
import { parseQualifiedName } from "../../api/function-target.ts";
import type { NewInvocation } from "../../api/store-requests.ts";
import type { QueueRow, ResultRow, Totals } from "../database/tables.ts";

export const TOPIC_PREFIX = "topic/";

/** What a row and its index entries take, besides the large columns. */
const ROW_BYTES = 400;

/** Returns the start of the ids of calls that were due at this time. Ids sort by it, so the lowest is the oldest. */
export function idPrefixAt(time: number): string {
  return Math.max(Math.floor(time), 0).toString(16).padStart(12, "0");
}

export function dueTimeOf(id: string): number {
  return parseInt(id.slice(0, 12), 16);
}

/** On an open route, the id is all that protects a result, so it has 80 random bits. */
function newId(dueAt: number): string {
  const uuid = randomUUID();
  return idPrefixAt(dueAt) + uuid.slice(0, 8) + uuid.slice(24);
}

export function topicOf({ target }: Pick<QueueRow, "target">): string | undefined {
  return target.startsWith(TOPIC_PREFIX) ? target.slice(TOPIC_PREFIX.length) : undefined;
}

export function newQueueRow(store: string, call: NewInvocation, now: number): QueueRow {
  const { target, route = null, dedup = null, runAt = now, policy, request } = call;
  const dueAt = Math.max(runAt, now);
  return {
    store,
    id: newId(dueAt),
    target,
    function: parseQualifiedName(target).fn,
    route,
    depth: 0,
    attempts: 0,
    enqueued_at: now,
    bytes: ROW_BYTES + policy.length + request.length,
    dedup,
    due_at: dueAt,
    run_at: dueAt,
    lease: null,
    last_error: null,
    policy,
    request,
  };
}

type Ending = Pick<ResultRow, "state" | "finished_at"> & Partial<Pick<ResultRow, "reason" | "response">>;

export function resultRowOf(
  row: QueueRow,
  { state, finished_at, reason = null, response = null }: Ending,
): ResultRow {
  const isKept = state === "failed";
  return {
    bytes: (isKept ? row.bytes : ROW_BYTES) + (response?.length ?? 0),
    state,
    finished_at,
    reason,
    response,
    policy: isKept ? row.policy : null,
    request: isKept ? row.request : null,
    // Last, because V8 adds properties slowly to an object that begins as a copy.
    ...commonColumns(row),
  };
}

/** Returns a dead letter as a call that is due now. It keeps its id, and its attempts and age start again. */
export function redrivenRowOf(row: ResultRow, now: number): QueueRow {
  const call = { target: row.target, policy: row.policy ?? "", request: row.request ?? "" };
  const fresh = newQueueRow(row.store, call, now);
  return { ...fresh, ...commonColumns(row), attempts: 0, last_error: null };
}

function commonColumns(row: QueueRow | ResultRow) {
  const { store, id, target, route, depth, attempts, enqueued_at, last_error } = row;
  return { store, id, target, function: row.function, route, depth, attempts, enqueued_at, last_error };
}

/** Counts rows that have been inserted, or with a `sign` of -1, deleted. A row without a state is in the queue. */
export function count(
  totals: Totals,
  rows: (Pick<ResultRow, "bytes"> & Partial<ResultRow>)[],
  sign = 1,
): void {
  for (const { state, bytes } of rows) {
    if (state === undefined) totals.queued += sign;
    if (state === "failed") totals.dead += sign;
    totals[state === undefined || state === "failed" ? "call_bytes" : "result_bytes"] += sign * bytes;
  }
}
