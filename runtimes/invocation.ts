/**
 * Tracks the requests that a built-in Node.js or binary runtime is serving: which request the running code
 * belongs to, and which work must finish before the process exits.
 */

import { AsyncLocalStorage } from "node:async_hooks";
import type { EventEmitter } from "node:events";
import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { LOADING_HEADER } from "../src/api/function-calls.ts";
import { REQUEST_ID_HEADER } from "../src/api/protocol.ts";
import { requestSummary } from "../src/api/request-log.ts";
import { RUNTIME_VARIABLE } from "../src/api/runtimes.ts";
import { isRecord } from "../src/base/data.ts";
import { onResponseClosed, splitTarget, statusOf } from "../src/base/http-server.ts";
import { RequestLog } from "./request-output.ts";

/** Whether this is a built-in runtime. Otherwise it must accept only what Fission's image accepts. */
export const IS_BUILT_IN = Boolean(process.env[RUNTIME_VARIABLE]);

export interface Invocation {
  /** Absent if the request has no id, because it did not come from a router. */
  log?: RequestLog;
  /** The request's headers, from which `invoke` takes the function's name, the request id and the trace. */
  headers: IncomingHttpHeaders;
  isFetchHandler?: boolean;
}

const invocations = new AsyncLocalStorage<Invocation>();

/** This is a count, because a set that changes with each request keeps the garbage collector busy. */
let unfinished = 0;
let onAllSettled: (() => void) | undefined;

export function currentInvocation(): Invocation | undefined {
  return invocations.getStore();
}

/** Calls `serve` as a new invocation, and logs the summary line when the response closes. */
export function runInvocation<T>(response: ServerResponse, serve: () => T): T {
  return run(response.req, serve, (end) => onResponseClosed(response, () => end(statusOf(response))));
}

/** Calls `serve` as the invocation of an accepted WebSocket, and logs the summary line when it closes. */
export function runSocketInvocation(request: IncomingMessage, serve: () => void): void {
  run(request, serve, (end) => request.socket.once("close", () => end(101)));
}

function run<T>(request: IncomingMessage, serve: () => T, onEnd: (end: (status: number) => void) => void): T {
  if (!IS_BUILT_IN) return serve();
  const id = request.headers[REQUEST_ID_HEADER];
  const log = typeof id === "string" && id ? new RequestLog(id) : undefined;
  // A framework may rewrite the method and the URL.
  const { method = "", url } = request;
  const start = performance.now();
  if (log)
    onEnd((status) =>
      log.end(requestSummary(method, splitTarget(url).path, status, performance.now() - start)),
    );
  return invocations.run({ log, headers: request.headers }, serve);
}

/** Calls `load` so that the function's code, and the background work that it starts, can use `invoke`. */
export async function runLoad<T>(loadRequest: Record<string, unknown>, load: () => Promise<T>): Promise<T> {
  if (!IS_BUILT_IN) return load();
  const { name } = isRecord(loadRequest.FunctionMetadata) ? loadRequest.FunctionMetadata : {};
  const headers = { "x-fission-function-name": typeof name === "string" ? name : undefined };
  const invocation: Invocation = { headers: { ...headers, [LOADING_HEADER]: "true" } };
  return invocations.run(invocation, load).finally(() => (invocation.headers = headers));
}

/** Makes an emitter's listeners run in the current invocation. A connection's events belong to no invocation. */
export function bindToInvocation(emitter: EventEmitter): void {
  const invocation = currentInvocation();
  if (!invocation) return;
  const emit = emitter.emit.bind(emitter);
  emitter.emit = (...event) => invocations.run(invocation, emit, ...event);
}

/** Delays a graceful exit until `work` has settled, and logs its error. */
export function waitUntil(work: unknown): void {
  if (!IS_BUILT_IN) return;
  unfinished++;
  Promise.resolve(work).then(onSettled, (error: unknown) => {
    console.error(error);
    onSettled();
  });
}

function onSettled(): void {
  if (--unfinished === 0) onAllSettled?.();
}

/** Resolves when all work that was given to `waitUntil` has settled, including work that it adds. */
export async function allWorkSettled(): Promise<void> {
  while (unfinished > 0) await new Promise<void>((resolve) => (onAllSettled = resolve));
}
