/** The token without which a component's port 8080 names no tenant. Prometheus, the components and the CLI send it. */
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

/** The API server's proxy passes no Authorization header on. */
const TOKEN_HEADER = "x-cladding-token";

/** Read at each use, so that a new token needs no restart. */
function mountedToken(): string | undefined {
  return readNonEmpty(join(mountedPath(METRICS_DIR), METRICS_ENTRY))?.toString();
}

export function withMetricsToken(send: HttpClient, token = mountedToken()): HttpClient {
  return (call) => send({ ...call, headers: { ...call.headers, [TOKEN_HEADER]: token?.trim() ?? "" } });
}

/** False for a request with no token. Throws a 401 for one with a wrong token. */
export function hasMetricsToken({ headers }: IncomingMessage): boolean {
  const given = headers[TOKEN_HEADER] ?? /^Bearer +(.*)/i.exec(headers.authorization ?? "")?.[1];
  if (!given) return false;
  const digest = (text: string) => createHash("sha256").update(text).digest();
  const token = mountedToken()?.trim();
  if (token && timingSafeEqual(digest(token), digest(String(given)))) return true;
  throw refusal();
}

export function requiringMetricsToken(handler: Handler): Handler {
  return (request, ...rest) => {
    if (!hasMetricsToken(request)) throw refusal();
    return handler(request, ...rest);
  };
}

function refusal(): HttpError {
  return new HttpError(
    401,
    `Send the entry "${METRICS_ENTRY}" of Secret ${METRICS_SECRET} as a bearer token.`,
  );
}
