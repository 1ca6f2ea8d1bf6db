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
import { preflight } from "../preflight/preflight.ts";
import { rateFindings, formatFinding, blockedMessageOf } from "../preflight/findings.ts";
import { migratedNamespaces, findFission, type FissionInstall } from "../discover.ts";
import { findObjectsToRetain, listRetained, markRetained, unmarkRetained } from "./retain.ts";
import { setFissionPatches } from "./patch-fission.ts";
import { seedLedger } from "./seed-ledger.ts";
import type { ChartValues } from "../helm/values.ts";

export async function runHook(
  hook: TakeoverHook,
  options: LedgerOptions,
  values: ChartValues,
): Promise<void> {
  const { kube, log, controlPlane } = options;
  try {
    const fission = await findFission(kube, controlPlane);
    if (!fission) log.info("there is no Fission left to take over");
    else await (hook === "check" ? check : takeOver)(options, fission, values);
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
async function check({ kube }: LedgerOptions, fission: FissionInstall, values: ChartValues): Promise<void> {
  const report = await preflight(kube, fission, values);
  const findings = rateFindings(report.findings, values.list("takeover.accept"));
  process.stdout.write(`${printable([...report.plan, ...findings.map(formatFinding)].join("\n"))}\n`);
  const blockedMessage = blockedMessageOf(findings);
  if (blockedMessage) throw new UserError(blockedMessage);
}

async function takeOver(options: LedgerOptions, fission: FissionInstall, values: ChartValues): Promise<void> {
  const { kube, log, controlPlane } = options;
  const tenants = migratedNamespaces(fission, values);
  const retained = await findObjectsToRetain(kube, fission, tenants);
  await markRetained(kube, retained);
  // An earlier attempt may have retained a Fission trigger component whose triggers have been deleted since.
  const triggerDeployments = await listRetained(kube, [Deployments], controlPlane);
  const wanted = new Set(retained.map(({ object }) => object.metadata.uid));
  const unwanted = triggerDeployments.filter(({ object }) => !wanted.has(object.metadata.uid));
  await unmarkRetained(kube, unwanted);
  log.info("marked the objects that Helm must keep", { objects: retained.length });
  await seedLedger(options, fission, tenants);
  log.info("the ledger is seeded", { version: fission.version, mode: fission.mode, windows: tenants });
  await setFissionPatches(kube, controlPlane, true);
}
