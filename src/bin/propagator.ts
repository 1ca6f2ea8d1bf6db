/** The entry point of the Secret propagator: `clad serve propagator`. */

import { startPropagator } from "../propagation/propagator.ts";
import { flagSetting, namespacesSetting } from "../component/env.ts";
import { serve } from "../component/run.ts";

export const running = serve({
  component: "propagator",
  start: (context) =>
    startPropagator(context, {
      namespaces: namespacesSetting("CLADDING_PROPAGATION_NAMESPACES"),
      isAlone: flagSetting("CLADDING_NO_TENANTS", false),
    }),
});
