import { limitsOf } from "../api/defaults.ts";
import { isShared, type FunctionPod } from "../api/function-pods.ts";
import { OVER_POD_BUDGET, OVER_QUOTA } from "../api/protocol.ts";
import { getOrCreate } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import { HttpError } from "../base/http-server.ts";
import type { Logger } from "../base/log.ts";
import { backoff, DeadlineError, MINUTE, onAbort, SECOND, sleep, withDeadline } from "../base/time.ts";
import { stalled, type Verdict } from "../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Ref } from "../kube/objects.ts";
import { replicasOf, type Inventory } from "./inventory.ts";
import type { AnyPlan, Plan } from "./plan.ts";
import { StaleKeysError, type PodActions } from "./pod-actions.ts";
import { QUOTA_EXCEEDED } from "./quota.ts";
import { isPooled, situationOf, type Situation } from "./situation.ts";
import type { Usage } from "./usage.ts";

interface Waiter {
  pods: number;
  since: number;
  settle(outcome: FunctionPod[] | HttpError): void;
}

/** What we hold in memory for a Function. A successor needs none of it: routers ask again. */
interface Progress {
  waiters: Set<Waiter>;
  starting: number;
  /** Since when something has stood in the way that only a person can mend. */
  blockedSince?: number;
  failure?: { revision: string; count: number; retryAt: number; verdict?: Verdict };
  timer?: NodeJS.Timeout;
}

export interface ScalerOptions {
  inventory: Inventory;
  actions: PodActions;
  usage: Usage;
  log: Logger;
  term: AbortSignal;
  /** The Function's condition, or its Deployment, is due to be looked at. */
  onOutcome: (fn: Ref) => void;
  /** Someone is waiting for a pod that a ResourceQuota has refused. */
  onOverQuota: (plan: AnyPlan) => void;
}

/** A router can hear of a new object a moment before we do, and conditions trail their causes, so no obstacle is believed at once. */
const CACHE_LAG_MS = SECOND;

/** A single pod can be broken for reasons of its own. This many in a row count against the function. */
const POD_FAULTS_TOLERATED = 2;

/** A whole pool can have old keys, and each pod that we use up is replaced by one with the new. */
const STALE_PODS_TOLERATED = 20;

const RECENTLY_MS = 10 * SECOND;
const POOL_REFILL_MS = 5 * SECOND;

/** Starts share our connections and our turn at the API server, so no tenant may have them all. */
const STARTS_PER_TENANT = 32;

/**
 * Answers routers that need pods. For pooled Functions it starts them, and replaces those of an earlier revision.
 * It lasts one term.
 */
export class Scaler {
  readonly #options: ScalerOptions;
  readonly #progress = new Map<string, Progress>();
  /** The pods that we are turning into function pods: their tenants, by UID. */
  readonly #inHand = new Map<string, string>();

  constructor(options: ScalerOptions) {
    this.#options = options;
    onAbort(options.term, () => {
      for (const { waiters, timer } of this.#progress.values()) {
        clearTimeout(timer);
        for (const waiter of waiters) waiter.settle(new HttpError(503, "This executor no longer leads."));
      }
    });
  }

  /** Resolves with the serving pods once there are at least `pods`. The demand lapses with `signal`. */
  ensure(fn: Ref, pods: number, signal: AbortSignal): Promise<FunctionPod[]> {
    return new Promise((resolve, reject) => {
      const { waiters } = this.#progressOf(fn);
      const settle: Waiter["settle"] = (outcome) => {
        waiters.delete(waiter);
        if (outcome instanceof HttpError) reject(outcome);
        else resolve(outcome);
      };
      const waiter = { pods, since: performance.now(), settle };
      waiters.add(waiter);
      onAbort(signal, () => settle(new HttpError(499, "The caller has gone.")));
      this.advance(fn);
    });
  }

  isWanted(fn: Ref): boolean {
    return Boolean(this.#progress.get(keyOf(fn))?.waiters.size);
  }

  /** For a Function with a Deployment: why Kubernetes will not have it, or that it does now. */
  noteRefusal(plan: AnyPlan, verdict: Verdict | undefined): void {
    const progress = verdict ? this.#progressOf(refOf(plan.fn)) : this.#progress.get(keyOf(refOf(plan.fn)));
    if (progress)
      progress.failure = verdict && { revision: plan.revision, count: 1, retryAt: Infinity, verdict };
  }

  isStarting(pod: FunctionPod): boolean {
    return this.#inHand.has(pod.metadata.uid);
  }

  startingIn(tenant: string): string[] {
    return [...this.#inHand].filter(([, owner]) => owner === tenant).map(([uid]) => uid);
  }

  failureOf(fn: Ref, plan: AnyPlan | undefined): Verdict | undefined {
    const failure = this.#progress.get(keyOf(fn))?.failure;
    return failure?.revision === plan?.revision ? failure?.verdict : undefined;
  }

  /** Takes whatever step is due for a Function. Call it whenever something that concerns it has changed. */
  advance(fn: Ref): void {
    const { inventory, term } = this.#options;
    if (term.aborted) return;
    const progress = this.#progressOf(fn);
    const situation = situationOf(fn, inventory);
    const { plan, outdated, leftover, obstacle } = situation;
    if (plan ? progress.failure?.revision !== plan.revision : !inventory.functions.get(fn))
      progress.failure = undefined;

    progress.blockedSince =
      obstacle?.status === "False" ? (progress.blockedSince ?? performance.now()) : undefined;
    const pooled = plan && isPooled(plan) ? plan : undefined;
    if (pooled && performance.now() >= (progress.failure?.retryAt ?? 0))
      this.#startPods(progress, situation, pooled);
    this.#answerWaiters(fn, progress, situation);
    if (plan && progress.waiters.size > 0) this.#pressFor(plan, situation);

    // Changes in the cluster call us again. The timer is for deadlines and pauses, which are no change.
    clearTimeout(progress.timer);
    const pending = progress.waiters.size > 0 || (pooled && outdated.length + leftover.length > 0);
    if (pending) progress.timer = setTimeout(() => this.advance(fn), CACHE_LAG_MS / 4);
    else if (progress.starting === 0 && !progress.failure) this.#progress.delete(keyOf(fn));
  }

  #progressOf(fn: Ref): Progress {
    return getOrCreate(this.#progress, keyOf(fn), () => ({ waiters: new Set(), starting: 0 }));
  }

  #pressFor(plan: AnyPlan, { obstacle }: Situation): void {
    const { inventory, onOutcome, onOverQuota } = this.#options;
    if (obstacle?.reason === QUOTA_EXCEEDED) onOverQuota(plan);
    if (!isPooled(plan) && replicasOf(inventory.deploymentsOf(refOf(plan.fn))) === 0)
      onOutcome(refOf(plan.fn));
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
      else if (plan && progress.starting === 0 && this.#roomFor(fn, situation) <= 0)
        waiter.settle(this.#overBudget(fn.namespace));
      // Pods that cannot mount their keys never become ready, and nothing else shows it.
      else if (warm.length === 0 && performance.now() - waiter.since > POOL_REFILL_MS)
        this.#options.inventory.tenants.health.suspect(fn.namespace);
    }
  }

  /** A shared pod, and a replica that is on its way, have been counted already. */
  #roomFor(fn: Ref, { warm }: Situation): number {
    const counted = replicasOf(this.#options.inventory.deploymentsOf(fn));
    return warm.some(isShared) ? Infinity : this.#roomIn(fn.namespace) + counted;
  }

  /** How many more pods the tenant's budget allows. */
  #roomIn(tenant: string): number {
    const { inventory } = this.#options;
    const budget = inventory.tenants.get(tenant)?.budget.functionPods;
    if (budget === undefined) return Infinity;
    const taken = inventory.podsTakenBy(tenant).map(({ metadata }) => metadata.uid);
    return budget - inventory.replicasIn(tenant) - new Set([...taken, ...this.startingIn(tenant)]).size;
  }

  #overBudget(tenant: string): HttpError {
    const budget = this.#options.inventory.tenants.get(tenant)?.budget.functionPods ?? 0;
    return new HttpError(
      OVER_POD_BUDGET,
      `Tenant ${tenant} has the ${budget} pod(s) of its functionPods budget.`,
    );
  }

  #startPods(progress: Progress, situation: Situation, plan: Plan): void {
    const { serving, outdated, leftover, warm } = situation;
    const demanded = Math.max(0, ...[...progress.waiters].map(({ pods }) => pods));
    // New before old, one at a time. After a failure too, so that broken code does not use up the pool.
    const replaces = outdated.length > 0 || (leftover.length > 0 && serving.length === 0);
    const wanted = Math.max(demanded - serving.length - leftover.length, Number(replaces));
    if (wanted <= progress.starting) return;
    const tenant = namespaceOf(plan.fn);
    const missing = Math.min(
      (progress.failure ? Math.min(wanted, 1) : wanted) - progress.starting,
      // A replacement may take the tenant one pod over its budget, or a full one could never be updated.
      this.#roomFor(refOf(plan.fn), situation) + Number(outdated.length > 0),
      STARTS_PER_TENANT - this.startingIn(tenant).length,
    );
    const free = warm.filter((pod) => !this.isStarting(pod));
    for (const pod of free.slice(0, Math.max(missing, 0))) void this.#start(pod, plan, progress);
  }

  async #start(pod: FunctionPod, plan: Plan, progress: Progress): Promise<void> {
    const { actions, log, term, onOutcome } = this.#options;
    const fn = refOf(plan.fn);
    const { startTimeoutMs } = limitsOf(plan.fn);
    const startedAt = performance.now();
    progress.starting++;
    this.#inHand.set(pod.metadata.uid, fn.namespace);

    try {
      await withDeadline(startTimeoutMs, term, async (signal) => {
        // Our view of the pod was behind. The pause lets the watch catch up.
        if (!(await actions.claim(pod, plan, signal))) return sleep(10);
        const refused = await actions.load(pod, plan, signal);
        if (refused) return this.#recordFailure(progress, plan, refused, 0);
        await actions.markServing(pod, plan, signal);
        progress.failure = undefined;
        log.info("started a pod", {
          ...fn,
          pod: pod.metadata.name,
          ms: Math.round(performance.now() - startedAt),
        });
        await this.#retireReplaced(plan, progress, signal);
      });
    } catch (error) {
      const timedOut = error instanceof DeadlineError;
      const verdict = timedOut
        ? stalled(
            "StartTimedOut",
            `The code did not load within ${startTimeoutMs / SECOND} s. Raise --specializationtimeout.`,
          )
        : stalled("StartFailed", `No pod could be started: ${messageOf(error)}`);
      if (!term.aborted)
        this.#recordFailure(
          progress,
          plan,
          verdict,
          timedOut ? 0 : error instanceof StaleKeysError ? STALE_PODS_TOLERATED : POD_FAULTS_TOLERATED,
        );
    }

    // If the pod is not serving by now, the reaper finds it claimed by nobody and deletes it.
    this.#inHand.delete(pod.metadata.uid);
    progress.starting--;
    this.advance(fn);
    onOutcome(fn);
  }

  #recordFailure(progress: Progress, { fn, revision }: Plan, verdict: Verdict, tolerated: number): void {
    const count = (progress.failure?.revision === revision ? progress.failure.count : 0) + 1;
    // The message can quote the user's code, so it goes on their Function and not into our log.
    const error = tolerated === 0 ? undefined : verdict.message;
    this.#options.log.warn("a pod did not start", { ...refOf(fn), reason: verdict.reason, error });
    progress.failure =
      count > tolerated
        ? { revision, count, verdict, retryAt: performance.now() + backoff(count, SECOND, MINUTE) }
        : { revision, count, retryAt: 0 };
  }

  /** The new pod stands in for one outdated pod that is in use, and for all that are not. */
  async #retireReplaced({ fn, revision }: Plan, progress: Progress, signal: AbortSignal): Promise<void> {
    const { inventory, actions, usage } = this.#options;
    const { plan, outdated, serving } = situationOf(refOf(fn), inventory);
    if (plan?.revision !== revision || outdated.length === serving.length) return;
    const idle = outdated.filter((pod) => usage.idleMs(pod) > RECENTLY_MS);
    const busy = outdated.filter((pod) => !idle.includes(pod));
    // A pod that routers asked for is needed on top of those in use.
    const standsIn =
      progress.waiters.size === 0 ||
      serving.some(isShared) ||
      serving.length > limitsOf(fn).maxPods ||
      this.#roomIn(namespaceOf(fn)) < 0;
    await Promise.all(
      [...idle, ...busy.slice(0, Number(standsIn))].map((pod) =>
        actions.withdraw(pod, fn.metadata.name, signal),
      ),
    );
  }
}

function refusal(
  { pods, since }: Waiter,
  { failure, starting, blockedSince = Infinity }: Progress,
  situation: Situation,
): HttpError | undefined {
  const { plan, obstacle } = situation;
  const now = performance.now();
  const { maxPods = Infinity, startTimeoutMs = 2 * MINUTE } = plan ? limitsOf(plan.fn) : {};

  if (pods > maxPods) return new HttpError(429, `The function is at its concurrency of ${maxPods} pods.`);
  if (failure?.verdict && plan && now < failure.retryAt) return asError(failure.verdict);
  if (starting > 0) return undefined;
  // A quota is tried again for each waiter, since there may be room by now.
  const believedAt =
    (obstacle?.reason === QUOTA_EXCEEDED ? Math.max(blockedSince, since) : blockedSince) + CACHE_LAG_MS;
  if (obstacle && now >= believedAt) return asError(obstacle);
  if (now - since < startTimeoutMs) return undefined;
  return new HttpError(
    424,
    `No pod became ready within ${startTimeoutMs / SECOND} s. ${obstacle?.message ?? ""}`,
  );
}

function asError({ reason, message }: Verdict): HttpError {
  return new HttpError(reason === QUOTA_EXCEEDED ? OVER_QUOTA : 424, message);
}
