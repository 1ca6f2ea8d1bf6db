/** The entry point of the tenant controller: `clad serve tenantcontroller`. */

import { startTenantController } from "../tenancy/controller/controller.ts";
import { withTakeover } from "../takeover/controller/controller.ts";
import { egressSettings, flagSetting, tenancyMode, tenancySource, tenantDefaults } from "../component/env.ts";
import { serve } from "../component/run.ts";
import { takeoverHooks } from "../takeover/runtime/startup-order.ts";

export const running = serve({
  component: "tenantcontroller",
  takeover: takeoverHooks,
  async start(context) {
    const controller = await startTenantController(context, {
      requireNamespaceLabel: flagSetting("CLADDING_REQUIRE_NAMESPACE_LABEL", false),
      networkPolicy: flagSetting("CLADDING_NETWORK_POLICY", false),
      egress: egressSettings(),
      onboardsAllNamespaces: tenancyMode() === "cluster",
      source: tenancySource(),
      defaults: tenantDefaults(),
    });
    return withTakeover(context, controller);
  },
});
