/**
 * Starts the router, which proxies requests directly to function pods. Any number of replicas can run at
 * once.
 */

import { QueueTriggers } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import type { IssuerSettings } from "../api/oidc-issuers.ts";
import { listen, type Handler } from "../base/http-server.ts";
import { throttled } from "../base/log.ts";
import type { Metrics } from "../base/metrics.ts";
import { SECOND, sleepOrAbort } from "../base/time.ts";
import type { KeyedContext, RunningComponent } from "../component/context.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { usageReportProxy } from "./server/usage-report.ts";
import { FunctionMetrics } from "./telemetry/metrics.ts";
import { affordableConnections, ConnectionLimiter } from "./limits/connection-limiter.ts";
import { connectorGrants, transformQueueTrigger } from "./server/keda-auth.ts";
import type { ExposureSettings } from "./ingress/controller.ts";
import { registerFailureMetrics } from "./server/errors.ts";
import { BackendRegistry } from "./balancer/backend-registry.ts";
import { TenantLimiter } from "./limits/tenant-limiter.ts";
import { BodyBuffer } from "./limits/body-buffer.ts";
import type { ReservationSettings } from "./controller/reserved-paths.ts";
import { functionCallHandler } from "./server/function-calls.ts";
import { internalListener } from "./server/internal.ts";
import { publicListener, type PublicSettings } from "./server/public.ts";
import { routeProtection } from "./auth/route-protection.ts";
import { syncRoutes } from "./controller/controllers.ts";
import { storeClient } from "../component/store-client.ts";
import { UsageSender } from "../component/usage-sender.ts";
import { AsyncCalls } from "./async/accept.ts";
import { deliveryHandler } from "./async/delivery.ts";
import { storeEndpoints } from "./async/store-proxy.ts";
import { HourlyUsage } from "./telemetry/hourly-usage.ts";

export interface RouterSettings extends Omit<PublicSettings, "accessLog" | "warn">, ReservationSettings {
  displayAccessLog: boolean;
  exposure: ExposureSettings;
  issuers: IssuerSettings[];
  /** The limit for each of the two listeners. */
  maxConnections: number;
  /**
   * How long the router still accepts connections after a shutdown signal, until load balancers have removed
   * it.
   */
  lingerMs: number;
  /** How long requests in flight and open WebSockets may continue during a shutdown. */
  drainMs: number;
}

export async function startRouter(
  context: KeyedContext,
  settings: RouterSettings,
): Promise<RunningComponent> {
  const { displayAccessLog, lingerMs, drainMs, maxConnections } = settings;
  const { addresses, keys, log, metrics, tenants, tracer } = context;
  const capacity = Math.min(maxConnections, affordableConnections());
  if (capacity < maxConnections) log.warn("the limit on open files allows fewer connections", { capacity });
  const registry = new BackendRegistry(context);
  const tenantLimiter = new TenantLimiter(context, capacity);
  const store = storeClient(context);
  const usage = store && new UsageSender(context, store);
  const requestMetrics = new FunctionMetrics(
    metrics,
    registry.functions,
    usage && new HourlyUsage(usage, tenants.identities),
  );
  const asyncCalls = new AsyncCalls(store, tenants, registry.functions);
  const pipeline = { registry, tenantLimiter, requestMetrics, tracer, asyncCalls };
  tenants.onChange((name) => tenants.get(name) ?? requestMetrics.usage.forget(name));
  const queueTriggers = tenants.informerFor(QueueTriggers, transformQueueTrigger);
  const protection = routeProtection(context, settings.issuers);
  const loginPath = settings.tokens?.loginPath;
  const routing = await syncRoutes(context, registry.functions, {
    ...settings,
    loginPath,
    authProblemOf: protection.problemOf,
  });
  const { keyController, ...auth } = await protection.start(routing);
  await whenSynced(registry.pods.informer, queueTriggers);
  registerFailureMetrics(metrics);
  metrics.gauge(
    "fission_router_routes",
    "The number of routes (public listener) or functions (internal listener) that are served.",
    () => [
      [{ listener: "public" }, routing.table.size],
      [{ listener: "internal" }, registry.functions.all().length],
    ],
    ["listener"],
  );

  const connections = { public: new ConnectionLimiter(capacity), internal: new ConnectionLimiter(capacity) };
  registerConnectionMetrics(metrics, connections);

  const listenerOptions = {
    ...settings,
    accessLog: displayAccessLog ? log : undefined,
    warn: throttled(log, 10 * SECOND),
  };
  const open = (port: number, { accept }: ConnectionLimiter, handler: Handler) =>
    listen(addresses.bind(port), handler, log, { upgrades: true, onConnection: accept });
  const internal = { ...pipeline, connections: connections.internal };
  const serveRoute = publicListener(routing.table, { ...internal, ...auth }, listenerOptions);
  // The executor reads the router's requests in flight from the internal listener, so it opens first and
  // closes last.
  const internalServer = await open(
    Port.routerInternal,
    connections.internal,
    internalListener(
      {
        ...internal,
        serveCall: functionCallHandler({ ...internal, tenants, serveRoute }, keys, listenerOptions),
        serveDelivery: deliveryHandler(internal, keys, listenerOptions),
        storeEndpoints: (verify) => storeEndpoints(store, tenants, verify),
        bodies: new BodyBuffer(),
        table: routing.table,
        grantsOf: connectorGrants(queueTriggers),
        usageReportOf: usageReportProxy(context),
      },
      keys,
      listenerOptions,
    ),
  );
  const publicServer = await open(
    Port.routerPublic,
    connections.public,
    publicListener(routing.table, { ...pipeline, connections: connections.public, ...auth }, listenerOptions),
  );
  return {
    onStartedLeading(leaderSignal) {
      routing.onStartedLeading(leaderSignal);
      keyController.start(leaderSignal);
    },
    budgetUsageOf: (tenant) => tenantLimiter.usageOf(tenant),
    usageReportOf: (tenant) => requestMetrics.usage.report(tenant),
    async stop() {
      for (const listener of [publicServer, internalServer]) listener.shedConnections();
      await sleepOrAbort(lingerMs);
      const deadline = performance.now() + drainMs;
      for (const listener of [publicServer, internalServer])
        await listener.close(Math.max(deadline - performance.now(), 0));
      await usage?.stop();
    },
  };
}

function registerConnectionMetrics(metrics: Metrics, listeners: Record<string, ConnectionLimiter>): void {
  const read = (field: "size" | "dropped") => () =>
    Object.entries(listeners).map(([listener, each]) => [{ listener }, each[field]] as const);
  metrics.gauge("cladding_router_connections", "Connections that are open.", read("size"), ["listener"]);
  metrics.counter(
    "cladding_router_connections_dropped_total",
    "Connections that were closed to make room for a new connection.",
    read("dropped"),
    ["listener"],
  );
}
