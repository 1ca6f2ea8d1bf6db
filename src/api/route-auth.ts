/** Reads how an HTTPTrigger is protected. */

import type { HttpTrigger } from "./kinds.ts";

type StoredAuth = NonNullable<HttpTrigger["spec"]["auth"]>;

export type RouteAuth = StoredAuth & { type: Exclude<StoredAuth["type"], "none"> };

/** Returns the trigger's protection, or `undefined` if its route is open. */
export function authOf({ spec: { auth } }: HttpTrigger): RouteAuth | undefined {
  return auth && auth.type !== "none" ? { ...auth, type: auth.type } : undefined;
}
