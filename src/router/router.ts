import { QueueTriggers } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import { listen, type Handler } from "../base/http-server.ts";
import { sleep } from "../base/time.ts";
import type { KeyedContext, Running } from "../tenancy/component.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { activityFromController } from "./activity.ts";
import { CallMetrics } from "./call-metrics.ts";
import { connectorGrants, trimToGrants } from "./connectors.ts";
import type { ExposureSettings } from "./exposure/exposer.ts";
import { observeFailures } from "./failures.ts";
import { Fleet } from "./fleet.ts";
import { Gate } from "./gate.ts";
import { internalListener } from "./internal-listener.ts";
import { publicListener, type PublicSettings } from "./public-listener.ts";
import { followTriggers } from "./triggers.ts";

export interface RouterSettings extends Omit<PublicSettings, "accessLog"> {
  displayAccessLog: boolean;
  exposure: ExposureSettings;
  /** How long we go on accepting once told to stop, because Services and load balancers hear of it later than we do. */
  lingerMs: number;
  /** How long requests in flight and open WebSockets may take once the router has been told to stop. */
  drainMs: number;
}

/** Proxies requests straight to function pods. Any number of routers can run side by side. */
export async function startRouter(
  context: KeyedContext,
  { displayAccessLog, exposure, lingerMs, drainMs, ...settings }: RouterSettings,
): Promise<Running> {
  const { network, keys, log, metrics, tenants } = context;
  const fleet = new Fleet(context);
  const gate = new Gate(context);
  const calls = new CallMetrics(metrics, fleet.functions);
  const functions = { fleet, gate, calls };
  tenants.onChange((name) => tenants.get(name) ?? calls.book.forget(name));
  const queues = tenants.follow(QueueTriggers, trimToGrants);
  const routing = await followTriggers(context, fleet.functions, {
    loginPath: settings.tokens?.loginPath,
    exposure,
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

  const serving = { ...settings, accessLog: displayAccessLog ? log : undefined };
  const open = (port: number, handler: Handler) =>
    listen(network.bind(port), handler, log, { upgrades: true });
  // The executor learns of our requests through the internal listener, so it opens first and closes last.
  const internal = await open(
    Port.routerInternal,
    internalListener(
      {
        ...functions,
        table: routing.table,
        grantsOf: connectorGrants(queues),
        activityOf: activityFromController(context),
      },
      keys,
      serving,
    ),
  );
  const external = await open(Port.routerPublic, publicListener(routing.table, functions, serving));
  return {
    lead: (term) => routing.lead(term),
    useOf: (tenant) => gate.useOf(tenant),
    activityOf: (tenant) => calls.book.report(tenant),
    async stop() {
      for (const listener of [external, internal]) listener.shedConnections();
      await sleep(lingerMs);
      const end = performance.now() + drainMs;
      for (const listener of [external, internal]) await listener.close(Math.max(end - performance.now(), 0));
    },
  };
}
