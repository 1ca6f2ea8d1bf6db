/**
 * Serves one function on 127.0.0.1, for a user who cannot reach a route to it. The server signs each request with
 * the user's key, and sends it to the router's internal listener, as `clad fn test` does.
 */

import type { IncomingHttpHeaders, IncomingMessage, ServerResponse } from "node:http";
import { pipeline } from "node:stream/promises";
import { UserError } from "../../../base/errors.ts";
import { textOf } from "../../../base/http-client.ts";
import { HOP_BY_HOP } from "../../../base/http-headers.ts";
import { bodyOf, clientAbortSignal, hasBody, HttpError, listen } from "../../../base/http-server.ts";
import { silentLogger } from "../../../base/log.ts";
import { MIB, readLimited } from "../../../base/streams.ts";
import { MINUTE, onAbort, SECOND, withDeadline } from "../../../base/time.ts";
import { LOOPBACK } from "../../../kube/address-resolver.ts";
import type { KubeClient } from "../../../kube/client.ts";
import type { Ref } from "../../../kube/objects.ts";
import { functionTarget } from "../../client/invoke.ts";
import { proxyForbiddenError, signedRouter } from "../../client/signed-clients.ts";
import { formatError } from "../../framework/format-error.ts";
import { warnOnce } from "../../output/terminal.ts";

/** The same as the limit of the router's internal listener. */
const MAX_BODY_BYTES = 64 * MIB;

/** How long a signing key is used before it is read again, because it may be rotated. */
const KEY_LIFETIME_MS = MINUTE / 4;

/** The request headers that the API server or the router would take as the user's own. */
const RESERVED_HEADERS = /^(host|expect|content-length|impersonate-.*|x-fission-auth-.*)$/;

/** What the API server's proxy puts in front of the paths in a redirect or an HTML page. */
const PROXY_PREFIX =
  /^(https?:\/\/[^/]+)?(\/[^?]*)?\/api\/v1\/namespaces\/[^/]+\/services\/router-internal[^/]*\/proxy(?=\/)/;

type Router = Awaited<ReturnType<typeof signedRouter>>;

/** Starts the server, and returns its URL. It throws if the user cannot reach the router. */
export async function serveLocally(
  kube: KubeClient,
  fn: Ref,
  port: number,
  signal: AbortSignal,
): Promise<string> {
  const connection = { kube, namespace: fn.namespace };
  let known = { router: await signedRouter(connection), readAt: performance.now() };
  await requireReachable(known.router);

  const handle = async (request: IncomingMessage, response: ServerResponse) => {
    const refusal = refusalOf(request.headers, listener.port);
    if (refusal) throw refusal;
    const body = await readLimited(bodyOf(request), MAX_BODY_BYTES);
    try {
      if (performance.now() - known.readAt > KEY_LIFETIME_MS)
        known = { router: await signedRouter(connection), readAt: performance.now() };
      await forward(known.router, fn, { request, body }, response);
    } catch (error) {
      throw new HttpError(502, `clad dev could not call the function. ${formatError(error)}`);
    }
  };
  const listener = await listen({ host: LOOPBACK, port }, handle, silentLogger);
  onAbort(signal, () => void listener.close(0));
  return `http://${LOOPBACK}:${listener.port}/`;
}

function requireReachable({ router, controlPlane }: Router): Promise<void> {
  return withDeadline(30 * SECOND, undefined, async (signal) => {
    const response = await router({ target: "/healthz", signal });
    const [{ status }, text] = [response, await textOf(response)];
    if (status === 200) return;
    throw (
      proxyForbiddenError("the router", status, text, controlPlane) ??
      new UserError(`The router answered ${status}. ${text}`)
    );
  });
}

/**
 * Returns the error for a request that must not be forwarded. Any web page can make the browser send a request to a
 * loopback port, and can read the response if it points its own host name at 127.0.0.1 (DNS rebinding).
 */
export function refusalOf(headers: IncomingHttpHeaders, port: number): HttpError | undefined {
  const { host = "", origin, "sec-fetch-site": site = "none", upgrade = "" } = headers;
  const hosts = [LOOPBACK, "localhost"].map((name) => new URL(`http://${name}:${port}`).host);
  if (!hosts.includes(host.toLowerCase()))
    return new HttpError(403, `clad dev serves only the hosts ${hosts.join(" and ")}.`);
  if (
    (origin !== undefined && origin !== `http://${host}`) ||
    !["none", "same-origin"].includes(String(site))
  )
    return new HttpError(
      403,
      "clad dev refuses requests from other web pages. Type the URL into the address bar.",
    );
  if (/websocket/i.test(upgrade))
    return new HttpError(
      501,
      "This address does not forward WebSockets. Connect to a route of the function.",
    );
  return undefined;
}

async function forward(
  { router, isProxied }: Router,
  fn: Ref,
  { request, body }: { request: IncomingMessage; body: Buffer },
  response: ServerResponse,
): Promise<void> {
  const { method, url = "/", headers: given } = request;
  if (isProxied && given.authorization)
    warnOnce(
      "The API server's proxy removes the Authorization header. To send one, call a route of the function.",
    );
  const kept = Object.entries(endToEnd(given)).filter(([name]) => !RESERVED_HEADERS.test(name));
  const headers = {
    ...Object.fromEntries(kept.map(([name, value]) => [name, String(value)])),
    "x-forwarded-host": given.host ?? "",
    // A proxy in between needs its own host name.
    ...(!isProxied && !process.env.FISSION_ROUTER_INTERNAL_URL && { host: given.host }),
    ...(hasBody(request) && { "content-length": String(body.length) }),
  };
  const upstream = await router({
    method,
    target: functionTarget(fn, url.replace(PROXY_PREFIX, "")),
    headers,
    body: hasBody(request) ? body : undefined,
    signal: clientAbortSignal(response),
  });
  const returned = endToEnd(upstream.headers);
  if (returned.location) returned.location = returned.location.replace(PROXY_PREFIX, "");
  response.writeHead(upstream.status, returned).flushHeaders();
  await pipeline(upstream.body, response);
}

/** Returns the headers without those of one connection, and without the pseudo-headers of HTTP/2. */
function endToEnd(headers: IncomingHttpHeaders): IncomingHttpHeaders {
  return Object.fromEntries(
    Object.entries(headers).filter(
      ([name]) => !HOP_BY_HOP.has(name) && !name.startsWith(":") && name !== "http2-settings",
    ),
  );
}
