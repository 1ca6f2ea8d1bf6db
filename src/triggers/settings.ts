/** Reads the settings of the triggers component from environment variables. */

import { Port } from "../api/names.ts";
import { LOGIN_DIR, mountedSigningKey } from "../auth/router-credentials.ts";
import { isRange } from "../base/addresses.ts";
import { UserError } from "../base/errors.ts";
import { mountedPath } from "../base/pod-root.ts";
import { SECOND } from "../base/time.ts";
import type { TriggerSettings } from "./triggers.ts";
import type { McpSettings } from "./mcp/mcp.ts";
import { flagSetting, listSetting, objectSetting, secondsSetting, textSetting } from "../component/env.ts";
import { kafkaSettings } from "../component/shared-kafka.ts";

export function triggerSettings(): TriggerSettings {
  return {
    routerPort: Number(textSetting("CLADDING_ROUTER_INTERNAL_PORT", String(Port.routerInternal))),
    keda: {
      images: objectSetting("CLADDING_CONNECTOR_IMAGES"),
      pullPolicy: textSetting("CONNECTOR_IMAGE_PULL_POLICY", "IfNotPresent"),
    },
    queues: {
      program: new URL("queue-thread.js", import.meta.url),
      kafka: kafkaSettings(),
      blockedRanges: blockedRanges(),
      recheckMs: secondsSetting("CLADDING_QUEUE_RECHECK", 10) * SECOND,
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

function blockedRanges(): string[] {
  const name = "CLADDING_BLOCKED_RANGES";
  const ranges = listSetting(name);
  const invalid = ranges.find((range) => !isRange(range));
  if (invalid) throw new UserError(`"${invalid}" in ${name} is not a CIDR, such as 192.0.2.0/24.`);
  return ranges;
}
