/** The entry point of the executor: `clad serve executor`. */

import { startExecutor } from "../executor/executor.ts";
import { podSettings } from "../component/pod-settings.ts";
import { serve } from "../component/run.ts";
import { withTracing } from "../component/tracing.ts";
import { takeoverHooks } from "../takeover/runtime/startup-order.ts";

export const running = serve({
  component: "executor",
  takeover: takeoverHooks,
  start: withTracing("executor", (context) => startExecutor(context, podSettings(context))),
});
