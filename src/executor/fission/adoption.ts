/**
 * Decides which of Fission's pods and Deployments the executor uses as they are, and which it must replace.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { executorTypeOf, limitsOf } from "../../api/defaults.ts";
import { executorOf, isRoutable, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { Functions, type Environment, type Fn } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { FUNCTION_FINALIZER, isFissionDeployment, isFissionPod } from "../../api/fission-compat.ts";
import type { WriteContext } from "../../kube/children.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { Deployments } from "../../kube/kinds.ts";
import { hasFinalizer, setFinalizer } from "../../kube/metadata.ts";
import { isDeleting, namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import { deploymentRef } from "../deployment/desired.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import type { ResolvedFunction } from "../function/types.ts";
import { environmentRevision } from "../pool/desired.ts";

/** This label marks the pods of the pools that Fission keeps for a single OCI package. */
const ONE_PACKAGE_LABEL = "ociImageHash";

/**
 * Returns whether a pod or a Deployment must be replaced even if it is up to date. One that Fission created
 * must be replaced once the tenant's migration window has closed.
 */
export function needsReplacement(object: Stored, managedByFission: boolean, caches: ExecutorCaches): boolean {
  const tenant = caches.tenants.tenantOf(namespaceOf(object));
  return hasReplaceAnnotation(object) || (managedByFission && !caches.fission.migrationWindowOf(tenant));
}

export function hasReplaceAnnotation(object: Stored | undefined): boolean {
  return object?.metadata.annotations?.[Annotation.replace] !== undefined;
}

/**
 * Returns the revision in a pod that Fission has specialized and Cladding has not yet annotated. A `onceOnly`
 * pod is always outdated, because it has served its request.
 */
export function fissionPodRevision(
  { metadata: { labels } }: FunctionPod,
  { fn, revision }: ResolvedFunction,
): string {
  const isCurrent =
    labels?.[Label.functionUid] === fn.metadata.uid &&
    labels[Label.functionGeneration] === String(fn.metadata.generation) &&
    !limitsOf(fn).onceOnly;
  return isCurrent ? revision : "earlier";
}

/**
 * Returns Fission's warm pods that a function can be loaded into. Those of an `infinite` pool may hold a
 * function already.
 */
export function fissionWarmPods(
  env: Stored<Environment>,
  pods: FunctionPod[],
  caches: ExecutorCaches,
): FunctionPod[] {
  const pools = caches.poolsOf(refOf(env)).filter(isFissionDeployment);
  const isUsable =
    pools.length > 0 &&
    env.spec.allowedFunctionsPerContainer !== "infinite" &&
    pools.every(
      (pool) => isAdoptedAt(pool, environmentRevision(env)) && !needsReplacement(pool, true, caches),
    );
  if (!isUsable) return [];
  return pods.filter(
    (pod) => isFissionPod(pod) && stateOf(pod) === "warm" && !pod.metadata.labels?.[ONE_PACKAGE_LABEL],
  );
}

/**
 * Returns Fission's Deployment of a function, for as long as that serves and the Function has not changed.
 */
export function adoptedDeployment(
  resolved: ResolvedFunction,
  caches: ExecutorCaches,
): Stored<Deployment> | undefined {
  const { fn } = resolved;
  const namespace = caches.workloadNamespaceOf(fn);
  const isOwn = (object: Stored) =>
    namespaceOf(object) === namespace &&
    executorOf(object) === executorTypeOf(fn) &&
    object.metadata.labels?.[Label.functionUid] === fn.metadata.uid;
  const found = caches.deploymentsOf(refOf(fn)).find((each) => isFissionDeployment(each) && isOwn(each));
  if (!found || isDeleting(found) || needsReplacement(found, true, caches)) return undefined;
  if (!isAdoptedAt(found, specRevision(resolved)) || caches.deployments.get(deploymentRef(fn, namespace)))
    return undefined;
  return caches.podsOfFunction(refOf(fn)).some((pod) => isOwn(pod) && isRoutable(pod)) ? found : undefined;
}

/**
 * Returns the revision with the generation. Fission's autoscaler is left as it is, so a change of scale needs
 * a new Deployment too.
 */
export function specRevision({ fn, revision }: ResolvedFunction): string {
  return `${revision}/${String(fn.metadata.generation)}`;
}

/**
 * Records the revision on a Deployment of Fission's, so that a later change can be detected. The pod template
 * is never changed.
 */
export async function adopt(
  { kube, signal }: WriteContext,
  caches: ExecutorCaches,
  deployment: Stored<Deployment>,
  revision: string,
): Promise<Stored<Deployment>> {
  const { annotations, resourceVersion } = deployment.metadata;
  if (annotations?.[Annotation.adopted]) return deployment;
  const metadata = { resourceVersion, annotations: { [Annotation.adopted]: revision } };
  const adopted = await kube.patch(Deployments, refOf(deployment), { metadata }, { signal });
  caches.deployments.updateFromWrite(adopted);
  return adopted;
}

/**
 * A Deployment that has not been adopted yet counts as up to date, because Fission has maintained it until
 * now.
 */
function isAdoptedAt({ metadata }: Stored<Deployment>, revision: string): boolean {
  return (metadata.annotations?.[Annotation.adopted] ?? revision) === revision;
}

/**
 * Returns whether the Environment's status must not be written. Fission names pools and builders after the
 * Environment's resourceVersion, so a rollback needs that unchanged.
 */
export function isStatusFrozen(env: Stored<Environment>, caches: ExecutorCaches): boolean {
  const migrationWindow = caches.fission.migrationWindowOf(namespaceOf(env));
  if (!migrationWindow) return false;
  return (
    Date.parse(env.metadata.creationTimestamp ?? "") <= Date.parse(migrationWindow.openedAt) ||
    caches.podsOfEnvironment(refOf(env)).some(isFissionPod)
  );
}

export function isFinalizing(fn: Stored<Fn>): boolean {
  return isDeleting(fn) && hasFinalizer(fn, FUNCTION_FINALIZER);
}

/**
 * Removes Fission's finalizer, and returns whether the Function had it. Call this after the Function's
 * Deployments have been reconciled. It also applies to a Function that is not being deleted: Cladding finds a
 * deleted Function's objects by their labels, and could not remove the finalizer once its RoleBindings in the
 * namespace were gone.
 */
export async function removeFissionFinalizer(
  kube: KubeClient,
  fn: Stored<Fn>,
  signal: AbortSignal,
): Promise<boolean> {
  if (!hasFinalizer(fn, FUNCTION_FINALIZER)) return false;
  await setFinalizer({ kube, kind: Functions, signal }, fn, FUNCTION_FINALIZER, false).catch(
    ignoreStatus(404),
  );
  return true;
}
