/**
 * Implements the chart's two takeover hooks. They run before Helm changes anything, so Fission keeps serving
 * if one fails.
 */

import type { LedgerOptions } from "../../api/ledger.ts";
import { UserError } from "../../base/errors.ts";
import { HOOK_ACCOUNTS, type TakeoverHook } from "../rbac.ts";
import { ClusterRoleBindings, Deployments, RoleBindings } from "../../kube/kinds.ts";
import { clusterRef } from "../../kube/objects.ts";
import { printable } from "../../base/printable.ts";
import { foresee } from "../preflight/preflight.ts";
import { judge, lineOf, refusalOf } from "../preflight/findings.ts";
import { carriedOver, findInstallation, type Installation } from "../discover.ts";
import { findKept, listKept, markKept, unmark } from "./retain.ts";
import { setPrecautions } from "./patch-fission.ts";
import { seedLedger } from "./seed-ledger.ts";
import type { ChartValues } from "../helm/values.ts";

export async function runHook(hook: TakeoverHook, home: LedgerOptions, values: ChartValues): Promise<void> {
  const { kube, log, controlPlane } = home;
  try {
    const fission = await findInstallation(kube, controlPlane);
    if (!fission) log.info("there is no Fission left to take over");
    else await (hook === "check" ? check : takeOver)(home, fission, values);
  } finally {
    // The hook deletes its own bindings, because older versions of Helm leave them behind when a later hook
    // fails.
    const name = HOOK_ACCOUNTS[hook];
    await kube.delete(RoleBindings, { namespace: controlPlane, name });
    await kube.delete(ClusterRoleBindings, clusterRef(name));
  }
}

/**
 * Runs the preflight. It prints plain text and not JSON logs, because Helm shows the log of a failed hook to
 * the operator.
 */
async function check({ kube }: LedgerOptions, fission: Installation, values: ChartValues): Promise<void> {
  const outlook = await foresee(kube, fission, values);
  const findings = judge(outlook.findings, values.list("takeover.accept"));
  process.stdout.write(`${printable([...outlook.plan, ...findings.map(lineOf)].join("\n"))}\n`);
  const refusal = refusalOf(findings);
  if (refusal) throw new UserError(refusal);
}

async function takeOver(home: LedgerOptions, fission: Installation, values: ChartValues): Promise<void> {
  const { kube, log, controlPlane } = home;
  const tenants = carriedOver(fission, values);
  const kept = await findKept(kube, fission, tenants);
  await markKept(kube, kept);
  // An earlier attempt may have retained a Fission trigger component whose triggers have been deleted since.
  const sources = await listKept(kube, [Deployments], controlPlane);
  const wanted = new Set(kept.map(({ object }) => object.metadata.uid));
  await unmark(
    kube,
    sources.filter(({ object }) => !wanted.has(object.metadata.uid)),
  );
  log.info("marked the objects that Helm must keep", { objects: kept.length });
  await seedLedger(home, fission, tenants);
  log.info("the ledger is seeded", { version: fission.version, mode: fission.mode, windows: tenants });
  await setPrecautions(kube, controlPlane, true);
}
