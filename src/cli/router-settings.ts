import { SECOND } from "../base/time.ts";
import type { RouterSettings } from "../router/router.ts";
import { choiceSetting, secondsSetting } from "./settings.ts";

export function routerSettings(): RouterSettings {
  return {
    showCauses: choiceSetting("CLADDING_ROUTER_SHOW_CAUSES", ["never", "on-request", "always"]),
    lingerMs: secondsSetting("CLADDING_ROUTER_LINGER", 0) * SECOND,
    drainMs: secondsSetting("GRACEFUL_SHUTDOWN_TIMEOUT", 30) * SECOND,
  };
}
