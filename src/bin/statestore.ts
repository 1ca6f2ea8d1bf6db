/** The entry point of the state store: `clad serve statestore`. */

import { serve } from "../component/run.ts";
import { storeSettings } from "../statestore/settings.ts";
import { startStateStore } from "../statestore/statestore.ts";
import { takeoverHooks } from "../takeover/runtime/startup-order.ts";

export const running = serve({
  component: "statestore",
  takeover: takeoverHooks,
  start: (context) => startStateStore(context, storeSettings()),
});
