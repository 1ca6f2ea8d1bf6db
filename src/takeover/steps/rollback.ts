/** Implements the first run of `clad upgrade rollback`, which prepares the cluster for Fission's chart. */

import type { Pod } from "kubernetes-types/core/v1.js";
import {
  isFissionDeployment,
  mayBeRunning,
  MIGRATION_WINDOW_RECORDS,
  TAKEOVER_RECORDS,
  type TakeoverRecord,
} from "../../api/fission-compat.ts";
import { Environments, Functions, HttpTriggers, Packages } from "../../api/kinds.ts";
import { recordIn, type RecordType } from "../../api/ledger.ts";
import { hasMountPaths } from "../../api/mount-paths.ts";
import { Label, STANDBY_FLAG, type Component } from "../../api/names.ts";
import { STORAGE_SERVICE } from "../../api/protocol.ts";
import { PROVISIONED_LABELS } from "../../api/rbac-rules.ts";
import { authOf, PROTECTED_ROUTES_SERVICE } from "../../api/route-auth.ts";
import { builtInRuntimeOf } from "../../api/runtimes.ts";
import { hasVariables } from "../../api/variables.ts";
import { masterKeyId } from "../../auth/key-id.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../../base/time.ts";
import { rollbackPatches } from "../../install/route-auth-policies.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import {
  AdmissionPolicies,
  ConfigMaps,
  Deployments,
  Pods,
  RoleBindings,
  Services,
} from "../../kube/kinds.ts";
import { clusterRef, keyOf, namespaceOf, refOf, selector } from "../../kube/objects.ts";
import { listWorkloads, type Workloads } from "../fission-workloads.ts";
import { rollbackCommands } from "../helm/commands.ts";
import { revisionsOf } from "../helm/release.ts";
import { CLADDING_POD_LABELS, deleteAll, listAll, type ControlPlaneAccess } from "../objects.ts";
import type { AdminAccess } from "../state.ts";
import { requireNoPinnedTriggers } from "./pinned-triggers.ts";

/** Returns the commands that install Fission again. It changes nothing, and throws if a rollback is not possible. */
export async function planRollback(access: AdminAccess, fissionDir: string | undefined): Promise<string[]> {
  const { kube, controlPlane } = access;
  const takeover = await readTakeover(access);
  if (!takeover) throw new UserError(`The install in ${controlPlane} has not taken over from Fission.`);
  const keyId = masterKeyId(await access.readMasterKey());
  const migrationWindows = await readRecords(access, MIGRATION_WINDOW_RECORDS);
  const isKeyRotated =
    migrationWindows.length > 0 && !migrationWindows.some(({ master }) => master === keyId);
  if (takeover.finishedAt || isKeyRotated)
    throw new UserError(
      "The takeover cannot be rolled back, because it is finished or the master key has been rotated. To return to Fission, install it afresh.",
    );

  await requireNoProtectedRoutes(kube);
  await requireNoPinnedTriggers(kube);

  const executor = await kube.get(Deployments, { namespace: controlPlane, name: "executor" });
  const revisions = executor ? await revisionsOf(kube, executor) : [];
  return rollbackCommands(revisions, takeover.from.version, fissionDir);
}

/** Throws if any route is protected. Fission's router would serve it to every caller, and Fission's CRD drops `auth`. */
async function requireNoProtectedRoutes(kube: KubeClient): Promise<void> {
  const names = (await listAll(kube, HttpTriggers)).filter(authOf).map((trigger) => keyOf(refOf(trigger)));
  if (names.length > 0)
    throw new UserError(
      `Fission would open these protected routes to every caller: ${names.join(", ")}. ` +
        'Delete each, or open it with "clad route update -n NAMESPACE --name NAME --auth none".',
    );
}

/** Returns the keys of the Environments that have a built-in runtime, which Fission cannot run. */
export async function listBuiltInEnvironments(kube: KubeClient): Promise<string[]> {
  return (await listAll(kube, Environments)).filter(builtInRuntimeOf).map((env) => keyOf(refOf(env)));
}

/** Returns the keys of the Functions that have variables or mount paths, which Fission 1.27 ignores. */
export async function listFunctionsWithVariables(kube: KubeClient): Promise<string[]> {
  const functions = await listAll(kube, Functions);
  return functions.filter((fn) => hasVariables(fn) || hasMountPaths(fn)).map((fn) => keyOf(refOf(fn)));
}

/** Stops the components that would work against Fission's. Serving pods and the router keep running. */
export async function prepareRollback(
  access: ControlPlaneAccess,
  onChange: (message: string) => void,
): Promise<void> {
  await refuseIgnoredFields(access.kube);
  // The tenant controller would remove the master key that Fission's chart puts back into tenants' Secrets.
  await stopComponent(access, "tenantcontroller");
  await restoreSelectors(access);
  onChange("Stopped the tenant controller.");
  // Before `tenantsReadyAt`, no Fission component has been replaced, so there is nothing more to undo.
  if (!(await readTakeover(access))?.tenantsReadyAt) return;

  await Promise.all([makeExecutorStandby(access), stopComponent(access, "buildermgr")]);
  const removed = await removePoolsAndBuilders(access.kube);
  await requeueBuilds(access.kube);
  await access.kube.delete(Services, { namespace: access.controlPlane, name: PROTECTED_ROUTES_SERVICE });
  onChange(`Put the executor on standby, stopped buildermgr, and removed ${removed} pools and builders.`);
}

/** Makes admission refuse new protected routes and pins, and throws if a tenant has added one since `planRollback`. */
export async function refuseIgnoredFields(kube: KubeClient): Promise<void> {
  for (const { name, patch } of rollbackPatches())
    await kube.patch(AdmissionPolicies, clusterRef(name), patch).catch(ignoreStatus(404));
  // Each API server reloads its policies once a second.
  await sleepOrAbort(3 * SECOND);
  await requireNoProtectedRoutes(kube);
  await requireNoPinnedTriggers(kube);
}

/** Scales a component to zero, and waits until none of its pods can be the leader. */
async function stopComponent(access: ControlPlaneAccess, name: Component): Promise<void> {
  const ref = { namespace: access.controlPlane, name };
  await access.kube.patch(Deployments, ref, { spec: { replicas: 0 } }).catch(ignoreStatus(404));
  if (!(await waitForNoLeader(access, name, 3 * MINUTE)))
    throw new UserError(
      `Cladding's ${name} still runs after three minutes. Delete its pods, and run this command again.`,
    );
}

/**
 * Restarts the executor in standby mode, in which it never becomes the leader. It still gives the addresses of serving
 * pods to Fission's router, which can be ready before Fission's executor. The next Helm upgrade, to either chart,
 * overwrites the changed command.
 */
export async function makeExecutorStandby(access: ControlPlaneAccess): Promise<void> {
  const { kube, controlPlane: namespace } = access;
  const deployment = await kube.get(Deployments, { namespace, name: "executor" });
  const command = deployment?.spec?.template.spec?.containers[0]?.command;
  if (!deployment || command?.[1] !== "serve") return stopComponent(access, "executor");
  if (!command.includes(STANDBY_FLAG)) command.push(STANDBY_FLAG);
  await kube.patch(Deployments, refOf(deployment), { spec: { template: deployment.spec?.template } });
  // The rollout may never end: the reason for the rollback may be that Cladding's pods do not become ready.
  if (!(await waitForNoLeader(access, "executor", MINUTE))) await stopComponent(access, "executor");
}

/** Waits until no pod of the component can be the leader, and returns whether that happened in time. */
function waitForNoLeader(
  { kube, controlPlane: namespace }: ControlPlaneAccess,
  name: Component,
  timeoutMs: number,
) {
  const labelSelector = selector({ [Label.component]: name, ...CLADDING_POD_LABELS });
  const mayLead = (pod: Pod) =>
    mayBeRunning(pod) && !pod.spec?.containers[0]?.command?.includes(STANDBY_FLAG);
  const hasNone = async () => !(await listAll(kube, Pods, { namespace, labelSelector })).some(mayLead);
  return poll(hasNone, { timeoutMs, everyMs: SECOND / 2 });
}

/** Makes the Services select Fission's pods again, in case the tenant controller was stopped during a cutover. */
async function restoreSelectors({ kube, controlPlane: namespace }: ControlPlaneAccess): Promise<void> {
  const patch = { spec: { selector: { [Label.name]: null } } };
  for (const name of ["router", "router-internal", STORAGE_SERVICE])
    await kube.patch(Services, { namespace, name }, patch).catch(ignoreStatus(404));
}

/**
 * Deletes Cladding's pool and builder Deployments, and returns their number. Fission's executor would use the pool's
 * pods as its own, and sign its requests with a key that they reject.
 */
export async function removePoolsAndBuilders(kube: KubeClient): Promise<number> {
  const deployments = (await listTenantWorkloads(kube)).deployments.filter(
    (each) =>
      !isFissionDeployment(each) &&
      ["poolmgr", "builder"].includes(each.metadata.labels?.[Label.executorType] ?? ""),
  );
  await deleteAll(kube, Deployments, deployments);
  return deployments.length;
}

/** Sets running builds back to pending, because Fission starts only pending ones. */
async function requeueBuilds(kube: KubeClient): Promise<void> {
  const patch = { status: { buildstatus: "pending" } };
  for (const pkg of await listAll(kube, Packages))
    if (pkg.status?.buildstatus === "running")
      await kube.patch(Packages, refOf(pkg), patch, { subresource: "status" });
}

/**
 * Lists the workloads of all tenants. It finds their namespaces by Cladding's RoleBindings, because Fission's CRD prunes
 * those namespaces from a FissionTenant's status.
 */
export async function listTenantWorkloads(kube: KubeClient): Promise<Workloads> {
  const scope = { labelSelector: selector(PROVISIONED_LABELS), metadataOnly: true };
  return listWorkloads(kube, [...new Set((await listAll(kube, RoleBindings, scope)).map(namespaceOf))]);
}

/** Lists the ConfigMaps that hold the ledger's records of one type. */
export function listLedgerEntries({ kube, controlPlane }: ControlPlaneAccess, { name }: { name: string }) {
  return listAll(kube, ConfigMaps, {
    namespace: controlPlane,
    labelSelector: selector({ [Label.ledger]: name }),
  });
}

async function readRecords<R>(access: ControlPlaneAccess, type: RecordType<R>): Promise<R[]> {
  return (await listLedgerEntries(access, type)).flatMap((entry) => recordIn(entry, type) ?? []);
}

async function readTakeover(access: ControlPlaneAccess): Promise<TakeoverRecord | undefined> {
  const [first, ...others] = await readRecords(access, TAKEOVER_RECORDS);
  return first && others.reduce((a, b) => TAKEOVER_RECORDS.merge(a, b), first);
}
