import { startExecutor } from "../executor/executor.ts";
import { podSettings } from "../component/pod-settings.ts";
import { serve } from "../component/run.ts";
import { withTracing } from "../component/tracing.ts";

export const running = serve({
  component: "executor",
  start: withTracing("executor", (context) => startExecutor(context, podSettings(context))),
});
