import { startRouter } from "../../router/router.ts";
import { routerSettings } from "./router-settings.ts";
import { serve } from "./serve.ts";

export const running = serve({
  component: "router",
  start: (context) => startRouter(context, routerSettings()),
});
