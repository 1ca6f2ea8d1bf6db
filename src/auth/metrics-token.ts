/**
 * The metrics token. Without it, a component's port 8080 reveals no tenant's name. Prometheus, the components
 * and the CLI send it.
 */

import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { join } from "node:path";
import type { HttpClient } from "../base/http-client.ts";
import { HttpError, type Handler } from "../base/http-server.ts";
import { mountedPath } from "../base/pod-root.ts";
import { readNonEmpty } from "./secret-files.ts";

export const METRICS_SECRET = "cladding-metrics";
export const METRICS_ENTRY = "token";
export const METRICS_DIR = "/etc/cladding/metrics";

/** A second header for the token, because the API server's proxy drops `Authorization`. */
const TOKEN_HEADER = "x-cladding-token";

/** Reads the token. It is read on each use, so that a new token needs no restart. */
function mountedToken(): string | undefined {
  return readNonEmpty(join(mountedPath(METRICS_DIR), METRICS_ENTRY))?.toString();
}

export function withMetricsToken(send: HttpClient, token = mountedToken()): HttpClient {
  return (request) =>
    send({ ...request, headers: { ...request.headers, [TOKEN_HEADER]: token?.trim() ?? "" } });
}

/** Returns whether a request has the token. It throws a 401 if the request has a wrong one. */
export function hasMetricsToken({ headers }: IncomingMessage): boolean {
  const given = headers[TOKEN_HEADER] ?? /^Bearer +(.*)/i.exec(headers.authorization ?? "")?.[1];
  if (!given) return false;
  const digest = (text: string) => createHash("sha256").update(text).digest();
  const token = mountedToken()?.trim();
  if (token && timingSafeEqual(digest(token), digest(String(given)))) return true;
  throw unauthorized();
}

export function requiringMetricsToken(handler: Handler): Handler {
  return (request, ...rest) => {
    if (!hasMetricsToken(request)) throw unauthorized();
    return handler(request, ...rest);
  };
}

function unauthorized(): HttpError {
  return new HttpError(
    401,
    `Send the entry "${METRICS_ENTRY}" of Secret ${METRICS_SECRET} as a bearer token.`,
  );
}
