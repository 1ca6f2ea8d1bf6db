import { startExecutor } from "../../executor/executor.ts";
import { podSettings } from "./pod-settings.ts";
import { serve } from "./serve.ts";

export const running = serve({
  component: "executor",
  start: (context) => startExecutor(context, podSettings(context)),
});
