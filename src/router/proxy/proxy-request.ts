import type { IncomingHttpHeaders, OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { Duplex, Readable } from "node:stream";
import type { Dispatcher as Undici } from "undici";
import { errorCodeOf, messageOf } from "../../base/errors.ts";
import { bodyOf, hasBody, onResponseClosed } from "../../base/http-server.ts";
import { splice, upgradeOf } from "../../base/http-upgrade.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import type { TraceContext, Span } from "../../base/tracing.ts";
import type { Backend } from "../balancer/backend.ts";
import type { Claimant, Dispatcher } from "../balancer/load-balancer.ts";
import { sendFailure, type Caller, type Failure } from "../server/errors.ts";
import { forwardedHeaders, returnedHeaders, returnedTrailers, type Withheld } from "./headers.ts";
import type { Params } from "../routing/path-template.ts";

export interface Invocation {
  caller: Caller;
  dispatcher: Dispatcher;
  /** Path and query, as the function should see them. */
  target: string;
  params: Params;
  isWithheld?: Withheld;
  /** The body, if it has been read already. */
  body?: Buffer;
  /** Called once the response has closed and no pod works on the request any more. */
  onEnd: () => void;
}

const CONNECTION_ATTEMPTS = 10;

/** For a caller who stops reading just as the function has ended, and with it the function's timeout. */
const LAST_BYTES_MS = MINUTE;

/** One request on its way to a pod and back. It is tried on another pod only while none of it has been sent. */
export class Exchange implements Claimant, Undici.DispatchHandler {
  readonly #call: Invocation;
  #backend?: Backend;
  /** Set once the request is being written to a pod. */
  #upstream?: Undici.DispatchController;
  /** For the whole exchange. */
  #deadline?: NodeJS.Timeout;
  /** For a streaming function's next chunk. */
  #idle?: NodeJS.Timeout;
  #waiting?: Span;
  #attempts = 0;
  #over = false;
  /** The caller has gone, and the request keeps its place in the pod until the function answers or times out. */
  #hasCallerGone = false;

  constructor(call: Invocation) {
    this.#call = call;
  }

  get cause(): TraceContext {
    const { requestId, traceparent } = this.#call.caller;
    return { requestId, traceparent };
  }

  start(): void {
    const { caller, dispatcher } = this.#call;
    onResponseClosed(caller.response, () => this.#onClose());
    if (!this.#over) dispatcher.acquire(this);
    if (!this.#over && !this.#backend) this.#waiting ??= caller.span?.child("wait for a pod");
  }

  grant(backend: Backend): void {
    const { caller, dispatcher, target, params, isWithheld, body } = this.#call;
    const request = caller.response.req;

    this.#stopWaiting();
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

  refuse(failure: Failure): void {
    if (this.#over) return;
    this.#abandon();
    if (!this.#hasCallerGone) sendFailure(this.#call.caller, failure);
  }

  onRequestStart(upstream: Undici.DispatchController): void {
    if (this.#over || this.#backend?.withdrawn)
      return upstream.abort(new Error("the pod has been withdrawn"));
    this.#upstream = upstream;
    const { requestTimeoutMs, streaming } = this.#call.dispatcher.limits;
    if (!streaming) this.#deadline = this.#timeOut(requestTimeoutMs, "function_timeout");
    else this.#idle = this.#timeOut(streaming.idleMs, "stream_idle");
    if (streaming?.maxMs) this.#deadline = this.#timeOut(streaming.maxMs, "stream_max_duration");
  }

  onResponseStart(_: Undici.DispatchController, status: number, headers: IncomingHttpHeaders): void {
    if (status < 200) return;
    if (this.#hasCallerGone) return this.#abandon();
    const { response } = this.#call.caller;
    this.#writeHead(status, headers);
    // These have no body even if they state a length, which undici would go on to report as an error.
    if (status === 204 || status === 304) return this.onResponseEnd();
    if (this.#idle?.refresh()) response.flushHeaders();
  }

  /** The connection keeps its pod's slot until it closes. Of the timeouts, only a stream's longest duration goes on. */
  onRequestUpgrade(
    _: Undici.DispatchController,
    status: number,
    headers: IncomingHttpHeaders,
    pod: Duplex,
  ): void {
    const { response } = this.#call.caller;
    this.#writeHead(status, headers, { connection: "Upgrade", upgrade: headers.upgrade ?? "" });
    response.flushHeaders();
    this.#upstream = undefined;
    clearTimeout(this.#idle ?? this.#deadline);
    onResponseClosed(response, () => this.#release());
    splice(response.req.socket, pod);
  }

  onResponseData(upstream: Undici.DispatchController, chunk: Buffer): void {
    const { response } = this.#call.caller;
    this.#idle?.refresh();
    if (response.write(chunk) || upstream.paused) return;
    upstream.pause();
    response.once("drain", () => upstream.resume());
  }

  onResponseEnd(_?: Undici.DispatchController, trailers: IncomingHttpHeaders = {}): void {
    const { response } = this.#call.caller;
    this.#over = true;
    if (response.chunkedEncoding) response.addTrailers(returnedTrailers(trailers));
    response.end();
    if (response.writableLength > 0) cutIfUnread(response);
    this.#release();
  }

  onResponseError(_: Undici.DispatchController, error: Error): void {
    const { dispatcher } = this.#call;
    const undelivered = !this.#upstream && !this.#over;
    if (undelivered && this.#backend) dispatcher.shun(this.#backend);
    this.#release();
    if (undelivered && this.#attempts < CONNECTION_ATTEMPTS) return dispatcher.acquire(this);
    const unreachable = errorCodeOf(error) === "ECONNREFUSED" ? "connection_refused" : "dial_error";
    this.refuse({ reason: undelivered ? unreachable : "function_error", message: messageOf(error) });
  }

  #writeHead(status: number, given: IncomingHttpHeaders, ours?: OutgoingHttpHeaders): void {
    const { caller } = this.#call;
    const { response, cors, onStatus } = caller;
    const headers = Object.assign(returnedHeaders(caller, status, given), ours);
    if (this.#backend) this.#backend.silentInARow = 0;
    response.writeHead(status, cors ? cors.applyTo(headers, response.req) : headers);
    onStatus?.(status);
  }

  #timeOut(ms: number, reason: Failure["reason"]): NodeJS.Timeout {
    return setTimeout(() => {
      const { caller, dispatcher } = this.#call;
      if (this.#backend && !caller.response.headersSent) dispatcher.demote(this.#backend);
      this.refuse({ reason, message: `The limit is ${ms / SECOND} s.` });
    }, ms);
  }

  /** A function runs on when its connection closes, so only its answer shows that the pod has room again. */
  #onClose(): void {
    const { caller, onEnd } = this.#call;
    const isRunning = !this.#over && this.#upstream !== undefined && !caller.response.headersSent;
    this.#hasCallerGone = isRunning && this.#backend?.takesAny === false && !this.#endsWithCaller();
    if (this.#hasCallerGone) return;
    this.#abandon();
    onEnd();
  }

  /** Streams and WebSockets are made to end with their caller, and a body that is cut short cannot be answered. */
  #endsWithCaller(): boolean {
    const { body, caller, dispatcher } = this.#call;
    const request = caller.response.req;
    const hasSentBody = body !== undefined || !hasBody(request) || request.readableEnded;
    return Boolean(dispatcher.limits.streaming || upgradeOf(request)) || !hasSentBody;
  }

  /** The caller has gone, or is about to be refused. */
  #abandon(): void {
    if (this.#over) return;
    this.#over = true;
    this.#stopWaiting();
    this.#call.dispatcher.cancel(this);
    this.#upstream?.abort(new Error("the request was given up"));
  }

  #stopWaiting(): void {
    this.#waiting?.end();
    this.#waiting = undefined;
  }

  #release(): void {
    const backend = this.#backend;
    clearTimeout(this.#deadline);
    clearTimeout(this.#idle);
    this.#backend = undefined;
    if (!backend) return;
    this.#call.dispatcher.release(backend);
    if (this.#hasCallerGone) this.#call.onEnd();
  }
}

function cutIfUnread(response: ServerResponse): void {
  response.setTimeout(LAST_BYTES_MS).prependOnceListener("finish", () => response.req.socket.setTimeout(0));
}
