/** Which of Fission's pods and Deployments we use as they are, and which pods anyone has asked us to replace. */
import type { Deployment } from "kubernetes-types/apps/v1.js";
import { executorTypeOf, limitsOf } from "../../api/defaults.ts";
import { executorOf, isRoutable, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { Functions, type Environment, type Fn } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { FUNCTION_FINALIZER, isFissionDeployment, isFissionPod } from "../../api/fission-compat.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { Deployments } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { deploymentRef } from "../deployment/desired.ts";
import type { Inventory } from "../cache/informers.ts";
import type { AnyPlan } from "../function/resolve.ts";
import { environmentRevision } from "../pool/desired.ts";

/** On the pods of the pools that Fission keeps for one OCI package each. */
const ONE_PACKAGE_LABEL = "ociImageHash";

/** Whether a pod or a Deployment is to be replaced, however up to date its function may be. */
export function mustGo(object: Stored, isFissions: boolean, inventory: Inventory): boolean {
  const tenant = inventory.tenants.tenantOf(namespaceOf(object));
  return isAskedToGo(object) || (isFissions && !inventory.fission.migrationWindowOf(tenant));
}

export function isAskedToGo(object: Stored | undefined): boolean {
  return object?.metadata.annotations?.[Annotation.replace] !== undefined;
}

/** What a pod that Fission has specialized holds, until that has been written on it. A `onceOnly` one has been used. */
export function inheritedRevision({ metadata: { labels } }: FunctionPod, { fn, revision }: AnyPlan): string {
  const isCurrent =
    labels?.[Label.functionUid] === fn.metadata.uid &&
    labels[Label.functionGeneration] === String(fn.metadata.generation) &&
    !limitsOf(fn).onceOnly;
  return isCurrent ? revision : "earlier";
}

/** Fission's waiting pods that a function can be loaded into. Those of an `infinite` pool may hold one already. */
export function inheritedWarmPods(
  env: Stored<Environment>,
  pods: FunctionPod[],
  inventory: Inventory,
): FunctionPod[] {
  const pools = inventory.poolsOf(refOf(env)).filter(isFissionDeployment);
  const isUsable =
    pools.length > 0 &&
    env.spec.allowedFunctionsPerContainer !== "infinite" &&
    pools.every((pool) => holds(pool, environmentRevision(env)) && !mustGo(pool, true, inventory));
  if (!isUsable) return [];
  return pods.filter(
    (pod) => isFissionPod(pod) && stateOf(pod) === "warm" && !pod.metadata.labels?.[ONE_PACKAGE_LABEL],
  );
}

/** Fission's Deployment of a function, for as long as it stands in for ours: it serves, and nothing has changed. */
export function adoptedDeployment(plan: AnyPlan, inventory: Inventory): Stored<Deployment> | undefined {
  const { fn } = plan;
  const target = inventory.tenants.get(namespaceOf(fn))?.functionNamespace ?? "";
  const isOwn = (object: Stored) =>
    namespaceOf(object) === target &&
    executorOf(object) === executorTypeOf(fn) &&
    object.metadata.labels?.[Label.functionUid] === fn.metadata.uid;
  const found = inventory.deploymentsOf(refOf(fn)).find((each) => isFissionDeployment(each) && isOwn(each));
  if (!found || isDeleting(found) || mustGo(found, true, inventory)) return undefined;
  if (!holds(found, askedOf(plan)) || inventory.deployments.get(deploymentRef(fn, target))) return undefined;
  return inventory.podsOfFunction(refOf(fn)).some((pod) => isOwn(pod) && isRoutable(pod)) ? found : undefined;
}

/** With the generation, because we leave Fission's autoscaler as it is, and so cannot follow a change of scale. */
export function askedOf({ fn, revision }: AnyPlan): string {
  return `${revision}/${String(fn.metadata.generation)}`;
}

/** Records what a Deployment of Fission's stands for, so that a later change shows. Its template is never touched. */
export async function adopt(
  { kube, inventory }: { kube: KubeClient; inventory: Inventory },
  deployment: Stored<Deployment>,
  revision: string,
  signal: AbortSignal,
): Promise<Stored<Deployment>> {
  const { annotations, resourceVersion } = deployment.metadata;
  if (annotations?.[Annotation.adopted]) return deployment;
  const metadata = { resourceVersion, annotations: { [Annotation.adopted]: revision } };
  const adopted = await kube.patch(Deployments, refOf(deployment), { metadata }, { signal });
  inventory.deployments.updateFromWrite(adopted);
  return adopted;
}

/** Fission has kept it up to date until now, so one that we have not seen yet holds what is asked. */
function holds({ metadata }: Stored<Deployment>, revision: string): boolean {
  return (metadata.annotations?.[Annotation.adopted] ?? revision) === revision;
}

/** Fission names pools and builders after an Environment's resourceVersion, so a rollback needs that unchanged. */
export function isHeldBack(env: Stored<Environment>, inventory: Inventory): boolean {
  const window = inventory.fission.migrationWindowOf(namespaceOf(env));
  if (!window) return false;
  return (
    Date.parse(env.metadata.creationTimestamp ?? "") <= Date.parse(window.openedAt) ||
    inventory.podsOfEnvironment(refOf(env)).some(isFissionPod)
  );
}

export function awaitsCleanup(fn: Stored<Fn>): boolean {
  return isDeleting(fn) && (fn.metadata.finalizers?.includes(FUNCTION_FINALIZER) ?? false);
}

/**
 * Call it once the Function's Deployments have been seen to. It comes off a Function that stays, too: we find what a
 * deleted one has left by its labels, and once our rights in a namespace have gone, nobody could take it off.
 */
export async function releaseFinalizer(
  kube: KubeClient,
  fn: Stored<Fn>,
  signal: AbortSignal,
): Promise<boolean> {
  const { finalizers = [], resourceVersion } = fn.metadata;
  if (!finalizers.includes(FUNCTION_FINALIZER)) return false;
  const metadata = { resourceVersion, finalizers: finalizers.filter((name) => name !== FUNCTION_FINALIZER) };
  await kube.patch(Functions, refOf(fn), { metadata }, { signal }).catch(ignoreStatus(404));
  return true;
}
