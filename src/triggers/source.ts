/** What a kind of trigger has to provide, and what it is given for each trigger. */
import { isSuccess } from "../base/http-client.ts";
import type { Logger } from "../base/log.ts";
import { progressing, ready, stalled, type HasConditions, type ConditionState } from "../kube/conditions.ts";
import type { Kind, Ref, Stored } from "../kube/objects.ts";
import type { Outcome } from "../invoke/client.ts";

export interface Trigger extends HasConditions {
  spec: { functionref?: { name?: string; functionweights?: object | null } };
}

export interface Source<T extends Trigger> {
  kind: Kind<T>;
  /** The condition that says whether the source itself works, and its reason when `run` throws. */
  condition: { type: string; failure: string };
  /** The fields of this trigger that have no effect. */
  ignoredFields?(trigger: Stored<T>): string[];
  /**
   * Serves one trigger until `job.signal` aborts, and resolves when it has wound up. To return earlier is to wait for
   * another spec. If it throws, it is run again after a pause.
   */
  run(job: Job<T>): Promise<void>;
}

export interface Job<T extends Trigger> {
  /** As it was when this run began. */
  trigger: Stored<T>;
  fn: Ref;
  log: Logger;
  /** Aborts when the spec changes, the trigger or its tenant goes, or this replica stops leading. */
  signal: AbortSignal;
  /** Sets the source's condition, and with it `Ready`. Only a change is written. */
  report: (verdict: ConditionState) => void;
  /** Sets `Delivered`, by the latest call or by what became of its answer. */
  note: (outcome: Outcome | ConditionState) => void;
}

export function verdictOnCall(outcome: Outcome): ConditionState {
  if (outcome.result === "refused")
    return progressing("Refused", `The function cannot be called. ${outcome.cause}`);
  if (outcome.result === "broken")
    return stalled("NoAnswer", `The last call got no whole answer: ${outcome.cause}.`);
  return isSuccess(outcome)
    ? ready("Answered", "The last call succeeded.")
    : stalled("FunctionFailed", `The last call was answered with ${outcome.status}. See "clad fn log".`);
}
