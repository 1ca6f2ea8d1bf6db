import { startExecutor } from "../../executor/executor.ts";
import { podSettings } from "./pod-settings.ts";
import { serve } from "./serve.ts";
import { traced } from "./traced.ts";

export const running = serve({
  component: "executor",
  start: traced("executor", (context) => startExecutor(context, podSettings(context))),
});
