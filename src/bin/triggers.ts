import { startTriggers } from "../triggers/triggers.ts";
import { triggerSettings } from "../triggers/settings.ts";
import { serve } from "../component/run.ts";

export const running = serve({
  component: "triggers",
  start: (context) => startTriggers(context, triggerSettings()),
});
