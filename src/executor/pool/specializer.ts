/** Specializes one warm pod under the function's timeout, and logs, traces and classifies the result. */

import { PACKAGE_CHANGED } from "../../api/archive-digest.ts";
import { limitsOf, packsFunctions } from "../../api/defaults.ts";
import type { FunctionPod } from "../../api/function-pods.ts";
import { functionRefOf } from "../../api/function-target.ts";
import { errorCodeOf, messageOf } from "../../base/errors.ts";
import type { Logger } from "../../base/log.ts";
import { DeadlineError, MINUTE, SECOND, withDeadline } from "../../base/time.ts";
import { idsOf, type TraceContext, type Tracer } from "../../base/tracing.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { keyOf, refOf, type Ref } from "../../kube/objects.ts";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import type { UsageMetrics } from "../metrics.ts";
import { OutdatedPodError } from "../pod/fetcher-client.ts";
import type { PodLifecycle } from "./pod-lifecycle.ts";
import { specialize, type SpecializeDeps } from "./specialize.ts";
import { startWorker, type StartWorkerDeps } from "../workers/start-worker.ts";

export interface SpecializerOptions extends SpecializeDeps, StartWorkerDeps {
  lifecycle: SpecializeDeps["lifecycle"] & Pick<PodLifecycle, "isSuperseded">;
  usageMetrics: Pick<UsageMetrics, "recordFailedStart">;
  log: Logger;
  tracer?: Tracer;
  leaderSignal: AbortSignal;
}

export interface StartHooks {
  /** The request that waits for the pod, if there is one. */
  trace?: TraceContext;
  /** Runs when the code has loaded. If it returns false, the pod is deleted and never serves. */
  keepPod: () => boolean;
  /** Runs after the pod has begun to serve or has been deleted, within the same timeout. */
  onLoaded: (signal: AbortSignal) => Promise<void>;
}

export interface StartFailure {
  condition: ConditionState;
  /** How many failures of this kind in a row can be the fault of the pods and not of the function. */
  tolerated: number;
}

/** A single pod can be broken for its own reasons. */
const POD_FAULTS_TOLERATED = 2;

/**
 * A whole pool can have old keys or be on a failed node. The pool replaces each pod that is tried with a new
 * one.
 */
const POOL_FAULTS_TOLERATED = 20;

/**
 * How long a node's warm pods are chosen last after one was unreachable. By then, Kubernetes marks them not
 * ready.
 */
const AVOID_NODE_MS = MINUTE;

export class Specializer {
  readonly #options: SpecializerOptions;
  /** When a pod was last unreachable, by the name of its node. */
  readonly #unreachableAt = new Map<string | undefined, number>();
  /** The last `onLoaded` of each function that has one in progress, by `keyOf`. */
  readonly #lastHooks = new Map<string, Promise<void>>();

  constructor(options: SpecializerOptions) {
    this.#options = options;
  }

  isOnUnreachableNode({ spec }: FunctionPod): boolean {
    const since = this.#unreachableAt.get(spec?.nodeName);
    return since !== undefined && performance.now() - since < AVOID_NODE_MS;
  }

  /** Loads the function into the pod. Returns the failure, if there was one. It never rejects. */
  async run(
    pod: FunctionPod,
    resolved: ResolvedRuntimeFunction,
    hooks: StartHooks,
  ): Promise<StartFailure | undefined> {
    const { lifecycle, tracer, usageMetrics, leaderSignal } = this.#options;
    const { trace, keepPod, onLoaded } = hooks;
    const [fn, podName, startedAt] = [refOf(resolved.fn), pod.metadata.name, performance.now()];
    const { startTimeoutMs } = limitsOf(resolved.fn);
    const attributes = {
      "cladding.tenant": fn.namespace,
      "faas.name": functionRefOf(fn).name,
      "k8s.pod.name": podName,
    };
    const span = tracer?.start("start a pod", trace?.traceparent, { attributes });
    const log = this.#options.log.with({ tenant: fn.namespace, ...fn, pod: podName, ...idsOf(trace) });

    const failure = await withDeadline(startTimeoutMs, leaderSignal, async (signal) => {
      const mayServe = () => !lifecycle.isSuperseded(resolved) && keepPod();
      const start = packsFunctions(resolved.env) ? startWorker : specialize;
      const result = await start(this.#options, { pod, resolved, signal, trace, span }, mayServe);
      if (result.outcome === "failed") return toFailure(result.condition);
      if (result.outcome === "serving")
        log.info("started a pod", { ms: Math.round(performance.now() - startedAt) });
      if (result.outcome !== "lost" && !lifecycle.isSuperseded(resolved))
        await this.#inTurn(fn, () => onLoaded(signal));
      return undefined;
    }).catch((error: unknown) =>
      leaderSignal.aborted ? undefined : this.#onError(error, pod, startTimeoutMs),
    );

    span?.end({ error: failure?.condition.reason });
    if (!failure) return undefined;
    const { reason, message } = failure.condition;
    // The message of a failed load can quote the user's code. It goes into the Function's status and not into
    // the log.
    log.warn("a pod did not start", { reason, error: failure.tolerated > 0 ? message : undefined });
    usageMetrics.recordFailedStart(fn);
    return failure;
  }

  /** Runs a function's hooks one at a time. Two new pods would otherwise retire the same outdated pod. */
  async #inTurn(fn: Ref, hook: () => Promise<void>): Promise<void> {
    const running = this.#lastHooks.get(keyOf(fn))?.then(hook, hook) ?? hook();
    this.#lastHooks.set(keyOf(fn), running);
    await running.finally(
      () => this.#lastHooks.get(keyOf(fn)) === running && this.#lastHooks.delete(keyOf(fn)),
    );
  }

  #onError(error: unknown, pod: FunctionPod, timeoutMs: number): StartFailure {
    if (error instanceof DeadlineError) {
      const message = `The code did not load within ${timeoutMs / SECOND} s. Raise --specializationtimeout.`;
      return { condition: stalled("StartTimedOut", message), tolerated: 0 };
    }
    const isUnreachable = errorCodeOf(error) === "EHOSTUNREACH";
    if (isUnreachable) this.#unreachableAt.set(pod.spec?.nodeName, performance.now());
    return {
      condition: stalled("StartFailed", `No pod could be started: ${messageOf(error)}`),
      tolerated:
        isUnreachable || error instanceof OutdatedPodError ? POOL_FAULTS_TOLERATED : POD_FAULTS_TOLERATED,
    };
  }
}

/** If the Package has changed during the load, the next start is for its new code, and no request needs to fail. */
function toFailure(condition: ConditionState): StartFailure {
  return { condition, tolerated: condition.reason === PACKAGE_CHANGED ? POOL_FAULTS_TOLERATED : 0 };
}
