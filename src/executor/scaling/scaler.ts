/** Holds the routers' requests for pods, and starts pods for them. `decide.ts` makes the decisions. */

import { isShared, type FunctionPod } from "../../api/function-pods.ts";
import { parseQualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import { getOrCreate } from "../../base/data.ts";
import { HttpError } from "../../base/http-server.ts";
import { Listeners } from "../../base/listeners.ts";
import { onAbort } from "../../base/time.ts";
import type { TraceContext } from "../../base/tracing.ts";
import type { ConditionState } from "../../kube/conditions.ts";
import { keyOf, namespaceOf } from "../../kube/objects.ts";
import { replicasOf, type ExecutorCaches } from "../cache/informers.ts";
import { observeFunction } from "../function/observe.ts";
import type { FunctionState, ResolvedFunction } from "../function/types.ts";
import type { PodLifecycle } from "../pool/pod-lifecycle.ts";
import type { Specializer } from "../pool/specializer.ts";
import type { Provisioner } from "../provisioned/provisioner.ts";
import { strategyOf } from "../strategy/select.ts";
import { decide } from "./decide.ts";
import { countFailure } from "./failures.ts";
import type { IdleTracker } from "./idle-tracker.ts";
import type { PodBudget } from "./pod-budget.ts";
import type { QuotaRetrier } from "./resource-quota.ts";
import { chooseTrialPod, isLoadOverBudget, poolDemandOf, replacedPods, waitsForPool } from "./starts.ts";
import type {
  PodStart,
  ScaleAction,
  ScaleObservation,
  ScaleRequest,
  ScaleState,
  StartFailures,
} from "./types.ts";
import type { PoolSizes } from "../pool/sizes.ts";
import { CACHE_LAG_MS } from "./responses.ts";

export interface ScalerOptions {
  caches: ExecutorCaches;
  budget: PodBudget;
  specializer: Specializer;
  lifecycle: PodLifecycle;
  idleTracker: IdleTracker;
  provisioner: Provisioner;
  poolSizes: Pick<PoolSizes, "recordUse">;
  retryQuota: QuotaRetrier;
  leaderSignal: AbortSignal;
  /** Queues the Function in its controller, which scales its Deployment and writes its status. */
  enqueue: (target: FunctionTarget) => void;
  /** Reports that a start has ended, whether or not it succeeded. The caller must then call `reconcile`. */
  onStartEnded: (target: FunctionTarget) => void;
}

interface PendingRequest extends ScaleRequest {
  settle(result: FunctionPod[] | HttpError): void;
}

interface ScaleEntry {
  target: FunctionTarget;
  state: ScaleState;
  requests: Set<PendingRequest>;
  starts: Set<PodStart>;
  timer?: NodeJS.Timeout;
}

export const notLeading = () => new HttpError(503, "This executor is no longer the leader.");

/** The only owner of the scale state. It lasts for as long as this executor is the leader. */
export class Scaler {
  readonly #options: ScalerOptions;
  /** The keys are from `keyOf`. */
  readonly #entries = new Map<string, ScaleEntry>();
  /** The starts of all functions. */
  readonly #starts = new Set<PodStart>();
  /** The UIDs of the replaced pods whose write is in progress. */
  readonly #retiring = new Set<string>();
  readonly #demandSources = new Listeners<[FunctionTarget]>();

  constructor(options: ScalerOptions) {
    this.#options = options;
    onAbort(options.leaderSignal, () => {
      for (const { requests, timer } of this.#entries.values()) {
        clearTimeout(timer);
        for (const request of requests) request.settle(notLeading());
      }
    });
  }

  /**
   * Resolves with the serving pods once there are enough for `demand`. The request is withdrawn when `signal`
   * aborts. A demand of 0 only wakes the pool.
   */
  ensure(
    target: FunctionTarget,
    demand: Omit<ScaleRequest, "since" | "trace">,
    signal: AbortSignal,
    trace?: TraceContext,
  ): Promise<FunctionPod[]> {
    return new Promise((resolve, reject) => {
      const { caches, poolSizes } = this.#options;
      const environment = caches.targets.get(target)?.spec.environment.name;
      caches.sleeping.wake(target.namespace);
      if (demand.pods === 0 && environment)
        poolSizes.recordUse({ namespace: target.namespace, name: environment });
      caches.versionsInUse.hold(target, signal);
      const { requests } = this.#entryOf(target);
      const settle: PendingRequest["settle"] = (result) => {
        requests.delete(request);
        if (result instanceof HttpError) reject(result);
        else resolve(result);
      };
      const request = { ...demand, trace, since: performance.now(), settle };
      requests.add(request);
      onAbort(signal, () => settle(new HttpError(499, "The client has closed the connection.")));
      this.#scale(target);
    });
  }

  /**
   * Registers a caller of `ensure` whose demand depends on the pods. `reconcile` lets it update that demand
   * first.
   */
  addDemandSource(update: (target: FunctionTarget) => void): void {
    this.#demandSources.add(update);
  }

  /** Takes the steps that are due for a function. Call it after every change that concerns the function. */
  reconcile(target: FunctionTarget): void {
    this.#demandSources.call(target);
    this.#scale(target);
  }

  hasRequests(target: FunctionTarget): boolean {
    return Boolean(this.#entries.get(keyOf(target))?.requests.size);
  }

  /** Returns the most pods that an alias waits for before it moves to this version, or 0. */
  warmUpPods(target: FunctionTarget): number {
    const requests = [...(this.#entries.get(keyOf(target))?.requests ?? [])];
    return Math.max(0, ...requests.map(({ pods, isWarmUp }) => (isWarmUp ? pods : 0)));
  }

  /** Returns whether a function, or the one with this name, is being loaded into the pod. */
  isStarting({ metadata }: FunctionPod, name?: string): boolean {
    return [...this.#starts].some(
      ({ pod, resolved }) =>
        pod.metadata.uid === metadata.uid &&
        (!name || parseQualifiedName(resolved.fn.metadata.name).fn === name),
    );
  }

  startsIn(tenant: string): PodStart[] {
    return [...this.#starts].filter(({ resolved }) => namespaceOf(resolved.fn) === tenant);
  }

  /**
   * Records why the API server has rejected the function's Deployment. Without a condition, it clears the
   * record.
   */
  setDeploymentRejection(
    target: FunctionTarget,
    { revision }: ResolvedFunction,
    condition?: ConditionState,
  ): void {
    const entry = condition ? this.#entryOf(target) : this.#entries.get(keyOf(target));
    if (entry) entry.state = { ...entry.state, deploymentRejection: condition && { revision, condition } };
  }

  /** Returns what the Function's conditions need from the scale state. */
  statusOf(
    target: FunctionTarget,
    observed: FunctionState,
  ): { failure?: ConditionState; isOverBudget: boolean } {
    const failures = this.#entries.get(keyOf(target))?.state.own.failures;
    return {
      failure: failures?.revision === observed.resolved?.revision ? failures?.condition : undefined,
      isOverBudget: isLoadOverBudget(this.#observe(target, observed)),
    };
  }

  #scale(target: FunctionTarget): void {
    const { caches, leaderSignal, enqueue } = this.#options;
    if (leaderSignal.aborted) return;
    const entry = this.#entryOf(target);
    if (entry.requests.size > 0 && caches.loads.expireFallbackFailure(target)) enqueue(target);

    const observation = this.#observe(target, observeFunction(target, caches));
    const { state, actions, requeueAfterMs } = decide(entry.state, observation, performance.now());
    if (state) entry.state = state;
    else this.#entries.delete(keyOf(target));
    clearTimeout(entry.timer);
    if (requeueAfterMs) entry.timer = setTimeout(() => this.reconcile(target), requeueAfterMs);
    for (const action of actions) this.#apply(target, action, observation.function);
    const demand = poolDemandOf({
      ...observation,
      starts: [...entry.starts],
      tenantStarts: this.startsIn(target.namespace),
    });
    if (demand) this.#options.poolSizes.recordUse(demand.environment, demand.shortage);
    // No event says that the pool still has no pod.
    if (demand?.shortage && !requeueAfterMs)
      entry.timer = setTimeout(() => this.reconcile(target), CACHE_LAG_MS / 4);
  }

  #observe(target: FunctionTarget, observed: FunctionState): ScaleObservation<PendingRequest> {
    const { caches, budget, specializer, provisioner } = this.#options;
    const { requests = [], starts = [] } = this.#entries.get(keyOf(target)) ?? {};
    const tenantStarts = this.startsIn(target.namespace);
    return {
      exists: caches.targets.get(target) !== undefined,
      function: observed,
      requests: [...requests],
      starts: [...starts],
      tenantStarts,
      assumedPods: observed.serving.filter((pod) => caches.pods.isAssumed(pod)).length,
      pods: () => caches.podsOfFunction(target),
      replicas: () => replicasOf(caches.deploymentsOf(target)),
      freeBudget: () => budget.freePods(target.namespace, tenantStarts),
      overBudgetMessage: () =>
        budget.exceededMessage(target.namespace) + provisioner.budgetNote(target.namespace),
      isOnUnreachableNode: (pod) => specializer.isOnUnreachableNode(pod),
      provisionedPods: provisioner.podsOf(target),
      maxStartsAhead: provisioner.settings.maxInflightPerFunction,
      isPoolAwaited: () => this.#isPoolAwaited(target.namespace, observed.resolved?.env?.metadata.name),
    };
  }

  #isPoolAwaited(tenant: string, environment: string | undefined): boolean {
    return [...this.#entries.values()].some(({ target, requests }) => {
      if (target.namespace !== tenant || requests.size === 0) return false;
      return waitsForPool(this.#observe(target, observeFunction(target, this.#options.caches)), environment);
    });
  }

  #apply(target: FunctionTarget, action: ScaleAction<PendingRequest>, observed: FunctionState): void {
    const { caches, enqueue, retryQuota, leaderSignal } = this.#options;
    switch (action.type) {
      case "startPod":
        return void this.#startPod(target, { ...action, isTrial: false }, action.trace);
      case "startTrial":
        // The other functions in this batch of changes are scaled first, so that their requests get the warm
        // pods.
        return void setImmediate(() => {
          const load = caches.loads.stateOf(action.resolved);
          const pod = chooseTrialPod(
            this.#observe(target, { ...observed, isLoadRequested: load.isLoadRequested }),
          );
          if (pod && !leaderSignal.aborted) void this.#startPod(target, { ...action, pod, isTrial: true });
        });
      case "respond":
        return action.request.settle(action.pods);
      case "reject":
        return action.request.settle(new HttpError(action.status, action.message));
      case "scaleDeployment":
        return enqueue(target);
      case "recordSlowLoad":
        caches.loads.recordSlow(action.resolved);
        return enqueue(target);
      case "retryQuota":
        return retryQuota(strategyOf(action.resolved).deploymentsOf(action.resolved, caches), leaderSignal);
      case "requestTenantRepair":
        return caches.tenants.health.requestRepair(target.namespace);
    }
  }

  async #startPod(target: FunctionTarget, start: PodStart, trace?: TraceContext): Promise<void> {
    const { caches, budget, specializer, onStartEnded } = this.#options;
    const { pod, resolved } = start;
    const entry = this.#entryOf(target);
    const code = resolved.isFallback ? "fallback" : "own";
    const setFailures = (failures?: StartFailures) =>
      (entry.state = { ...entry.state, [code]: { ...entry.state[code], failures } });
    entry.starts.add(start);
    this.#starts.add(start);

    const failure = await specializer.run(pod, resolved, {
      trace,
      keepPod: () => {
        // A trial pod becomes an ordinary pod if a request waits for it and the budget has room.
        start.isTrial &&=
          entry.requests.size === 0 ||
          (!isShared(pod) && budget.freePods(target.namespace, this.startsIn(target.namespace)) <= 0);
        return !start.isTrial;
      },
      onLoaded: async (signal) => {
        setFailures(undefined);
        caches.loads.record(resolved);
        if (!start.isTrial) await this.#retireReplaced(target, resolved, signal);
      },
    });
    if (failure) {
      const failures = countFailure(
        entry.state[code].failures,
        resolved.revision,
        failure,
        performance.now(),
      );
      setFailures(failures);
      if (failures.condition) caches.loads.record(resolved, failures.condition);
    }

    // If the pod is claimed but not serving, the reaper retires it once it is no longer in this set.
    this.#starts.delete(start);
    entry.starts.delete(start);
    onStartEnded(target);
  }

  /** Retires the outdated pods that a new pod of `started` replaces. */
  async #retireReplaced(
    target: FunctionTarget,
    started: ResolvedFunction,
    signal: AbortSignal,
  ): Promise<void> {
    const { caches, lifecycle, idleTracker, provisioner } = this.#options;
    // The new pod gets its label before an old one goes. If that fails, the provisioned controller retries it.
    if (provisioner.podsOf(target) > 0) await provisioner.labelPods(target, signal).catch(() => undefined);

    // Other starts may end at the same time, and each must replace another pod.
    const stays = ({ metadata }: FunctionPod) => !this.#retiring.has(metadata.uid);
    const remaining = (state: FunctionState): FunctionState => ({
      ...state,
      serving: state.serving.filter(stays),
      outdated: state.outdated.filter(stays),
      fallback: state.fallback && remaining(state.fallback),
    });
    const observation = this.#observe(target, remaining(observeFunction(target, caches)));
    await Promise.all(
      replacedPods(started, observation, (pod) => idleTracker.idleMs(pod)).map((pod) => {
        const { uid } = pod.metadata;
        this.#retiring.add(uid);
        return lifecycle.retireFunction(pod, target.name, signal).finally(() => this.#retiring.delete(uid));
      }),
    );
  }

  #entryOf(target: FunctionTarget): ScaleEntry {
    const create = (): ScaleEntry => ({
      target,
      state: { own: {}, fallback: {} },
      requests: new Set(),
      starts: new Set(),
    });
    return getOrCreate(this.#entries, keyOf(target), create);
  }
}
