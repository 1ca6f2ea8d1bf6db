import type { IncomingHttpHeaders, IncomingMessage } from "node:http";
import type { Readable } from "node:stream";
import type { Dispatcher as Undici } from "undici";
import { messageOf } from "../base/errors.ts";
import { bodyOf, hasBody, whenOver } from "../base/http-server.ts";
import { SECOND } from "../base/time.ts";
import type { Backend } from "./backend.ts";
import type { Claimant, Dispatcher } from "./dispatcher.ts";
import { sendFailure, type Caller, type Failure } from "./failures.ts";
import { forwardedHeaders, returnedHeaders } from "./headers.ts";
import type { Params } from "./template.ts";

export interface Invocation extends Caller {
  request: IncomingMessage;
  dispatcher: Dispatcher;
  /** Path and query, as the function should see them. */
  target: string;
  params: Params;
  /** The body, if it has been read already. */
  body?: Buffer;
}

const CONNECTION_ATTEMPTS = 10;

/** One request on its way to a pod and back. It is tried on another pod only while none of it has been sent. */
export class Exchange implements Claimant, Undici.DispatchHandler {
  readonly #call: Invocation;
  #backend?: Backend;
  /** Set once the request is being written to a pod. */
  #upstream?: Undici.DispatchController;
  #timeout?: NodeJS.Timeout;
  #attempts = 0;
  #over = false;

  constructor(call: Invocation) {
    this.#call = call;
  }

  start(): void {
    whenOver(this.#call.response, () => this.#abandon());
    if (!this.#over) this.#call.dispatcher.acquire(this);
  }

  grant(backend: Backend): void {
    const { request, dispatcher, target, requestId, params, body } = this.#call;

    this.#backend = backend;
    this.#attempts++;
    backend.connections.dispatch(
      {
        method: request.method ?? "GET",
        path: target,
        headers: forwardedHeaders(request, requestId, params).concat(dispatcher.headers),
        // undici takes any async iterable. Given the stream itself, it would destroy it on a failed connection.
        body: body ?? (hasBody(request) ? (bodyOf(request) as Readable) : null),
        idempotent: false,
      },
      this,
    );
  }

  refuse(failure: Failure): void {
    if (this.#over) return;
    this.#abandon();
    sendFailure(this.#call, failure);
  }

  onRequestStart(upstream: Undici.DispatchController): void {
    if (this.#over || this.#backend?.withdrawn)
      return upstream.abort(new Error("the pod has been withdrawn"));
    this.#upstream = upstream;
    const { requestTimeoutMs } = this.#call.dispatcher.limits;
    this.#timeout = setTimeout(() => {
      if (this.#backend && !this.#call.response.headersSent) this.#call.dispatcher.demote(this.#backend);
      this.refuse({
        reason: "function_timeout",
        message: `No complete answer within ${requestTimeoutMs / SECOND} s.`,
      });
    }, requestTimeoutMs);
  }

  onResponseStart(_: Undici.DispatchController, status: number, headers: IncomingHttpHeaders): void {
    if (status < 200) return;
    const { response, requestId } = this.#call;
    if (this.#backend) this.#backend.silentInARow = 0;
    response.writeHead(status, returnedHeaders(headers, requestId));
    // These have no body even if they state a length, which undici would go on to report as an error.
    if (status === 204 || status === 304) this.onResponseEnd();
  }

  onResponseData(upstream: Undici.DispatchController, chunk: Buffer): void {
    if (this.#call.response.write(chunk) || upstream.paused) return;
    upstream.pause();
    this.#call.response.once("drain", () => upstream.resume());
  }

  onResponseEnd(): void {
    this.#over = true;
    this.#call.response.end();
    this.#release();
  }

  onResponseError(_: Undici.DispatchController, error: Error): void {
    const { dispatcher } = this.#call;
    const undelivered = !this.#upstream && !this.#over;
    if (undelivered && this.#backend) dispatcher.shun(this.#backend);
    this.#release();
    if (undelivered && this.#attempts < CONNECTION_ATTEMPTS) dispatcher.acquire(this);
    else
      this.refuse({
        reason: undelivered ? "connection_refused" : "function_error",
        message: messageOf(error),
      });
  }

  /** The caller has gone, or is about to be refused. */
  #abandon(): void {
    if (this.#over) return;
    this.#over = true;
    this.#call.dispatcher.cancel(this);
    this.#upstream?.abort(new Error("the request was given up"));
  }

  #release(): void {
    const backend = this.#backend;
    clearTimeout(this.#timeout);
    this.#backend = undefined;
    if (backend) this.#call.dispatcher.release(backend);
  }
}
