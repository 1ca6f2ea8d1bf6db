/** Runs the state store's logic in the test's process, on a real database, with a fake in place of the routers. */

import { onTestFinished } from "vitest";
import { Identity, UNRECORDED, type IdentityRecord } from "../../src/api/identities.ts";
import { DEFAULT_POLICY, type Policy } from "../../src/api/invocations.ts";
import type { NewInvocation } from "../../src/api/store-requests.ts";
import { retentionOf } from "../../src/api/tenants.ts";
import { silentLogger } from "../../src/base/log.ts";
import { HOUR } from "../../src/base/time.ts";
import type { InvokeOutcome } from "../../src/invoke/request.ts";
import type { Database } from "../../src/statestore/database/database.ts";
import { SqliteDatabase } from "../../src/statestore/database/sqlite.ts";
import type { QueueRow } from "../../src/statestore/database/tables.ts";
import { operationsOn } from "../../src/statestore/operations.ts";
import { Stores } from "../../src/statestore/stores.ts";
import type { Tenant } from "../../src/tenancy/tenant-set.ts";

export function openSqlite(dir: string): Promise<Database> {
  const worker = new URL("../../dist/sqlite-thread.js", import.meta.url);
  return SqliteDatabase.open({ dir, worker, snapshotIntervalMs: HOUR }, silentLogger);
}

export const responding = (status: number, body = ""): InvokeOutcome => ({
  result: "completed",
  status,
  headers: {},
  body: Buffer.from(body),
});

export const policyWith = (more: Partial<Policy> = {}): Policy => ({
  ...DEFAULT_POLICY,
  backoffBaseMs: 1,
  ...more,
});

export function callOf(
  target: string,
  body = "",
  policy: Partial<Policy> = {},
  more: Partial<NewInvocation> = {},
): NewInvocation {
  const request = {
    method: "POST",
    path: "/",
    query: "",
    headers: [],
    body: Buffer.from(body).toString("base64"),
  };
  return { target, policy: JSON.stringify(policyWith(policy)), request: JSON.stringify(request), ...more };
}

export const bodyOf = ({ request }: QueueRow) =>
  Buffer.from((JSON.parse(request) as { body: string }).body, "base64").toString();

export async function startStore(database: Database, leaseMs = 15_000) {
  const attempts: QueueRow[] = [];
  const settings = new Map<string, Partial<Tenant>>();
  const identities = new Map<string, IdentityRecord>();
  const tenants = {
    get: (name: string) =>
      ({ phase: "active", budget: {}, retention: retentionOf({}, {}), ...settings.get(name) }) as Tenant,
    identities: {
      of: (name: string) => (identities.has(name) ? new Identity(identities.get(name)) : UNRECORDED),
    },
  };
  const router = {
    respond: (_row: QueueRow, _signal: AbortSignal): InvokeOutcome | Promise<InvokeOutcome> =>
      responding(200),
  };
  const deliver = async (row: QueueRow, signal: AbortSignal) => (
    attempts.push(row),
    router.respond(row, signal)
  );
  const stores = new Stores({
    database,
    tenants,
    log: silentLogger,
    leaseMs,
    deliver,
    mayDeliver: () => true,
  });
  await stores.load();
  const operations = operationsOn(stores);
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= stores.drain(0).then(() => stores.close()));
  onTestFinished(close);
  return {
    ...operations,
    stores,
    attempts,
    router,
    settings,
    identities,
    close,
    /** Returns the call's id. */
    accept: async (store: string, call: NewInvocation) =>
      ((await operations.enqueue(store, { calls: [call] }))[0] as { id: string }).id,
    stateOf: async (store: string, id: string) => (await operations.getInvocation(store, { id }))?.state,
  };
}

/** An attempt that lasts until it is aborted. */
export const untilAborted = (signal: AbortSignal) =>
  new Promise<InvokeOutcome>((resolve) =>
    signal.addEventListener("abort", () => resolve({ result: "unknown", cause: "aborted" })),
  );
