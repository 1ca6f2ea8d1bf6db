import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Duplex, Readable } from "node:stream";
import type { Dispatcher as Undici } from "undici";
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
import type { RequestContext } from "../server/request-context.ts";
import { forwardedHeaders, returnedHeaders, returnedTrailers, type HeaderFilter } from "./headers.ts";
import type { Params } from "../routing/path-template.ts";

export interface ProxyOptions {
  context: RequestContext;
  balancer: LoadBalancer;
  /** Path and query, as the function should see them. */
  target: string;
  params: Params;
  isWithheld?: HeaderFilter;
  /** The body, if it has been read already. */
  body?: Buffer;
  /** Called once the response has closed and no pod works on the request any more. */
  onEnd: () => void;
}

const MAX_CONNECTION_ATTEMPTS = 10;

/** For a caller who stops reading just as the function has ended, and with it the function's timeout. */
const UNREAD_RESPONSE_TIMEOUT_MS = MINUTE;

/** One request on its way to a pod and back. It is tried on another pod only while none of it has been sent. */
export class ProxyRequest implements PendingRequest, Undici.DispatchHandler {
  readonly #options: ProxyOptions;
  #backend?: Backend;
  /** Set once the request is being written to a pod. */
  #upstream?: Undici.DispatchController;
  /** For the whole exchange. */
  #deadlineTimer?: NodeJS.Timeout;
  /** For a streaming function's next chunk. */
  #idleTimer?: NodeJS.Timeout;
  #waitSpan?: Span;
  #attempts = 0;
  #isDone = false;
  /** The caller has gone, and the request keeps its place in the pod until the function answers or times out. */
  #hasClientDisconnected = false;

  constructor(options: ProxyOptions) {
    this.#options = options;
  }

  get traceContext(): TraceContext {
    const { requestId, traceparent } = this.#options.context;
    return { requestId, traceparent };
  }

  start(): void {
    const { context: caller, balancer: dispatcher } = this.#options;
    onResponseClosed(caller.response, () => this.#onClose());
    if (!this.#isDone) dispatcher.acquire(this);
    if (!this.#isDone && !this.#backend) this.#waitSpan ??= caller.span?.child("wait for a pod");
  }

  grant(backend: Backend): void {
    const { context: caller, balancer: dispatcher, target, params, isWithheld, body } = this.#options;
    const request = caller.response.req;

    this.#endWaitSpan();
    this.#backend = backend;
    this.#attempts++;
    backend.connections.dispatch(
      {
        method: request.method ?? "GET",
        path: target,
        headers: forwardedHeaders(caller, params, isWithheld).concat(dispatcher.headers),
        // undici takes any async iterable. Given the stream itself, it would destroy it on a failed connection.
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
    if (this.#isDone || this.#backend?.isDraining)
      return upstream.abort(new Error("the pod has been withdrawn"));
    this.#upstream = upstream;
    const { requestTimeoutMs, streaming } = this.#options.balancer.limits;
    if (!streaming) this.#deadlineTimer = this.#startTimeout(requestTimeoutMs, "function_timeout");
    else this.#idleTimer = this.#startTimeout(streaming.idleMs, "stream_idle");
    if (streaming?.maxMs) this.#deadlineTimer = this.#startTimeout(streaming.maxMs, "stream_max_duration");
  }

  onResponseStart(_: Undici.DispatchController, status: number, headers: IncomingHttpHeaders): void {
    if (status < 200) return;
    if (this.#hasClientDisconnected) return this.#abort();
    const { response } = this.#options.context;
    this.#writeHead(status, headers);
    // These have no body even if they state a length, which undici would go on to report as an error.
    if (status === 204 || status === 304) return this.onResponseEnd();
    if (this.#idleTimer?.refresh()) response.flushHeaders();
  }

  /** The connection keeps its pod's slot until it closes. Of the timeouts, only a stream's longest duration goes on. */
  onRequestUpgrade(
    _: Undici.DispatchController,
    status: number,
    headers: IncomingHttpHeaders,
    pod: Duplex,
  ): void {
    const { response } = this.#options.context;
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
    const { balancer: dispatcher } = this.#options;
    const undelivered = !this.#upstream && !this.#isDone;
    if (undelivered && this.#backend) dispatcher.eject(this.#backend);
    this.#release();
    if (undelivered && this.#attempts < MAX_CONNECTION_ATTEMPTS) return dispatcher.acquire(this);
    const unreachable = errorCodeOf(error) === "ECONNREFUSED" ? "connection_refused" : "dial_error";
    this.reject({ reason: undelivered ? unreachable : "function_error", message: messageOf(error) });
  }

  #writeHead(status: number, podHeaders: IncomingHttpHeaders, extraHeaders?: OutgoingHttpHeaders): void {
    const { context: caller } = this.#options;
    const { response, cors, onStatus } = caller;
    const headers = Object.assign(returnedHeaders(caller, status, podHeaders), extraHeaders);
    this.#backend?.recordResponse();
    response.writeHead(status, cors ? cors.applyTo(headers, response.req) : headers);
    onStatus?.(status);
  }

  #startTimeout(ms: number, reason: RouterFailure["reason"]): NodeJS.Timeout {
    return setTimeout(() => {
      const { context: caller, balancer: dispatcher } = this.#options;
      if (this.#backend && !caller.response.headersSent) dispatcher.deprioritize(this.#backend);
      this.reject({ reason, message: `The limit is ${ms / SECOND} s.` });
    }, ms);
  }

  /** A function runs on when its connection closes, so only its answer shows that the pod has room again. */
  #onClose(): void {
    const { context: caller, onEnd } = this.#options;
    const isRunning = !this.#isDone && this.#upstream !== undefined && !caller.response.headersSent;
    this.#hasClientDisconnected =
      isRunning && this.#backend?.unlimitedConcurrency === false && !this.#endsWithClient();
    if (this.#hasClientDisconnected) return;
    this.#abort();
    onEnd();
  }

  /** Streams and WebSockets are made to end with their caller, and a body that is cut short cannot be answered. */
  #endsWithClient(): boolean {
    const { body, context: caller, balancer: dispatcher } = this.#options;
    const request = caller.response.req;
    const hasSentBody = body !== undefined || !hasBody(request) || request.readableEnded;
    return Boolean(dispatcher.limits.streaming || upgradeOf(request)) || !hasSentBody;
  }

  /** The caller has gone, or is about to be refused. */
  #abort(): void {
    if (this.#isDone) return;
    this.#isDone = true;
    this.#endWaitSpan();
    this.#options.balancer.cancel(this);
    this.#upstream?.abort(new Error("the request was given up"));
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

function closeIfUnread(response: ServerResponse): void {
  response
    .setTimeout(UNREAD_RESPONSE_TIMEOUT_MS)
    .prependOnceListener("finish", () => response.req.socket.setTimeout(0));
}
