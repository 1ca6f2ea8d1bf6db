import type { Deployment } from "kubernetes-types/apps/v1.js";
import { executorTypeOf, limitsOf } from "../../api/defaults.ts";
import { executorOf, isDeploymentBacked, isRoutable, type FunctionPod } from "../../api/function-pods.ts";
import { isKeyless } from "../../api/key-rotation.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import type { PodSettings } from "../../api/pods/fetcher.ts";
import { requireOwnName } from "../../api/pods/reserved-names.ts";
import { isUpToDate } from "../../api/pods/status.ts";
import { isFissionDeployment, isFissionPod } from "../../api/fission-compat.ts";
import { poll, SECOND } from "../../base/time.ts";
import { isRejectedByApiServer, type KubeClient } from "../../kube/client.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { Deployments, Pods, type Manifest } from "../../kube/kinds.ts";
import {
  isDeleting,
  namespaceOf,
  refOf,
  type KubeObject,
  type Ref,
  type Stored,
} from "../../kube/objects.ts";
import type { Tenant } from "../../tenancy/tenant-set.ts";
import { adopt, adoptedDeployment, askedOf, awaitsCleanup, isAskedToGo } from "../fission/adoption.ts";
import type { Deadlines } from "../pod/deadlines.ts";
import { unnamedSecretMs } from "../pod/loaded-secrets.ts";
import { replicasOf, type Inventory } from "../cache/informers.ts";
import { Orphans } from "../function/orphan-grace.ts";
import type { AnyPlan } from "../function/resolve.ts";
import type { Situation } from "../function/observe.ts";
import type { Usage } from "../scaling/idle-tracker.ts";
import { ReplicaBudget } from "./replica-budget.ts";
import {
  deploymentRef,
  desiredAutoscaler,
  desiredDeployment,
  desiredService,
  revisionOf,
} from "./desired.ts";
import { failedPodToReplace, toDeploy } from "./fallback.ts";
import { STARTING } from "./status.ts";
import { scaleOf, type Scale } from "./replicas.ts";

export interface DeployerOptions {
  kube: KubeClient;
  inventory: Inventory;
  usage: Usage;
  deadlines: Deadlines;
  settings: PodSettings;
  isWanted: (fn: Ref) => boolean;
}

export interface Outcome {
  refusal?: ConditionState;
  requeueAfterMs?: number;
}

/** What refused an object may be a quota or a policy, whose change we would not see. */
const RECHECK_MS = 15 * SECOND;

export const DEPLOYMENT_REFUSED = "DeploymentRefused";

class Refused extends Error {
  readonly verdict: ConditionState;

  constructor({ kind }: Manifest, cause: Error) {
    super(cause.message);
    this.verdict = stalled(`${kind}Refused`, `Kubernetes refuses the function's ${kind}: ${cause.message}`);
  }
}

/** Keeps the objects of `newdeploy` and `container` functions, and removes those that a function has outgrown. */
export class Deployer {
  readonly #options: DeployerOptions;
  readonly #orphans = new Orphans();
  readonly #budget: ReplicaBudget;

  constructor(options: DeployerOptions) {
    this.#options = options;
    this.#budget = new ReplicaBudget(options.inventory);
  }

  async sync(ref: Ref, found: Situation, signal: AbortSignal): Promise<Outcome> {
    const { inventory } = this.#options;
    const [tenant, fn] = [inventory.tenants.get(ref.namespace), inventory.functions.get(ref)];
    if (!tenant || !inventory.knows(ref.namespace)) return this.#forget(ref);
    const deployments = inventory.deploymentsOf(ref);
    // Restored without their ReplicaSet. They load the function and serve, but no rollout would ever replace them.
    const strays = inventory
      .podsOfFunction(ref)
      .filter((pod) => isDeploymentBacked(pod) && !pod.metadata.ownerReferences?.length);

    const isActive = tenant.phase === "active";
    const requeueAfterMs = isActive && !fn ? this.#orphans.patienceWith(ref, [...deployments, ...strays]) : 0;
    if (requeueAfterMs > 0) return { requeueAfterMs };
    if (!isActive) await this.#options.deadlines.enforce(inventory.podsOfFunction(ref), signal);
    if (!isActive || !fn || awaitsCleanup(fn))
      return this.#remove(deployments, strays, signal).then(() => this.#forget(ref));
    this.#orphans.sawOwner(ref);

    // Only with the Deployment does the ReplicaSet go that would start such pods again.
    const deployed = [...found.serving, ...found.leftover].filter(isDeploymentBacked);
    const leftMs = Math.min(...deployed.map((pod) => unnamedSecretMs(pod, fn)));
    if (leftMs <= 0) return this.#remove(deployments, strays, signal).then(() => ({}));
    const outcome = await this.#follow(fn, { tenant, deployments, strays }, toDeploy(found), signal);
    const retry = found.fallback && failedPodToReplace(fn, found, inventory.podsOfFunction(ref));
    if (retry && retry.inMs <= 0) await this.#remove([], [retry.pod], signal);
    const dueMs = Math.min(leftMs, retry && retry.inMs > 0 ? retry.inMs : Infinity);
    return dueMs < (outcome.requeueAfterMs ?? Infinity) ? { ...outcome, requeueAfterMs: dueMs } : outcome;
  }

  async #follow(
    fn: Stored<Fn>,
    { tenant, deployments, strays }: { tenant: Tenant; deployments: Deployment[]; strays: FunctionPod[] },
    situation: Situation,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { inventory } = this.#options;
    const ref = refOf(fn);
    // What runs goes on running: a missing dependency may be one that a restore has yet to bring.
    const { plan } = situation;
    if (!plan || isDeleting(fn)) return {};

    const own = executorTypeOf(fn) === "poolmgr" ? undefined : deploymentRef(fn, tenant.functionNamespace);
    const adopted = adoptedDeployment(plan, inventory);
    if (!adopted) await this.#removeReplaced(ref, { own, strays }, situation, signal);
    if (!own) return {};

    try {
      return await (adopted
        ? this.#keep(adopted, plan, situation, signal)
        : this.#deploy({ own, before: deployments }, plan, situation, signal));
    } catch (error) {
      if (error instanceof Refused) return { refusal: error.verdict, requeueAfterMs: RECHECK_MS };
      throw error;
    }
  }

  /** New before old. */
  #removeReplaced(
    fn: Ref,
    { own, strays }: { own: Ref | undefined; strays: FunctionPod[] },
    { serving, outdated, obstacle }: Situation,
    signal: AbortSignal,
  ): Promise<void> {
    const { inventory } = this.#options;
    const current = own && inventory.deployments.get(own);
    const fresh = serving.filter((pod) => !outdated.includes(pod) && !strays.includes(pod)).length;
    // Fission's may have many pods under full load, and nobody has asked for a change.
    const needed = (each: Deployment) =>
      isFissionDeployment(each) ? Math.min(current?.spec?.replicas ?? 1, outdated.length) : 1;
    const isOfUse = (each: Stored<Deployment>) => {
      if (this.#serves(each, fn)) return fresh === 0 || fresh < needed(each);
      // One that sleeps holds nothing up, and until ours exists it is the only sign that the function sleeps.
      if (replicasOf([each]) === 0) return Boolean(own) && !current;
      // A pod that has missed a probe may be back before ours is ready, and Fission's router knows of no other.
      return isFissionDeployment(each) && fresh === 0 && obstacle === STARTING;
    };
    return this.#remove(
      inventory.deploymentsOf(fn).filter((each) => each !== current && !isOfUse(each)),
      fresh > 0 || current?.spec?.replicas === 0 ? strays : [],
      signal,
    );
  }

  /** `before` are the function's Deployments as this pass found them. */
  async #deploy(
    { own, before }: { own: Ref; before: Deployment[] },
    plan: AnyPlan,
    situation: Situation,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const { inventory } = this.#options;
    const current = inventory.deployments.get(own);
    // A new Deployment takes over from those that are on their way out. What slept under Fission is not woken.
    const isUnproven = (!current && !before.some(isFissionDeployment)) || Boolean(situation.isToLoad);
    const { scale, outcome } = this.#scaleOf(plan.fn, situation, {
      replicas: replicasOf(current ? [current] : before),
      isUnproven,
    });
    const isServed = situation.serving.length > situation.outdated.length;
    const deployment = await this.#budget.reserving(refOf(plan.fn), scale.replicas, () =>
      this.#write(own, plan, { replicas: scale.replicas, isServed }, signal),
    );

    const companions = await Promise.allSettled([
      this.#ensure(inventory.services, desiredService(deployment), signal),
      this.#ensure(inventory.autoscalers, desiredAutoscaler(plan.fn, deployment, scale), signal),
    ]);
    for (const each of companions) if (each.status === "rejected") throw each.reason;
    return outcome;
  }

  /** Of Fission's Deployment we change the replicas alone. Its Service and its autoscaler stay as they are. */
  async #keep(
    found: Stored<Deployment>,
    plan: AnyPlan,
    situation: Situation,
    signal: AbortSignal,
  ): Promise<Outcome> {
    const adopted = await adopt(this.#options, found, askedOf(plan), signal);
    const demand = { replicas: replicasOf([adopted]), isUnproven: false };
    const { scale, outcome } = this.#scaleOf(plan.fn, situation, demand);
    await this.#budget.reserving(refOf(plan.fn), scale.replicas, () =>
      this.#resize(adopted, scale.replicas, signal),
    );
    return outcome;
  }

  #scaleOf(
    fn: Stored<Fn>,
    { serving, outdated, fallback }: Situation,
    { replicas, isUnproven }: { replicas: number; isUnproven: boolean },
  ): { scale: Scale; outcome: Outcome } {
    const { usage, isWanted } = this.#options;
    // One with no ready pod stays, so that its condition goes on saying why. So does a version that nothing replaces.
    const isSettled = serving.length > 0 && (fallback ?? { outdated }).outdated.length === 0;
    const idleInMs = isSettled ? usage.idleInMs(serving, limitsOf(fn).idleTimeoutMs) : Infinity;
    const { isProvisional, ...budget } = this.#budget.shareOf(refOf(fn));
    const scale = scaleOf(fn, {
      replicas,
      isWanted: isUnproven || isWanted(refOf(fn)),
      isIdle: idleInMs <= 0,
      ...budget,
    });
    if (isProvisional && scale.most >= budget.share - budget.pooled)
      return { scale, outcome: { requeueAfterMs: SECOND } };
    const requeueAfterMs = idleInMs > 0 ? Math.max(idleInMs, SECOND / 2) : RECHECK_MS;
    return { scale, outcome: scale.replicas > scale.least && isSettled ? { requeueAfterMs } : {} };
  }

  async #write(
    own: Ref,
    plan: AnyPlan,
    { replicas, isServed }: { replicas: number; isServed: boolean },
    signal: AbortSignal,
  ): Promise<Stored<Deployment>> {
    const { inventory, settings } = this.#options;
    const current = inventory.deployments.get(own);
    const desired = desiredDeployment(plan, own.namespace, current, settings);

    // A template that differs only by what is ours waits until no pod serves, or someone asks: our upgrades restart none.
    const mayWait = isServed && !isAskedToGo(current) && essenceOf(current) === essenceOf(desired);
    // Storage is about to refuse the pods of one that was made with authentication off.
    const needsKeys = settings.authEnabled && isKeyless(current?.spec?.template ?? {});
    if (current && (isUpToDate(current, desired) || (mayWait && !needsKeys)))
      return this.#resize(current, replicas, signal);

    const resourceVersion = current?.metadata.resourceVersion;
    const spec = desired.spec && { ...desired.spec, replicas };
    const applied = await this.#apply(
      inventory.deployments,
      { ...desired, metadata: { ...desired.metadata, resourceVersion }, spec },
      signal,
    );
    // The next function's share of the budget is worked out from the cache.
    await poll(() => inventory.deployments.get(own), { timeoutMs: 2 * SECOND, everyMs: 5, signal });
    return applied;
  }

  /** It also takes off a request for replacement, which by now has been met. */
  async #resize(
    current: Stored<Deployment>,
    replicas: number,
    signal: AbortSignal,
  ): Promise<Stored<Deployment>> {
    const { kube, inventory } = this.#options;
    if (replicas === current.spec?.replicas && !isAskedToGo(current)) return current;
    // Conditional, or it could undo a change of the autoscaler's that we have yet to see.
    const metadata = {
      resourceVersion: current.metadata.resourceVersion,
      annotations: { [Annotation.replace]: null },
    };
    const resized = await kube.patch(
      Deployments,
      refOf(current),
      { metadata, spec: { replicas } },
      { signal },
    );
    inventory.deployments.updateFromWrite(resized);
    return resized;
  }

  #serves(deployment: Stored<Deployment>, fn: Ref): boolean {
    return this.#options.inventory
      .podsOfFunction(fn)
      .some(
        (pod) =>
          isRoutable(pod) &&
          executorOf(pod) === executorOf(deployment) &&
          isFissionPod(pod) === isFissionDeployment(deployment) &&
          namespaceOf(pod) === namespaceOf(deployment),
      );
  }

  async #ensure<T extends KubeObject>(
    cache: Informer<T>,
    desired: Manifest<T>,
    signal: AbortSignal,
  ): Promise<void> {
    // Its watch opens with the first Deployment, and calls us again once it has listed.
    if (cache.isSynced(namespaceOf(desired)) && !isUpToDate(cache.get(refOf(desired)), desired))
      await this.#apply(cache, desired, signal);
  }

  async #apply<T extends KubeObject>(
    cache: Informer<T>,
    desired: Manifest<T>,
    signal: AbortSignal,
  ): Promise<Stored<T>> {
    try {
      if (!cache.get(refOf(desired))) await requireOwnName(this.#options.kube, desired, signal);
      const applied = await this.#options.kube.apply(desired, { signal });
      cache.updateFromWrite(applied);
      return applied;
    } catch (error) {
      throw isRejectedByApiServer(error) ? new Refused(desired, error) : error;
    }
  }

  /** The Service and the autoscaler are named as their Deployment is. A restore may have left them without an owner. */
  async #remove(deployments: Stored<Deployment>[], pods: FunctionPod[], signal: AbortSignal): Promise<void> {
    const { kube, inventory } = this.#options;
    for (const pod of pods.filter((each) => !isDeleting(each)))
      await kube.delete(Pods, refOf(pod), { uid: pod.metadata.uid, signal });
    for (const deployment of deployments.filter((each) => !isDeleting(each))) {
      const ref = refOf(deployment);
      for (const [kind, cache] of inventory.companions) {
        const companion = cache.get(ref);
        if (companion) await kube.delete(kind, ref, { uid: companion.metadata.uid, signal });
      }
      await kube.delete(Deployments, ref, { uid: deployment.metadata.uid, signal });
    }
  }

  #forget(ref: Ref): Outcome {
    if (!this.#options.inventory.functions.get(ref)) this.#orphans.forget(ref);
    return {};
  }
}

/** What the user asked for, what the namespace demands, and which Function it belongs to. */
function essenceOf(deployment: Deployment | undefined): string {
  const { annotations, ownerReferences } = deployment?.metadata ?? {};
  return [revisionOf(deployment), annotations?.[Annotation.restricted], ownerReferences?.[0]?.uid].join();
}
