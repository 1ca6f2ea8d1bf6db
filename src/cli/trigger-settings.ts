import { Port } from "../api/names.ts";
import { LOGIN_DIR, mountedSigningKey } from "../auth/login.ts";
import { mountedPath } from "../base/pod-root.ts";
import { SECOND } from "../base/time.ts";
import type { TriggerSettings } from "../triggers/component.ts";
import type { McpSettings } from "../triggers/mcp/tools.ts";
import { flagSetting, objectSetting, secondsSetting, textSetting } from "./settings.ts";

export function triggerSettings(): TriggerSettings {
  return {
    routerPort: Number(textSetting("CLADDING_ROUTER_INTERNAL_PORT", String(Port.routerInternal))),
    keda: {
      images: objectSetting("CLADDING_CONNECTOR_IMAGES"),
      pullPolicy: textSetting("CONNECTOR_IMAGE_PULL_POLICY", "IfNotPresent"),
    },
    mcp: flagSetting("CLADDING_MCP", false) ? mcpSettings() : undefined,
  };
}

function mcpSettings(): McpSettings {
  return {
    signingKey: flagSetting("CLADDING_JWT", false) ? mountedSigningKey(mountedPath(LOGIN_DIR)) : undefined,
    allowInsecure: flagSetting("MCP_ALLOW_INSECURE", false),
    lingerMs: secondsSetting("CLADDING_MCP_LINGER", 0) * SECOND,
  };
}
