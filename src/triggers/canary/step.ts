/** Decides what a canary rollout does next. All functions here are pure: the time and the traffic are arguments. */

import type { CanaryConfig, HttpTrigger } from "../../api/kinds.ts";
import type { RequestCounts } from "../../api/protocol.ts";
import { parseDuration } from "../../base/duration.ts";
import { MAX_TIMER_MS, SECOND } from "../../base/time.ts";
import { currentCondition, stalled, type ConditionState } from "../../kube/conditions.ts";
import type { CanaryResult } from "./status.ts";

/** The percentage of a route's traffic that each function gets, by function name. */
export type Weights = Record<string, number>;

/** The requests that all routers have sent to the new function since the route got its current weights. */
export interface TrafficStats extends RequestCounts {
  /** The name of a router pod that has reported no counts for the current weights. */
  missingRouter?: string;
}

export type CanaryStep =
  /** Without `message`, the status stays as it is. Without `remainingMs`, the wait is one whole interval. */
  | { action: "wait"; message?: string; remainingMs?: number }
  /** The alias has a new spec, and the routers still use the earlier split. */
  | { action: "waitForAlias"; remainingMs?: number }
  /** The routers have begun to use the alias's new split, so the step is measured from now. */
  | { action: "startInterval" }
  | { action: "advance"; weights: Weights; message: string }
  | { action: "rollBack"; message: string }
  | { action: "finish"; result: CanaryResult; weights: Weights };

type Spec = CanaryConfig["spec"];

/** Replaces a first step of 100%, which would promote a function that has not served a request yet. */
const FIRST_OF_TWO_STEPS = 50;

/** Returns the time between steps in milliseconds, or 0 if `spec.duration` is invalid. */
export function intervalOf({ duration = "" }: Spec): number {
  const ms = parseDuration(duration) ?? 0;
  return ms > 0 ? Math.min(Math.max(ms, SECOND), MAX_TIMER_MS) : 0;
}

export function weightsOf(route: HttpTrigger | undefined): Weights {
  const reference = route?.spec.functionref;
  return (reference?.type === "function-weights" && reference.functionweights) || {};
}

/** Returns the condition that says why the rollout cannot run on this route, or `undefined` if it can. */
export function blockingCondition(spec: Spec, route: HttpTrigger | undefined): ConditionState | undefined {
  const { trigger, newfunction, oldfunction, weightincrement = 0 } = spec;
  const invalid = (message: string) => stalled("InvalidSpec", message);
  if (weightincrement <= 0) return invalid("Set spec.weightincrement to a number from 1 to 100.");
  if (intervalOf(spec) === 0) return invalid("Set spec.duration to a time such as 90s or 2m.");
  if (newfunction === oldfunction) return invalid("spec.newfunction and spec.oldfunction must differ.");
  if (!route) return stalled("TriggerNotFound", `HTTPTrigger "${trigger}" does not exist. Create it.`);
  if (route.spec.functionref.alias) return undefined;
  if (route.spec.functionref.version)
    return stalled(
      "TriggerNotWeighted",
      `HTTPTrigger "${trigger}" is pinned to one version. Give it an alias with "clad route update --name ${trigger} --function-alias ALIAS".`,
    );
  if ([newfunction, oldfunction].every((name) => Object.hasOwn(weightsOf(route), name))) return undefined;
  const flags = `--function ${oldfunction} --weight 100 --function ${newfunction} --weight 0`;
  const message = `HTTPTrigger "${trigger}" needs a weight for both functions. Run "clad route update --name ${trigger} ${flags}", or give it a --function-alias to roll out a version.`;
  return stalled("TriggerNotWeighted", message);
}

export function routeInUse(otherCanary: string): ConditionState {
  const message = `CanaryConfig "${otherCanary}" is using the same route or alias. This rollout starts when "${otherCanary}" finishes or is deleted.`;
  return stalled("RouteInUse", message);
}

/** Returns the step that follows from the status and weights alone, or `undefined` if it is time for `nextStep`. */
export function stepFromStatus(canary: CanaryConfig, weights: Weights, now: number): CanaryStep | undefined {
  const { newfunction, oldfunction } = canary.spec;
  const progress = currentCondition(canary, "Progressing");
  if (progress?.reason === "RollingBack") {
    const message = `${progress.message} ${oldfunction} has all traffic again. To try again, delete this CanaryConfig and create it again.`;
    const restored = { [newfunction]: 0, [oldfunction]: 100 };
    return { action: "finish", result: { status: "failed", message }, weights: restored };
  }
  if ((weights[newfunction] ?? 0) >= 100 && !weights[oldfunction]) {
    const message = `${newfunction} has taken over from ${oldfunction}.`;
    return { action: "finish", result: { status: "succeeded", message }, weights };
  }

  const remainingMs = remainingMsOf(canary, now);
  const message = progress?.status === "True" ? undefined : describeShare(newfunction, weights);
  return remainingMs > 0 ? { action: "wait", message, remainingMs } : undefined;
}

/** Returns the time until the end of the current interval. It is 0 or less when a step is due. */
export function remainingMsOf({ spec, status }: CanaryConfig, now: number): number {
  return status?.lastStepTime ? Date.parse(status.lastStepTime) + intervalOf(spec) - now : 0;
}

/** Returns the step to take at the end of an interval. The traffic is ignored while the new function has no weight. */
export function nextStep(
  spec: Spec,
  weights: Weights,
  { calls, failures, missingRouter }: TrafficStats,
): CanaryStep {
  const { newfunction, oldfunction, weightincrement = 0, failurethreshold = 0 } = spec;
  const [newWeight = 0, oldWeight = 0] = [weights[newfunction], weights[oldfunction]];
  if (newWeight > 0) {
    if (Math.floor((100 * failures) / calls) > failurethreshold) {
      const message = `${failures} of ${calls} calls to ${newfunction} failed, which is over ${failurethreshold}%.`;
      return { action: "rollBack", message };
    }
    if (missingRouter)
      return { action: "wait", message: `Waiting for request counts from ${missingRouter}.` };
    const message = `Waiting for traffic: ${newfunction} has had no calls at ${newWeight}%.`;
    if (calls === 0) return { action: "wait", message };
  }
  const increment = newWeight <= 0 && weightincrement >= 100 ? FIRST_OF_TWO_STEPS : weightincrement;
  const share = Math.min(Math.max(newWeight, 0) + increment, 100);
  const next = {
    [newfunction]: share,
    [oldfunction]: share === 100 ? 0 : Math.max(oldWeight - increment, 0),
  };
  return { action: "advance", weights: next, message: describeShare(newfunction, next) };
}

export function describeShare(functionName: string, weights: Weights): string {
  return `${functionName} has ${weights[functionName] ?? 0}% of the traffic.`;
}
