import { Port } from "../api/names.ts";
import { listen } from "../base/http-server.ts";
import { sleep } from "../base/time.ts";
import type { KeyedContext, Running } from "../tenancy/component.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { Fleet } from "./fleet.ts";
import { Gate } from "./gate.ts";
import { internalListener, publicListener, type ShowCauses } from "./listeners.ts";
import { followTriggers } from "./triggers.ts";

export interface RouterSettings {
  showCauses: ShowCauses;
  /** How long we go on accepting once told to stop, because Services and load balancers hear of it later than we do. */
  lingerMs: number;
  /** How long requests in flight may take once the router has been told to stop. */
  drainMs: number;
}

/** Proxies requests straight to function pods. Any number of routers can run side by side. */
export async function startRouter(
  context: KeyedContext,
  { showCauses, lingerMs, drainMs }: RouterSettings,
): Promise<Running> {
  const { network, keys, log } = context;
  const fleet = new Fleet(context);
  const gate = new Gate(context);
  const routing = await followTriggers(context, fleet.functions);
  await whenSynced(fleet.pods);

  // The executor learns of our requests through the internal listener, so it opens first and closes last.
  const internal = await listen(
    network.bind(Port.routerInternal),
    internalListener({ fleet, gate }, keys),
    log,
  );
  const external = await listen(
    network.bind(Port.routerPublic),
    publicListener(routing.table, { fleet, gate }, showCauses),
    log,
  );
  return {
    lead: (term) => routing.lead(term),
    useOf: (tenant) => gate.useOf(tenant),
    async stop() {
      for (const listener of [external, internal]) listener.shedConnections();
      await sleep(lingerMs);
      await external.close(drainMs);
      await internal.close(drainMs);
    },
  };
}
