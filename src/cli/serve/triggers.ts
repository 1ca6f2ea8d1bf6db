import { startTriggers } from "../../triggers/triggers.ts";
import { triggerSettings } from "./trigger-settings.ts";
import { serve } from "./serve.ts";

export const running = serve({
  component: "triggers",
  start: (context) => startTriggers(context, triggerSettings()),
});
