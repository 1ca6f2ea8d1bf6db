import type { RunningComponent } from "../../component/context.ts";
import type { TakeoverContext } from "../runtime/fission-state.ts";
import { ServiceCutover } from "./service-cutover.ts";
import { MigrationWindowController } from "./migration-windows.ts";

/** Adds its part in a takeover to the tenant controller. Where there has been none, this makes no request. */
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
