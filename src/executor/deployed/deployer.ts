import type { Deployment } from "kubernetes-types/apps/v1.js";
import { executorTypeOf, limitsOf } from "../../api/defaults.ts";
import { executorOf, isDeployed, isRoutable, type FunctionPod } from "../../api/function-pods.ts";
import { Annotation } from "../../api/names.ts";
import type { PodSettings } from "../../api/pods/fetcher.ts";
import { isUpToDate } from "../../api/pods/trouble.ts";
import { Lanes } from "../../base/lanes.ts";
import { poll, SECOND } from "../../base/time.ts";
import { hasStatus, isMalformedApply, type KubeClient } from "../../kube/client.ts";
import { stalled, type Verdict } from "../../kube/conditions.ts";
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
import { replicasOf, type Inventory } from "../inventory.ts";
import { Orphans } from "../orphans.ts";
import type { AnyPlan } from "../plan.ts";
import type { Situation } from "../situation.ts";
import type { Usage } from "../usage.ts";
import {
  deploymentRef,
  desiredAutoscaler,
  desiredDeployment,
  desiredService,
  revisionOf,
} from "./desired.ts";
import { scaleOf } from "./scale.ts";

export interface DeployerOptions {
  kube: KubeClient;
  inventory: Inventory;
  usage: Usage;
  settings: PodSettings;
  isWanted: (fn: Ref) => boolean;
}

export interface Outcome {
  refusal?: Verdict;
  againInMs?: number;
}

/** What refused an object may be a quota or a policy, whose change we would not see. */
const RECHECK_MS = 15 * SECOND;

export const DEPLOYMENT_REFUSED = "DeploymentRefused";

class Refused extends Error {
  readonly verdict: Verdict;

  constructor({ kind }: Manifest, cause: Error) {
    super(cause.message);
    this.verdict = stalled(`${kind}Refused`, `Kubernetes refuses the function's ${kind}: ${cause.message}`);
  }
}

/** Keeps the objects of `newdeploy` and `container` functions, and removes those that a function has outgrown. */
export class Deployer {
  readonly #options: DeployerOptions;
  readonly #orphans = new Orphans();
  /** The functions of a tenant with a budget take turns, since each must see what the last one took. */
  readonly #lanes = new Lanes();

  constructor(options: DeployerOptions) {
    this.#options = options;
  }

  async sync(ref: Ref, situation: Situation, signal: AbortSignal): Promise<Outcome> {
    const { inventory } = this.#options;
    const [tenant, fn] = [inventory.tenants.get(ref.namespace), inventory.functions.get(ref)];
    if (!tenant || !inventory.knows(ref.namespace)) return this.#forget(ref);
    const deployments = inventory.deploymentsOf(ref);
    // Restored without their ReplicaSet. They load the function and serve, but no rollout would ever replace them.
    const strays = inventory
      .podsOfFunction(ref)
      .filter((pod) => isDeployed(pod) && !pod.metadata.ownerReferences?.length);

    const isActive = tenant.phase === "active";
    const againInMs = isActive && !fn ? this.#orphans.patienceWith(ref, [...deployments, ...strays]) : 0;
    if (againInMs > 0) return { againInMs };
    if (!isActive || !fn) return this.#remove(deployments, strays, signal).then(() => this.#forget(ref));
    this.#orphans.sawOwner(ref);
    // What runs goes on running: a missing dependency may be one that a restore has yet to bring.
    const { plan } = situation;
    if (!plan || isDeleting(fn)) return {};

    const own = executorTypeOf(fn) === "poolmgr" ? undefined : deploymentRef(fn, tenant.functionNamespace);
    await this.#removeReplaced(ref, { own, strays }, situation, signal);
    if (!own) return {};

    try {
      const deploy = () => this.#deploy(own, plan, situation, signal);
      return await (tenant.budget.functionPods ? this.#lanes.run(ref.namespace, deploy) : deploy());
    } catch (error) {
      if (error instanceof Refused) return { refusal: error.verdict, againInMs: RECHECK_MS };
      throw error;
    }
  }

  /** New before old. */
  #removeReplaced(
    fn: Ref,
    { own, strays }: { own: Ref | undefined; strays: FunctionPod[] },
    { serving, outdated }: Situation,
    signal: AbortSignal,
  ): Promise<void> {
    const { inventory } = this.#options;
    const current = own && inventory.deployments.get(own);
    const isReplaced = serving.some((pod) => !outdated.includes(pod) && !strays.includes(pod));
    return this.#remove(
      inventory
        .deploymentsOf(fn)
        .filter((each) => each !== current && (isReplaced || !this.#serves(each, fn))),
      isReplaced || current?.spec?.replicas === 0 ? strays : [],
      signal,
    );
  }

  async #deploy(own: Ref, plan: AnyPlan, situation: Situation, signal: AbortSignal): Promise<Outcome> {
    const { inventory, usage, isWanted } = this.#options;
    const { fn } = plan;
    const current = inventory.deployments.get(own);

    // One with no ready pod stays, so that its condition goes on saying why. So does a version that nothing replaces.
    const isSettled = situation.serving.length > 0 && situation.outdated.length === 0;
    const idleInMs = isSettled ? usage.idleInMs(situation.serving, limitsOf(fn).idleTimeoutMs) : Infinity;
    const scale = scaleOf(fn, {
      // A new Deployment takes over from those that are on their way out.
      replicas: replicasOf(current ? [current] : inventory.deploymentsOf(refOf(fn))),
      isWanted: !current || isWanted(refOf(fn)),
      isIdle: idleInMs <= 0,
      ...this.#budgetFor(refOf(fn)),
    });
    const isServed = situation.serving.length > situation.outdated.length;
    const deployment = await this.#write(own, plan, { replicas: scale.replicas, isServed }, signal);

    const companions = await Promise.allSettled([
      this.#ensure(inventory.services, desiredService(deployment), signal),
      this.#ensure(inventory.autoscalers, desiredAutoscaler(fn, deployment, scale), signal),
    ]);
    for (const outcome of companions) if (outcome.status === "rejected") throw outcome.reason;
    return scale.replicas > scale.least && isSettled
      ? { againInMs: idleInMs > 0 ? Math.max(idleInMs, SECOND / 2) : RECHECK_MS }
      : {};
  }

  async #write(
    own: Ref,
    plan: AnyPlan,
    { replicas, isServed }: { replicas: number; isServed: boolean },
    signal: AbortSignal,
  ): Promise<Stored<Deployment>> {
    const { kube, inventory, settings } = this.#options;
    const current = inventory.deployments.get(own);
    const desired = desiredDeployment(plan, own.namespace, current, settings);
    // Conditional, or it could undo a change of the autoscaler's that we have yet to see.
    const resourceVersion = current?.metadata.resourceVersion;

    // A template that differs only by what is ours waits until no pod serves: our upgrades restart none.
    if (
      current &&
      (isUpToDate(current, desired) || (isServed && essenceOf(current) === essenceOf(desired)))
    ) {
      if (replicas === current.spec?.replicas) return current;
      const scaled = await kube.patch(
        Deployments,
        own,
        { metadata: { resourceVersion }, spec: { replicas } },
        { signal },
      );
      inventory.deployments.refresh(scaled);
      return scaled;
    }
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

  #budgetFor(fn: Ref): { share: number; pooled: number } {
    const { inventory } = this.#options;
    const budget = inventory.tenants.get(fn.namespace)?.budget.functionPods;
    if (budget === undefined) return { share: Infinity, pooled: 0 };
    const others = inventory.replicasIn(fn.namespace) - replicasOf(inventory.deploymentsOf(fn));
    // Its own pods from a pool are about to be replaced.
    const pooled = inventory
      .podsTakenBy(fn.namespace)
      .filter((pod) => !inventory.podsOfFunction(fn).includes(pod));
    return { share: budget - others, pooled: pooled.length };
  }

  #serves(deployment: Stored<Deployment>, fn: Ref): boolean {
    return this.#options.inventory
      .podsOfFunction(fn)
      .some(
        (pod) =>
          isRoutable(pod) &&
          executorOf(pod) === executorOf(deployment) &&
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
      const applied = await this.#options.kube.apply(desired, { signal });
      cache.refresh(applied);
      return applied;
    } catch (error) {
      throw isMalformedApply(error) || hasStatus(error, 400, 403, 422) ? new Refused(desired, error) : error;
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
