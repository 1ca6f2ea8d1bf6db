/** What an HTTPTrigger's conditions say of its route. No I/O. */
import { ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import type { Loss } from "../routing/route-table.ts";
import type { Route } from "../routing/route.ts";

export const CONFLICT = "RouteConflict";

export function catchAllRefusal(tenant: string): ConditionState {
  return stalled(
    "CatchAllNotAllowed",
    "With no host, and no literal first segment, it would get requests that are meant for other tenants. " +
      `Give it a host, or ask an administrator to run "clad tenant enable -n ${tenant} --allow-catch-all-routes".`,
  );
}

export function verdictOn({ trigger, host, path, cors }: Route, loss: Loss | undefined): ConditionState {
  if (!loss && cors?.problem)
    return stalled("InvalidCorsConfig", `No origin is allowed until corsConfig is mended: ${cors.problem}`);
  if (!loss) return ready("RouteAdmitted", "The route is served.");
  if (loss === "owned")
    return stalled(
      "RouteNotOwned",
      `${host}${path} has been given to another tenant. Choose another host or path.`,
    );

  const { method, to } = loss;
  const winner = to.front(method)?.trigger;
  if (winner && to.tenant === trigger.namespace)
    return stalled(
      CONFLICT,
      `HTTPTrigger "${winner.name}" already serves ${method} ${host}${path}. Choose another path or method.`,
    );
  const state = winner
    ? `already serves ${method} ${host}${path}`
    : to.routes.size > 0
      ? `has ${host}${path}, and a path is one tenant's for all methods`
      : `has just given up ${host}${path}, which stays that tenant's for some minutes`;
  return stalled(CONFLICT, `Another tenant ${state}. Choose another path, or ask to be given this one.`);
}
