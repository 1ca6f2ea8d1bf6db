/** Turns a loaded handler into the listeners that serve it. It does not depend on the server that calls them. */

import type { RequestListener, ServerResponse } from "node:http";
import { MINUTE } from "../../src/base/time.ts";
import { bindToInvocation, IS_BUILT_IN, waitUntil } from "../invocation.ts";
import type { Handler } from "./exports.ts";
import type { SocketFunction } from "./websockets.ts";
import { loadWebGlobals } from "./web-globals-loader.ts";

export interface ServedFunction {
  onRequest: RequestListener;
  /** Absent if the handler cannot accept a WebSocket. */
  onWebSocket?: SocketFunction;
}

/** How long a graceful exit waits for a callback to respond after its caller has left. */
const ABANDONED_RESPONSE_WAIT_MS = MINUTE;

/** Each kind of handler uses only its own libraries. warm-up.ts has imported them before a function arrives. */
export async function serveFunction(handler: Handler): Promise<ServedFunction> {
  switch (handler.kind) {
    case "fetch":
      await loadWebGlobals();
      return { onRequest: (await import("./fetch-handler.ts")).fetchListener(handler.app) };
    case "express":
      return { onRequest: withEvents(handler.app) };
    case "fission":
      return {
        onRequest: withEvents((await import("./fission-handler.ts")).fissionListener(handler.call)),
        onWebSocket: handler.call as unknown as SocketFunction,
      };
  }
}

/** Wraps a listener whose code may go on in event listeners and callbacks, where no promise tracks it. */
function withEvents(listener: RequestListener): RequestListener {
  if (!IS_BUILT_IN) return listener;
  return (request, response) => {
    bindToInvocation(request);
    bindToInvocation(response);
    response.once("close", () => response.headersSent || waitUntil(whenEndCalled(response)));
    listener(request, response);
  };
}

/** Resolves when the handler ends a response whose connection has closed. Such a response emits no event. */
function whenEndCalled(response: ServerResponse): Promise<void> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, ABANDONED_RESPONSE_WAIT_MS);
    const end = response.end.bind(response);
    response.end = (...args: unknown[]) => {
      resolve(clearTimeout(timer));
      return end(...(args as Parameters<typeof end>));
    };
  });
}
