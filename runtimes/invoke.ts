/**
 * Calls another function through the router, for the Node.js and binary runtimes. It does not use `fetch`, which
 * keeps a whole streamed body in memory, and can be set to send requests, and so the token, to a proxy.
 */

import { readdirSync, readFileSync } from "node:fs";
import type { IncomingHttpHeaders } from "node:http";
import { join } from "node:path";
import { Readable } from "node:stream";
import {
  FUNCTION_TOKEN_HEADER,
  INHERITED_HEADERS,
  TOKEN_FILE_PREFIX,
  type TokenFile,
} from "../src/api/function-calls.ts";
import { messageOf } from "../src/base/errors.ts";
import { httpClient, isStream, type HttpResponse } from "../src/base/http-client.ts";
import { HOP_BY_HOP } from "../src/base/http-headers.ts";
import { KIB } from "../src/base/streams.ts";

const { USERFUNC_DIR = "/userfunc" } = process.env;

/** These describe the request that a function has received, and would be wrong for the one that it sends. */
const NOT_SENT = new Set([...HOP_BY_HOP, "host", "expect", "accept-encoding"]);

const STATUSES_WITHOUT_BODY = [204, 205, 304];

/** `served` has the headers of the request that the calling function is serving. */
export async function invoke(
  served: IncomingHttpHeaders,
  name: string,
  init: RequestInit | Request = {},
): Promise<Response> {
  if (typeof name !== "string" || !name)
    throw new TypeError(
      'invoke takes the name of a function or the path of a route, as in invoke("orders").',
    );
  const { url, token } = readTokenFile(served);
  const { origin, pathname } = new URL(url);
  const { method, headers, body } = await outgoingRequest(url, init);
  for (const header of INHERITED_HEADERS) if (served[header]) headers[header] ??= String(served[header]);
  headers[FUNCTION_TOKEN_HEADER] = token;
  const target = pathname + name.replace(/#.*/s, "").replace(/[^!-~]+/g, encodeURIComponent);
  const signal = init.signal ?? undefined;
  const response = await httpClient(origin)({ method, target, headers, body, signal }).catch(
    (error: unknown) => {
      signal?.throwIfAborted();
      // If the body's stream has failed, the request only reports that its connection was closed.
      const cause = (isStream(body) && body.errored) || error;
      throw new Error(`The call through the router at ${origin} failed: ${messageOf(cause)}`, { cause });
    },
  );
  return webResponse(response);
}

/** The file is read for each call, because the fetcher replaces it before the token expires or its key is retired. */
function readTokenFile(served: IncomingHttpHeaders): TokenFile {
  const name = served["x-fission-function-name"]?.toString().split(":")[0];
  try {
    const file = name ? TOKEN_FILE_PREFIX + name : onlyTokenFile();
    return JSON.parse(readFileSync(join(USERFUNC_DIR, file), "utf8")) as TokenFile;
  } catch (error) {
    throw new Error(
      "This function has no token, so it cannot call another function. " +
        (!name && tokenFiles().length > 1
          ? "The pod holds several functions, and this code runs outside the requests and the loading of each."
          : "Functions get tokens only if the chart has internalAuth.enabled=true."),
      { cause: error },
    );
  }
}

function tokenFiles(): string[] {
  return readdirSync(USERFUNC_DIR).filter((file) => file.startsWith(TOKEN_FILE_PREFIX));
}

function onlyTokenFile(): string {
  const [file, ...others] = tokenFiles();
  if (!file || others.length > 0) throw new Error("the pod does not have exactly one token");
  return file;
}

/** `Request` checks the arguments and encodes the body, as it does for `fetch`. */
async function outgoingRequest(url: string, init: RequestInit | Request) {
  const request = new Request(url, {
    method: init.method,
    headers: init.headers,
    body: init.body,
    duplex: "half",
  });
  const headers = Object.fromEntries([...request.headers].filter(([name]) => !NOT_SENT.has(name)));
  const { method } = request;
  if (request.body && Symbol.asyncIterator in Object(init.body)) {
    // Node.js sends a body without any length, and so without an end, for methods such as DELETE.
    if (!headers["content-length"]) headers["transfer-encoding"] = "chunked";
    return { method, headers, body: Readable.from(request.body, { objectMode: false }) };
  }
  const body = request.body ? Buffer.from(await request.arrayBuffer()) : undefined;
  if (body) headers["content-length"] = String(body.length);
  else delete headers["content-length"];
  return { method, headers, body };
}

function webResponse({ status, headers, body }: HttpResponse): Response {
  const entries = Object.entries(headers).flatMap(([name, values = []]) =>
    HOP_BY_HOP.has(name) ? [] : [values].flat().map((value): [string, string] => [name, value]),
  );
  if (STATUSES_WITHOUT_BODY.includes(status)) {
    body.resume();
    return new Response(null, { status, headers: entries });
  }
  // The stream reads ahead, so a small body frees its connection even if the caller never reads it.
  const chunks = body[Symbol.asyncIterator]() as AsyncIterator<Buffer, undefined>;
  const stream = new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        const { value } = await chunks.next();
        if (value) controller.enqueue(value);
        else controller.close();
      },
      cancel: () => void body.destroy(),
    },
    new ByteLengthQueuingStrategy({ highWaterMark: 64 * KIB }),
  );
  return new Response(stream, { status, headers: entries });
}
