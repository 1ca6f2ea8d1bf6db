/** Builds the headers that the router sends to a function, and those that it returns to the client. */

import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders } from "node:http";
import { parseQualifiedName } from "../../api/function-target.ts";
import type { Fn } from "../../api/kinds.ts";
import { COMPONENT_HEADER, REQUEST_ID_HEADER } from "../../api/protocol.ts";
import { PREFIX_HEADER } from "../../api/runtimes.ts";
import { canonicalCase, HOP_BY_HOP } from "../../base/http-headers.ts";
import { namespaceOf, type Stored } from "../../kube/objects.ts";
import { ROUTE_MISS_HEADER } from "../server/paths.ts";
import type { RequestContext } from "../server/request-context.ts";
import type { Params } from "../routing/path-template.ts";

/**
 * Headers that only the router sets, so a function can trust them. Some servers treat `_` in a name as `-`.
 */
const ROUTER_HEADERS =
  /^(host|expect|x.forwarded.for|x.fission.(request.id|full.url|(function|params|auth).+))$/;

/**
 * Headers that are accepted only on the internal listener: those of timers, queues, watches and KEDA
 * connectors, and all other `X-Fission-*` and `X-Cladding-*` headers that are not meant for public clients.
 */
const PLATFORM_HEADERS =
  /^(x.fission.(?!(debug|invoke.mode|dedup.key)$).+|x.cladding..+|x.kubernetes.(event|object).type|keda.((response.|error.)?topic|source.name))$/;

const PREFIX_HEADERS = /^x.forwarded.prefix$/;

/** A host with an optional port. A runtime builds the request's URL from it, so it must contain nothing else. */
const HOST = /^([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?$/i;

/** Returns whether a client's header must be removed from the request. `name` is in lower case. */
export type HeaderFilter = (name: string) => boolean;

/** The public listener's filter. */
export const isPlatformHeader: HeaderFilter = (name) => PLATFORM_HEADERS.test(name);

/**
 * The public listener's filter when `Authorization` has a router token or a route's credential. A function could use
 * either to call other functions, or write it to its log.
 */
export const isPlatformHeaderOrCredential: HeaderFilter = (name) =>
  name === "authorization" || isPlatformHeader(name);

export function clientAddressOf({ socket }: IncomingMessage): string {
  return socket.remoteAddress?.replace("::ffff:", "") ?? "";
}

export function functionHeaders(fn: Stored<Fn>): string[] {
  const { uid, name, resourceVersion } = fn.metadata;
  const { fn: functionName, version } = parseQualifiedName(name);
  return Object.entries({
    Uid: uid,
    Name: functionName,
    ...(version && { Version: version }),
    Namespace: namespaceOf(fn),
    Resourceversion: resourceVersion,
  }).flatMap(([field, value]) => [`X-Fission-Function-${field}`, value]);
}

export interface HeaderOptions {
  context: RequestContext;
  params: Params;
  /** The part of the path that the router has removed. */
  prefix?: string;
  isWithheld?: HeaderFilter;
}

/** Returns the request headers for the function, as a flat list of names and values. */
export function forwardedHeaders(
  { context, params, prefix, isWithheld }: HeaderOptions,
  hasBuiltInRuntime: boolean,
): string[] {
  const {
    response: { req: request },
    requestId,
    span,
  } = context;
  const { headers, url = "/" } = request;
  const forwarded = clientHeaders(
    request,
    (name) =>
      isWithheld?.(name) ||
      (hasBuiltInRuntime && PREFIX_HEADERS.test(name)) ||
      (span !== undefined && name === "traceparent"),
  );
  if (span) forwarded.push("traceparent", span.traceparent);
  if (acceptsTrailers(headers)) forwarded.push("TE", "trailers");

  forwarded.push("X-Forwarded-For", context.forwardedFor ?? forwardedFor(request));
  forwarded.push("X-Fission-Request-Id", requestId, "X-Fission-Full-Url", url);
  addHostHeaders(forwarded, headers, hasBuiltInRuntime);
  if (hasBuiltInRuntime && prefix) forwarded.push(PREFIX_HEADER, prefix);
  forwarded.push(...paramHeaders(params));
  addCallerHeaders(forwarded, context);
  return forwarded;
}

/** Returns the client's headers that a function may get, as a flat list of names and values. */
export function clientHeaders({ rawHeaders, headers }: IncomingMessage, isWithheld: HeaderFilter): string[] {
  const dropped = namedInConnection(headers);
  const kept: string[] = [];
  for (let i = 0; i < rawHeaders.length; i += 2) {
    const name = rawHeaders[i] ?? "";
    const lower = name.toLowerCase();
    if (HOP_BY_HOP.has(lower) || dropped?.includes(lower) || ROUTER_HEADERS.test(lower)) continue;
    if (!isWithheld(lower)) kept.push(name, rawHeaders[i + 1] ?? "");
  }
  return kept;
}

export function forwardedFor(request: IncomingMessage): string {
  const [earlier, client] = [request.headers["x-forwarded-for"], clientAddressOf(request)];
  return earlier ? `${String(earlier)}, ${client}` : client;
}

function addCallerHeaders(forwarded: string[], { authHeaders, call }: RequestContext): void {
  if (authHeaders) forwarded.push(...authHeaders);
  if (call) forwarded.push(...call.headers);
}

/** Without a `Host` from here, the function gets its pod's address, as it does from Fission's router. */
function addHostHeaders(forwarded: string[], headers: IncomingHttpHeaders, hasBuiltInRuntime: boolean): void {
  const { host } = headers;
  if (!host) return;
  if (hasBuiltInRuntime && HOST.test(host)) forwarded.push("Host", host);
  if (headers.forwarded || headers["x-forwarded-host"]) return;
  const quoted = /^[\w.:-]*$/.test(host) ? host : JSON.stringify(host);
  forwarded.push("Forwarded", `host=${quoted};`, "X-Forwarded-Host", host);
}

function paramHeaders(params: Params): string[] {
  return params.flatMap(([name, value]) =>
    spellingsOf(name, params).flatMap((spelling) => [`X-Fission-Params-${spelling}`, asHeaderValue(value)]),
  );
}

/**
 * Returns a variable's header names. Python servers drop a name with `_`, and Flask finds `-` under both
 * spellings.
 */
function spellingsOf(name: string, params: Params): string[] {
  if (!name.includes("_")) return [canonicalCase(name)];
  const hyphenated = canonicalCase(name.replaceAll("_", "-"));
  const isTaken = params.some(([other]) => canonicalCase(other) === hyphenated);
  return isTaken ? [canonicalCase(name)] : [canonicalCase(name), hyphenated];
}

function acceptsTrailers({ te }: IncomingHttpHeaders): boolean {
  return te !== undefined && /\btrailers\b/i.test(String(te));
}

/**
 * Clients retry a request that the router has rejected, so a function must not send the router's own headers.
 */
function isReturned(name: string): boolean {
  return (
    !HOP_BY_HOP.has(name) &&
    name !== COMPONENT_HEADER &&
    name !== REQUEST_ID_HEADER &&
    name !== ROUTE_MISS_HEADER
  );
}

export function returnedHeaders(
  { response: { req: request }, requestId }: RequestContext,
  status: number,
  headers: IncomingHttpHeaders,
): OutgoingHttpHeaders {
  const dropped = namedInConnection(headers);
  const returned: OutgoingHttpHeaders = { "x-content-type-options": "nosniff" };
  for (const name in headers)
    if (isReturned(name) && !dropped?.includes(name)) returned[name] = headers[name];
  returned[REQUEST_ID_HEADER] = requestId;
  // Node throws if a response announces trailers but is not chunked.
  if (headers.trailer && isChunked(request, status, returned)) returned.trailer = headers.trailer;
  // Node re-encodes a Content-Disposition that follows Content-Length, which corrupts non-ASCII file names.
  if (returned["content-disposition"] && returned["content-length"]) {
    const { "content-length": length, ...others } = returned;
    return { ...others, "content-length": length };
  }
  return returned;
}

export function returnedTrailers(trailers: IncomingHttpHeaders): OutgoingHttpHeaders {
  return Object.fromEntries(Object.entries(trailers).filter(([name]) => isReturned(name)));
}

function isChunked({ httpVersion, method }: IncomingMessage, status: number, headers: OutgoingHttpHeaders) {
  const hasBody = method !== "HEAD" && status >= 200 && status !== 204 && status !== 304;
  return hasBody && httpVersion === "1.1" && headers["content-length"] === undefined;
}

function namedInConnection({ connection }: IncomingHttpHeaders): string[] | undefined {
  if (!connection || connection === "keep-alive") return undefined;
  return String(connection)
    .toLowerCase()
    .split(/\s*,\s*/);
}

/** Encodes text as UTF-8 bytes. Control characters would end the header, so they are percent-encoded. */
function asHeaderValue(text: string): string {
  return Buffer.from(text.replace(/\p{Cc}/gu, encodeURIComponent)).toString("latin1");
}
