/** Decides what follows an attempt: another attempt, or a result and a call of its destination. It does no I/O. */

import {
  ID_PREFIX,
  MAX_DEPTH,
  type Destination,
  type Policy,
  type StoredRequest,
  type StoredResponse,
} from "../../api/invocations.ts";
import { parseStoreName } from "../../api/store-protocol.ts";
import { isSuccess } from "../../base/http-client.ts";
import { KIB } from "../../base/streams.ts";
import type { InvokeOutcome } from "../../invoke/request.ts";
import type { QueueRow, ResultRow } from "../database/tables.ts";
import { newQueueRow, resultRowOf, TOPIC_PREFIX } from "./rows.ts";

/** The most of a response that is stored. */
export const MAX_RESULT_BYTES = 256 * KIB;

/** The most of a request or response that a destination gets. */
const MAX_PAYLOAD_BYTES = 64 * KIB;

/** Fission's reasons for a dead letter, each with the `condition` that a destination gets. */
const CONDITIONS = {
  http_4xx: "Http4xx",
  "retries exhausted": "RetriesExhausted",
  "retries exhausted (lease expired)": "RetriesExhausted",
  expired: "EventAgeExceeded",
} as const;

type Reason = keyof typeof CONDITIONS;

/** A call that has been claimed is either sent, or found to be dead before it is sent. */
export type Outcome = InvokeOutcome | { result: "dead"; reason: Reason };

export interface Decision {
  /** The call's next attempt, or the call of its destination. */
  queued?: QueueRow;
  result?: ResultRow;
}

/** Returns why a call that has just been claimed must not be sent. The claim has counted an attempt. */
export function reasonToDrop(row: QueueRow, now: number): Reason | undefined {
  const { maxAttempts, maxAgeMs } = JSON.parse(row.policy) as Policy;
  if (row.attempts > maxAttempts) return "retries exhausted (lease expired)";
  return now > row.due_at + maxAgeMs ? "expired" : undefined;
}

/** `random` is in [0, 1). */
export function decide(claimed: QueueRow, outcome: Outcome, now: number, random: number): Decision {
  const policy = JSON.parse(claimed.policy) as Policy;
  const unsent = { ...claimed, lease: null, attempts: claimed.attempts - 1 };
  if (outcome.result === "dead") return finish(unsent, policy, now, outcome.reason);
  if (outcome.result === "notDelivered")
    return { queued: { ...unsent, run_at: now, last_error: cut(outcome.cause) } };

  const response = outcome.result === "completed" ? storedResponseOf(outcome) : undefined;
  if (response && isSuccess(response))
    return finish({ ...claimed, last_error: null }, policy, now, undefined, response);
  const cause = outcome.result === "completed" ? `HTTP status ${outcome.status}` : outcome.cause;
  const row = { ...claimed, lease: null, last_error: cut(cause) };
  if (response && isPermanent(response.status)) return finish(row, policy, now, "http_4xx", response);
  if (row.attempts >= policy.maxAttempts) return finish(row, policy, now, "retries exhausted", response);
  const waitMs = Math.min(policy.backoffBaseMs * 2 ** (row.attempts - 1), policy.backoffCapMs);
  const runAt = now + Math.round(policy.jitter ? waitMs * random : waitMs);
  if (runAt > row.due_at + policy.maxAgeMs) return finish(row, policy, now, "expired", response);
  return { queued: { ...row, run_at: runAt } };
}

function isPermanent(status: number): boolean {
  return status >= 400 && status < 500 && status !== 408 && status !== 429;
}

/** PostgreSQL cannot store a NUL character in text. */
function cut(cause: string): string {
  return cause.slice(0, 500).replaceAll("\0", "");
}

function storedResponseOf({ status, headers, body, isTruncated }: InvokeOutcome & { result: "completed" }) {
  const contentType = headers["content-type"];
  return { status, contentType, body: body.toString("base64"), truncated: isTruncated || undefined };
}

function finish(
  row: QueueRow,
  policy: Policy,
  now: number,
  reason?: Reason,
  response?: StoredResponse,
): Decision {
  const state = reason ? "failed" : "succeeded";
  const result = resultRowOf(row, {
    state,
    finished_at: now,
    reason,
    response: response && JSON.stringify(response),
  });
  const destination = reason ? policy.onFailure : policy.onSuccess;
  if (!destination || ("function" in destination && row.depth >= MAX_DEPTH)) return { result };
  return { result, queued: destinationRow(row, destination, payloadOf(row, reason, response), now) };
}

/** Ten attempts over about a quarter of an hour, so that a broker's restart makes no dead letter. */
const TOPIC_POLICY = {
  maxAttempts: 10,
  backoffBaseMs: 2000,
  backoffCapMs: 300_000,
  jitter: false,
  maxAgeMs: 21_600_000,
};

function destinationRow(from: QueueRow, destination: Destination, payload: unknown, now: number): QueueRow {
  const [target, policy] =
    "topic" in destination
      ? [TOPIC_PREFIX + destination.topic, TOPIC_POLICY satisfies Policy]
      : [destination.function, destination.policy];
  const body = Buffer.from(JSON.stringify(payload)).toString("base64");
  const request: StoredRequest = {
    method: "POST",
    path: "/",
    query: "",
    headers: ["Content-Type", "application/json"],
    body,
  };
  const row = newQueueRow(
    from.store,
    { target, policy: JSON.stringify(policy), request: JSON.stringify(request) },
    now,
  );
  return { ...row, depth: from.depth + 1, ...("topic" in destination && { function: from.function }) };
}

/** Returns what a destination receives, in Fission's format. Both bodies are in base64. */
function payloadOf(row: QueueRow, reason: Reason | undefined, response: StoredResponse | undefined) {
  const { body } = JSON.parse(row.request) as StoredRequest;
  const responseBody = Buffer.from(response?.body ?? "", "base64");
  const isOmitted = Buffer.byteLength(body, "base64") > MAX_PAYLOAD_BYTES;
  return {
    version: "1.0",
    requestContext: {
      invocationId: ID_PREFIX + row.id,
      functionRef: `${parseStoreName(row.store).namespace}/${row.function}`,
      condition: reason ? CONDITIONS[reason] : "Success",
      attempts: row.attempts,
      depth: row.depth,
    },
    ...(isOmitted ? { requestPayloadOmitted: true } : { requestPayload: body || undefined }),
    responseContext: {
      statusCode: response?.status ?? 0,
      truncated: responseBody.length > MAX_PAYLOAD_BYTES || undefined,
    },
    responsePayload: responseBody.subarray(0, MAX_PAYLOAD_BYTES).toString("base64") || undefined,
  };
}
