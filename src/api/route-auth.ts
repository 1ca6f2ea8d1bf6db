/** Reads how an HTTPTrigger is protected, and names what the admission policies for protected routes look for. */

import { groupBy } from "../base/data.ts";
import { targetsOf } from "./defaults.ts";
import { parseQualifiedName } from "./function-target.ts";
import type { HttpTrigger } from "./kinds.ts";

/**
 * A Service in the control plane that exists while any route is protected. It has no address and no pods. It is the
 * parameter of an admission policy, and it is a Service because the API server always has those in its cache.
 */
export const PROTECTED_ROUTES_SERVICE = "cladding-protected-routes";

/**
 * The last word of the router's command. Admission policies recognize a router that checks `auth` by this flag. An older
 * image does not start with it, which a label could not ensure.
 */
export const CHECK_AUTH_FLAG = "--check-auth";

/** The flags by which admission policies recognize the components that know `auth`, aliases and versions. */
export const CAPABILITY_FLAGS: Record<string, string> = {
  router: CHECK_AUTH_FLAG,
  triggers: "--follow-pins",
};

type StoredAuth = NonNullable<HttpTrigger["spec"]["auth"]>;

export type RouteAuth = StoredAuth & { type: Exclude<StoredAuth["type"], "none"> };

/** Returns the trigger's protection, or `undefined` if its route is open. */
export function authOf({ spec: { auth } }: HttpTrigger): RouteAuth | undefined {
  return auth && auth.type !== "none" ? { ...auth, type: auth.type } : undefined;
}

/** Returns a function that finds, among one tenant's `triggers`, the open ones that call a function of a given trigger. */
export function openRoutesBeside<T extends HttpTrigger>(triggers: T[]): (trigger: HttpTrigger) => T[] {
  const functionsOf = (trigger: HttpTrigger) =>
    targetsOf(trigger).map(({ name }) => parseQualifiedName(name).fn);
  const open = triggers.flatMap((trigger) =>
    authOf(trigger) ? [] : functionsOf(trigger).map((fn) => ({ fn, trigger })),
  );
  const byFunction = groupBy(open, ({ fn }) => fn);
  return (trigger) => [
    ...new Set(functionsOf(trigger).flatMap((fn) => byFunction.get(fn)?.map((each) => each.trigger) ?? [])),
  ];
}
