import { startRouter } from "../router/router.ts";
import { routerSettings } from "../router/settings.ts";
import { serve } from "../component/run.ts";
import { traced } from "../component/tracing.ts";

export const running = serve({
  component: "router",
  start: traced("router", (context) => startRouter(context, routerSettings())),
});
