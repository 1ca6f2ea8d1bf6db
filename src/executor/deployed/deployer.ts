import type { Deployment } from "kubernetes-types/apps/v1.js";
import { executorTypeOf, limitsOf } from "../../api/defaults.ts";
import { executorOf, isRoutable } from "../../api/function-pods.ts";
import { Annotation } from "../../api/names.ts";
import type { PodSettings } from "../../api/pods/fetcher.ts";
import { isUpToDate } from "../../api/pods/trouble.ts";
import { SECOND } from "../../base/time.ts";
import { hasStatus, isMalformedApply, type KubeClient } from "../../kube/client.ts";
import { stalled, type Verdict } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { Deployments, type Manifest } from "../../kube/kinds.ts";
import {
  isDeleting,
  keyOf,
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
const AFTER_REFUSAL_MS = 15 * SECOND;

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

  constructor(options: DeployerOptions) {
    this.#options = options;
  }

  async sync(ref: Ref, situation: Situation, signal: AbortSignal): Promise<Outcome> {
    const { inventory } = this.#options;
    const [tenant, fn] = [inventory.tenants.get(ref.namespace), inventory.functions.get(ref)];
    if (!tenant || !inventory.knows(ref.namespace)) return this.#forget(ref);
    const deployments = inventory.deploymentsOf(ref);

    const againInMs = tenant.phase === "active" && !fn ? this.#orphans.patienceWith(ref, deployments) : 0;
    if (againInMs > 0) return { againInMs };
    if (tenant.phase !== "active" || !fn)
      return this.#remove(deployments, signal).then(() => this.#forget(ref));
    this.#orphans.sawOwner(ref);
    // What runs goes on running: a missing dependency may be one that a restore has yet to bring.
    if (!situation.plan || isDeleting(fn)) return {};

    const own = executorTypeOf(fn) === "poolmgr" ? undefined : deploymentRef(fn, tenant.functionNamespace);
    const others = deployments.filter((each) => !own || keyOf(refOf(each)) !== keyOf(own));
    const isReplaced = situation.serving.length > situation.outdated.length;
    await this.#remove(
      others.filter((each) => isReplaced || !this.#serves(each, ref)),
      signal,
    );
    if (!own) return {};

    try {
      return await this.#deploy(own, situation.plan, situation, signal);
    } catch (error) {
      if (error instanceof Refused) return { refusal: error.verdict, againInMs: AFTER_REFUSAL_MS };
      throw error;
    }
  }

  async #deploy(own: Ref, plan: AnyPlan, situation: Situation, signal: AbortSignal): Promise<Outcome> {
    const { kube, inventory, usage, settings, isWanted } = this.#options;
    const { fn } = plan;
    const current = inventory.deployments.get(own);
    const desired = desiredDeployment(plan, own.namespace, current, settings);

    // A template that differs only by what is ours waits until no pod serves: our upgrades restart none.
    const mustStay =
      situation.serving.length > situation.outdated.length && essenceOf(current) === essenceOf(desired);
    const deployment =
      current && (isUpToDate(current, desired) || mustStay)
        ? current
        : await this.#apply(inventory.deployments, desired, signal);

    // One with no ready pod stays, so that its condition goes on saying why. So does a version that nothing replaces.
    const isSettled = situation.serving.length > 0 && situation.outdated.length === 0;
    const idleInMs = isSettled ? usage.idleInMs(situation.serving, limitsOf(fn).idleTimeoutMs) : Infinity;
    // Its other Deployments are on their way out, and hand their pods on.
    const predecessors = inventory
      .deploymentsOf(refOf(fn))
      .filter((each) => each.metadata.uid !== deployment.metadata.uid);
    const scale = scaleOf(fn, {
      replicas: current ? replicasOf([deployment]) : replicasOf(predecessors),
      isWanted: !current || isWanted(refOf(fn)),
      isIdle: idleInMs <= 0,
      ...this.#budgetFor(refOf(fn)),
    });
    if (scale.replicas !== deployment.spec?.replicas) {
      const patch = {
        metadata: { resourceVersion: current && deployment.metadata.resourceVersion },
        spec: { replicas: scale.replicas },
      };
      inventory.deployments.refresh(await kube.patch(Deployments, own, patch, { signal }));
    }

    await this.#ensure(inventory.services, desiredService(deployment), signal);
    await this.#ensure(inventory.autoscalers, desiredAutoscaler(fn, deployment, scale), signal);
    return scale.replicas > scale.least && isSettled ? { againInMs: Math.max(idleInMs, SECOND / 2) } : {};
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
  async #remove(deployments: Stored<Deployment>[], signal: AbortSignal): Promise<void> {
    const { kube, inventory } = this.#options;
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
