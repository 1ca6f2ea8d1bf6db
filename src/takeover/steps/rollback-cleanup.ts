/** Implements the second run of `clad upgrade rollback`, which deletes Cladding's objects once Fission runs again. */

import {
  isFissionComponent,
  isFissionDeployment,
  isFissionPod,
  MIGRATION_WINDOW_RECORDS,
  TAKEOVER_RECORDS,
} from "../../api/fission-compat.ts";
import { isReady } from "../../api/function-pods.ts";
import { FissionTenants, Packages } from "../../api/kinds.ts";
import { Annotation, Label, TENANT_FINALIZER } from "../../api/names.ts";
import { isLastLoaded } from "../../api/packages.ts";
import { PROVISIONED_LABELS } from "../../api/rbac-rules.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../base/time.ts";
import { routeAuthPolicies } from "../../install/route-auth-policies.ts";
import type { KubeClient } from "../../kube/client.ts";
import {
  Autoscalers,
  ConfigMaps,
  Deployments,
  kindOf,
  LimitRanges,
  NetworkPolicies,
  Pods,
  ResourceQuotas,
  RoleBindings,
  Services,
} from "../../kube/kinds.ts";
import { setFinalizer } from "../../kube/metadata.ts";
import { isDeleting, refOf, selector, type Kind } from "../../kube/objects.ts";
import { isCreatedByFission } from "../../router/fission/ingress-adoption.ts";
import { EXPOSED_LABELS } from "../../router/ingress/desired.ts";
import { HttpRoutes, Ingresses } from "../../router/ingress/kinds.ts";
import type { FissionInstall } from "../discover.ts";
import { deleteAll, isCladdingComponent, listAll, type ControlPlaneAccess } from "../objects.ts";
import { podsOf } from "../preconditions.ts";
import { setFissionPatches } from "./patch-fission.ts";
import { listRetained, unmarkRetained } from "./retain.ts";
import { listLedgerEntries, listTenantWorkloads } from "./rollback.ts";

/** Returns whether a takeover has left records or retained objects. One that failed in its hooks may have. */
export async function hasTakeoverState(access: ControlPlaneAccess): Promise<boolean> {
  const entries = await listLedgerEntries(access, TAKEOVER_RECORDS);
  return entries.length > 0 || (await listRetained(access.kube)).length > 0;
}

/** Deletes what Cladding has created, and undoes its changes. Returns the number of function pods and Deployments deleted. */
export async function removeCladdingObjects(
  access: ControlPlaneAccess,
  fission: FissionInstall,
): Promise<number> {
  const { kube, controlPlane: namespace } = access;
  await waitForFission(access);

  const removed = await removeFunctionPods(kube);
  const packages = await listAll(kube, Packages, { labelSelector: Label.lastLoadedOf, metadataOnly: true });
  await deleteAll(kube, Packages, packages.filter(isLastLoaded));
  for (const kind of [Ingresses, HttpRoutes] as Kind[]) {
    const managed = await listAll(kube, kind, { namespace, labelSelector: selector(EXPOSED_LABELS) });
    const createdByCladding = managed.filter((each) => !isCreatedByFission(each));
    await deleteAll(kube, kind, createdByCladding);
  }
  for (const kind of [RoleBindings, NetworkPolicies, ResourceQuotas, LimitRanges] as Kind[])
    await deleteAll(kube, kind, await listAll(kube, kind, { labelSelector: selector(PROVISIONED_LABELS) }));

  // The FissionTenants stay, because deleting them may delete their ServiceAccounts. In static mode, Fission has no
  // tenant controller that would remove their finalizer.
  for (const tenant of fission.mode === "static" ? await listAll(kube, FissionTenants) : [])
    await setFinalizer({ kube, kind: FissionTenants }, tenant, TENANT_FINALIZER, false);
  // Helm has left these policies, because they are hooks.
  for (const policy of routeAuthPolicies(namespace)) await kube.delete(kindOf(policy), refOf(policy));
  await setFissionPatches(kube, namespace, false);
  await unmarkRetained(kube, await listRetained(kube));
  for (const type of [MIGRATION_WINDOW_RECORDS, TAKEOVER_RECORDS])
    await deleteAll(kube, ConfigMaps, await listLedgerEntries(access, type));
  return removed;
}

/** Deletes Cladding's Deployments and specialized pods in all tenants, and returns their number. */
export async function removeFunctionPods(kube: KubeClient): Promise<number> {
  const workloads = await listTenantWorkloads(kube);
  const deployments = workloads.deployments.filter((each) => !isFissionDeployment(each));
  // A Deployment's Service and autoscaler are found by its name. They are deleted first, so that a second run finds them.
  for (const kind of [Services, Autoscalers] as Kind[]) {
    for (const deployment of deployments) {
      const object = await kube.get(kind, refOf(deployment));
      // An object without this annotation belongs to the tenant.
      if (object?.metadata.annotations?.[Annotation.specDigest]) await deleteAll(kube, kind, [object]);
    }
  }
  await deleteAll(kube, Deployments, deployments);
  const specialized = workloads.pods.filter(
    (pod) => !isFissionPod(pod) && pod.metadata.labels?.[Label.managed] === "false",
  );
  await deleteAll(kube, Pods, specialized);
  return deployments.length + specialized.length;
}

/** Waits until Fission's components have replaced Cladding's, whose routers may still send requests to Cladding's pods. */
async function waitForFission({ kube, controlPlane: namespace }: ControlPlaneAccess): Promise<void> {
  const isFissionServing = async () => {
    const pods = await listAll(kube, Pods, { namespace, labelSelector: Label.component });
    const ready = pods.filter((pod) => isFissionComponent(pod) && isReady(pod));
    return (
      (["router", "executor"] as const).every((name) => podsOf(name, ready).length > 0) &&
      !pods.some((pod) => isCladdingComponent(pod) && !isDeleting(pod))
    );
  };
  if (!(await poll(isFissionServing, { timeoutMs: 3 * MINUTE, everyMs: SECOND })))
    throw new UserError(
      `Fission's pods have not replaced Cladding's yet. See "kubectl get pods -n ${namespace}", and run this command again.`,
    );
}
