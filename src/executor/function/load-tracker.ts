/**
 * Remembers whether each function's revision has loaded. A new leader reads that from the `Loaded` condition.
 */

import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import { findCondition, stalled, type ConditionState } from "../../kube/conditions.ts";
import { keyOf, refOf, type Ref } from "../../kube/objects.ts";
import type { FunctionState, LoadState, ResolvedFunction } from "./types.ts";

interface LoadResult {
  revision: string;
  failure?: ConditionState;
  /** The value of the `load-requested` annotation when the load ended. */
  request?: string;
  at: number;
}

/** The reasons of the failures that only an attempt to load the code can find. */
const LOAD_FAILURE_REASONS = [
  "LoadFailed",
  "ArchiveUnavailable",
  "ArchiveInvalid",
  "ChecksumMismatch",
  "StartTimedOut",
];

/** If the code that last loaded has failed too, a request causes another attempt after this time. */
const FALLBACK_RETRY_MS = 15 * SECOND;

export function isLoadFailure(condition: ConditionState | undefined): condition is ConditionState {
  return condition?.status === "False" && LOAD_FAILURE_REASONS.includes(condition.reason);
}

export function loadRequestOf({ metadata }: Fn): string | undefined {
  return metadata?.annotations?.[Annotation.loadRequested];
}

export class LoadTracker {
  readonly #ownResults = new Map<string, LoadResult>();
  readonly #fallbackResults = new Map<string, LoadResult>();
  readonly #slow = new Map<string, Pick<LoadResult, "revision" | "request">>();
  readonly #functions: Pick<Cache<Fn>, "get">;

  constructor(functions: Pick<Cache<Fn>, "get" | "onChange">) {
    this.#functions = functions;
    functions.onChange(({ object, previous, deleted }) => {
      if (!deleted && previous?.metadata.uid === object.metadata.uid) return;
      for (const results of [this.#ownResults, this.#fallbackResults, this.#slow])
        results.delete(keyOf(refOf(object)));
    });
  }

  /** Records the result of a load. Without `failure`, the load has succeeded. */
  record(resolved: ResolvedFunction, failure?: ConditionState): void {
    const result = {
      revision: resolved.revision,
      failure,
      // This load also answers a load request that arrived while it was running.
      request: loadRequestOf(this.#functions.get(refOf(resolved.fn)) ?? resolved.fn),
      at: performance.now(),
    };
    this.#resultsOf(resolved).set(keyOf(refOf(resolved.fn)), result);
  }

  /**
   * Records the load results that only the current pods show, so that they are still known after those pods
   * are deleted.
   */
  recordObserved({ resolved, blockingCondition, isLoaded, fallback }: FunctionState): void {
    if (resolved && isLoaded) this.record(resolved);
    else if (resolved && isLoadFailure(blockingCondition)) this.record(resolved, blockingCondition);
    if (fallback) this.recordObserved(fallback);
  }

  /**
   * Records that the load is slow. That lasts until the revision has loaded, or until there is a new load
   * request.
   */
  recordSlow({ fn, revision }: ResolvedFunction): void {
    this.#slow.set(keyOf(refOf(fn)), { revision, request: loadRequestOf(fn) });
  }

  stateOf(resolved: ResolvedFunction): LoadState {
    const remembered = this.#resultsOf(resolved).get(keyOf(refOf(resolved.fn)));
    const result = remembered?.revision === resolved.revision ? remembered : resultInStatus(resolved);
    if (result && !result.failure) return { isLoaded: true };
    const request = resolved.isFallback ? undefined : loadRequestOf(resolved.fn);
    const slow = this.#slow.get(keyOf(refOf(resolved.fn)));
    return {
      failure: result?.failure,
      isLoadRequested: request !== undefined && request !== result?.request,
      isSlow: slow?.revision === resolved.revision && slow.request === request,
    };
  }

  /** Forgets a failure of the code that last loaded, if the failure is old enough. Returns whether it did. */
  expireFallbackFailure(fn: Ref): boolean {
    const { failure, at = 0 } = this.#fallbackResults.get(keyOf(fn)) ?? {};
    return (
      Boolean(failure) &&
      performance.now() - at > FALLBACK_RETRY_MS &&
      this.#fallbackResults.delete(keyOf(fn))
    );
  }

  #resultsOf({ isFallback }: ResolvedFunction): Map<string, LoadResult> {
    return isFallback ? this.#fallbackResults : this.#ownResults;
  }
}

function resultInStatus({ fn, revision, isFallback }: ResolvedFunction): Partial<LoadResult> | undefined {
  if (isFallback || fn.status?.revision !== revision) return undefined;
  const loaded = findCondition(fn, "Loaded");
  if (loaded?.status === "True") return {};
  // Cladding 0.1.0 wrote only the `Ready` condition.
  const condition = loaded ?? findCondition(fn, "Ready");
  return isLoadFailure(condition) ? { failure: stalled(condition.reason, condition.message) } : undefined;
}
