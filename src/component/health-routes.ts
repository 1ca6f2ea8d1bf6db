/** Serves a component's metrics, usage and watch health on its health port. All routes are read-only. */

import type { IncomingMessage } from "node:http";
import { USAGE_REPORT_PATH } from "../api/usage-report.ts";
import { NAMESPACE_PATH, BUDGET_USAGE_PATH, WATCH_HEARTBEAT_MS, WATCHES_PATH } from "../api/protocol.ts";
import { hasMetricsToken, requiringMetricsToken } from "../auth/metrics-token.ts";
import { clientAbortSignal, HttpError, sendJson, splitTarget, type Handler } from "../base/http-server.ts";
import { periodic } from "../base/periodic.ts";
import { MIB } from "../base/streams.ts";
import { onAbort } from "../base/time.ts";
import type { Context, RunningComponent } from "./context.ts";

/**
 * A client that falls this many bytes behind is disconnected. It gets the current state when it reconnects.
 */
const MAX_BACKLOG_BYTES = 4 * MIB;

/**
 * Returns the routes. `running` returns the component once it is ready. Routes about tenants need the metrics
 * token.
 */
export function healthRoutes(
  { kube, log, tenants, metrics }: Context,
  running: () => RunningComponent | undefined,
): Record<string, Handler> {
  metrics.gauge("cladding_watches", "Watches that are open on the API server.", () => kube.openWatches);
  metrics.gauge("cladding_tenants", "Tenants that this process serves.", () => tenants.names().length);

  const tenantRoutes: Record<string, Handler> = {
    [`GET ${BUDGET_USAGE_PATH}`]: async (request, response) => {
      const tenant = queryParameter(request, "tenant");
      if (!tenant) throw new HttpError(400, "Name the tenant with ?tenant=.");
      sendJson(response, 200, (await running()?.budgetUsageOf?.(tenant)) ?? {});
    },

    [`GET ${USAGE_REPORT_PATH}`]: async (request, response) => {
      const tenant = queryParameter(request, "tenant");
      const report = await running()?.usageReportOf?.(tenant);
      if (!report) throw new HttpError(503, "This process has no usage counters, or is not ready yet.");
      sendJson(response, 200, report);
    },

    [`GET ${NAMESPACE_PATH}`]: (request, response) => {
      const name = queryParameter(request, "name") ?? "";
      sendJson(response, 200, running()?.hasNamespace?.(name) ?? null);
    },

    [`GET ${WATCHES_PATH}`]: (_, response) => {
      const disconnect = () => void response.destroy();
      const write = (line: string) =>
        response.write(`${line}\n`) || (response.writableLength > MAX_BACKLOG_BYTES && disconnect());
      response.writeHead(200, { "content-type": "application/x-ndjson" }).flushHeaders();
      const signal = clientAbortSignal(response);
      const unsubscribe = tenants.health.subscribe((report) => write(JSON.stringify(report)));
      onAbort(signal, unsubscribe);
      const timing = { intervalMs: WATCH_HEARTBEAT_MS, initialDelayMs: WATCH_HEARTBEAT_MS };
      void periodic({ name: "watch-heartbeat", ...timing, log, signal }, () => write("{}"));
    },
  };
  return {
    "GET /metrics": (request, response) =>
      metrics.send(response, hasMetricsToken(request) ? "all" : "public"),
    ...Object.fromEntries(
      Object.entries(tenantRoutes).map(([route, handler]) => [route, requiringMetricsToken(handler)]),
    ),
  };
}

export function queryParameter({ url }: IncomingMessage, name: string): string | undefined {
  return new URLSearchParams(splitTarget(url).query).get(name) ?? undefined;
}
