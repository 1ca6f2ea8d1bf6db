/** Calls a function by name, through the router's internal listener. */

import { Readable } from "node:stream";
import { limitsOf } from "../../api/defaults.ts";
import { qualifiedName } from "../../api/function-target.ts";
import { Functions } from "../../api/kinds.ts";
import { COMPONENT_HEADER, internalFunctionPath, type RouterError } from "../../api/protocol.ts";
import { parseJson } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { textOf, type HttpResponse } from "../../base/http-client.ts";
import { MIB, readLimited } from "../../base/streams.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { refOf, type Ref } from "../../kube/objects.ts";
import { mustGet, requireTenant } from "../resources/crud.ts";
import type { Connection } from "../framework/context.ts";
import { proxyForbiddenError, signedRouter } from "./signed-clients.ts";

export interface FunctionCall {
  name: string;
  /** A version or an alias to call, in place of the live function. */
  qualifier?: string;
  method?: string;
  subpath?: string;
  query?: [string, string][];
  header?: [string, string][];
  body?: string;
  /** In milliseconds. It defaults to the function's own start and request timeouts. */
  timeout?: number;
}

/** Returns the request target on the router's internal listener for a path of the function. */
export function functionTarget(fn: Ref, subpath: string, query: [string, string][] = []): string {
  // Parsing the subpath as a URL escapes it exactly once, and keeps `..` from leaving the function's path.
  const url = new URL(`http://router/${subpath.replace(/^\/+/, "")}`);
  for (const [key, value] of query) url.searchParams.append(key, value);
  return internalFunctionPath(fn) + url.pathname + url.search;
}

/**
 * Calls a function, and passes its response to `read`. It throws if the router responds with an error of its
 * own.
 */
export async function callFunction<T>(
  connection: Connection,
  { name, qualifier, method, subpath = "", query = [], header = [], body, timeout }: FunctionCall,
  read: (response: HttpResponse) => Promise<T>,
): Promise<T> {
  await requireTenant(connection);
  const fn = await mustGet(connection, Functions, name);
  const { router, controlPlane } = await signedRouter(connection);

  const target = functionTarget({ ...refOf(fn), name: qualifiedName(name, qualifier) }, subpath, query);
  const headers = {
    ...Object.fromEntries(header.map(([key, value]) => [key.toLowerCase(), value.trim()])),
    ...(body !== undefined && { "content-length": String(Buffer.byteLength(body)) }),
  };
  const { startTimeoutMs, requestTimeoutMs } = limitsOf(fn);

  const deadlineMs = timeout || startTimeoutMs + requestTimeoutMs + 15 * SECOND;
  return withDeadline(deadlineMs, undefined, async (signal) => {
    const response = await router({ method, target, headers, body, signal });
    if (response.headers[COMPONENT_HEADER]) {
      const error = parseJson(await textOf(response)) as Partial<RouterError> | undefined;
      throw new UserError(
        (error?.component === "executor" && error.message) ||
          [error?.message?.replace(/(?<![.!?])$/, "."), error?.hint].filter(Boolean).join(" "),
      );
    }
    if (response.status !== 403) return read(response);
    const content = await readLimited(response.body, 64 * MIB);
    const proxyError = proxyForbiddenError("the router", response.status, content.toString(), controlPlane);
    if (proxyError) throw proxyError;
    return read({ ...response, body: Readable.from([content]) });
  });
}
