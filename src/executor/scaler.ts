import { limitsOf } from "../api/defaults.ts";
import type { FunctionPod } from "../api/function-pods.ts";
import { OVER_POD_BUDGET } from "../api/protocol.ts";
import { getOrCreate } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import { HttpError } from "../base/http-server.ts";
import type { Logger } from "../base/log.ts";
import { backoff, DeadlineError, MINUTE, onAbort, SECOND, sleep, withDeadline } from "../base/time.ts";
import { stalled, type Verdict } from "../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Ref } from "../kube/objects.ts";
import type { Inventory } from "./inventory.ts";
import type { Plan } from "./plan.ts";
import { StaleKeysError, type PodActions } from "./pod-actions.ts";
import { situationOf, type Situation } from "./situation.ts";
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
  onOutcome: (fn: Ref) => void;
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

/** Starts pods for Functions: when routers need more, and to replace those of an earlier revision. It lasts one term. */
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

  isStarting(pod: FunctionPod): boolean {
    return this.#inHand.has(pod.metadata.uid);
  }

  startingIn(tenant: string): string[] {
    return [...this.#inHand].filter(([, owner]) => owner === tenant).map(([uid]) => uid);
  }

  failureOf(fn: Ref, plan: Plan | undefined): Verdict | undefined {
    const failure = this.#progress.get(keyOf(fn))?.failure;
    return failure?.revision === plan?.revision ? failure?.verdict : undefined;
  }

  /** Takes whatever step is due for a Function. Call it whenever something that concerns it has changed. */
  advance(fn: Ref): void {
    const { inventory, term } = this.#options;
    if (term.aborted) return;
    const progress = this.#progressOf(fn);
    const situation = situationOf(fn, inventory);
    const { plan, outdated } = situation;
    if (plan ? progress.failure?.revision !== plan.revision : !inventory.functions.get(fn))
      progress.failure = undefined;

    progress.blockedSince =
      situation.obstacle?.status === "False" ? (progress.blockedSince ?? performance.now()) : undefined;
    if (plan && performance.now() >= (progress.failure?.retryAt ?? 0))
      this.#startPods(progress, situation, plan);
    this.#answerWaiters(fn, progress, situation);

    // Changes in the cluster call us again. The timer is for deadlines and pauses, which are no change.
    clearTimeout(progress.timer);
    const pending = progress.waiters.size > 0 || outdated.length > 0;
    if (pending) progress.timer = setTimeout(() => this.advance(fn), CACHE_LAG_MS / 4);
    else if (progress.starting === 0 && !progress.failure) this.#progress.delete(keyOf(fn));
  }

  #progressOf(fn: Ref): Progress {
    return getOrCreate(this.#progress, keyOf(fn), () => ({ waiters: new Set(), starting: 0 }));
  }

  #answerWaiters({ namespace: tenant }: Ref, progress: Progress, situation: Situation): void {
    const { serving, plan, warm } = situation;
    for (const waiter of progress.waiters) {
      const outcome = serving.length >= waiter.pods ? serving : refusal(waiter, progress, situation);
      if (outcome) waiter.settle(outcome);
      else if (plan && progress.starting === 0 && this.#roomIn(tenant) <= 0)
        waiter.settle(this.#overBudget(tenant));
      // Pods that cannot mount their keys never become ready, and nothing else shows it.
      else if (warm.length === 0 && performance.now() - waiter.since > POOL_REFILL_MS)
        this.#options.inventory.tenants.health.suspect(tenant);
    }
  }

  /** How many more pods the tenant's budget allows. */
  #roomIn(tenant: string): number {
    const { inventory } = this.#options;
    const budget = inventory.tenants.get(tenant)?.budget.functionPods;
    if (budget === undefined) return Infinity;
    const taken = inventory.podsTakenBy(tenant).map(({ metadata }) => metadata.uid);
    return budget - new Set([...taken, ...this.startingIn(tenant)]).size;
  }

  #overBudget(tenant: string): HttpError {
    const budget = this.#options.inventory.tenants.get(tenant)?.budget.functionPods ?? 0;
    return new HttpError(
      OVER_POD_BUDGET,
      `Tenant ${tenant} has the ${budget} pod(s) of its functionPods budget.`,
    );
  }

  #startPods(progress: Progress, { serving, outdated, warm }: Situation, plan: Plan): void {
    const demanded = Math.max(0, ...[...progress.waiters].map(({ pods }) => pods));
    // New before old, one at a time. After a failure too, so that broken code does not use up the pool.
    const wanted = Math.max(demanded - serving.length, outdated.length > 0 ? 1 : 0);
    if (wanted <= progress.starting) return;
    const tenant = namespaceOf(plan.fn);
    const missing = Math.min(
      (progress.failure ? Math.min(wanted, 1) : wanted) - progress.starting,
      // A replacement may take the tenant one pod over its budget, or a full one could never be updated.
      this.#roomIn(tenant) + Number(outdated.length > 0),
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
      serving.length > limitsOf(fn).maxPods ||
      this.#roomIn(namespaceOf(fn)) < 0;
    await Promise.all(
      [...idle, ...busy.slice(0, Number(standsIn))].map((pod) => actions.retire(pod, signal)),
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
  if (failure?.verdict && plan && now < failure.retryAt) return new HttpError(424, failure.verdict.message);
  if (starting > 0) return undefined;
  if (obstacle && now - blockedSince >= CACHE_LAG_MS) return new HttpError(424, obstacle.message);
  if (now - since < startTimeoutMs) return undefined;
  return new HttpError(
    424,
    `No warm pod became ready within ${startTimeoutMs / SECOND} s. ${obstacle?.message ?? ""}`,
  );
}
