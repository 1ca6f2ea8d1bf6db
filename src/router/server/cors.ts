import type { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http";
import type { HttpTrigger } from "../../api/kinds.ts";
import { parseDuration } from "../../base/duration.ts";
import { sendText } from "../../base/http-server.ts";
import { SECOND } from "../../base/time.ts";

type CorsConfig = NonNullable<HttpTrigger["spec"]["corsConfig"]>;

const ORIGIN = /^[a-z][a-z0-9+.-]*:\/\/[^\s/?#@*]+$/i;
const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

/** What a trigger lets other sites' pages do. It takes the place of any CORS headers that the function sends. */
export class Cors {
  /** What is wrong with the config, if anything. No origin is allowed then. */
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

  /** Says whether the origin is allowed, and answers only if it is. */
  respondToPreflight(response: ServerResponse): boolean {
    const allowed = this.#allowOriginHeader(response.req);
    if (!allowed) return false;
    response.writeHead(204, { ...allowed, ...this.#preflightHeaders, vary: "Origin" }).end();
    return true;
  }

  /** The headers of any other answer to this request, the router's own errors included. */
  applyTo(headers: OutgoingHttpHeaders, request: IncomingMessage): OutgoingHttpHeaders {
    const kept = Object.entries(headers).filter(([name]) => !name.startsWith("access-control-"));
    const allowed = this.#allowOriginHeader(request);
    return {
      ...Object.fromEntries(kept),
      ...(allowed && { ...allowed, ...this.#responseHeaders }),
      vary: [headers.vary ?? [], "Origin"].flat().join(", "),
    };
  }

  /** Browsers open a WebSocket to any site without asking, so the check is left to us. */
  allowsUpgrade(request: IncomingMessage): boolean {
    const { origin, host } = request.headers;
    return !origin || origin.split("://")[1] === host || this.#allowOriginHeader(request) !== undefined;
  }

  #allowOriginHeader({ headers: { origin } }: IncomingMessage): OutgoingHttpHeaders | undefined {
    const allowed = origin && [origin, "*"].find((each) => this.#origins.has(each.toLowerCase()));
    return allowed ? { "access-control-allow-origin": allowed } : undefined;
  }
}

/** The method that a browser asks about, if this request is a preflight. */
export function preflightMethodOf({ method, headers }: IncomingMessage): string | undefined {
  return method === "OPTIONS" && headers.origin ? headers["access-control-request-method"] : undefined;
}

/** For what is the router's own, which no other site's page has any business with. */
export function rejectPreflight(response: ServerResponse): void {
  sendText(response.setHeader("vary", "Origin"), 403, "Pages of other sites may not call this.");
}

function validate({ allowOrigins, allowMethods, allowHeaders, exposeHeaders, maxAge }: CorsConfig) {
  const origin = allowOrigins?.find((each) => each !== "*" && !ORIGIN.test(each));
  if (origin !== undefined)
    return `"${origin}" is not an origin. Write * or a scheme and a host, such as https://example.com, with no path.`;
  const name = [allowMethods, allowHeaders, exposeHeaders]
    .flatMap((names) => names ?? [])
    .find((each) => !TOKEN.test(each));
  if (name !== undefined) return `"${name}" is not the name of a method or header. List one name an entry.`;
  if (maxAge && parseDuration(maxAge) === undefined)
    return `maxAge is "${maxAge}". Write a duration such as 10m.`;
  return undefined;
}
