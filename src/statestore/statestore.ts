/** Starts the state store, which keeps each tenant's async calls, logs and usage. It has no leader. */

import { Port } from "../api/names.ts";
import { parseStoreName } from "../api/store-protocol.ts";
import type { Retention } from "../api/tenants.ts";
import { listen } from "../base/http-server.ts";
import { createLimiter } from "../base/limiter.ts";
import { periodic } from "../base/periodic.ts";
import { linkedAbortController, SECOND } from "../base/time.ts";
import type { KeyedContext, RunningComponent } from "../component/context.ts";
import type { KafkaSettings } from "../component/shared-kafka.ts";
import { routerDelivery } from "./calls/router-delivery.ts";
import { topicOf } from "./calls/rows.ts";
import { topicDelivery } from "./calls/topic-delivery.ts";
import { SqliteDatabase, type SqliteSettings } from "./database/sqlite.ts";
import { registerStoreMetrics } from "./metrics.ts";
import { storeRoutes } from "./server.ts";
import { Stores } from "./stores.ts";
import { expireStore, followIdentity } from "./upkeep.ts";
import type { Database } from "./database/database.ts";

export interface StoreSettings {
  database: SqliteSettings | { dsn: string };
  routerPort: number;
  kafka?: KafkaSettings;
  defaultRetention: Retention;
  expiryIntervalMs: number;
  /** How long running calls may continue during a shutdown. */
  drainMs: number;
}

const LEASE_MS = 15 * SECOND;

/** How often a replica looks for calls that another one has accepted or has left. */
const POLL_INTERVAL_MS = 2 * SECOND;

export async function startStateStore(
  context: KeyedContext,
  settings: StoreSettings,
): Promise<RunningComponent> {
  const { addresses, controlPlane, fission, keys, log, tenants } = context;
  const background = linkedAbortController(context.signal);
  const { signal } = background;
  // PostgreSQL's client is loaded only if it is used.
  const database: Database =
    "dsn" in settings.database
      ? await (await import("./database/postgres.ts")).openPostgres(settings.database.dsn, log)
      : await SqliteDatabase.open(settings.database, log);
  const router = addresses.service({ namespace: controlPlane, name: "router-internal" }, settings.routerPort);
  const [toFunction, toTopic] = [routerDelivery(router, keys), topicDelivery(settings.kafka, tenants)];
  const stores = new Stores({
    database,
    tenants,
    log,
    leaseMs: LEASE_MS,
    deliver: (row, abort) => (topicOf(row) ? toTopic : toFunction)(row, abort),
    // Fission's router would refuse an attempt, and so make a dead letter of the call.
    mayDeliver: () => fission.running("router").length === 0,
  });
  await stores.load();
  registerStoreMetrics({ ...context, signal }, stores);

  const oneAtATime = createLimiter(1);
  const maintain = (store: string, expires: boolean) =>
    oneAtATime(async () => {
      if (signal.aborted || !(await database.has(store))) return;
      if ((await followIdentity(stores, store, log)) && expires)
        await expireStore(stores, store, settings.defaultRetention);
    }).catch((error: unknown) => log.warn("cannot maintain a store; will retry", { store, error }));
  tenants.onChange((name) => stores.reload(name));
  fission.onComponentChange(() => stores.reload());
  tenants.identities.onChange((name) => {
    for (const store of stores.totals.keys())
      if (parseStoreName(store).namespace === name) void maintain(store, false);
  });
  void periodic({ name: "expire", intervalMs: settings.expiryIntervalMs, log, signal }, async () => {
    for (const store of await database.names()) await maintain(store, true);
  });
  if (database.listAll)
    void periodic({ name: "find-calls", intervalMs: POLL_INTERVAL_MS, log, signal }, () => stores.load());

  const listener = await listen(addresses.bind(Port.store), storeRoutes(stores, keys, log), log);
  return {
    budgetUsageOf(tenant) {
      const {
        queued = 0,
        call_bytes = 0,
        result_bytes = 0,
        log_bytes = 0,
      } = stores.totals.get(stores.currentOf(tenant)) ?? {};
      return { queuedCalls: queued, storeBytes: call_bytes + result_bytes + log_bytes };
    },
    async stop() {
      background.abort();
      listener.shedConnections();
      await stores.drain(settings.drainMs);
      await listener.close(5 * SECOND);
      await oneAtATime(() => stores.close());
    },
  };
}
