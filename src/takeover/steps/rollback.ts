/** The way back to Fission: what must be done before Helm installs its chart again, and what afterwards. */
import type { Pod } from "kubernetes-types/core/v1.js";
import { isReady } from "../../api/function-pods.ts";
import { PROVISIONED_LABELS } from "../../api/rbac-rules.ts";
import { FissionTenants, Packages } from "../../api/kinds.ts";
import { Annotation, Label, STANDBY_FLAG, TENANT_FINALIZER, type Component } from "../../api/names.ts";
import { isLastLoaded } from "../../api/packages.ts";
import { STORAGE_SERVICE } from "../../api/protocol.ts";
import {
  isFissionComponent,
  isFissionDeployment,
  isFissionPod,
  mayBeRunning,
  TAKEOVER_RECORDS,
  MIGRATION_WINDOW_RECORDS,
} from "../../api/fission-compat.ts";
import { UserError } from "../../base/errors.ts";
import { MINUTE, poll, SECOND } from "../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import {
  Autoscalers,
  ConfigMaps,
  Deployments,
  LimitRanges,
  NetworkPolicies,
  Pods,
  ResourceQuotas,
  RoleBindings,
  Services,
} from "../../kube/kinds.ts";
import { isDeleting, refOf, selector, type Kind, type Stored } from "../../kube/objects.ts";
import { EXPOSED_LABELS, isInherited } from "../../router/ingress/desired.ts";
import { HttpRoutes, Ingresses } from "../../router/ingress/kinds.ts";
import { listWorkloads } from "../fission-workloads.ts";
import { listAll, type Installation } from "../discover.ts";
import { listKept, unmark } from "./retain.ts";
import { setPrecautions } from "./patch-fission.ts";

export interface Site {
  kube: KubeClient;
  controlPlane: string;
}

/** Waits until no pod of ours can act for it. */
export async function stopComponent(site: Site, name: Component): Promise<void> {
  const ref = { namespace: site.controlPlane, name };
  await site.kube.patch(Deployments, ref, { spec: { replicas: 0 } }).catch(ignoreStatus(404));
  if (!(await hasNoLeaderWithin(site, name, 3 * MINUTE)))
    throw new UserError(`Our ${name} still runs after three minutes. Delete its pods, and run this again.`);
}

/**
 * Replaces our executor with one that never leads. That one lends serving pods to Fission's router, which can be ready
 * before Fission's executor. The next Helm upgrade, to either chart, overwrites the command.
 */
export async function makeExecutorStandby(site: Site): Promise<void> {
  const deployment = await site.kube.get(Deployments, { namespace: site.controlPlane, name: "executor" });
  const command = deployment?.spec?.template.spec?.containers[0]?.command;
  if (!deployment || command?.[1] !== "serve") return stopComponent(site, "executor");
  if (!command.includes(STANDBY_FLAG)) command.push(STANDBY_FLAG);
  await site.kube.patch(Deployments, refOf(deployment), { spec: { template: deployment.spec?.template } });
  // The reason for the rollback may be that no pod of ours gets ready.
  if (!(await hasNoLeaderWithin(site, "executor", MINUTE))) await stopComponent(site, "executor");
}

async function hasNoLeaderWithin(
  { kube, controlPlane: namespace }: Site,
  name: Component,
  timeoutMs: number,
) {
  const labelSelector = selector({ [Label.component]: name, [Label.name]: "cladding" });
  const mayLead = (pod: Pod) =>
    mayBeRunning(pod) && !pod.spec?.containers[0]?.command?.includes(STANDBY_FLAG);
  const hasNone = async () => !(await listAll(kube, Pods, { namespace, labelSelector })).some(mayLead);
  return poll(hasNone, { timeoutMs, everyMs: SECOND / 2 });
}

/** The tenant controller may have been stopped while a Service selected our pods alone. */
export async function widenServices({ kube, controlPlane: namespace }: Site): Promise<void> {
  const patch = { spec: { selector: { [Label.name]: null } } };
  for (const name of ["router", "router-internal", STORAGE_SERVICE])
    await kube.patch(Services, { namespace, name }, patch).catch(ignoreStatus(404));
}

/** Fission's executor would take our waiting pods for its own, and sign for them with a key that they refuse. */
export async function removePoolsAndBuilders(kube: KubeClient): Promise<number> {
  const ours = (await listWorkloads(kube, await namespacesWithPods(kube))).deployments.filter(
    (each) =>
      !isFissionDeployment(each) &&
      ["poolmgr", "builder"].includes(each.metadata.labels?.[Label.executorType] ?? ""),
  );
  await removeAll(kube, Deployments, ours);
  return ours.length;
}

/** Fission takes up only those that are pending. */
export async function requeueBuilds(kube: KubeClient): Promise<void> {
  for (const pkg of await listAll(kube, Packages)) {
    if (pkg.status?.buildstatus === "running")
      await kube.patch(
        Packages,
        refOf(pkg),
        { status: { buildstatus: "pending" } },
        { subresource: "status" },
      );
  }
}

/** Whether the cluster has anything of a takeover, even of one that failed in its hooks. */
export async function hasTraces(site: Site): Promise<boolean> {
  return (await ledgerEntries(site, TAKEOVER_RECORDS.name)).length + (await listKept(site.kube)).length > 0;
}

/** Removes what is ours once Fission is in charge again. Gives the number of function pods and Deployments among it. */
export async function clearAway(site: Site, fission: Installation): Promise<number> {
  const { kube, controlPlane: namespace } = site;
  await awaitFission(site);

  const removed = await removeFunctionPods(kube);
  const labelled = await listAll(kube, Packages, { labelSelector: Label.lastLoadedOf, metadataOnly: true });
  await removeAll(kube, Packages, labelled.filter(isLastLoaded));
  for (const kind of [Ingresses, HttpRoutes] as Kind[]) {
    const exposed = await listAll(kube, kind, { namespace, labelSelector: selector(EXPOSED_LABELS) });
    await removeAll(
      kube,
      kind,
      exposed.filter((each) => !isInherited(each)),
    );
  }
  for (const kind of [RoleBindings, NetworkPolicies, ResourceQuotas, LimitRanges] as Kind[])
    await removeAll(kube, kind, await listAll(kube, kind, { labelSelector: selector(PROVISIONED_LABELS) }));

  // The FissionTenants stay, since their accounts may go with them. In static mode nobody would take the finalizer off.
  for (const tenant of fission.mode === "static" ? await listAll(kube, FissionTenants) : []) {
    const { resourceVersion, finalizers = [] } = tenant.metadata;
    const metadata = { resourceVersion, finalizers: finalizers.filter((name) => name !== TENANT_FINALIZER) };
    await kube.patch(FissionTenants, refOf(tenant), { metadata });
  }
  await setPrecautions(kube, namespace, false);
  await unmark(kube, await listKept(kube));
  for (const topic of [MIGRATION_WINDOW_RECORDS, TAKEOVER_RECORDS])
    await removeAll(kube, ConfigMaps, await ledgerEntries(site, topic.name));
  return removed;
}

/** Removes our Deployments and specialized pods, and gives their number. */
export async function removeFunctionPods(kube: KubeClient): Promise<number> {
  const { deployments, pods } = await listWorkloads(kube, await namespacesWithPods(kube));
  const ours = deployments.filter((each) => !isFissionDeployment(each));
  // A Deployment's Service and autoscaler have its name, and go first so that a second run can find them.
  for (const kind of [Services, Autoscalers] as Kind[]) {
    for (const deployment of ours) {
      const found = await kube.get(kind, refOf(deployment));
      // Without our annotation it is the tenant's own.
      if (found?.metadata.annotations?.[Annotation.specDigest]) await removeAll(kube, kind, [found]);
    }
  }
  await removeAll(kube, Deployments, ours);
  const claimed = pods.filter(
    (pod) => !isFissionPod(pod) && pod.metadata.labels?.[Label.managed] === "false",
  );
  await removeAll(kube, Pods, claimed);
  return ours.length + claimed.length;
}

/** Until then, our routers may need our pods. */
async function awaitFission({ kube, controlPlane: namespace }: Site): Promise<void> {
  const isBack = async () => {
    const pods = await listAll(kube, Pods, { namespace, labelSelector: Label.component });
    const isOurs = ({ metadata }: Stored) => metadata.labels?.[Label.name] === "cladding";
    const serves = (name: string) =>
      pods.some(
        (pod) => pod.metadata.labels?.[Label.component] === name && isFissionComponent(pod) && isReady(pod),
      );
    return ["router", "executor"].every(serves) && !pods.some((pod) => isOurs(pod) && !isDeleting(pod));
  };
  if (!(await poll(isBack, { timeoutMs: 3 * MINUTE, everyMs: SECOND })))
    throw new UserError(
      `Fission's pods have not replaced ours yet. See "kubectl get pods -n ${namespace}", and run this again.`,
    );
}

/** By our bindings, since Fission's CRD drops what a FissionTenant's status says of them. */
async function namespacesWithPods(kube: KubeClient): Promise<string[]> {
  const bindings = await listAll(kube, RoleBindings, {
    labelSelector: selector(PROVISIONED_LABELS),
    metadataOnly: true,
  });
  return [...new Set(bindings.map((binding) => refOf(binding).namespace))];
}

function ledgerEntries({ kube, controlPlane: namespace }: Site, topic: string): Promise<Stored[]> {
  return listAll(kube, ConfigMaps, { namespace, labelSelector: selector({ [Label.ledger]: topic }) });
}

async function removeAll(kube: KubeClient, kind: Kind, objects: Stored[]): Promise<void> {
  for (const object of objects) await kube.delete(kind, refOf(object), { uid: object.metadata.uid });
}
