import { GLOBAL_SHARD } from "../../../api/ledger.ts";
import { AUTH_SECRET } from "../../../api/names.ts";
import type { MigrationWindowRecord } from "../../../api/fission-compat.ts";
import { MASTER_ENTRY, OLD_MASTER_ENTRY } from "../../../auth/derive.ts";
import { UserError } from "../../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../../base/time.ts";
import { ignoreStatus } from "../../../kube/client.ts";
import { Deployments, Pods, ReplicaSets, Secrets } from "../../../kube/kinds.ts";
import { keyOf, refOf, type Kind, type Stored } from "../../../kube/objects.ts";
import { countOf, remnantsAmong } from "../../../takeover/fission-workloads.ts";
import { amended, describeRemnants, namespacesToSearch } from "../../../takeover/preconditions.ts";
import { adminAccess } from "./access.ts";
import { action, duration, toggle } from "../../framework/flags.ts";
import { forEachTenant, TakeoverState } from "../../../takeover/state.ts";
import { note, print } from "../../output/terminal.ts";
import { stepsToIsolation } from "../../../takeover/remaining-steps.ts";
import { removeLeftovers } from "../../../takeover/steps/cleanup.ts";
import { rotateMaster } from "../keys/rotate.ts";

interface Run {
  state: TakeoverState;
  signal: AbortSignal;
  timeoutMs: number;
}

/** Each step works from what it finds, so a run that was cut off is simply repeated. */
export const finish = action({
  names: ["finish"],
  summary: "end a takeover: close the windows and rotate the master key; there is no rollback afterwards",
  flags: {
    force: toggle("close the windows that are held open too, and replace or delete what holds them", "f"),
    timeout: duration(
      "how long to wait for replacements, and for Secrets to lose the master key (default 5m)",
    ),
  },
  async run({ force = false, timeout: timeoutMs = 5 * MINUTE }, session) {
    if (session.options.namespace)
      throw new UserError("A takeover is finished for all tenants at once. Leave out -n.");
    const { kube } = await session.connect();
    await TakeoverState.use(await adminAccess({ kube }), async (state, signal) => {
      const run = { state, signal, timeoutMs };
      if (!state.takeover)
        throw new UserError("This install has not taken over from Fission, so there is nothing to finish.");
      state.requireHandover();

      if (!state.takeover.finishedAt) {
        await closeWindows(run, force);
        if (force) await clearForcedWindows(run);
        await awaitStripping(run);
        await rotateMaster(kube, state.controlPlane, { unlessChangedFrom: state.fissionsMaster });
      }
      // Also afterwards: Fission's trigger components can go once their objects have.
      const namespaces = state.tenants().flatMap((tenant) => state.namespacesOf(tenant));
      const removed = await removeLeftovers(kube, state.controlPlane, namespaces);
      if (removed.length > 0) print(`Removed ${removed.length} object(s) that were kept for Fission.`);

      const { takeover } = state;
      const finishedAt = takeover.finishedAt ?? new Date().toISOString();
      if (!takeover.finishedAt)
        await state.takeovers.write(GLOBAL_SHARD, amended(takeover, { finishedAt }), signal);
      print(`The takeover was finished at ${finishedAt}.`);
      print(await stepsToIsolation(kube, state.controlPlane, signal));
    });
  },
});

async function closeWindows({ state, signal }: Run, force: boolean): Promise<void> {
  const close = async (tenant: string, closed: NonNullable<MigrationWindowRecord["closed"]>) => {
    const isClosed = async () => {
      const window = state.windows.read(tenant);
      if (!window || window.closed) return true;
      // The controller may be closing it too.
      const written = state.windows.write(tenant, amended(window, { closed }), signal);
      return written.then(() => true, ignoreStatus(409));
    };
    if (!(await poll(isClosed, { timeoutMs: 10 * SECOND })))
      throw new UserError(`The window of ${tenant} keeps changing. Run this again.`);
    print(`Closed the window of ${tenant} (${closed}).`);
  };

  const held = await forEachTenant(state.windows.tenants().sort(), async (tenant) => {
    const window = state.migrationWindowOf(tenant);
    // One that an interrupted run has forced may still have pods, and only --force deletes any.
    if (window !== "open" && (window !== "forced" || force)) return [];
    const workloads = await state.workloadsOf(tenant);
    const cause =
      window === "open" ? state.whatHolds(tenant, workloads) : describeRemnants(remnantsAmong(workloads));
    if (cause && !force) return [`  ${tenant}: ${cause}`];
    if (window === "open") await close(tenant, cause ? "forced" : "drained");
    return [];
  });
  if (held.flat().length === 0) return;
  throw new UserError(
    `These tenants hold the takeover up:\n${held.flat().join("\n")}\n` +
      'Run "clad upgrade cycle", or pass --force, which can fail these tenants\' requests.',
  );
}

/** The executor replaces what it can. A window that an earlier run has forced counts too. */
async function clearForcedWindows({ state, timeoutMs }: Run): Promise<void> {
  let tenants = state.windows.tenants().filter((tenant) => state.migrationWindowOf(tenant) === "forced");
  const remnantsOf = async (tenant: string) => remnantsAmong(await state.workloadsOf(tenant));
  const areClear = async () => {
    const counts = await forEachTenant(tenants, async (tenant) => countOf(await remnantsOf(tenant)));
    tenants = tenants.filter((_, i) => counts[i]);
    return tenants.length === 0;
  };
  if (await areClear()) return;
  note(`Waiting up to ${timeoutMs / SECOND} s for the executor to replace what is left of Fission's.`);
  if (await poll(areClear, { timeoutMs, everyMs: SECOND })) return;

  const remove = async (kind: Kind, objects: Stored[]) => {
    for (const object of objects) {
      if (await state.kube.delete(kind, refOf(object), { uid: object.metadata.uid }))
        print(`Deleted ${kind.kind} ${keyOf(refOf(object))}.`);
    }
  };
  // More than once, since a ReplicaSet can make a last pod as it goes.
  const sweep = async () => {
    await forEachTenant(tenants, async (tenant) => {
      const { deployments, replicaSets, pods } = await remnantsOf(tenant);
      await remove(Deployments, deployments);
      await remove(ReplicaSets, replicaSets);
      await remove(Pods, pods);
    });
    return areClear();
  };
  if (!(await poll(sweep, { timeoutMs: MINUTE / 2, everyMs: SECOND })))
    note(`Something keeps making pods like Fission's in ${tenants.join(", ")}. They will get no shared key.`);
}

async function awaitStripping({ state, timeoutMs }: Run): Promise<void> {
  const data = { [MASTER_ENTRY]: null, [OLD_MASTER_ENTRY]: null };
  const holdersOf = async (tenant: string) => {
    const holders = [];
    for (const namespace of state.namespacesOf(tenant)) {
      if (!(await state.holdsMaster(namespace))) continue;
      if (namespacesToSearch(tenant, state)?.includes(namespace)) holders.push(namespace);
      // The controller does not look after this one.
      else
        await state.kube.patch(Secrets, { namespace, name: AUTH_SECRET }, { data }).catch(ignoreStatus(404));
    }
    return holders;
  };
  let holders: string[] = [];
  const isStripped = async () => {
    holders = (await forEachTenant(state.tenants(), holdersOf)).flat();
    return holders.length === 0;
  };
  if (await poll(isStripped, { timeoutMs: Math.max(timeoutMs, MINUTE), everyMs: SECOND }))
    return print("No tenant has the master key.");
  throw new UserError(
    `Secret ${AUTH_SECRET} still has the master key in ${holders.join(", ")}. ` +
      'See "clad tenant list" and the tenant controller\'s log, and run this again.',
  );
}
