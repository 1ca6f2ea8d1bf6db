import { startRouter } from "../../router/router.ts";
import { routerSettings } from "./router-settings.ts";
import { serve } from "./serve.ts";
import { traced } from "./traced.ts";

export const running = serve({
  component: "router",
  start: traced("router", (context) => startRouter(context, routerSettings())),
});
