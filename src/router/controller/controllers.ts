/** Starts the route table's sync, and connects it to the controllers that only the leading router runs. */

import type { Context } from "../../component/context.ts";
import type { TargetResolver } from "../../component/target-resolver.ts";
import { IngressController, type ExposureSettings } from "../ingress/controller.ts";
import { triggerStatusController, type StatusSources } from "./httptrigger-status.ts";
import { precedenceWriter } from "./precedence-writer.ts";
import { RouteSync, type RouteSyncSettings } from "./route-sync.ts";

/** Resolves when the route table is complete. */
export async function syncRoutes(
  context: Context,
  functions: TargetResolver,
  settings: RouteSyncSettings & { exposure: ExposureSettings } & Pick<StatusSources, "authProblemOf">,
) {
  const routes = new RouteSync(context, functions, settings);
  await routes.start();
  const ingress = new IngressController(context, routes, settings.exposure);
  const status = triggerStatusController(context, routes, {
    onReconcile: (trigger) => ingress.enqueue(trigger),
    authProblemOf: settings.authProblemOf,
  });
  const writer = precedenceWriter(context, routes);
  return {
    table: routes.table,
    triggers: routes.triggers,
    refreshStatuses: () => routes.statusChanges.call("all"),
    onStartedLeading(leaderSignal: AbortSignal): void {
      for (const controller of [ingress, status, writer]) controller.start(leaderSignal);
      routes.statusChanges.call("all");
    },
  };
}
