import { Port } from "../api/names.ts";
import type { TriggerSettings } from "../triggers/component.ts";
import { textSetting } from "./settings.ts";

export function triggerSettings(): TriggerSettings {
  return {
    routerPort: Number(textSetting("CLADDING_ROUTER_INTERNAL_PORT", String(Port.routerInternal))),
  };
}
