/** What a canary does next, from its route's weights and what the routers have counted under them. */
import type { CanaryConfig, HttpTrigger } from "../../api/kinds.ts";
import type { RequestCounts } from "../../api/protocol.ts";
import { parseDuration } from "../../base/duration.ts";
import { SECOND } from "../../base/time.ts";

export type Weights = Record<string, number>;

export interface Obstacle {
  reason: string;
  message: string;
}

export interface Traffic extends RequestCounts {
  /** A router that gave no figures for the present weights. */
  silent?: string;
}

export type Step =
  | { action: "wait"; message: string }
  | { action: "advance"; weights: Weights }
  | { action: "undo"; message: string };

type Spec = CanaryConfig["spec"];

/** A first step of 100 would promote a function that nobody has called. */
const FIRST_OF_TWO_STEPS = 50;

export function intervalOf({ duration = "" }: Spec): number {
  const ms = parseDuration(duration) ?? 0;
  return ms > 0 ? Math.max(ms, SECOND) : 0;
}

/** Failures are always judged by the status code. */
export function ignoredFields({ failureType }: Spec): string[] {
  return failureType && failureType !== "status-code" ? ["failureType"] : [];
}

export function weightsOf(route: HttpTrigger | undefined): Weights {
  const reference = route?.spec.functionref;
  return (reference?.type === "function-weights" && reference.functionweights) || {};
}

export function obstacleTo(spec: Spec, route: HttpTrigger | undefined): Obstacle | undefined {
  const { trigger, newfunction, oldfunction, weightincrement = 0 } = spec;
  const invalid = (message: string) => ({ reason: "InvalidSpec", message });
  if (weightincrement <= 0) return invalid("Set spec.weightincrement to a number from 1 to 100.");
  if (intervalOf(spec) === 0) return invalid("Set spec.duration to a time such as 90s or 2m.");
  if (newfunction === oldfunction) return invalid("spec.newfunction and spec.oldfunction must differ.");
  if (!route)
    return { reason: "TriggerNotFound", message: `HTTPTrigger "${trigger}" does not exist. Create it.` };
  if ([newfunction, oldfunction].every((name) => Object.hasOwn(weightsOf(route), name))) return undefined;
  const flags = `--function ${oldfunction} --weight 100 --function ${newfunction} --weight 0`;
  const message = `HTTPTrigger "${trigger}" needs a weight for both functions. Run "clad route update --name ${trigger} ${flags}".`;
  return { reason: "TriggerNotWeighted", message };
}

/** `traffic` is that of the new function. It does not count while that function has no weight. */
export function nextStep(spec: Spec, weights: Weights, { calls, failures, silent }: Traffic): Step {
  const { newfunction, oldfunction, weightincrement = 0, failurethreshold = 0 } = spec;
  const [gained = 0, left = 0] = [weights[newfunction], weights[oldfunction]];
  if (gained > 0) {
    if (Math.floor((100 * failures) / calls) > failurethreshold)
      return {
        action: "undo",
        message: `${failures} of ${calls} calls to ${newfunction} failed, which is over ${failurethreshold}%.`,
      };
    if (silent) return { action: "wait", message: `Waiting for the figures of ${silent}.` };
    if (calls === 0)
      return {
        action: "wait",
        message: `Waiting for traffic: nobody has called ${newfunction} at ${gained}%.`,
      };
  }
  const increment = gained <= 0 && weightincrement >= 100 ? FIRST_OF_TWO_STEPS : weightincrement;
  const next = Math.min(Math.max(gained, 0) + increment, 100);
  return {
    action: "advance",
    weights: { [newfunction]: next, [oldfunction]: next === 100 ? 0 : Math.max(left - increment, 0) },
  };
}
