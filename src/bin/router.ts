import { startRouter } from "../router/router.ts";
import { routerSettings } from "../router/settings.ts";
import { serve } from "../component/run.ts";
import { withTracing } from "../component/tracing.ts";

export const running = serve({
  component: "router",
  start: withTracing("router", (context) => startRouter(context, routerSettings())),
});
