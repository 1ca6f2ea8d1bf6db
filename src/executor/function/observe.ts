import { executorTypeOf, hasContent, packageNameOf } from "../../api/defaults.ts";
import {
  executorOf,
  isReady,
  isRoutable,
  isShared,
  isUsed,
  isUnadopted,
  revisionIn,
  stateOf,
  type FunctionPod,
} from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { isFissionPod } from "../../api/fission-compat.ts";
import { notServed, suspended } from "../../api/conditions.ts";
import { messageOf } from "../../base/errors.ts";
import { currentCondition, progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import {
  adoptedDeployment,
  inheritedRevision,
  inheritedWarmPods,
  isHeldBack,
  mustGo,
} from "../fission/adoption.ts";
import { deploymentRef } from "../deployment/desired.ts";
import { deploymentObstacle } from "../deployment/status.ts";
import type { Inventory } from "../cache/informers.ts";
import { fallbackPlan } from "./last-loaded.ts";
import { isLoadFailure, type LoadState } from "./load-tracker.ts";
import { isSharing, planFor, SYNCING, type AnyPlan, type Plan } from "./resolve.ts";
import { environmentRevision, poolRef } from "../pool/desired.ts";
import { poolVerdict, warmPods } from "../pool/status.ts";
import { namingQuota } from "../scaling/resource-quota.ts";

/** Where a Function stands, read from the caches alone. */
export interface Situation extends LoadState {
  serving: FunctionPod[];
  /** Those of `serving` that hold an earlier revision, run where the tenant no longer does, or must go for another reason. */
  outdated: FunctionPod[];
  /** Pods of the executor that the function had before. They serve until its new one has a pod. */
  leftover: FunctionPod[];
  /** Absent when no pod can be started, and `obstacle` then says why. */
  plan?: AnyPlan;
  /** The pods that a pooled function can be loaded into. */
  warm: FunctionPod[];
  obstacle?: ConditionState;
  /** While its own code cannot run: where it stands with the code that last loaded. */
  fallback?: Situation;
}

type Prospects = Pick<Situation, "outdated" | "warm" | "obstacle">;

/** It never throws: it runs on tenants' objects, outside any work queue, in a process that they all share. */
export function situationOf(ref: Ref, inventory: Inventory): Situation {
  const fn = inventory.functions.get(ref);
  const routable = inventory.podsOfFunction(ref).filter((pod) => isRoutable(pod) && !isUsed(pod));
  const isOwn = (pod: FunctionPod) => !fn || executorOf(pod) === executorTypeOf(fn);
  const serving = routable.filter(isOwn);
  const pods = { serving, leftover: routable.filter((pod) => !isOwn(pod)), outdated: [], warm: [] };
  try {
    const plan = planOrObstacle(ref, inventory);
    // Pods that serve go on serving: a missing dependency may be one that a restore has yet to bring. See also `Deadlines`.
    const own: Situation = "reason" in plan ? { ...pods, obstacle: plan } : under(plan, pods, inventory);
    const earlier = fn && earlierPlan(fn, own, inventory);
    const fallback = earlier && under(earlier, pods, inventory);
    return fallback && !inventory.loads.stateOf(earlier).failure ? { ...own, fallback } : own;
  } catch (error) {
    const message = `The Function or its Environment cannot be read (${messageOf(error)}). Simplify their specs.`;
    return { ...pods, obstacle: stalled("Unreadable", message) };
  }
}

function under(plan: AnyPlan, pods: Situation, inventory: Inventory): Situation {
  const { serving } = pods;
  const prospects = isPooled(plan)
    ? inPool(plan, serving, inventory)
    : inDeployment(plan, serving, inventory);
  const obstacle = namingQuota(prospects.obstacle);
  const load: LoadState =
    serving.length > prospects.outdated.length
      ? { isLoaded: true }
      : isLoadFailure(obstacle)
        ? { failure: obstacle }
        : inventory.loads.stateOf(plan);
  return { ...pods, ...prospects, ...load, plan, obstacle };
}

/** What an update can run into before any pod is started. */
const UNUSABLE_UPDATE = ["PackageNotReady", "EnvironmentNotFound", "EnvironmentHasNoPool"];

function isUnusableUpdate(
  fn: Stored<Fn>,
  obstacle: ConditionState | undefined,
  { packages }: Inventory,
): boolean {
  if (obstacle?.reason !== "PackagePending") return UNUSABLE_UPDATE.includes(obstacle?.reason ?? "");
  // Every change of a Package is pending for a moment. Only one that has nothing to run stays so.
  return !hasContent(packages.get({ namespace: namespaceOf(fn), name: packageNameOf(fn) })?.spec.deployment);
}

/** The plan for the code that last loaded, if that differs from the Function's own and has to stand in for it. */
function earlierPlan(fn: Stored<Fn>, own: Situation, inventory: Inventory) {
  const { plan, obstacle, failure, isLoaded, isSlow } = own;
  if (isLoaded) return undefined;
  if (!plan) return isUnusableUpdate(fn, obstacle, inventory) ? fallbackPlan(fn, inventory) : undefined;
  const isCodeAtFault = failure !== undefined || isSlow;
  const earlier = isCodeAtFault || obstacle?.status === "False" ? fallbackPlan(fn, inventory) : undefined;
  // Any other obstacle is in its way too, unless it runs in another Environment.
  const isOfUse = isCodeAtFault || (isPooled(plan) && earlier?.env.metadata.name !== plan.env.metadata.name);
  return isOfUse && earlier?.revision !== plan.revision ? earlier : undefined;
}

/** Remembers what only the present pods show. */
export function noteLoads({ plan, obstacle, isLoaded, fallback }: Situation, inventory: Inventory): void {
  if (plan && isLoaded) inventory.loads.note(plan);
  else if (plan && isLoadFailure(obstacle)) inventory.loads.note(plan, obstacle);
  if (fallback) noteLoads(fallback, inventory);
}

export function isPooled(plan: AnyPlan): plan is Plan {
  return executorTypeOf(plan.fn) === "poolmgr";
}

function inDeployment(plan: AnyPlan, serving: FunctionPod[], inventory: Inventory): Prospects {
  const ref = refOf(plan.fn);
  if (adoptedDeployment(plan, inventory)) return { outdated: [], warm: [] };
  const target = inventory.tenants.get(ref.namespace)?.functionNamespace ?? "";
  const deployment = inventory.deployments.get(deploymentRef(plan.fn, target));
  const isPlaced = (pod: FunctionPod) => namespaceOf(pod) === target;
  return {
    outdated: serving.filter((pod) => revisionIn(pod, plan.fn) !== plan.revision || !isPlaced(pod)),
    warm: [],
    obstacle: deploymentObstacle(plan, deployment, inventory.podsOfFunction(ref).filter(isPlaced)),
  };
}

function inPool(plan: Plan, serving: FunctionPod[], inventory: Inventory): Prospects {
  const { fn, env, revision } = plan;
  // A tenant that moves keeps each old pool until the new one has a pod ready, and so long its old pods will do.
  const target = inventory.tenants.get(namespaceOf(fn))?.functionNamespace ?? "";
  const pools = inventory.poolsOf(refOf(env)).map(namespaceOf);
  const isPlaced = (pod: FunctionPod) => namespaceOf(pod) === target || pools.includes(namespaceOf(pod));
  const isCurrent = (pod: FunctionPod) =>
    (isUnadopted(pod) ? inheritedRevision(pod, plan) : revisionIn(pod, fn)) === revision;
  const mayStay = (pod: FunctionPod) => isPlaced(pod) && !mustGo(pod, isFissionPod(pod), inventory);
  const outdated = serving.filter(
    (pod) => !isCurrent(pod) || !mayStay(pod) || (isShared(pod) && !isSharing(plan)),
  );

  const ofEnvironment = inventory.podsOfEnvironment(refOf(env)).filter(mayStay);
  const hosts = isSharing(plan) ? ofEnvironment.filter((pod) => isHost(pod, environmentRevision(env))) : [];
  if (hosts.length > 0)
    return { outdated, warm: hosts.some(isCurrent) ? [] : hosts.filter(isRoutable).slice(0, 1) };

  // Ours first, so that Fission's die out.
  const warm = [...warmPods(env, ofEnvironment), ...inheritedWarmPods(env, ofEnvironment, inventory)].filter(
    isReady,
  );
  const pool = isHeldBack(env, inventory)
    ? poolVerdict(
        env,
        inventory.deployments.get(poolRef({ namespace: target, name: env.metadata.name })),
        ofEnvironment,
      )
    : currentCondition(env, "Ready");
  if (warm.length > 0 || pool?.status === "True") return { outdated, warm };

  const message = `Environment "${env.metadata.name}" is not ready. ${pool?.message ?? ""}`.trim();
  const verdict = pool?.status === "False" && pools.length <= 1 ? stalled : progressing;
  return { outdated, warm, obstacle: verdict("EnvironmentNotReady", message) };
}

/** The pod that an Environment's functions share, or that is becoming it. */
function isHost(pod: FunctionPod, revision: string): boolean {
  const isAlive = isRoutable(pod) || stateOf(pod) === "claimed";
  return isShared(pod) && isAlive && pod.metadata.annotations?.[Annotation.environmentRevision] === revision;
}

function planOrObstacle(ref: Ref, inventory: Inventory): AnyPlan | ConditionState {
  const { namespace } = ref;
  if (!inventory.tenants.serves(namespace)) {
    return notServed(namespace);
  }
  if (inventory.tenants.phaseOf(namespace) === "suspended") return suspended(namespace);
  if (!inventory.tenants.hasRoleBindings(namespace)) {
    return progressing(
      "TenantNotReady",
      `Waiting for the tenant's keys. See "clad tenant status -n ${namespace}".`,
    );
  }
  const fn = inventory.functions.get(ref);
  const plan = fn && (inventory.knows(namespace) ? planFor(fn, inventory) : SYNCING);
  if (plan && !("reason" in plan)) return plan;

  // While a watch is failing, what seems to be missing may only have been missed.
  const error = inventory.errorIn(namespace);
  if (error) return progressing(SYNCING.reason, `${SYNCING.message} ${messageOf(error)}`);
  return plan ?? stalled("FunctionNotFound", `Function ${keyOf(ref)} does not exist.`);
}
