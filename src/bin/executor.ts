import { startExecutor } from "../executor/executor.ts";
import { podSettings } from "../component/pod-settings.ts";
import { serve } from "../component/run.ts";
import { traced } from "../component/tracing.ts";

export const running = serve({
  component: "executor",
  start: traced("executor", (context) => startExecutor(context, podSettings(context))),
});
