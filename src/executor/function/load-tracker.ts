/** Whether a function's revision has loaded. It is remembered here, and in the `Loaded` condition for a successor. */
import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import { findCondition, stalled, type ConditionState } from "../../kube/conditions.ts";
import { keyOf, refOf, type Ref } from "../../kube/objects.ts";
import type { AnyPlan } from "./resolve.ts";

export interface LoadState {
  isLoaded?: boolean;
  /** Why the last load failed. */
  failure?: ConditionState;
  /** Someone has asked for a load, and is yet to be answered. */
  isToLoad?: boolean;
  /** Calls have waited too long for it to load. */
  isSlow?: boolean;
}

interface Outcome {
  revision: string;
  failure?: ConditionState;
  /** The request that it answers. */
  request?: string;
  at: number;
}

/** Failures that only a load can show. */
const LOAD_FAILURES = [
  "LoadFailed",
  "ArchiveUnavailable",
  "ArchiveInvalid",
  "ChecksumMismatch",
  "StartTimedOut",
];

/** After this, a call has the last loaded code tried again, if that has failed too. */
const FALLBACK_PAUSE_MS = 15 * SECOND;

export function isLoadFailure(verdict: ConditionState | undefined): verdict is ConditionState {
  return verdict?.status === "False" && LOAD_FAILURES.includes(verdict.reason);
}

export function loadRequestOf({ metadata }: Fn): string | undefined {
  return metadata?.annotations?.[Annotation.loadRequested];
}

export class Loads {
  readonly #latest = new Map<string, Outcome>();
  readonly #ofFallbacks = new Map<string, Outcome>();
  readonly #slow = new Map<string, Pick<Outcome, "revision" | "request">>();
  readonly #functions: Pick<Cache<Fn>, "get">;

  constructor(functions: Pick<Cache<Fn>, "get" | "onChange">) {
    this.#functions = functions;
    functions.onChange(({ object, previous, deleted }) => {
      if (!deleted && previous?.metadata.uid === object.metadata.uid) return;
      for (const outcomes of [this.#latest, this.#ofFallbacks, this.#slow])
        outcomes.delete(keyOf(refOf(object)));
    });
  }

  /** Without `failure`, the plan has loaded. */
  note(plan: AnyPlan, failure?: ConditionState): void {
    const outcome = {
      revision: plan.revision,
      failure,
      // A request that came during the load is answered by it too.
      request: loadRequestOf(this.#functions.get(refOf(plan.fn)) ?? plan.fn),
      at: performance.now(),
    };
    this.#outcomesOf(plan).set(keyOf(refOf(plan.fn)), outcome);
  }

  /** It holds until the revision has loaded, or a load is asked for anew. */
  noteSlow({ fn, revision }: AnyPlan): void {
    this.#slow.set(keyOf(refOf(fn)), { revision, request: loadRequestOf(fn) });
  }

  stateOf(plan: AnyPlan): LoadState {
    const noted = this.#outcomesOf(plan).get(keyOf(refOf(plan.fn)));
    const outcome = noted?.revision === plan.revision ? noted : recordedOutcome(plan);
    if (outcome && !outcome.failure) return { isLoaded: true };
    const request = plan.isFallback ? undefined : loadRequestOf(plan.fn);
    const slow = this.#slow.get(keyOf(refOf(plan.fn)));
    return {
      failure: outcome?.failure,
      isToLoad: request !== undefined && request !== outcome?.request,
      isSlow: slow?.revision === plan.revision && slow.request === request,
    };
  }

  /** Forgets that the last loaded code has failed too, if that was long enough ago. Says whether it did. */
  retryFallback(fn: Ref): boolean {
    const { failure, at = 0 } = this.#ofFallbacks.get(keyOf(fn)) ?? {};
    return (
      Boolean(failure) && performance.now() - at > FALLBACK_PAUSE_MS && this.#ofFallbacks.delete(keyOf(fn))
    );
  }

  #outcomesOf({ isFallback }: AnyPlan): Map<string, Outcome> {
    return isFallback ? this.#ofFallbacks : this.#latest;
  }
}

function recordedOutcome({ fn, revision, isFallback }: AnyPlan): Partial<Outcome> | undefined {
  if (isFallback || fn.status?.revision !== revision) return undefined;
  const loaded = findCondition(fn, "Loaded");
  if (loaded?.status === "True") return {};
  // An earlier release has written only `Ready`.
  const condition = loaded ?? findCondition(fn, "Ready");
  return isLoadFailure(condition) ? { failure: stalled(condition.reason, condition.message) } : undefined;
}
