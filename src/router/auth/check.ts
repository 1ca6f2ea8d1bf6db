/** Checks a request against the `auth` of its route. Each type of `auth` has its own check in this folder. */

import type { IncomingMessage } from "node:http";
import type { RouteAuth } from "../../api/route-auth.ts";
import type { Ref } from "../../kube/objects.ts";
import type { RouterFailure } from "../server/failures.ts";

export interface ProtectedRoute {
  trigger: Ref;
  auth: RouteAuth;
}

export type AuthResult =
  /**
   * `headers` tell the function who the caller is, as a flat list of names and values. Each name must begin with
   * `X-Fission-Auth-`, because both listeners remove such headers from what a client sends.
   */
  { ok: true; headers: string[] } | { ok: false; failure: RouterFailure };

/** Checks a bearer token. A check returns a promise only if it must wait, because a promise slows a warm request. */
export type AuthCheck = (token: string, route: ProtectedRoute) => AuthResult | Promise<AuthResult>;

export type AuthChecks = Partial<Record<RouteAuth["type"], AuthCheck>>;

/** Carries a route's credential when `Authorization` is in use for a router token, or for the function's own purpose. */
export const CREDENTIAL_HEADER = "x-cladding-authorization";

export function refused(reason: RouterFailure["reason"], message?: string): AuthResult {
  return { ok: false, failure: { reason, message } };
}

export function bearerTokenIn(header: string | string[] | undefined): string | undefined {
  return typeof header === "string" ? /^Bearer +(\S+)$/i.exec(header)?.[1] : undefined;
}

/** Returns whether the request may use the route. A type that has no check admits no request. */
export function checkCredential(
  checks: AuthChecks,
  { headers }: IncomingMessage,
  route: ProtectedRoute,
): AuthResult | Promise<AuthResult> {
  const check = checks[route.auth.type];
  if (!check) return refused("auth_unavailable", `This router cannot check the type "${route.auth.type}".`);
  const token = bearerTokenIn(headers[CREDENTIAL_HEADER] ?? headers.authorization);
  return token ? check(token, route) : refused("credential_required");
}
