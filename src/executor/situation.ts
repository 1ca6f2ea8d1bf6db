import { isReady, isRoutable, type FunctionPod } from "../api/function-pods.ts";
import type { Fn } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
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
import type { Inventory } from "./inventory.ts";
import { planFor, SYNCING, type Plan } from "./plan.ts";
import { warmPods } from "./pool/health.ts";

/** Where a Function stands, read from the caches alone. */
export interface Situation {
  serving: FunctionPod[];
  /** Those of `serving` that hold an earlier revision, or run where the tenant no longer does. */
  outdated: FunctionPod[];
  /** Absent when no pod can be started, and `obstacle` then says why. */
  plan?: Plan;
  /** Ready pods in the Environment's pool. */
  warm: FunctionPod[];
  obstacle?: Verdict;
}

/** It never throws: it runs on tenants' objects, outside any work queue, in a process that they all share. */
export function situationOf(ref: Ref, inventory: Inventory): Situation {
  const serving = inventory.podsOfFunction(ref).filter(isRoutable);
  try {
    return assess(ref, serving, inventory);
  } catch (error) {
    const message = `The Function or its Environment cannot be read (${messageOf(error)}). Simplify their specs.`;
    return { serving, outdated: [], warm: [], obstacle: stalled("Unreadable", message) };
  }
}

function assess(ref: Ref, serving: FunctionPod[], inventory: Inventory): Situation {
  const plan = planOrObstacle(ref, inventory);
  // Pods that serve go on serving: a missing dependency may be one that a restore has yet to bring.
  if ("reason" in plan) return { serving, outdated: [], warm: [], obstacle: plan };

  // A tenant that moves keeps each old pool until the new one has a pod ready, and so long its old pods will do.
  const target = inventory.tenants.get(ref.namespace)?.functionNamespace;
  const pools = inventory.poolsOf(refOf(plan.env)).map(namespaceOf);
  const isPlaced = (pod: FunctionPod) => namespaceOf(pod) === target || pools.includes(namespaceOf(pod));
  const outdated = serving.filter(
    (pod) => pod.metadata.annotations?.[Annotation.functionRevision] !== plan.revision || !isPlaced(pod),
  );
  const warm = warmPods(plan.env, inventory.podsOfEnvironment(refOf(plan.env))).filter(
    (pod) => isReady(pod) && isPlaced(pod),
  );
  const pool = currentCondition(plan.env, "Ready");
  if (warm.length > 0 || pool?.status === "True") return { serving, outdated, plan, warm };

  const message = `Environment "${plan.env.metadata.name}" is not ready. ${pool?.message ?? ""}`.trim();
  const obstacle = (pool?.status === "False" && pools.length <= 1 ? stalled : progressing)(
    "EnvironmentNotReady",
    message,
  );
  return { serving, outdated, plan, warm, obstacle };
}

function planOrObstacle(ref: Ref, inventory: Inventory): Plan | Verdict {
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
  const { plan, serving, outdated, obstacle } = situation;
  const available = ready("Available", "The function can be called.");
  if (!plan) return obstacle ?? SYNCING;
  if (serving.length > 0 && outdated.length === 0) return available;

  const trouble = failure ?? rememberedFailure(fn, plan) ?? obstacle;
  if (outdated.length === 0) return trouble ?? available;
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

function rememberedFailure(fn: Stored<Fn>, { revision }: Plan): Verdict | undefined {
  const condition = findCondition(fn, "Ready");
  if (fn.status?.revision !== revision || !condition || !START_FAILURES.includes(condition.reason))
    return undefined;
  return stalled(condition.reason, condition.message.replace(STILL_SERVING, ""));
}
