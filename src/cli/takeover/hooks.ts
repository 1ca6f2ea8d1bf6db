/** The chart's takeover hooks. They run before Helm touches anything, so one that fails leaves Fission serving. */
import type { LedgerOptions } from "../../api/ledger.ts";
import { HOOK_ACCOUNTS, type TakeoverHook } from "../../install/takeover-access.ts";
import { ClusterRoleBindings, RoleBindings } from "../../kube/kinds.ts";
import { clusterRef } from "../../kube/objects.ts";
import { carriedOver, findInstallation, type Installation } from "./installation.ts";
import { disarmWebhooks, findKept, markKept, releaseIdleSources } from "./keep.ts";
import { seedLedger } from "./records.ts";
import type { ChartValues } from "./values.ts";

export async function runHook(hook: TakeoverHook, home: LedgerOptions, values: ChartValues): Promise<void> {
  const { kube, log, controlPlane } = home;
  try {
    const fission = await findInstallation(kube, controlPlane);
    if (!fission) log.info("there is no Fission left to take over");
    else await takeOver(home, fission, values);
  } finally {
    // Older versions of Helm leave a hook's rights behind when a later hook fails.
    const name = HOOK_ACCOUNTS[hook];
    await kube.delete(RoleBindings, { namespace: controlPlane, name });
    await kube.delete(ClusterRoleBindings, clusterRef(name));
  }
}

async function takeOver(home: LedgerOptions, fission: Installation, values: ChartValues): Promise<void> {
  const { kube, log, controlPlane } = home;
  const tenants = carriedOver(fission, values);
  const kept = await findKept(kube, fission, tenants);
  await markKept(kube, kept);
  await releaseIdleSources(kube, controlPlane, kept);
  log.info("marked what must survive the upgrade", { objects: kept.length });
  await seedLedger(home, fission, tenants);
  log.info("the ledger is seeded", { version: fission.version, mode: fission.mode, windows: tenants });
  await disarmWebhooks(kube, controlPlane);
}
