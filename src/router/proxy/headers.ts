import type { IncomingHttpHeaders, IncomingMessage, OutgoingHttpHeaders } from "node:http";
import type { Fn } from "../../api/kinds.ts";
import { COMPONENT_HEADER, REQUEST_ID_HEADER } from "../../api/protocol.ts";
import { canonicalCase, HOP_BY_HOP } from "../../base/http-headers.ts";
import { namespaceOf, type Stored } from "../../kube/objects.ts";
import type { RequestContext } from "../server/request-context.ts";
import type { Params } from "../routing/path-template.ts";

/** We write these ourselves, so a function can trust them. Some servers read `_` in a name as `-`. */
const ROUTER_HEADERS =
  /^(host|expect|x.forwarded.for|x.fission.(request.id|full.url|(function|params|auth).+))$/;

/**
 * Only the platform's own callers, on the internal listener, may send these: those of timers, queues, watches and KEDA
 * connectors, and any other under our names that is not meant for callers.
 */
const PLATFORM_HEADERS =
  /^(x.fission.(?!(debug|invoke.mode|dedup.key)$).+|x.cladding..+|x.kubernetes.(event|object).type|keda.((response.|error.)?topic|source.name))$/;

/** Says of a header's name, in lower case, that a function must not get it from this caller. */
export type HeaderFilter = (name: string) => boolean;

/** One token opens every tenant's routes, so no function may see it. */
export function publicHeaderFilter(needsToken: boolean): HeaderFilter {
  return (name) => PLATFORM_HEADERS.test(name) || (needsToken && name === "authorization");
}

export function clientAddressOf({ socket }: IncomingMessage): string {
  return socket.remoteAddress?.replace("::ffff:", "") ?? "";
}

export function functionHeaders(fn: Stored<Fn>): string[] {
  const { uid, name, resourceVersion } = fn.metadata;
  return Object.entries({
    Uid: uid,
    Name: name,
    Namespace: namespaceOf(fn),
    Resourceversion: resourceVersion,
  }).flatMap(([field, value]) => [`X-Fission-Function-${field}`, value]);
}

/** The headers that a function is called with, as a flat list of names and values. */
export function forwardedHeaders(
  { response: { req: request }, requestId, span }: RequestContext,
  params: Params,
  isWithheld?: HeaderFilter,
): string[] {
  const { rawHeaders, headers } = request;
  const dropped = namedInConnection(headers);
  const forwarded: string[] = [];
  for (let i = 0; i < rawHeaders.length; i += 2) {
    const name = rawHeaders[i] ?? "";
    const lower = name.toLowerCase();
    if (HOP_BY_HOP.has(lower) || dropped?.includes(lower) || ROUTER_HEADERS.test(lower)) continue;
    if (isWithheld?.(lower)) continue;
    if (!span || lower !== "traceparent") forwarded.push(name, rawHeaders[i + 1] ?? "");
  }
  if (span) forwarded.push("traceparent", span.traceparent);
  if (acceptsTrailers(headers)) forwarded.push("TE", "trailers");

  const client = clientAddressOf(request);
  const forwardedFor = headers["x-forwarded-for"];
  forwarded.push("X-Forwarded-For", forwardedFor ? `${String(forwardedFor)}, ${client}` : client);
  forwarded.push("X-Fission-Request-Id", requestId, "X-Fission-Full-Url", request.url ?? "/");
  if (headers.host && !headers.forwarded && !headers["x-forwarded-host"]) {
    const host = /^[\w.:-]*$/.test(headers.host) ? headers.host : JSON.stringify(headers.host);
    forwarded.push("Forwarded", `host=${host};`, "X-Forwarded-Host", headers.host);
  }
  forwarded.push(...paramHeaders(params));
  return forwarded;
}

function paramHeaders(params: Params): string[] {
  return params.flatMap(([name, value]) =>
    spellingsOf(name, params).flatMap((spelling) => [`X-Fission-Params-${spelling}`, asHeaderValue(value)]),
  );
}

/** Python's servers drop a header with `_` in its name. Flask finds the one with `-` under either spelling. */
function spellingsOf(name: string, params: Params): string[] {
  if (!name.includes("_")) return [canonicalCase(name)];
  const hyphenated = canonicalCase(name.replaceAll("_", "-"));
  const isTaken = params.some(([other]) => canonicalCase(other) === hyphenated);
  return isTaken ? [canonicalCase(name)] : [canonicalCase(name), hyphenated];
}

function acceptsTrailers({ te }: IncomingHttpHeaders): boolean {
  return te !== undefined && /\btrailers\b/i.test(String(te));
}

/** Callers repeat a request that the router has refused, so a function must not mark its own answer as the router's. */
function isReturned(name: string): boolean {
  return !HOP_BY_HOP.has(name) && name !== COMPONENT_HEADER && name !== REQUEST_ID_HEADER;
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
  // Node throws if trailers are announced in a response that it does not send in chunks.
  if (headers.trailer && isChunked(request, status, returned)) returned.trailer = headers.trailer;
  // Node re-encodes a Content-Disposition that comes after the length, which spoils file names outside ASCII.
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

/** UTF-8 bytes. Control characters would end the header, so they stay escaped. */
function asHeaderValue(text: string): string {
  return Buffer.from(text.replace(/\p{Cc}/gu, encodeURIComponent)).toString("latin1");
}
