/** Gives each component its settings. Each is loaded on demand, so a process holds only the one that it runs. */
import type { Component } from "../api/names.ts";
import { SECOND } from "../base/time.ts";
import type { Context, ElectedContext, Running } from "../tenancy/component.ts";
import { podSettings } from "./pod-settings.ts";
import { routerSettings } from "./router-settings.ts";
import {
  flagSetting,
  namespacesSetting,
  secondsSetting,
  tenancyMode,
  tenancySource,
  tenantDefaults,
} from "./settings.ts";
import { storageSettings } from "./storage-settings.ts";
import { triggerSettings } from "./trigger-settings.ts";

type Starter = (context: ElectedContext) => Promise<Running>;

export const START: Record<Exclude<Component, "propagator">, Starter> = {
  async tenantcontroller(context) {
    const { startTenantController } = await import("../tenancy/controller/controller.ts");
    const { withTakeover } = await import("../tenancy/takeover/takeover.ts");
    const controller = await startTenantController(context, {
      requireNamespaceLabel: flagSetting("CLADDING_REQUIRE_NAMESPACE_LABEL", false),
      networkPolicy: flagSetting("CLADDING_NETWORK_POLICY", false),
      enrolAll: tenancyMode() === "cluster",
      source: tenancySource(),
      defaults: tenantDefaults(),
    });
    return withTakeover(context, controller);
  },

  async router(context) {
    const { startRouter } = await import("../router/router.ts");
    return startRouter(context, routerSettings());
  },

  async executor(context) {
    const { startExecutor } = await import("../executor/executor.ts");
    return startExecutor(context, podSettings(context));
  },

  async buildermgr(context) {
    const { startBuildManager } = await import("../builds/manager.ts");
    return startBuildManager(context, {
      ...podSettings(context, "CLADDING_BUILDER_POD_SPEC"),
      buildTimeoutMs: secondsSetting("CLADDING_BUILD_TIMEOUT", 1800) * SECOND,
      rebuildAfterMs: secondsSetting("CLADDING_REBUILD_AFTER", 300) * SECOND,
    });
  },

  async storagesvc(context) {
    const { startStorage } = await import("../storage/storage.ts");
    return startStorage(context, storageSettings());
  },

  async triggers(context) {
    const { startTriggers } = await import("../triggers/component.ts");
    return startTriggers(context, triggerSettings());
  },
};

/** It has no key, and no counterpart in Fission. */
export async function startPropagator(context: Context): Promise<Running> {
  const { startPropagator: start } = await import("../propagation/propagator.ts");
  return start(context, {
    namespaces: namespacesSetting("CLADDING_PROPAGATION_NAMESPACES"),
    isAlone: flagSetting("CLADDING_NO_TENANTS", false),
  });
}
