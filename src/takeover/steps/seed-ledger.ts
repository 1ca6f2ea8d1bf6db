/**
 * Writes the ledger's first records from Fission's objects: route precedence, consumer groups, archive owners
 * and migration windows.
 */

import { targetsOf } from "../../api/defaults.ts";
import { parseQualifiedName } from "../../api/function-target.ts";
import { Functions, HttpTriggers, QueueTriggers } from "../../api/kinds.ts";
import { GLOBAL_SHARD, type LedgerOptions } from "../../api/ledger.ts";
import { GROUP_RECORDS, groupUnderFission, ROUTE_RECORDS } from "../../api/ledger-records.ts";
import { TAKEOVER_RECORDS, MIGRATION_WINDOW_RECORDS } from "../../api/fission-compat.ts";
import { masterKeyId } from "../../auth/key-id.ts";
import { inheritedRouteRecord } from "../../router/controller/precedence-format.ts";
import { OWNER_RECORDS, recordOwner } from "../../storage/fission/archive-owners.ts";
import { openLedger } from "../../api/open-ledger.ts";
import { type FissionInstall } from "../discover.ts";
import { listAll } from "../objects.ts";

/**
 * Overwrites any existing records. Fission is in charge, so they can only date from a failed attempt or from
 * before a rollback.
 */
export async function seedLedger(options: LedgerOptions, fission: FissionInstall, tenants: string[]) {
  const { kube, signal } = options;
  const at = new Date().toISOString();
  const routes = await openLedger(options, ROUTE_RECORDS);
  const owners = await openLedger(options, OWNER_RECORDS);
  const groups = await openLedger(options, GROUP_RECORDS);
  const windows = await openLedger(options, MIGRATION_WINDOW_RECORDS);
  const takeovers = await openLedger(options, TAKEOVER_RECORDS);

  for (const namespace of tenants) {
    const functions = await listAll(kube, Functions, { namespace, metadataOnly: true });
    const names = new Set(functions.map(({ metadata }) => metadata.name));
    // A trigger whose function is missing serves nothing. It gets no precedence, so that it cannot take a
    // route from another tenant later.
    const served = (await listAll(kube, HttpTriggers, { namespace })).filter((trigger) =>
      targetsOf(trigger).every(({ name }) => names.has(parseQualifiedName(name).fn)),
    );
    await routes.write(namespace, served.length > 0 ? inheritedRouteRecord(served) : undefined, signal);
    const consumers = (await listAll(kube, QueueTriggers, { namespace }))
      .filter(({ spec }) => spec.mqtkind !== "keda" && spec.messageQueueType === "kafka")
      .map((trigger) => [trigger.metadata.name, groupUnderFission(trigger)] as const);
    await groups.write(namespace, consumers.length > 0 ? Object.fromEntries(consumers) : undefined, signal);
    await recordOwner(kube, owners, namespace, signal);
    await windows.write(namespace, { at, openedAt: at, master: masterKeyId(fission.masterKey) }, signal);
  }
  // Close the migration windows of namespaces that are no longer migrated. The takeover would wait for ever
  // for them to be provisioned.
  for (const namespace of windows.tenants()) {
    const record = windows.read(namespace);
    if (record && !record.closed && !tenants.includes(namespace))
      await windows.write(namespace, { ...record, at, closed: "forced" }, signal);
  }
  await takeovers.write(GLOBAL_SHARD, { at, from: { version: fission.version, mode: fission.mode } }, signal);
}
