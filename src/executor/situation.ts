import { executorTypeOf } from "../api/defaults.ts";
import {
  executorOf,
  isReady,
  isRoutable,
  isShared,
  isSpent,
  isUnadopted,
  revisionIn,
  stateOf,
  type FunctionPod,
} from "../api/function-pods.ts";
import type { Fn } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import { isFissionPod } from "../api/takeover.ts";
import { notServed, suspended } from "../api/verdicts.ts";
import { messageOf } from "../base/errors.ts";
import {
  currentCondition,
  findCondition,
  progressing,
  ready,
  stalled,
  type Verdict,
} from "../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { adoptedDeployment, inheritedRevision, inheritedWarmPods, isHeldBack, mustGo } from "./adoption.ts";
import { deploymentRef } from "./deployed/desired.ts";
import { deploymentObstacle, STARTING } from "./deployed/health.ts";
import type { Inventory } from "./inventory.ts";
import { isSharing, planFor, SYNCING, type AnyPlan, type Plan } from "./plan.ts";
import { environmentRevision, poolRef } from "./pool/desired.ts";
import { poolVerdict, warmPods } from "./pool/health.ts";
import { namingQuota } from "./quota.ts";

/** Where a Function stands, read from the caches alone. */
export interface Situation {
  serving: FunctionPod[];
  /** Those of `serving` that hold an earlier revision, run where the tenant no longer does, or must go for another reason. */
  outdated: FunctionPod[];
  /** Pods of the executor that the function had before. They serve until its new one has a pod. */
  leftover: FunctionPod[];
  /** Absent when no pod can be started, and `obstacle` then says why. */
  plan?: AnyPlan;
  /** The pods that a pooled function can be loaded into. */
  warm: FunctionPod[];
  obstacle?: Verdict;
}

type Prospects = Pick<Situation, "outdated" | "warm" | "obstacle">;

/** It never throws: it runs on tenants' objects, outside any work queue, in a process that they all share. */
export function situationOf(ref: Ref, inventory: Inventory): Situation {
  const fn = inventory.functions.get(ref);
  const routable = inventory.podsOfFunction(ref).filter((pod) => isRoutable(pod) && !isSpent(pod));
  const isOwn = (pod: FunctionPod) => !fn || executorOf(pod) === executorTypeOf(fn);
  const serving = routable.filter(isOwn);
  const pods = { serving, leftover: routable.filter((pod) => !isOwn(pod)), outdated: [], warm: [] };
  try {
    const plan = planOrObstacle(ref, inventory);
    // Pods that serve go on serving: a missing dependency may be one that a restore has yet to bring. See also `Deadlines`.
    if ("reason" in plan) return { ...pods, obstacle: plan };
    const prospects = isPooled(plan)
      ? inPool(plan, serving, inventory)
      : inDeployment(plan, serving, inventory);
    return { ...pods, ...prospects, plan, obstacle: namingQuota(prospects.obstacle) };
  } catch (error) {
    const message = `The Function or its Environment cannot be read (${messageOf(error)}). Simplify their specs.`;
    return { ...pods, obstacle: stalled("Unreadable", message) };
  }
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

function planOrObstacle(ref: Ref, inventory: Inventory): AnyPlan | Verdict {
  const { namespace } = ref;
  if (!inventory.tenants.serves(namespace)) {
    return notServed(namespace);
  }
  if (inventory.tenants.phaseOf(namespace) === "suspended") return suspended(namespace);
  if (!inventory.tenants.hasRights(namespace)) {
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

/** The Function's `Ready` condition. `failure` is why the last start of its present revision failed, if it did. */
export function functionVerdict(fn: Stored<Fn>, situation: Situation, failure: Verdict | undefined): Verdict {
  const { plan, serving, leftover, obstacle } = situation;
  const outdated = [...situation.outdated, ...leftover];
  const available = ready("Available", "The function can be called.");
  if (!plan) return obstacle ?? SYNCING;
  if (serving.length > 0 && outdated.length === 0) return available;

  const trouble = failure ?? (isPooled(plan) ? rememberedFailure(fn, plan) : undefined) ?? obstacle;
  // Waking from zero is not worth two writes, nor a moment of not being ready.
  const isWaking =
    trouble === STARTING &&
    fn.status?.revision === plan.revision &&
    findCondition(fn, "Ready")?.status === "True";
  if (outdated.length === 0) return isWaking ? available : (trouble ?? available);
  if (trouble?.status !== "False")
    return progressing("Updating", "Pods of the previous version are being replaced.");
  return trouble.message.endsWith(STILL_SERVING)
    ? trouble
    : { ...trouble, message: trouble.message + STILL_SERVING };
}

const STILL_SERVING = "\nMeanwhile the previous version goes on serving.";

/** Failures that only a start can show. They stay on the Function when the executor restarts. */
const START_FAILURES = [
  "LoadFailed",
  "ArchiveUnavailable",
  "ArchiveInvalid",
  "ChecksumMismatch",
  "StartTimedOut",
];

function rememberedFailure(fn: Stored<Fn>, { revision }: AnyPlan): Verdict | undefined {
  const condition = findCondition(fn, "Ready");
  if (fn.status?.revision !== revision || !condition || !START_FAILURES.includes(condition.reason))
    return undefined;
  return stalled(condition.reason, condition.message.replace(STILL_SERVING, ""));
}
