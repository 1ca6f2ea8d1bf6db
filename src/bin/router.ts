/** The entry point of the router: `clad serve router`. */

import { startRouter } from "../router/router.ts";
import { routerSettings } from "../router/settings.ts";
import { serve } from "../component/run.ts";
import { withTracing } from "../component/tracing.ts";
import { takeoverHooks } from "../takeover/runtime/startup-order.ts";

export const running = serve({
  component: "router",
  takeover: takeoverHooks,
  start: withTracing("router", (context) => startRouter(context, routerSettings())),
});
