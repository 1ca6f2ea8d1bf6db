/**
 * Implements `clad upgrade finish`: closes the migration windows, rotates the master key and deletes what was retained
 * for Fission. Each step works from the cluster's current state, so an interrupted run can be repeated.
 */

import type { MigrationWindowRecord } from "../../api/fission-compat.ts";
import { GLOBAL_SHARD } from "../../api/ledger.ts";
import { AUTH_SECRET } from "../../api/names.ts";
import { MASTER_ENTRY, OLD_MASTER_ENTRY } from "../../auth/derive.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../base/time.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { Deployments, Pods, ReplicaSets, Secrets } from "../../kube/kinds.ts";
import type { Kind, Stored } from "../../kube/objects.ts";
import { countWorkloads, fissionWorkloadsAmong } from "../fission-workloads.ts";
import { deleteAll, describeObject } from "../objects.ts";
import { updatedRecord, describeFissionWorkloads, namespacesToSearch } from "../preconditions.ts";
import { forEachTenant, type TakeoverState } from "../state.ts";
import { removeRetainedObjects } from "./cleanup.ts";

export interface FinishOptions {
  /** Whether to close migration windows that still have Fission's workloads, and to delete those that stay. */
  force: boolean;
  timeoutMs: number;
  signal: AbortSignal;
  /** Rotates the master key if its ID is still `keyId`, and waits until the rotation has ended. */
  rotateMasterKey: (keyId: string | undefined) => Promise<void>;
  /** Reports a change that has been made. */
  onChange: (message: string) => void;
  /** Reports a wait, or a problem that does not stop the command. */
  onNotice: (message: string) => void;
}

/** Finishes the takeover, and returns the time at which it was first finished. */
export async function finishTakeover(state: TakeoverState, options: FinishOptions): Promise<string> {
  if (!state.takeover)
    throw new UserError("This install has not taken over from Fission, so there is nothing to finish.");
  state.requireComponentsReplaced();

  if (!state.takeover.finishedAt) {
    await closeMigrationWindows(state, options);
    if (options.force) await removeFissionWorkloads(state, options);
    await removeMasterKeyFromTenants(state, options);
    await options.rotateMasterKey(state.fissionMasterKeyId);
  }
  // This also runs for a finished takeover: a Fission trigger component can be deleted once it has no triggers.
  const namespaces = state.tenants().flatMap((tenant) => state.namespacesOf(tenant));
  const removed = await removeRetainedObjects(state.kube, state.controlPlane, namespaces);
  if (removed.length > 0) options.onChange(`Removed ${removed.length} object(s) that were kept for Fission.`);

  const { takeover } = state;
  const finishedAt = takeover.finishedAt ?? new Date().toISOString();
  if (!takeover.finishedAt)
    await state.takeovers.write(GLOBAL_SHARD, updatedRecord(takeover, { finishedAt }), options.signal);
  return finishedAt;
}

async function closeMigrationWindows(
  state: TakeoverState,
  { force, signal, onChange }: FinishOptions,
): Promise<void> {
  const close = async (tenant: string, closed: NonNullable<MigrationWindowRecord["closed"]>) => {
    const tryToClose = async () => {
      const record = state.windows.read(tenant);
      if (!record || record.closed) return true;
      // A conflict means that the tenant controller may be closing it too.
      const written = state.windows.write(tenant, updatedRecord(record, { closed }), signal);
      return written.then(() => true, ignoreStatus(409));
    };
    if (!(await poll(tryToClose, { timeoutMs: 10 * SECOND })))
      throw new UserError(
        `The record of the migration window of ${tenant} keeps changing. Run this command again.`,
      );
    onChange(`Closed the migration window of ${tenant} (${closed}).`);
  };

  const blockers = await forEachTenant(state.windows.tenants().sort(), async (tenant) => {
    const windowState = state.migrationWindowOf(tenant);
    // An interrupted `--force` run may have closed a migration window that still has pods. Only `--force` deletes them.
    if (windowState !== "open" && (windowState !== "forced" || force)) return [];
    const workloads = await state.workloadsOf(tenant);
    const blocker =
      windowState === "open"
        ? state.migrationWindowBlocker(tenant, workloads)
        : describeFissionWorkloads(fissionWorkloadsAmong(workloads));
    if (blocker && !force) return [`  ${tenant}: ${blocker}`];
    if (windowState === "open") await close(tenant, blocker ? "forced" : "drained");
    return [];
  });
  if (blockers.flat().length === 0) return;
  throw new UserError(
    `The takeover cannot finish because of these tenants:\n${blockers.flat().join("\n")}\n` +
      'Run "clad upgrade cycle", or pass --force, which can fail these tenants\' requests.',
  );
}

/**
 * Waits for the executor to replace Fission's workloads in every tenant whose migration window was forced shut, by this
 * run or an earlier one. It deletes those that are left at the timeout.
 */
async function removeFissionWorkloads(
  state: TakeoverState,
  { timeoutMs, onChange, onNotice }: FinishOptions,
): Promise<void> {
  let tenants = state.windows.tenants().filter((tenant) => state.migrationWindowOf(tenant) === "forced");
  const fissionWorkloadsOf = async (tenant: string) => fissionWorkloadsAmong(await state.workloadsOf(tenant));
  /** Drops the tenants that have none left, and returns whether all are done. */
  const recount = async () => {
    const counts = await forEachTenant(tenants, async (tenant) =>
      countWorkloads(await fissionWorkloadsOf(tenant)),
    );
    tenants = tenants.filter((_, i) => counts[i]);
    return tenants.length === 0;
  };
  if (await recount()) return;
  onNotice(
    `Waiting up to ${timeoutMs / SECOND} s for the executor to replace the workloads that Fission created.`,
  );
  if (await poll(recount, { timeoutMs, everyMs: SECOND })) return;

  const remove = (kind: Kind, objects: Stored[]) =>
    deleteAll(state.kube, kind, objects, (object) =>
      onChange(`Deleted ${describeObject(kind.kind, object)}.`),
    );
  // This is repeated, because a ReplicaSet can create one more pod while it is being deleted.
  const deleteAndRecount = async () => {
    await forEachTenant(tenants, async (tenant) => {
      const { deployments, replicaSets, pods } = await fissionWorkloadsOf(tenant);
      await remove(Deployments, deployments);
      await remove(ReplicaSets, replicaSets);
      await remove(Pods, pods);
    });
    return recount();
  };
  if (!(await poll(deleteAndRecount, { timeoutMs: MINUTE / 2, everyMs: SECOND })))
    onNotice(
      `Something keeps creating pods that look like Fission's in ${tenants.join(", ")}. Those pods will not get a shared key.`,
    );
}

/** Waits for the tenant controller to remove the master key from tenants' Secrets, and removes it where that cannot. */
async function removeMasterKeyFromTenants(
  state: TakeoverState,
  { timeoutMs, onChange }: FinishOptions,
): Promise<void> {
  const data = { [MASTER_ENTRY]: null, [OLD_MASTER_ENTRY]: null };
  /** Returns the tenant's namespaces in which the tenant controller has yet to remove the key. */
  const removeFrom = async (tenant: string) => {
    const pending = [];
    for (const namespace of state.namespacesOf(tenant)) {
      if (!(await state.hasMasterKey(namespace))) continue;
      if (namespacesToSearch(tenant, state)?.includes(namespace)) pending.push(namespace);
      // The tenant controller does not manage this namespace.
      else
        await state.kube.patch(Secrets, { namespace, name: AUTH_SECRET }, { data }).catch(ignoreStatus(404));
    }
    return pending;
  };
  let remaining: string[] = [];
  const removeFromAll = async () => {
    remaining = (await forEachTenant(state.tenants(), removeFrom)).flat();
    return remaining.length === 0;
  };
  if (await poll(removeFromAll, { timeoutMs: Math.max(timeoutMs, MINUTE), everyMs: SECOND }))
    return onChange("No tenant has the master key.");
  throw new UserError(
    `Secret ${AUTH_SECRET} still has the master key in ${remaining.join(", ")}. ` +
      'See "clad tenant list" and the tenant controller\'s log, and run this command again.',
  );
}
