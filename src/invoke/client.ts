/** The client with which Cladding's components invoke functions, through the router's internal listener. */

import { COMPONENT_HEADER, WAKE_PATH } from "../api/protocol.ts";
import type { MasterKeyring } from "../auth/keyring.ts";
import { signed, signedPost } from "../auth/sign.ts";
import { isRecord, parseJson } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import { isUnreachable, textOf, type HttpResponse, type HttpClient } from "../base/http-client.ts";
import { KeyedLimiter } from "../base/limiter.ts";
import { MINUTE, withDeadline } from "../base/time.ts";
import type { InvokeOutcome, InvokeRequest } from "./request.ts";
import { runAttempts, type InvokeResult, type RetryOptions } from "./retry.ts";

export interface InvokeOptions extends RetryOptions {
  /** Cancels an attempt that is in flight. */
  cancelSignal?: AbortSignal;
}

/** Further requests are queued, so that one tenant's triggers cannot use up this process's connections or memory. */
const MAX_IN_FLIGHT_PER_TENANT = 64;

/** The router enforces the function's own timeout. This one ends a request to a router that has stopped responding. */
const REQUEST_TIMEOUT_MS = 60 * MINUTE;

/** The statuses with which the router or the executor rejects a request that it has not sent to the function. */
const NOT_DELIVERED_STATUSES = [401, 404, 429, 500, 503];

const STOPPED_WHILE_QUEUED: InvokeOutcome = {
  result: "notDelivered",
  cause: `The tenant's triggers have ${MAX_IN_FLIGHT_PER_TENANT} calls in flight, which is the limit.`,
};

/** Signs each request with the key of the function's tenant, which is valid for no other tenant's functions. */
export class Invoker {
  readonly #router: HttpClient;
  readonly #keys: MasterKeyring | undefined;
  readonly #limiter = new KeyedLimiter(MAX_IN_FLIGHT_PER_TENANT);

  constructor(router: HttpClient, keys: MasterKeyring | undefined) {
    this.#router = router;
    this.#keys = keys;
  }

  /** Invokes a function, and retries as `options.policy` says. It never rejects: a failure is an outcome. */
  invoke(request: InvokeRequest, options: InvokeOptions): Promise<InvokeResult> {
    return runAttempts(() => this.#attempt(request, options), options);
  }

  /** Wakes the pool of a function that is about to be called. If this fails, the call wakes it. */
  async wake(target: InvokeRequest["target"]): Promise<void> {
    const request = signedPost(
      this.#keys?.("router-internal")[0],
      WAKE_PATH,
      target,
      AbortSignal.timeout(MINUTE),
    );
    await this.#router(request)
      .then(textOf)
      .catch(() => undefined);
  }

  #attempt(request: InvokeRequest, { stopSignal, cancelSignal }: InvokeOptions): Promise<InvokeOutcome> {
    const send = () =>
      withDeadline(REQUEST_TIMEOUT_MS, cancelSignal, (signal) => this.#send(request, signal)).catch(
        outcomeOfError,
      );
    return this.#limiter.run(request.target.namespace, send, stopSignal).catch(() => STOPPED_WHILE_QUEUED);
  }

  async #send(request: InvokeRequest, signal: AbortSignal): Promise<InvokeOutcome> {
    const { target: fn, method = "POST", subpath = "", maxResponseBytes = 0, ...message } = request;
    const { namespace, name } = fn;
    const signer = { key: this.#keys?.("storagesvc", namespace)[0], namespace };
    const target = `/fission-function/${namespace}/${name}${subpath}`;
    return outcomeOf(
      await this.#router(signed(signer, { ...message, method, target, signal })),
      maxResponseBytes,
    );
  }
}

/** Reads the router's response to an attempt. */
export async function outcomeOf(response: HttpResponse, maxResponseBytes: number): Promise<InvokeOutcome> {
  const { status, headers } = response;
  // A function can send any status and body, but the router removes this header from the function's response.
  if (isNotDelivered(status, String(headers[COMPONENT_HEADER])))
    return { result: "notDelivered", cause: await readErrorMessage(response) };
  return { result: "completed", status, headers, ...(await readPrefix(response.body, maxResponseBytes)) };
}

/** Returns whether an error of this component means that the request has not reached the function. */
export function isNotDelivered(status: number, component: string): boolean {
  return ["router", "executor"].includes(component) && NOT_DELIVERED_STATUSES.includes(status);
}

export function outcomeOfError(error: unknown): InvokeOutcome {
  return { result: isUnreachable(error) ? "notDelivered" : "unknown", cause: messageOf(error) };
}

/**
 * Returns the first `maxBytes` of a body. It reads the rest too, because a closed connection could stop the
 * function.
 */
async function readPrefix(body: AsyncIterable<Buffer>, maxBytes: number) {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of body) {
    if (size < maxBytes) chunks.push(chunk);
    size += chunk.length;
  }
  return { body: Buffer.concat(chunks, Math.min(size, maxBytes)), isTruncated: size > maxBytes };
}

async function readErrorMessage(response: HttpResponse): Promise<string> {
  const text = await textOf(response);
  const error = parseJson(text);
  return isRecord(error) ? [error.hint, error.message].filter(Boolean).join(" ") : text;
}
