/**
 * Proxies one request to a pod, and the response back. It retries on another pod only if nothing has been
 * sent yet.
 */

import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Duplex, Readable } from "node:stream";
import type { Dispatcher as Undici } from "undici";
import type { FunctionLimits } from "../../api/defaults.ts";
import { errorCodeOf, messageOf } from "../../base/errors.ts";
import { bodyOf, hasBody, onResponseClosed } from "../../base/http-server.ts";
import { splice, upgradeOf } from "../../base/http-upgrade.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import type { TraceContext, Span } from "../../base/tracing.ts";
import type { Backend } from "../balancer/backend.ts";
import type { LoadBalancer } from "../balancer/load-balancer.ts";
import type { PendingRequest } from "../balancer/wait-queue.ts";
import { sendFailure } from "../server/errors.ts";
import type { RouterFailure } from "../server/failures.ts";
import { forwardedHeaders, returnedHeaders, returnedTrailers, type HeaderOptions } from "./headers.ts";

export interface ProxyOptions extends HeaderOptions {
  balancer: LoadBalancer;
  /** Returns another load balancer if the request came through an alias that no longer selects its version. */
  followAlias?: () => LoadBalancer | undefined;
  /** The path and query that the function receives. */
  target: string;
  /** The request body, if it has been read already. */
  body?: Buffer;
  /** Called when the response has closed and no pod is working on the request any more. */
  onEnd: () => void;
}

const MAX_CONNECTION_ATTEMPTS = 10;

/**
 * How long a client may take to read the rest of a response. The function's timeout ends when the function
 * ends.
 */
const UNREAD_RESPONSE_TIMEOUT_MS = MINUTE;

export class ProxyRequest implements PendingRequest, Undici.DispatchHandler {
  readonly #options: ProxyOptions;
  #backend?: Backend;
  /** Set when the router starts to write the request to a pod. */
  #upstream?: Undici.DispatchController;
  /** Limits the whole request. */
  #deadlineTimer?: NodeJS.Timeout;
  /** Limits the wait for the next chunk of a streaming function. */
  #idleTimer?: NodeJS.Timeout;
  #waitSpan?: Span;
  #attempts = 0;
  /** The number of responses that the pod had begun when it got this request. */
  #earlierResponses?: number;
  #isDone = false;
  /** If set, the request still counts against its pod until the function responds or times out. */
  #hasClientDisconnected = false;

  constructor(options: ProxyOptions) {
    this.#options = options;
  }

  get traceContext(): TraceContext {
    const { requestId, traceparent } = this.#options.context;
    return { requestId, traceparent };
  }

  start(): void {
    const { context, balancer } = this.#options;
    onResponseClosed(context.response, () => this.#onClose());
    if (!this.#isDone) balancer.acquire(this);
    if (!this.#isDone && !this.#backend) this.#waitSpan ??= context.span?.child("wait for a pod");
  }

  reroute(): boolean {
    const next = this.#options.followAlias?.();
    if (!next) return false;
    this.#options.balancer.cancel(this);
    this.#options.balancer = next;
    next.acquire(this);
    return true;
  }

  grant(backend: Backend): void {
    const { context, balancer, target, body } = this.#options;
    const request = context.response.req;

    this.#endWaitSpan();
    this.#backend = backend;
    this.#attempts++;
    backend.connections.dispatch(
      {
        method: request.method ?? "GET",
        path: target,
        headers: forwardedHeaders(this.#options, backend.hasBuiltInRuntime).concat(balancer.headers),
        // undici accepts any async iterable. If it got the stream itself, it would destroy it when a
        // connection fails.
        body: body ?? (hasBody(request) ? (bodyOf(request) as Readable) : null),
        upgrade: upgradeOf(request),
        idempotent: false,
      },
      this,
    );
  }

  reject(failure: RouterFailure): void {
    if (this.#isDone) return;
    this.#abort();
    if (!this.#hasClientDisconnected) sendFailure(this.#options.context, failure);
  }

  onRequestStart(upstream: Undici.DispatchController): void {
    if (this.#isDone || this.#backend?.isDraining) return upstream.abort(new Error("the pod is draining"));
    this.#upstream = upstream;
    this.#earlierResponses = this.#backend?.responses;
    const { requestTimeoutMs, streaming } = this.#options.balancer.limits;
    if (!streaming) this.#deadlineTimer = this.#startTimeout(requestTimeoutMs, "function_timeout");
    else this.#idleTimer = this.#startTimeout(streaming.idleMs, "stream_idle");
    if (streaming?.maxMs) this.#deadlineTimer = this.#startTimeout(streaming.maxMs, "stream_max_duration");
  }

  onResponseStart(_: Undici.DispatchController, status: number, headers: IncomingHttpHeaders): void {
    if (status < 200) return;
    this.#backend?.recordResponse();
    if (this.#hasClientDisconnected) return this.#abort();
    const { response } = this.#options.context;
    this.#writeHead(status, headers);
    // These responses have no body even if they state a length. undici would report that as an error.
    if (status === 204 || status === 304) return this.onResponseEnd();
    if (this.#idleTimer?.refresh()) response.flushHeaders();
  }

  /**
   * An upgraded connection counts against its pod until it closes. Only a stream's maximum duration still
   * applies.
   */
  onRequestUpgrade(
    _: Undici.DispatchController,
    status: number,
    headers: IncomingHttpHeaders,
    pod: Duplex,
  ): void {
    const { response } = this.#options.context;
    this.#backend?.recordResponse();
    this.#writeHead(status, headers, { connection: "Upgrade", upgrade: headers.upgrade ?? "" });
    response.flushHeaders();
    this.#upstream = undefined;
    clearTimeout(this.#idleTimer ?? this.#deadlineTimer);
    onResponseClosed(response, () => this.#release());
    splice(response.req.socket, pod);
  }

  onResponseData(upstream: Undici.DispatchController, chunk: Buffer): void {
    const { response } = this.#options.context;
    this.#idleTimer?.refresh();
    if (response.write(chunk) || upstream.paused) return;
    upstream.pause();
    response.once("drain", () => upstream.resume());
  }

  onResponseEnd(_?: Undici.DispatchController, trailers: IncomingHttpHeaders = {}): void {
    const { response } = this.#options.context;
    this.#isDone = true;
    if (response.chunkedEncoding) response.addTrailers(returnedTrailers(trailers));
    response.end();
    if (response.writableLength > 0) closeIfUnread(response);
    this.#release();
  }

  onResponseError(_: Undici.DispatchController, error: Error): void {
    const { balancer } = this.#options;
    const undelivered = !this.#upstream && !this.#isDone;
    const wasRefused = errorCodeOf(error) === "ECONNREFUSED";
    if (undelivered && this.#backend) balancer.eject(this.#backend, wasRefused);
    this.#release();
    if (undelivered && this.#attempts < MAX_CONNECTION_ATTEMPTS)
      return this.reroute() ? undefined : balancer.acquire(this);
    const unreachable = wasRefused ? "connection_refused" : "dial_error";
    this.reject({ reason: undelivered ? unreachable : "function_error", message: messageOf(error) });
  }

  #writeHead(status: number, podHeaders: IncomingHttpHeaders, extraHeaders?: OutgoingHttpHeaders): void {
    const { context } = this.#options;
    const { response, cors, onStatus } = context;
    const headers = Object.assign(returnedHeaders(context, status, podHeaders), extraHeaders);
    response.writeHead(status, cors ? cors.applyTo(headers, response.req) : headers);
    onStatus?.(status);
  }

  #startTimeout(ms: number, reason: RouterFailure["reason"]): NodeJS.Timeout {
    return setTimeout(() => {
      const backend = this.#silentBackend();
      if (backend) this.#options.balancer.deprioritize(backend);
      this.reject({ reason, message: `The limit is ${ms / SECOND} s.` });
    }, ms);
  }

  /** Returns the pod if it has responded to no request since it got this one. Otherwise only this request is slow. */
  #silentBackend(): Backend | undefined {
    return this.#backend?.responses === this.#earlierResponses ? this.#backend : undefined;
  }

  /**
   * Handles the end of the client's response. A function can keep running after its client disconnects, so only
   * the function's response shows that the pod has room again.
   */
  #onClose(): void {
    const { context, balancer, onEnd } = this.#options;
    const backend = this.#backend;
    const isRunning = !this.#isDone && this.#upstream !== undefined && !context.response.headersSent;
    if (isRunning && backend?.unlimitedConcurrency === false && !this.#endsWithClient()) {
      this.#hasClientDisconnected = !abortsWithClient(balancer.limits, backend);
      if (this.#hasClientDisconnected) return;
      // Otherwise a stuck pod would never be replaced if all clients gave up before the function's timeout.
      this.#silentBackend()?.probe(balancer.limits.requestTimeoutMs);
    }
    this.#abort();
    onEnd();
  }

  /**
   * Streams and WebSockets end when the client disconnects, and so does a request whose body is incomplete.
   */
  #endsWithClient(): boolean {
    const { body, context, balancer } = this.#options;
    const request = context.response.req;
    const hasSentBody = body !== undefined || !hasBody(request) || request.readableEnded;
    return Boolean(balancer.limits.streaming || upgradeOf(request)) || !hasSentBody;
  }

  /** Stops the request, because the client has disconnected or is about to get an error. */
  #abort(): void {
    if (this.#isDone) return;
    this.#isDone = true;
    this.#endWaitSpan();
    this.#options.balancer.cancel(this);
    this.#upstream?.abort(new Error("the request was aborted"));
  }

  #endWaitSpan(): void {
    this.#waitSpan?.end();
    this.#waitSpan = undefined;
  }

  #release(): void {
    const backend = this.#backend;
    clearTimeout(this.#deadlineTimer);
    clearTimeout(this.#idleTimer);
    this.#backend = undefined;
    if (!backend) return;
    this.#options.balancer.release(backend);
    if (this.#hasClientDisconnected) this.#options.onEnd();
  }
}

/**
 * Returns whether the router closes its connection to the pod when the client disconnects, which tells a built-in
 * runtime to abort the request. The handler may continue, so this is not done where the limit must be exact.
 */
function abortsWithClient(limits: FunctionLimits, { hasBuiltInRuntime }: Backend): boolean {
  return hasBuiltInRuntime && limits.requestsPerPod !== 1 && !limits.isCountedCentrally;
}

function closeIfUnread(response: ServerResponse): void {
  response
    .setTimeout(UNREAD_RESPONSE_TIMEOUT_MS)
    .prependOnceListener("finish", () => response.req.socket.setTimeout(0));
}
