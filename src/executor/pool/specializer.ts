import { limitsOf } from "../../api/defaults.ts";
import { isShared, type FunctionPod } from "../../api/function-pods.ts";
import { errorCodeOf, messageOf } from "../../base/errors.ts";
import type { Logger } from "../../base/log.ts";
import { backoff, DeadlineError, MINUTE, SECOND, withDeadline } from "../../base/time.ts";
import { idsOf, type TraceContext, type Tracer } from "../../base/tracing.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, refOf, type Ref } from "../../kube/objects.ts";
import { replicasOf, type Inventory } from "../cache/informers.ts";
import type { Meter } from "../metrics.ts";
import { isSharing, type AnyPlan, type Plan } from "../function/resolve.ts";
import { StaleKeysError, type PodActions } from "./pod-lifecycle.ts";
import type { Progress } from "../scaling/scale-state.ts";
import { situationOf, type Situation } from "../function/observe.ts";
import type { Usage } from "../scaling/idle-tracker.ts";
import { specialize, type Tools } from "./specialize.ts";

export interface StarterOptions {
  inventory: Inventory;
  actions: PodActions;
  usage: Usage;
  meter: Meter;
  log: Logger;
  tracer?: Tracer;
  leaderSignal: AbortSignal;
  /** A start has ended, well or badly. */
  onOutcome: (fn: Ref) => void;
}

/** A single pod can be broken for reasons of its own. This many in a row count against the function. */
const POD_FAULTS_TOLERATED = 2;

/** A whole pool can have old keys or be on a node that has failed. Each pod that we use up is replaced by a new one. */
const POOL_FAULTS_TOLERATED = 20;

/** How long a node's warm pods are chosen last after one was unreachable. By then Kubernetes marks them not ready. */
const AVOID_NODE_MS = MINUTE;

const RECENTLY_MS = 10 * SECOND;

/** Starts share our connections and our turn at the API server, so no tenant may have them all. */
const STARTS_PER_TENANT = 32;

/** Loads that no call waits for leave most of those to the ones that do. */
const TRIALS_PER_TENANT = 8;

/** Turns warm pods into function pods: when routers need more, and to replace those of an earlier revision. */
export class Starter {
  readonly #options: StarterOptions;
  /** The pods that we are turning into function pods: their plans, by UID. */
  readonly #inHand = new Map<string, Plan>();
  /** Those of them that only show whether code loads. They are no part of a budget. */
  readonly #trials = new Set<string>();
  /** When a pod was last unreachable, by its node's name. */
  readonly #unreachableAt = new Map<string | undefined, number>();

  constructor(options: StarterOptions) {
    this.#options = options;
  }

  isStarting(pod: FunctionPod): boolean {
    return this.#inHand.has(pod.metadata.uid);
  }

  startingIn(tenant: string): string[] {
    return [...this.#inHand].filter(([, { fn }]) => namespaceOf(fn) === tenant).map(([uid]) => uid);
  }

  /** A shared pod, and a replica that is on its way, have been counted already. */
  roomFor(fn: Ref, { warm, plan }: Situation): number {
    const counted = replicasOf(this.#options.inventory.deploymentsOf(fn));
    return warm.some(isShared) ? Infinity : this.#roomIn(fn.namespace) + counted + this.#extraFor(plan);
  }

  /** The code that last loaded may have one pod over the limits, if starts of the new code have used them up. */
  #extraFor(plan: AnyPlan | undefined): number {
    if (!plan?.isFallback) return 0;
    const isOfNewCode = ([uid, { fn, isFallback }]: [string, Plan]) =>
      fn.metadata.uid === plan.fn.metadata.uid && !isFallback && !this.#trials.has(uid);
    return Number([...this.#inHand].some(isOfNewCode));
  }

  /** How many more pods the tenant's budget allows. */
  #roomIn(tenant: string): number {
    const { inventory } = this.#options;
    const budget = inventory.tenants.get(tenant)?.budget.functionPods;
    if (budget === undefined) return Infinity;
    const taken = inventory.podsTakenBy(tenant).map(({ metadata }) => metadata.uid);
    const counted = [...taken, ...this.startingIn(tenant)].filter((uid) => !this.#trials.has(uid));
    return budget - inventory.replicasIn(tenant) - new Set(counted).size;
  }

  startPods(progress: Progress, situation: Situation, plan: Plan): void {
    if (performance.now() < (progress.failure?.retryAt ?? 0)) return;
    const { serving, outdated, leftover, warm } = situation;
    const demanded = Math.max(0, ...[...progress.waiters].map(({ pods }) => pods));
    // New before old, one at a time. After a failure too, so that broken code does not use up the pool.
    const replaces = outdated.length > 0 || (leftover.length > 0 && serving.length === 0);
    const isToShare = isSharing(plan) && Boolean(situation.isToLoad);
    const wanted = Math.max(demanded - serving.length - leftover.length, Number(replaces || isToShare));
    // One whose record is being written is among those that serve.
    const starting =
      progress.starting - serving.filter((pod) => this.#options.inventory.pods.isAssumed(pod)).length;
    if (wanted <= starting) return;
    const tenant = namespaceOf(plan.fn);
    const missing = Math.min(
      (progress.failure ? Math.min(wanted, 1) : wanted) - starting,
      // A replacement may take the tenant one pod over its budget, or a full one could never be updated.
      this.roomFor(refOf(plan.fn), situation) + Number(outdated.length > 0),
      STARTS_PER_TENANT + this.#extraFor(plan) - this.startingIn(tenant).length,
    );
    for (const [i, pod] of this.#free(warm).slice(0, Math.max(missing, 0)).entries()) {
      const earlier = serving.length + leftover.length + starting + i;
      void this.#start(pod, plan, progress, [...progress.waiters].find(({ pods }) => pods > earlier)?.cause);
    }
  }

  /** Loads the code into a warm pod to see whether it loads. The pod is then deleted, unless a call waits for it. */
  loadOnce(progress: Progress, { warm }: Situation, plan: Plan): void {
    const [pod] = this.#free(warm);
    const { inventory, leaderSignal } = this.#options;
    if (!pod || progress.starting > 0 || leaderSignal.aborted || !inventory.loads.stateOf(plan).isToLoad)
      return;
    if (this.startingIn(namespaceOf(plan.fn)).length >= TRIALS_PER_TENANT) return;
    this.#trials.add(pod.metadata.uid);
    void this.#start(pod, plan, progress, undefined);
  }

  #free(warm: FunctionPod[]): FunctionPod[] {
    return warm
      .filter((pod) => !this.isStarting(pod))
      .sort((a, b) => Number(this.#isOnUnreachableNode(a)) - Number(this.#isOnUnreachableNode(b)));
  }

  /** The steps for a trial: where another pod would begin to serve, this one is deleted. */
  #trialActions(progress: Progress): Tools["actions"] {
    const { actions } = this.#options;
    const ifWanted =
      (step: "markServing" | "claimAsServing") => (pod: FunctionPod, plan: Plan, signal: AbortSignal) => {
        if (progress.waiters.size === 0 || this.#roomIn(namespaceOf(plan.fn)) <= 0)
          return actions.discard(pod, signal);
        this.#trials.delete(pod.metadata.uid);
        return actions[step](pod, plan, signal);
      };
    return {
      claim: actions.claim.bind(actions),
      load: actions.load.bind(actions),
      loadUnclaimed: actions.loadUnclaimed.bind(actions),
      markServing: ifWanted("markServing"),
      claimAsServing: ifWanted("claimAsServing"),
    };
  }

  #isOnUnreachableNode({ spec }: FunctionPod): boolean {
    const since = this.#unreachableAt.get(spec?.nodeName);
    return since !== undefined && performance.now() - since < AVOID_NODE_MS;
  }

  async #start(
    pod: FunctionPod,
    plan: Plan,
    progress: Progress,
    cause: TraceContext | undefined,
  ): Promise<void> {
    const { inventory, actions, tracer, leaderSignal, onOutcome } = this.#options;
    const fn = refOf(plan.fn);
    const { startTimeoutMs } = limitsOf(plan.fn);
    const startedAt = performance.now();
    progress.starting++;
    this.#inHand.set(pod.metadata.uid, plan);

    const span = tracer?.start("start a pod", cause?.traceparent, {
      attributes: {
        "cladding.tenant": fn.namespace,
        "faas.name": fn.name,
        "k8s.pod.name": pod.metadata.name,
      },
    });
    const log = this.#options.log.with({
      tenant: fn.namespace,
      ...fn,
      pod: pod.metadata.name,
      ...idsOf(cause),
    });
    let failedWith: string | undefined;
    const fail = (verdict: ConditionState, tolerated: number) => {
      failedWith = verdict.reason;
      // The message can quote the user's code, so it goes on their Function and not into our log.
      log.warn("a pod did not start", { reason: failedWith, error: tolerated ? verdict.message : undefined });
      this.#recordFailure(progress, plan, verdict, tolerated);
    };

    try {
      await withDeadline(startTimeoutMs, leaderSignal, async (signal) => {
        const steps = this.#trials.has(pod.metadata.uid) ? this.#trialActions(progress) : actions;
        const tools = { actions: steps, pods: inventory.pods, errand: { cause, span } };
        const outcome = await specialize(tools, pod, plan, signal);
        if (outcome === "lost") return;
        if (outcome !== "serving") return fail(outcome, 0);
        progress.failure = undefined;
        inventory.loads.note(plan);
        if (this.#trials.has(pod.metadata.uid)) return;
        log.info("started a pod", { ms: Math.round(performance.now() - startedAt) });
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
      const isUnreachable = errorCodeOf(error) === "EHOSTUNREACH";
      if (isUnreachable) this.#unreachableAt.set(pod.spec?.nodeName, performance.now());
      const tolerated =
        isUnreachable || error instanceof StaleKeysError ? POOL_FAULTS_TOLERATED : POD_FAULTS_TOLERATED;
      if (!leaderSignal.aborted) fail(verdict, timedOut ? 0 : tolerated);
    }

    span?.end({ error: failedWith });
    // If the pod is not serving by now, the reaper finds it claimed by nobody and retires it.
    this.#inHand.delete(pod.metadata.uid);
    this.#trials.delete(pod.metadata.uid);
    progress.starting--;
    onOutcome(fn);
  }

  #recordFailure(progress: Progress, plan: Plan, verdict: ConditionState, tolerated: number): void {
    const { fn, revision } = plan;
    const count = (progress.failure?.revision === revision ? progress.failure.count : 0) + 1;
    this.#options.meter.noteFailedStart(refOf(fn));
    if (count > tolerated) this.#options.inventory.loads.note(plan, verdict);
    progress.failure =
      count > tolerated
        ? { revision, count, verdict, retryAt: performance.now() + backoff(count, SECOND, MINUTE) }
        : { revision, count, retryAt: 0 };
  }

  /** The new pod stands in for one outdated pod that is in use, and for all that are not. */
  async #retireReplaced(
    { fn, revision, isFallback }: Plan,
    progress: Progress,
    signal: AbortSignal,
  ): Promise<void> {
    const { inventory, actions, usage } = this.#options;
    const situation = situationOf(refOf(fn), inventory);
    const { plan, outdated, serving } = (isFallback && situation.fallback) || situation;
    if (plan?.revision !== revision || outdated.length === serving.length) return;
    const idle = outdated.filter((pod) => usage.idleMs(pod) > RECENTLY_MS);
    const busy = outdated.filter((pod) => !idle.includes(pod));
    // A pod that routers asked for is needed on top of those in use.
    const standsIn =
      progress.waiters.size === 0 ||
      serving.length > limitsOf(fn).maxPods ||
      this.#roomIn(namespaceOf(fn)) < 0;
    await Promise.all(
      [...idle, ...busy.slice(0, Number(standsIn))].map((pod) =>
        actions.withdraw(pod, fn.metadata.name, signal),
      ),
    );
  }
}
