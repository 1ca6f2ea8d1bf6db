/** The `clad keys rotate` command. It requests a rotation, and the tenant controller carries it out. */

import { EPOCH_RECORDS, FIRST_EPOCH, KeyAnnotation, type RotationStep } from "../../../api/key-rotation.ts";
import { AUTH_VARIABLE } from "../../../api/names.ts";
import { isMigrationWindowOpen, MIGRATION_WINDOW_RECORDS } from "../../../api/fission-compat.ts";
import { UserError } from "../../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../../base/time.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { Deployments, Secrets } from "../../../kube/kinds.ts";
import { keyOf } from "../../../kube/objects.ts";
import { action, duration, toggle } from "../../framework/flags.ts";
import { findControlPlane } from "../../client/discovery.ts";
import { readMaster, type MasterKey } from "./client.ts";
import { withLedgers } from "../../../api/open-ledger.ts";
import { NO_WAIT } from "../../resources/common-flags.ts";
import { mustBeTenant } from "../../resources/tenants.ts";
import { print, warn } from "../../output/terminal.ts";

interface Install {
  kube: KubeClient;
  controlPlane: string;
}

const TIMEOUT_MS = 30 * MINUTE;

export const STEP_MEANINGS: Record<RotationStep, string> = {
  requested: "waiting for the rotation to start",
  accept: "waiting until every pod accepts the new key",
  sign: "waiting until every pod signs with the new key",
  retire: "retiring the old key",
};

export const rotate = action({
  names: ["rotate"],
  summary:
    "rotate one tenant's keys (-n) or the master key, with no downtime; if a rotation is in progress, wait for it",
  flags: {
    master: toggle("rotate the master key, which also changes every tenant's keys"),
    timeout: duration("how long to wait (default 30m); the rotation continues after a timeout"),
    ...NO_WAIT,
  },
  async run({ master: isOfMaster = false, timeout = TIMEOUT_MS, nowait }, session) {
    const tenant = session.options.namespace;
    if (isOfMaster === Boolean(tenant))
      throw new UserError("Give either -n with a tenant's namespace, or --master.");
    const connection = await session.connect();
    const install = { kube: connection.kube, controlPlane: await findControlPlane(connection.kube) };
    const master = await readMasterInUse(install);
    if (!master) throw new UserError("There are no keys to rotate: internalAuth.enabled is false.");

    if (tenant) {
      await mustBeTenant(connection);
      return rotateTenant(install, master, tenant, nowait ? undefined : timeout);
    }
    await requestMasterRotation(install, master);
    if (nowait) return print('The master key is being rotated. See "clad keys status".');
    const keyId = await waitForMasterRotation(install, timeout);
    print(`The master key is now ${keyId}, and the old one is retired`);
  },
});

/**
 * Rotates the master key, and waits until the old key is retired. It starts no rotation if the key with the
 * ID `unlessChangedFrom` is already gone, so it is safe to call again after a failure.
 */
export async function rotateMaster(
  kube: KubeClient,
  controlPlane: string,
  { unlessChangedFrom, timeoutMs = TIMEOUT_MS }: { unlessChangedFrom?: string; timeoutMs?: number } = {},
): Promise<void> {
  const install = { kube, controlPlane };
  const master = await readMasterInUse(install);
  if (!master) return;
  if (unlessChangedFrom === undefined || master.keyIds.includes(unlessChangedFrom))
    await requestMasterRotation(install, master);
  await waitForMasterRotation(install, timeoutMs);
}

/**
 * Returns the master key, or `undefined` if authentication is off. A generated key's Secret remains after
 * `internalAuth.enabled=false`.
 */
async function readMasterInUse({ kube, controlPlane: namespace }: Install): Promise<MasterKey | undefined> {
  const controller = await kube.get(Deployments, { namespace, name: "tenantcontroller" });
  const settings = controller?.spec?.template.spec?.containers.flatMap(({ env = [] }) => env) ?? [];
  const isOff = settings.some(({ name, value }) => name === AUTH_VARIABLE && value === "false");
  return isOff ? undefined : readMaster(kube, namespace);
}

async function requestMasterRotation(install: Install, master: MasterKey): Promise<void> {
  if (master.step) return;
  await requireWindowsClosed(install, master);
  if (master.source !== "generated") throw new UserError(manualRotationSteps(master));
  if (master.isImmutable)
    throw new UserError(`Secret ${keyOf(master.ref)} is immutable. Replace it with a mutable copy.`);
  const { resourceVersion } = master;
  const annotations = { [KeyAnnotation.rotation]: "requested" satisfies RotationStep };
  await install.kube.patch(Secrets, master.ref, { metadata: { resourceVersion, annotations } });
}

/** Waits until the master key's rotation has finished, and returns the ID of the new key. */
async function waitForMasterRotation({ kube, controlPlane }: Install, timeoutMs: number): Promise<string> {
  let master: MasterKey | undefined;
  await waitForRotation(async () => (master = await readMaster(kube, controlPlane))?.step, timeoutMs);
  return master?.keyIds[0] ?? "gone";
}

async function rotateTenant(
  install: Install,
  master: MasterKey,
  tenant: string,
  timeoutMs: number | undefined,
) {
  const [masterKeyId] = master.keyIds;
  await withLedgers(install, async (open, signal) => {
    const epochs = await open(EPOCH_RECORDS);
    const state = () => epochs.read(tenant)?.[masterKeyId] ?? FIRST_EPOCH;
    if (!state().step) {
      if (master.step)
        throw new UserError(
          'The master key is being rotated, which also changes every tenant\'s keys. Wait for it with "clad keys rotate --master".',
        );
      await requireWindowsClosed(install, master, tenant);
      const requested = { epoch: state().epoch, step: "requested" } as const;
      await epochs.write(tenant, { ...epochs.read(tenant), [masterKeyId]: requested }, signal);
    }
    if (timeoutMs === undefined)
      return print(`The keys of tenant "${tenant}" are being rotated. See "clad keys status".`);
    await waitForRotation(() => state().step, timeoutMs);
    print(`The keys of tenant "${tenant}" are at epoch ${state().epoch}, and the old ones are retired`);
    warn(
      "Fission's CLI can sign only with the keys of epoch 0, so it can no longer upload this tenant's archives. Use clad.",
    );
  });
}

async function waitForRotation(
  read: () => RotationStep | undefined | Promise<RotationStep | undefined>,
  timeoutMs: number,
) {
  let shown: RotationStep | undefined;
  const isFinished = async () => {
    const step = await read();
    if (step && step !== shown) warn(`Step ${step}: ${STEP_MEANINGS[step]}`);
    return (shown = step) === undefined;
  };
  if (await poll(isFinished, { timeoutMs, everyMs: SECOND / 4 })) return;
  throw new UserError(
    'The rotation has not finished, and goes on by itself. Run "clad keys status" to see what it is waiting for.',
  );
}

/** Throws if a tenant's migration window is open, because Fission's pods cannot change their key. */
async function requireWindowsClosed(install: Install, { keyIds: [master] }: MasterKey, only?: string) {
  const open = await withLedgers(install, async (openLedger) => {
    const windows = await openLedger(MIGRATION_WINDOW_RECORDS);
    return (only ? [only] : windows.tenants()).filter((tenant) =>
      isMigrationWindowOpen(windows.read(tenant), master),
    );
  });
  if (open.length === 0) return;
  throw new UserError(
    `Fission's pods may still serve ${open.sort().join(", ")}, and those pods cannot change their key. ` +
      'Replace them with "clad upgrade cycle", and see "clad upgrade status".',
  );
}

/** Returns the instructions for rotating a master key that the user supplies. */
function manualRotationSteps({ source, ref }: MasterKey): string {
  const isInValues = source === "internalAuth.secret";
  const [secret, other] = isInValues ? [source, "internalAuth.oldSecret"] : ["secret", "oldSecret"];
  const where = isInValues ? 'with "helm upgrade"' : `to the entries of Secret ${keyOf(ref)}`;
  return [
    `You supply the master key through ${source}, so clad cannot rotate it: your tooling would put the old key back.`,
    `Make these changes ${where}, and run "clad keys status --wait" after each:`,
    `  1. Set ${other} to a new random key.`,
    `  2. Swap ${secret} and ${other}.`,
    `  3. Remove ${other}.`,
    ...(isInValues
      ? [`Or upgrade with ${source} empty, which keeps the key, and run this command again.`]
      : []),
  ].join("\n");
}
