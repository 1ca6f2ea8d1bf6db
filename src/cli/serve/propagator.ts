import { startPropagator } from "../../propagation/propagator.ts";
import { flagSetting, namespacesSetting } from "../settings.ts";
import { serve } from "./serve.ts";

export const running = serve({
  component: "propagator",
  start: (context) =>
    startPropagator(context, {
      namespaces: namespacesSetting("CLADDING_PROPAGATION_NAMESPACES"),
      isAlone: flagSetting("CLADDING_NO_TENANTS", false),
    }),
});
