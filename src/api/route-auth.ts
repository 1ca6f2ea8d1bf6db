/** Reads how an HTTPTrigger is protected. */

import type { HttpTrigger } from "./kinds.ts";

/**
 * A Service in the control plane that exists while any route is protected. It has no address and no pods. It is the
 * parameter of an admission policy, and it is a Service because the API server always has those in its cache.
 */
export const PROTECTED_ROUTES_SERVICE = "cladding-protected-routes";

type StoredAuth = NonNullable<HttpTrigger["spec"]["auth"]>;

export type RouteAuth = StoredAuth & { type: Exclude<StoredAuth["type"], "none"> };

/** Returns the trigger's protection, or `undefined` if its route is open. */
export function authOf({ spec: { auth } }: HttpTrigger): RouteAuth | undefined {
  return auth && auth.type !== "none" ? { ...auth, type: auth.type } : undefined;
}
