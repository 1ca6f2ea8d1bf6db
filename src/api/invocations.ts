/** Defines an async call: its headers and limits, what is stored for it, and how it is reported. */

import { isUtf8 } from "node:buffer";
import { parseDuration } from "../base/duration.ts";
import { MIB } from "../base/streams.ts";
import { DAY, HOUR, MINUTE, SECOND } from "../base/time.ts";

/** The request headers of a call. */
export const INVOKE_MODE_HEADER = "x-fission-invoke-mode";
export const DEDUP_KEY_HEADER = "x-fission-dedup-key";
export const RUN_AFTER_HEADER = "x-cladding-run-after";

/** On the 202, and on each attempt. */
export const INVOCATION_ID_HEADER = "x-fission-invocation-id";

export const MAX_BODY_BYTES = MIB;
export const MAX_ATTEMPTS = 100;
export const MAX_DELAY_MS = 30 * DAY;

/** The most destinations in a row that a call leads to. */
export const MAX_DEPTH = 3;

/** An id is this prefix and 32 hexadecimal digits. The store keeps only the digits. */
export const ID_PREFIX = "asyncinv/";

/** State store to router: make one attempt. The body is a `StoredRequest`, and the query a `Delivery`. */
export const DELIVERY_PATH = "/cladding/v1/delivery";

export type Delivery = Record<"target" | "id" | "attempt" | "depth", string>;

/** A request as the router has accepted it. It is stored as JSON, so its fields must not change. */
export interface StoredRequest {
  method: string;
  /** The path and query that the function receives. */
  path: string;
  query: string;
  /** The caller's headers, as a flat list of names and values. */
  headers: string[];
  /** In base64. */
  body: string;
  /** The target that the caller sent, and the part of its path that the route removes. */
  url?: string;
  prefix?: string;
  params?: [string, string][];
  /** The headers with which the router tells the function who has called, in the form of `headers`. */
  callerHeaders?: string[];
  forwardedFor?: string;
}

/** How a call is retried, and what follows it. It is stored as JSON when the call is accepted. */
export interface Policy {
  maxAttempts: number;
  backoffBaseMs: number;
  backoffCapMs: number;
  jitter: boolean;
  maxAgeMs: number;
  onSuccess?: Destination;
  onFailure?: Destination;
}

/** A function by qualified name, with its own policy, or a Kafka topic. */
export type Destination = { function: string; policy: Policy } | { topic: string };

export const DEFAULT_POLICY: Policy = {
  maxAttempts: 3,
  backoffBaseMs: SECOND,
  backoffCapMs: 5 * MINUTE,
  jitter: true,
  maxAgeMs: 6 * HOUR,
};

/** Returns the milliseconds in an optional duration of a spec. */
export function durationOr(text: string | undefined, fallbackMs: number): number {
  return Math.ceil(parseDuration(text ?? "") ?? fallbackMs);
}

/** `failed` is a dead letter. */
export const STATES = ["queued", "running", "succeeded", "failed", "cancelled"] as const;
export type InvocationState = (typeof STATES)[number];

export interface Invocation {
  id: string;
  state: InvocationState;
  function: string;
  /** The version or alias that is called, if it is not the Function's present spec. */
  qualifier?: string;
  /** Set if this is a result of `function` on its way to a Kafka topic. */
  topic?: string;
  /** The HTTPTrigger that has accepted the call. */
  route?: string;
  attempts: number;
  enqueuedAt: string;
  nextAttemptAt?: string;
  finishedAt?: string;
  /** Why the call is a dead letter, in Fission's words. */
  reason?: string;
  /** What went wrong last. It can quote a tenant's code, so only the tenant's members see it. */
  lastError?: string;
}

export interface InvocationDetails extends Invocation {
  /** The function's last response, once the call has finished. */
  response?: StoredResponse;
  /** These are absent after a call has succeeded or was cancelled. */
  request?: StoredRequest;
  policy?: Policy;
  depth?: number;
}

/** It is stored as JSON, so its fields must not change. */
export interface StoredResponse {
  status: number;
  contentType?: string;
  /** In base64. */
  body: string;
  truncated?: boolean;
}

/** Returns a request or response with its body as text, or as `bodyBase64` if the body is not UTF-8. */
export function withReadableBody<T extends { body: string }>({ body, ...rest }: T) {
  const bytes = Buffer.from(body, "base64");
  return { ...rest, ...(isUtf8(bytes) ? { body: bytes.toString() } : { bodyBase64: body }) };
}
