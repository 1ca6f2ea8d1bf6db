/** Reads the state store's settings from environment variables. */

import { Path, Port } from "../api/names.ts";
import { retentionOf } from "../api/tenants.ts";
import { mountedPath } from "../base/pod-root.ts";
import { SECOND } from "../base/time.ts";
import { secondsSetting, tenantDefaults, textSetting } from "../component/env.ts";
import { kafkaSettings } from "../component/shared-kafka.ts";
import type { StoreSettings } from "./statestore.ts";

export function storeSettings(): StoreSettings {
  const dsn = textSetting("CLADDING_STATESTORE_DSN", "");
  const ms = (name: string, seconds: number) => secondsSetting(name, seconds) * SECOND;
  const sqlite = {
    dir: mountedPath(Path.store),
    worker: new URL("sqlite-thread.js", import.meta.url),
    snapshotIntervalMs: ms("CLADDING_SNAPSHOT_INTERVAL", 600),
  };
  return {
    database: dsn ? { dsn } : sqlite,
    routerPort: Number(textSetting("CLADDING_ROUTER_INTERNAL_PORT", String(Port.routerInternal))),
    kafka: kafkaSettings(),
    defaultRetention: retentionOf({}, tenantDefaults()),
    expiryIntervalMs: ms("CLADDING_EXPIRY_INTERVAL", 600),
    drainMs: ms("CLADDING_STATESTORE_DRAIN", 0),
  };
}
