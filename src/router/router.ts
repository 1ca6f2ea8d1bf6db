import { QueueTriggers } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import { listen, type Handler } from "../base/http-server.ts";
import { throttled } from "../base/log.ts";
import type { Metrics } from "../base/metrics.ts";
import { SECOND, sleepOrAbort } from "../base/time.ts";
import type { KeyedContext, RunningComponent } from "../component/context.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { activityFromController } from "./server/usage-report.ts";
import { CallMetrics } from "./telemetry/metrics.ts";
import { affordableConnections, Connections } from "./limits/connection-limiter.ts";
import { connectorGrants, trimToGrants } from "./server/keda-auth.ts";
import type { ExposureSettings } from "./ingress/controller.ts";
import { observeFailures } from "./server/errors.ts";
import { Fleet } from "./balancer/backend-registry.ts";
import { Gate } from "./limits/tenant-limiter.ts";
import { HeldBodies } from "./limits/body-buffer.ts";
import type { HoldSettings } from "./controller/reserved-paths.ts";
import { internalListener } from "./server/internal.ts";
import { publicListener, type PublicSettings } from "./server/public.ts";
import { followTriggers } from "./controller/route-sync.ts";

export interface RouterSettings extends Omit<PublicSettings, "accessLog" | "warn">, HoldSettings {
  displayAccessLog: boolean;
  exposure: ExposureSettings;
  /** For each listener. */
  maxConnections: number;
  /** How long we go on accepting once told to stop, because Services and load balancers hear of it later than we do. */
  lingerMs: number;
  /** How long requests in flight and open WebSockets may take once the router has been told to stop. */
  drainMs: number;
}

/** Proxies requests straight to function pods. Any number of routers can run side by side. */
export async function startRouter(
  context: KeyedContext,
  {
    displayAccessLog,
    exposure,
    lingerMs,
    drainMs,
    maxConnections,
    maxRoutesPerTenant,
    routeHoldMs,
    ...settings
  }: RouterSettings,
): Promise<RunningComponent> {
  const { addresses, keys, log, metrics, tenants, tracer } = context;
  const capacity = Math.min(maxConnections, affordableConnections());
  if (capacity < maxConnections) log.warn("the limit on open files allows fewer connections", { capacity });
  const fleet = new Fleet(context);
  const gate = new Gate(context, capacity);
  const calls = new CallMetrics(metrics, fleet.functions);
  const functions = { fleet, gate, calls, tracer };
  tenants.onChange((name) => tenants.get(name) ?? calls.book.forget(name));
  const queues = tenants.informerFor(QueueTriggers, trimToGrants);
  const routing = await followTriggers(context, fleet.functions, {
    loginPath: settings.tokens?.loginPath,
    exposure,
    maxRoutesPerTenant,
    routeHoldMs,
  });
  await whenSynced(fleet.pods, queues);
  observeFailures(metrics);
  metrics.gauge(
    "fission_router_routes",
    "What each listener serves: routes, and functions.",
    () => [
      [{ listener: "public" }, routing.table.size],
      [{ listener: "internal" }, fleet.functions.all().length],
    ],
    ["listener"],
  );

  const connections = { public: new Connections(capacity), internal: new Connections(capacity) };
  observeConnections(metrics, connections);

  const serving = {
    ...settings,
    accessLog: displayAccessLog ? log : undefined,
    warn: throttled(log, 10 * SECOND),
  };
  const open = (port: number, { accept }: Connections, handler: Handler) =>
    listen(addresses.bind(port), handler, log, { upgrades: true, onConnection: accept });
  // The executor learns of our requests through the internal listener, so it opens first and closes last.
  const internal = await open(
    Port.routerInternal,
    connections.internal,
    internalListener(
      {
        ...functions,
        connections: connections.internal,
        bodies: new HeldBodies(),
        table: routing.table,
        grantsOf: connectorGrants(queues),
        activityOf: activityFromController(context),
      },
      keys,
      serving,
    ),
  );
  const external = await open(
    Port.routerPublic,
    connections.public,
    publicListener(routing.table, { ...functions, connections: connections.public }, serving),
  );
  return {
    onStartedLeading: (leaderSignal) => routing.onStartedLeading(leaderSignal),
    budgetUsageOf: (tenant) => gate.useOf(tenant),
    usageReportOf: (tenant) => calls.book.report(tenant),
    async stop() {
      for (const listener of [external, internal]) listener.shedConnections();
      await sleepOrAbort(lingerMs);
      const end = performance.now() + drainMs;
      for (const listener of [external, internal]) await listener.close(Math.max(end - performance.now(), 0));
    },
  };
}

function observeConnections(metrics: Metrics, listeners: Record<string, Connections>): void {
  const read = (field: "size" | "dropped") => () =>
    Object.entries(listeners).map(([listener, each]) => [{ listener }, each[field]] as const);
  metrics.gauge("cladding_router_connections", "Connections that are open.", read("size"), ["listener"]);
  metrics.counter(
    "cladding_router_connections_dropped_total",
    "Those that were ended to make room for a new one.",
    read("dropped"),
    ["listener"],
  );
}
