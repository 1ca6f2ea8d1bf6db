/** The entry point of the triggers component: `clad serve triggers`. */

import { startTriggers } from "../triggers/triggers.ts";
import { triggerSettings } from "../triggers/settings.ts";
import { serve } from "../component/run.ts";
import { takeoverHooks } from "../takeover/runtime/startup-order.ts";

export const running = serve({
  component: "triggers",
  takeover: takeoverHooks,
  start: (context) => startTriggers(context, triggerSettings()),
});
