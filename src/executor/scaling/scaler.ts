import type { FunctionPod } from "../../api/function-pods.ts";
import { OVER_POD_BUDGET } from "../../api/protocol.ts";
import { getOrCreate } from "../../base/data.ts";
import { HttpError } from "../../base/http-server.ts";
import { onAbort, SECOND } from "../../base/time.ts";
import type { TraceContext } from "../../base/tracing.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import { keyOf, refOf, type Ref } from "../../kube/objects.ts";
import { isLoading } from "../deployment/status.ts";
import { replicasOf, type Inventory } from "../cache/informers.ts";
import { isSharing, type AnyPlan, type Plan } from "../function/resolve.ts";
import type { Starter } from "../pool/specializer.ts";
import { CACHE_LAG_MS, refusal, type Progress, type Waiter } from "./scale-state.ts";
import { QUOTA_EXCEEDED } from "./resource-quota.ts";
import { isPooled, situationOf, type Situation } from "../function/observe.ts";

export interface ScalerOptions {
  inventory: Inventory;
  starter: Starter;
  leaderSignal: AbortSignal;
  /** Someone is waiting for a Function that is scaled to zero. */
  onWake: (fn: Ref) => void;
  /** Someone is waiting for a pod that a ResourceQuota has refused. */
  onOverQuota: (plan: AnyPlan) => void;
}

const POOL_REFILL_MS = 5 * SECOND;

/** Calls wait this long for new code to load. Then the code that last loaded serves them, and the load goes on. */
const SLOW_LOAD_MS = 5 * SECOND;

/** Holds the routers' requests for pods until they are met or cannot be. It lasts one term. */
export class Scaler {
  readonly #options: ScalerOptions;
  readonly #progress = new Map<string, Progress>();

  constructor(options: ScalerOptions) {
    this.#options = options;
    onAbort(options.leaderSignal, () => {
      for (const { waiters, timer } of this.#progress.values()) {
        clearTimeout(timer);
        for (const waiter of waiters) waiter.settle(new HttpError(503, "This executor no longer leads."));
      }
    });
  }

  /** Resolves with the serving pods once there are at least `pods`. The demand lapses with `signal`. */
  ensure(fn: Ref, pods: number, signal: AbortSignal, cause?: TraceContext): Promise<FunctionPod[]> {
    return new Promise((resolve, reject) => {
      const { waiters } = this.#progressOf(fn);
      const settle: Waiter["settle"] = (outcome) => {
        waiters.delete(waiter);
        if (outcome instanceof HttpError) reject(outcome);
        else resolve(outcome);
      };
      const waiter = { pods, cause, since: performance.now(), settle };
      waiters.add(waiter);
      onAbort(signal, () => settle(new HttpError(499, "The caller has gone.")));
      this.advance(fn);
    });
  }

  isWanted(fn: Ref): boolean {
    return Boolean(this.#progress.get(keyOf(fn))?.waiters.size);
  }

  /** For a Function with a Deployment: why Kubernetes will not have it, or that it does now. */
  noteRefusal(plan: AnyPlan, verdict: ConditionState | undefined): void {
    const progress = verdict ? this.#progressOf(refOf(plan.fn)) : this.#progress.get(keyOf(refOf(plan.fn)));
    if (progress)
      progress.failure = verdict && { revision: plan.revision, count: 1, retryAt: Infinity, verdict };
  }

  failureOf(fn: Ref, plan: AnyPlan | undefined): ConditionState | undefined {
    const failure = this.#progress.get(keyOf(fn))?.failure;
    return failure?.revision === plan?.revision ? failure?.verdict : undefined;
  }

  /** Takes whatever step is due for a Function. Call it whenever something that concerns it has changed. */
  advance(fn: Ref): void {
    const { inventory, leaderSignal, onWake } = this.#options;
    if (leaderSignal.aborted) return;
    const progress = this.#progressOf(fn);
    if (progress.waiters.size > 0 && inventory.loads.retryFallback(fn)) onWake(fn);
    const situation = situationOf(fn, inventory);
    const { plan, outdated, leftover, fallback, isToLoad } = situation;
    this.#refresh(fn, progress, situation);
    this.#timeLoad(fn, progress, situation);

    const pooled = plan && isPooled(plan) ? plan : undefined;
    if (fallback) {
      const ofFallback = (progress.ofFallback ??= { waiters: progress.waiters, starting: 0 });
      this.#refresh(fn, ofFallback, fallback);
      this.#serve(fn, ofFallback, fallback);
    } else this.#serve(fn, progress, situation);
    if (pooled) this.#tryCode(progress, situation, pooled);

    // Changes in the cluster call us again. The timer is for deadlines and pauses, which are no change.
    clearTimeout(progress.timer);
    // A load that has a warm pod may be waiting for the starts of other functions, whose ends do not call us.
    const isQueued = isToLoad && situation.warm.length > 0;
    const pending =
      progress.waiters.size > 0 || (pooled && (outdated.length + leftover.length > 0 || isQueued));
    const isBusy = progress.starting + (progress.ofFallback?.starting ?? 0) > 0 || isToLoad;
    if (pending) progress.timer = setTimeout(() => this.advance(fn), CACHE_LAG_MS / 4);
    else if (!isBusy && !progress.failure) this.#progress.delete(keyOf(fn));
  }

  /** Whether a load that was asked for has to wait for the budget. One in a pod that is then discarded never does. */
  isLoadOverBudget(fn: Ref, situation: Situation): boolean {
    const { plan, isToLoad } = situation;
    if (!plan || !isToLoad || (isPooled(plan) && !isSharing(plan))) return false;
    const isUnderWay = situation.outdated.length > 0 || Boolean(this.#progress.get(keyOf(fn))?.starting);
    return !isUnderWay && this.#options.starter.roomFor(fn, situation) <= 0;
  }

  #refresh(fn: Ref, progress: Progress, { plan, obstacle, isToLoad }: Situation): void {
    if (plan ? progress.failure?.revision !== plan.revision : !this.#options.inventory.functions.get(fn))
      progress.failure = undefined;
    // Whoever asks for a load may have mended something that we cannot see.
    if (isToLoad && plan && isPooled(plan) && progress.failure) progress.failure.retryAt = 0;
    progress.blockedSince =
      obstacle?.status === "False" ? (progress.blockedSince ?? performance.now()) : undefined;
  }

  #timeLoad(fn: Ref, progress: Progress, { plan, isLoaded, isSlow }: Situation): void {
    const { inventory, onWake } = this.#options;
    const isAwaited = plan && !isLoaded && !isSlow && progress.waiters.size > 0;
    if (
      !isAwaited ||
      !(isPooled(plan) ? progress.starting > 0 : isLoading(plan, inventory.podsOfFunction(fn)))
    ) {
      progress.loading = undefined;
      return;
    }
    if (progress.loading?.revision !== plan.revision)
      progress.loading = { revision: plan.revision, since: performance.now() };
    if (performance.now() - progress.loading.since < SLOW_LOAD_MS) return;
    inventory.loads.noteSlow(plan);
    onWake(fn);
  }

  /** The loads that no call waits for. */
  #tryCode(progress: Progress, situation: Situation, plan: Plan): void {
    const { starter } = this.#options;
    const { fallback, isToLoad } = situation;
    // Code that has failed is tried again only while no call waits, so that none waits longer for it.
    if (fallback && (progress.waiters.size === 0 || isToLoad)) starter.startPods(progress, situation, plan);
    // After the other functions of this burst of changes, so that their calls have the warm pods first.
    if (isToLoad && !isSharing(plan)) setImmediate(() => starter.loadOnce(progress, situation, plan));
  }

  #serve(fn: Ref, progress: Progress, situation: Situation): void {
    const { plan } = situation;
    if (plan && isPooled(plan)) this.#options.starter.startPods(progress, situation, plan);
    this.#answerWaiters(fn, progress, situation);
    if (plan && progress.waiters.size > 0) this.#pressFor(plan, situation);
  }

  #progressOf(fn: Ref): Progress {
    return getOrCreate(this.#progress, keyOf(fn), () => ({ waiters: new Set(), starting: 0 }));
  }

  #pressFor(plan: AnyPlan, { obstacle }: Situation): void {
    const { inventory, onWake, onOverQuota } = this.#options;
    if (obstacle?.reason === QUOTA_EXCEEDED) onOverQuota(plan);
    if (!isPooled(plan) && replicasOf(inventory.deploymentsOf(refOf(plan.fn))) === 0) onWake(refOf(plan.fn));
  }

  #answerWaiters(fn: Ref, progress: Progress, situation: Situation): void {
    const { serving, leftover, plan, warm } = situation;
    const routable = [...serving, ...leftover];
    // One pod of a Deployment takes any number of requests, and further ones are for its autoscaler to add.
    const hasEnough = ({ pods }: Waiter) =>
      routable.length >= pods || (plan && !isPooled(plan) && serving.length > 0);
    for (const waiter of progress.waiters) {
      const outcome = hasEnough(waiter) ? routable : refusal(waiter, progress, situation);
      if (outcome) waiter.settle(outcome);
      else if (plan && progress.starting === 0 && this.#options.starter.roomFor(fn, situation) <= 0)
        waiter.settle(this.#overBudget(fn.namespace));
      // Pods that cannot mount their keys never become ready, and nothing else shows it.
      else if (warm.length === 0 && performance.now() - waiter.since > POOL_REFILL_MS)
        this.#options.inventory.tenants.health.requestRepair(fn.namespace);
    }
  }

  #overBudget(tenant: string): HttpError {
    const budget = this.#options.inventory.tenants.get(tenant)?.budget.functionPods ?? 0;
    return new HttpError(
      OVER_POD_BUDGET,
      `Tenant ${tenant} has the ${budget} pod(s) of its functionPods budget.`,
    );
  }
}
