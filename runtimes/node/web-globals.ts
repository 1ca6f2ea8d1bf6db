/**
 * Adjusts the global `Request`, `Response` and `fetch` for Fetch handlers. The adapter has its own request and
 * response objects, which create no stream unless the handler needs one. They take less than half the CPU time.
 */

import * as zlib from "node:zlib";
import { getRequestListener } from "@hono/node-server";
import { currentInvocation } from "../invocation.ts";

/** Matches a Content-Encoding that `fetch` decodes. */
const DECODED = new RegExp(
  `^(\\s*(gzip|x-gzip|deflate|br${"createZstdDecompress" in zlib ? "|zstd" : ""})\\s*(,|$))+$`,
  "i",
);

const isInFetchHandler = () => currentInvocation()?.isFetchHandler === true;

/** Call this before a function is imported, because a library may keep the globals that it finds then. */
export function installWebGlobals(): void {
  const { Response: NativeResponse, fetch: nativeFetch } = globalThis;
  // This call replaces `Request` and `Response`. The adapter does not export its classes.
  getRequestListener(() => undefined);
  const FastResponse = withCopiedArguments(Response);
  // Some frameworks recognize these classes by name.
  for (const [name, type] of [
    ["Request", Request],
    ["Response", Response],
    ["Response", FastResponse],
  ] as const)
    Object.defineProperty(type, "name", { value: name });

  // The adapter's `Request` is a subclass of the native one, which can also copy a request of the adapter.
  setGlobal("Request", Request);
  Object.defineProperty(globalThis, "Response", {
    get: () => (isInFetchHandler() ? FastResponse : NativeResponse),
    set: (value) => setGlobal("Response", value),
  });
  globalThis.fetch = async function fetch(input, init) {
    if (!isInFetchHandler()) return nativeFetch(input, init);
    return withoutStaleEncoding(
      await (input instanceof Request ? nativeFetch(new Request(input, init)) : nativeFetch(input, init)),
    );
  };
}

function setGlobal(name: string, value: unknown): void {
  Object.defineProperty(globalThis, name, { value, writable: true });
}

/**
 * Returns a subclass that copies the bytes and headers it is given, as the standard class does. The adapter's
 * class keeps the objects themselves, so requests that share one would get each other's cookies or content.
 */
function withCopiedArguments(AdapterResponse: typeof Response): typeof Response {
  return class FastResponse extends AdapterResponse {
    constructor(...[body, init]: ConstructorParameters<typeof Response>) {
      const { status, statusText, headers } = init ?? {};
      super(body instanceof Uint8Array ? new Uint8Array(body) : body, {
        status,
        statusText,
        headers: headers && new Headers(headers),
      });
    }

    static override [Symbol.hasInstance](value: unknown): boolean {
      return this === FastResponse ? value instanceof AdapterResponse : super[Symbol.hasInstance](value);
    }
  };
}

/**
 * Removes the headers that describe the compressed body, which `fetch` has decoded. A handler that passed them
 * on would send a response that no client can read.
 */
export function withoutStaleEncoding(response: Response): Response {
  if (!DECODED.test(response.headers.get("content-encoding") ?? "")) return response;
  const headers = new Headers(response.headers);
  headers.delete("content-encoding");
  headers.delete("content-length");
  const clone = response.clone.bind(response);
  return Object.defineProperties(response, {
    headers: { value: headers, configurable: true },
    clone: { value: () => withoutStaleEncoding(clone()), configurable: true },
  });
}
