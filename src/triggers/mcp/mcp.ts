import type { Fn } from "../../api/kinds.ts";
import { Port } from "../../api/names.ts";
import type { TokenKeys } from "../../auth/mcp-tokens.ts";
import { listen } from "../../base/http-server.ts";
import { SECOND, sleepOrAbort } from "../../base/time.ts";
import type { Informer } from "../../kube/informer.ts";
import type { KeyedContext, RunningComponent } from "../../component/context.ts";
import type { Invoker } from "../../invoke/client.ts";
import { toolCaller } from "./tool-call.ts";
import { ToolRegistry } from "./tool-registry.ts";
import { toolStatusController } from "./status-controller.ts";

export interface McpSettings {
  /** The router's, if it has authentication on. */
  signingKey?: () => Buffer;
  /** As with Fission, it counts only where there is no signing key. */
  allowInsecure: boolean;
  /** How long a stopping replica goes on accepting, until the Service has dropped it. */
  lingerMs: number;
}

const DRAIN_MS = 20 * SECOND;

/** Every replica serves the tools. Without `settings` none does, and the Functions' conditions say so. */
export async function startMcp(
  context: KeyedContext,
  { functions, invoker }: { functions: Informer<Fn>; invoker: Invoker },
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

function accessOf(
  { keys, log }: KeyedContext,
  { signingKey, allowInsecure }: McpSettings,
): TokenKeys | "open" {
  if (allowInsecure && !signingKey) {
    log.warn("MCP has no authentication: anyone who reaches it can call every tenant's tools");
    return "open";
  }
  // No reason to stop the timers and queues of this process.
  if (!signingKey && !keys)
    log.warn(
      "MCP has no key to check tokens with, and refuses everyone: turn on internalAuth or authentication",
    );
  return { signingKey, tenantKeys: keys && ((tenant) => keys("storagesvc", tenant)) };
}
