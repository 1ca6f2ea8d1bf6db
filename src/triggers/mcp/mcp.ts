/** Starts the Model Context Protocol (MCP) server, which offers Functions with `spec.tool` as tools. */

import { Port } from "../../api/names.ts";
import type { TokenKeys } from "../../auth/mcp-tokens.ts";
import { listen } from "../../base/http-server.ts";
import { SECOND, sleepOrAbort } from "../../base/time.ts";
import type { TargetResolver } from "../../component/target-resolver.ts";
import type { KeyedContext, RunningComponent } from "../../component/context.ts";
import type { Invoker } from "../../invoke/client.ts";
import { toolCaller } from "./tool-call.ts";
import { ToolRegistry } from "./tool-registry.ts";
import { toolStatusController } from "./status-controller.ts";

export interface McpSettings {
  /** The router's JWT signing key, if the router has authentication turned on. */
  signingKey?: () => Buffer;
  /** Turns authentication off. As in Fission, it has no effect if there is a signing key. */
  allowInsecure: boolean;
  /** How long a stopping replica keeps accepting connections, so that the Service has time to remove it. */
  lingerMs: number;
}

const DRAIN_MS = 20 * SECOND;

/**
 * Starts the server on every replica. Without `settings`, MCP is off, and only the Functions' conditions are
 * written.
 */
export async function startMcp(
  context: KeyedContext,
  { functions, invoker }: { functions: TargetResolver; invoker: Invoker },
  settings: McpSettings | undefined,
): Promise<Required<Pick<RunningComponent, "onStartedLeading" | "stop">>> {
  const { log, addresses, tenants } = context;
  const registry = new ToolRegistry(functions, tenants);
  const statusController = toolStatusController(context, functions, registry, settings !== undefined);
  const onStartedLeading = (leaderSignal: AbortSignal) => statusController.start(leaderSignal);
  if (!settings) return { onStartedLeading, stop: () => Promise.resolve() };

  const { mcpHandler } = await import("./server.ts");
  const handler = mcpHandler({ registry, call: toolCaller(invoker, log) }, accessOf(context, settings));
  const listener = await listen(addresses.bind(Port.mcp), handler, log);
  return {
    onStartedLeading,
    async stop() {
      listener.shedConnections();
      await sleepOrAbort(settings.lingerMs);
      await listener.close(DRAIN_MS);
    },
  };
}

function accessOf({ keys, log }: KeyedContext, settings: McpSettings): TokenKeys | "open" {
  const { signingKey, allowInsecure } = settings;
  if (allowInsecure && !signingKey) {
    log.warn("MCP has no authentication: anyone who reaches it can call every tenant's tools");
    return "open";
  }
  // This is only a warning, because an error would also stop this process's timers and queues.
  if (!signingKey && !keys)
    log.warn(
      "MCP has no key to check tokens with, and rejects every request: turn on internalAuth or authentication",
    );
  return { signingKey, tenantKeys: keys && ((tenant) => keys("storagesvc", tenant)) };
}
