/** Implements `clad upgrade cycle`: finds outdated pods and Deployments, and asks the executor to replace them. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import { environmentOf, functionsIn, functionOf, stateOf } from "../../api/function-pods.ts";
import { Environments, Functions } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { poll, SECOND } from "../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { findCondition, type HasConditions } from "../../kube/conditions.ts";
import { Deployments, Pods } from "../../kube/kinds.ts";
import { isDeleting, refOf, type Kind, type Stored } from "../../kube/objects.ts";
import { isLive } from "../fission-workloads.ts";
import { describeObject } from "../objects.ts";
import {
  readFetcherSettings,
  isOutdated,
  outdatedAmong,
  replaceableAmong,
  type FetcherSettings,
} from "../outdated-workloads.ts";
import { forEachTenant, type TakeoverState } from "../state.ts";

/** A serving pod or a function's Deployment that is to be replaced. */
export interface CycleTarget {
  tenant: string;
  kind: Kind;
  object: Stored;
  /** The name of its function. Absent for a pod that several functions share. */
  fn: string | undefined;
  isReplaced(): Promise<boolean>;
}

/** Returns the outdated workloads of these tenants. With `all`, it also returns those that look current. */
export async function findCycleTargets(
  state: TakeoverState,
  tenants: string[],
  all: boolean,
): Promise<CycleTarget[]> {
  const { kube, controlPlane } = state;
  const fetcher = await readFetcherSettings(kube, controlPlane);
  const targets = await forEachTenant(tenants, async (tenant) => {
    const workloads = await state.workloadsOf(tenant);
    const { pods, deployments } = all ? replaceableAmong(workloads) : outdatedAmong(workloads, fetcher);
    return [
      ...pods.map((pod) => podTarget(kube, tenant, pod)),
      ...deployments.map((deployment) => deploymentTarget(kube, tenant, deployment, fetcher)),
    ];
  });
  return targets.flat();
}

/** Asks the executor to replace the target, and returns whether it did so within the timeout. */
export async function replaceTarget(
  kube: KubeClient,
  target: CycleTarget,
  timeoutMs: number,
): Promise<boolean> {
  const { kind, object } = target;
  const metadata = {
    uid: object.metadata.uid,
    annotations: { [Annotation.replace]: new Date().toISOString() },
  };
  const annotated = await kube.patch(kind, refOf(object), { metadata }).catch(ignoreStatus(404, 409));
  return !annotated || Boolean(await poll(() => target.isReplaced(), { timeoutMs, everyMs: SECOND / 4 }));
}

function podTarget(kube: KubeClient, tenant: string, object: Stored<Pod>): CycleTarget {
  const [fn, ...others] = functionsIn(object);
  return {
    tenant,
    kind: Pods,
    object,
    fn: others.length === 0 ? fn?.name : undefined,
    async isReplaced() {
      const pod = await kube.get(Pods, refOf(object));
      return pod?.metadata.uid !== object.metadata.uid || !isLive(pod) || stateOf(pod) === "draining";
    },
  };
}

function deploymentTarget(
  kube: KubeClient,
  tenant: string,
  object: Stored<Deployment>,
  fetcher: FetcherSettings,
): CycleTarget {
  return {
    tenant,
    kind: Deployments,
    object,
    fn: functionOf(object)?.name,
    async isReplaced() {
      const deployment = await kube.get(Deployments, refOf(object));
      if (deployment?.metadata.uid !== object.metadata.uid || isDeleting(deployment)) return true;
      const isRequested = deployment.metadata.annotations?.[Annotation.replace] !== undefined;
      return !isRequested && !isOutdated(deployment, fetcher) && hasRolledOut(deployment);
    },
  };
}

function hasRolledOut({ metadata, spec, status = {} }: Stored<Deployment>): boolean {
  const { observedGeneration, replicas = 0, updatedReplicas = 0, availableReplicas = 0 } = status;
  return (
    observedGeneration === metadata.generation &&
    replicas === updatedReplicas &&
    availableReplicas >= (spec?.replicas ?? 1)
  );
}

export function describeTarget({ kind, object, fn }: CycleTarget): string {
  return `${describeObject(kind.kind, object)}${fn ? ` of function ${fn}` : ""}`;
}

/** Returns why a target was not replaced: the Ready message of its Function or Environment, or where to look. */
export async function explainFailure(
  kube: KubeClient,
  { tenant: namespace, object, fn }: CycleTarget,
): Promise<string> {
  const owners: [Kind<HasConditions>, string | undefined][] = [
    [Functions, fn],
    [Environments, environmentOf(object)?.name],
  ];
  for (const [kind, name] of owners) {
    const ready = findCondition(name ? await kube.get(kind, { namespace, name }) : undefined, "Ready");
    if (ready && ready.status !== "True") return `${kind.kind} ${name ?? ""}: ${ready.message}`;
  }
  return fn ? `See "clad fn describe -n ${namespace} --name ${fn}".` : "See the executor's log.";
}
