/** Implements a trigger's `corsConfig`. */

import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { HttpTrigger } from "../../api/kinds.ts";
import { parseDuration } from "../../base/duration.ts";
import { sendText } from "../../base/http-server.ts";
import { SECOND } from "../../base/time.ts";

type CorsConfig = NonNullable<HttpTrigger["spec"]["corsConfig"]>;

const ORIGIN = /^[a-z][a-z0-9+.-]*:\/\/[^\s/?#@*]+$/i;
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

/** The CORS policy of one route. It replaces any CORS headers that the function sends. */
export class Cors {
  /** What is wrong with the config, if anything. An invalid config allows no origin. */
  readonly validationError: string | undefined;
  readonly #origins: Set<string>;
  readonly #preflightHeaders: OutgoingHttpHeaders;
  readonly #responseHeaders: OutgoingHttpHeaders;

  constructor(config: CorsConfig, routeMethods: string[]) {
    const { allowOrigins = [], allowMethods, allowHeaders, exposeHeaders, allowCredentials, maxAge } = config;
    const listed = (name: string, items: string[] = []) => items.length > 0 && { [name]: items.join(", ") };
    const credentials = allowCredentials && { "access-control-allow-credentials": "true" };

    this.validationError = validate(config);
    this.#origins = new Set(this.validationError ? [] : allowOrigins.map((origin) => origin.toLowerCase()));
    this.#responseHeaders = { ...credentials, ...listed("access-control-expose-headers", exposeHeaders) };
    this.#preflightHeaders = {
      ...credentials,
      ...listed("access-control-allow-methods", allowMethods?.length ? allowMethods : routeMethods),
      ...listed("access-control-allow-headers", allowHeaders),
      ...(maxAge && { "access-control-max-age": String(Math.floor((parseDuration(maxAge) ?? 0) / SECOND)) }),
    };
  }

  /** Responds to a preflight if its origin is allowed, and returns whether it did. */
  respondToPreflight(response: ServerResponse): boolean {
    const allowed = this.#allowOriginHeader(response.req);
    if (!allowed) return false;
    response.writeHead(204, { ...allowed, ...this.#preflightHeaders, vary: "Origin" }).end();
    return true;
  }

  /**
   * Returns `headers` with this policy's CORS headers. It is for all other responses, including the router's
   * errors.
   */
  applyTo(headers: OutgoingHttpHeaders, request: IncomingMessage): OutgoingHttpHeaders {
    const kept = Object.entries(headers).filter(([name]) => !name.startsWith("access-control-"));
    const allowed = this.#allowOriginHeader(request);
    return {
      ...Object.fromEntries(kept),
      ...(allowed && { ...allowed, ...this.#responseHeaders }),
      vary: [headers.vary ?? [], "Origin"].flat().join(", "),
    };
  }

  /**
   * Returns whether the origin may open a WebSocket. Browsers send no preflight for it, so the router must
   * check.
   */
  allowsUpgrade(request: IncomingMessage): boolean {
    const { origin, host } = request.headers;
    return !origin || origin.split("://")[1] === host || this.#allowOriginHeader(request) !== undefined;
  }

  #allowOriginHeader({ headers: { origin } }: IncomingMessage): OutgoingHttpHeaders | undefined {
    const allowed = origin && [origin, "*"].find((each) => this.#origins.has(each.toLowerCase()));
    return allowed ? { "access-control-allow-origin": allowed } : undefined;
  }
}

/** Returns the config of a protected route. A page must be able to send the credential, and to read why it is refused. */
export function withAuthHeaders(config: CorsConfig): CorsConfig {
  return {
    ...config,
    allowHeaders: [...(config.allowHeaders ?? []), "Authorization", "X-Cladding-Authorization"],
    exposeHeaders: [...(config.exposeHeaders ?? []), "WWW-Authenticate"],
  };
}

/** Returns the method that a browser asks about, if the request is a preflight. */
export function preflightMethodOf({ method, headers }: IncomingMessage): string | undefined {
  return method === "OPTIONS" && headers.origin ? headers["access-control-request-method"] : undefined;
}

/** Rejects a preflight for one of the router's own endpoints, which pages of other sites must not call. */
export function rejectPreflight(response: ServerResponse): void {
  sendText(response.setHeader("vary", "Origin"), 403, "Pages of other sites may not call this endpoint.");
}

function validate({ allowOrigins, allowMethods, allowHeaders, exposeHeaders, maxAge }: CorsConfig) {
  const origin = allowOrigins?.find((each) => each !== "*" && !ORIGIN.test(each));
  if (origin !== undefined)
    return `"${origin}" is not an origin. Write * or a scheme and a host, such as https://example.com, with no path.`;
  const name = [allowMethods, allowHeaders, exposeHeaders]
    .flatMap((names) => names ?? [])
    .find((each) => !TOKEN.test(each));
  if (name !== undefined)
    return `"${name}" is not the name of a method or header. List one name in each entry.`;
  if (maxAge && parseDuration(maxAge) === undefined)
    return `maxAge is "${maxAge}". Write a duration such as 10m.`;
  return undefined;
}
