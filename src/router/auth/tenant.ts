/** Checks a request to a route whose `auth.type` is `tenant`. */

import { grantsArchives } from "../../api/identities.ts";
import type { RequestContext } from "../server/request-context.ts";
import { refused, type AuthResult, type ProtectedRoute } from "./check.ts";

/** Accepts a function of the route's own tenant, or of a tenant that the route lists. */
export function checkCaller(
  context: Pick<RequestContext, "call" | "maySeeCauses">,
  { trigger, auth }: ProtectedRoute,
): AuthResult {
  if (!context.call) return refused("function_required");
  const { caller, identity } = context.call;
  // The list has the form of `archivesOf`, so a later tenant with a listed name inherits nothing.
  const isListed = grantsArchives(auth.tenants, caller.namespace, identity)(identity.current);
  if (isListed || caller.namespace === trigger.namespace) return { ok: true, headers: [] };
  // This cause tells the caller only about itself.
  context.maySeeCauses = true;
  const entry = identity.keyScope(caller.namespace);
  return refused("caller_not_allowed", `The route's owner must add "${entry}" to its spec.auth.tenants.`);
}
