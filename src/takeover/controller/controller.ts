/** Adds the takeover's two controllers to the tenant controller's process. */

import type { RunningComponent } from "../../component/context.ts";
import type { TakeoverContext } from "../runtime/fission-state.ts";
import { ServiceCutover } from "./service-cutover.ts";
import { MigrationWindowController } from "./migration-windows.ts";

/**
 * Returns the tenant controller with both controllers added. In an install with no takeover, they make no API
 * request.
 */
export function withTakeover(context: TakeoverContext, controller: RunningComponent): RunningComponent {
  const cutover = new ServiceCutover(context);
  const migrationWindows = new MigrationWindowController(context);
  return {
    ...controller,
    onStartedLeading(leaderSignal) {
      controller.onStartedLeading?.(leaderSignal);
      void migrationWindows.onStartedLeading(leaderSignal);
    },
    async stop() {
      await Promise.all([cutover.stop(), controller.stop?.()]);
    },
  };
}
