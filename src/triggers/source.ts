/** The interface that each kind of trigger implements, and what the supervisor passes to it for each trigger. */

import type { FunctionTarget } from "../api/function-target.ts";
import type { Logger } from "../base/log.ts";
import type { InvokeOutcome } from "../invoke/request.ts";
import type { ConditionState, HasConditions } from "../kube/conditions.ts";
import type { Kind, Stored } from "../kube/objects.ts";

export interface Trigger extends HasConditions {
  spec: {
    functionref?: { name?: string; version?: string; alias?: string; functionweights?: object | null };
  };
}

/** One kind of trigger: timers, Kubernetes watches or message queues. */
export interface TriggerSource<T extends Trigger> {
  kind: Kind<T>;
  /** The type of the condition that says whether the source works, and the reason to use when `run` throws. */
  condition: { type: string; failureReason: string };
  /** Returns the fields of this trigger that have no effect. */
  ignoredFields?(trigger: Stored<T>): string[];
  /**
   * Serves one trigger until `run.signal` aborts, and resolves when it has stopped. If it returns earlier, it is not
   * called again until the spec changes. If it throws, it is called again with backoff.
   */
  run(run: TriggerRun<T>): Promise<void>;
}

/** The work on one generation of one trigger. */
export interface TriggerRun<T extends Trigger> {
  /** The trigger as it was when `run` was called. */
  trigger: Stored<T>;
  /** The qualified name of the function, version or alias to call. */
  target: FunctionTarget;
  log: Logger;
  /** Aborts when the spec changes, the trigger is deleted, the tenant is no longer active, or leadership ends. */
  signal: AbortSignal;
  /** Sets the source's condition, from which `Ready` follows. Only a change is written. */
  report: (condition: ConditionState) => void;
  /** Sets the `Delivered` condition from the outcome of the latest attempt. */
  recordOutcome: (outcome: InvokeOutcome) => void;
  /** Sets the `Delivered` condition directly, for a problem that is found after the attempt. */
  recordDelivery: (condition: ConditionState) => void;
}
