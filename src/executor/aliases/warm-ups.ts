/**
 * Starts the pods of the versions that aliases are about to move to, and says when they may move. A
 * new leader needs none of this state, because it begins each unfinished move again.
 */

import { LOAD_OVER_BUDGET } from "../../api/conditions.ts";
import { executorTypeOf } from "../../api/defaults.ts";
import { isRoutable, type FunctionPod } from "../../api/function-pods.ts";
import { parseQualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import type { FunctionAlias } from "../../api/kinds.ts";
import { OVER_POD_BUDGET, type AliasTargets } from "../../api/protocol.ts";
import { messageOf } from "../../base/errors.ts";
import { HttpError } from "../../base/http-server.ts";
import { backoff, linkedAbortController, MINUTE, SECOND } from "../../base/time.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { observeFunction } from "../function/observe.ts";
import type { FunctionState } from "../function/types.ts";
import { poolPodLimitOf } from "../provisioned/allocate.ts";
import type { Provisioner } from "../provisioned/provisioner.ts";
import type { IdleTracker } from "../scaling/idle-tracker.ts";
import type { Scaler } from "../scaling/scaler.ts";
import { decideMove, isRollback, podsBeforeMove, type MoveDecision } from "./decide.ts";
import { historyOf } from "./metadata.ts";
import { isSameTargets, requestShares } from "./resolve.ts";

export interface WarmUpOptions {
  caches: ExecutorCaches;
  scaler: Pick<Scaler, "ensure">;
  provisioner: Provisioner;
  idleTracker: IdleTracker;
  leaderSignal: AbortSignal;
  /** Queues the alias in its controller. */
  enqueue: (alias: Ref) => void;
}

/** One attempt to warm the versions of a move. */
interface WarmUp {
  namespace: string;
  to: AliasTargets;
  /** The move, and the revisions of its versions. When they change, a new attempt begins at once. */
  key: string;
  since: number;
  /** Both are by qualified name. */
  wantedPods: Map<string, number>;
  errors: Map<string, unknown>;
  /** Withdraws the requests for pods. */
  requests: AbortController;
  /** The attempts that have failed in a row, this one included once it has. */
  failures?: { count: number; condition: ConditionState; retryAt: number };
  /** The attempt has failed, or all routers have confirmed the move. */
  isOver?: boolean;
}

/** A pod counts towards a version's traffic if it has had a request within this time. */
const IN_USE_MS = 10 * SECOND;

export class WarmUps {
  readonly #options: WarmUpOptions;
  /** The last attempt of each alias, by `keyOf`. */
  readonly #attempts = new Map<string, WarmUp>();

  constructor(options: WarmUpOptions) {
    this.#options = options;
  }

  /** Begins or continues the warm-up for a move, and returns whether the alias may move now. */
  advance(alias: Stored<FunctionAlias>, from: AliasTargets, to: AliasTargets): MoveDecision {
    const { caches } = this.#options;
    const [namespace, now] = [namespaceOf(alias), performance.now()];
    const observe = (name: string) => observeFunction({ namespace, name }, caches);
    const revisions = [...requestShares(alias, to).keys()].map((name) => observe(name).resolved?.revision);
    const key = JSON.stringify([alias.metadata.generation, from, to, revisions]);
    let attempt = this.#attempts.get(keyOf(refOf(alias)));
    const earlier = attempt?.key === key ? attempt.failures : undefined;
    if (attempt?.key !== key || (attempt.isOver && now >= (earlier?.retryAt ?? 0)))
      attempt = this.#begin(alias, from, to, { key, failures: earlier });

    const { wantedPods, errors } = attempt;
    const versions = [...wantedPods].map(([name, pods]) => {
      const observed = observe(name);
      const problem = problemOf(observed);
      return {
        name: parseQualifiedName(name).version ?? name,
        wantedPods: pods,
        readyPods: observed.serving.length,
        refusal: errors.has(name) ? (problem ?? refusalOf(errors.get(name))) : undefined,
        isBroken: problem !== undefined,
      };
    });
    const versionNamed = (name = "") => caches.versions.get({ namespace, name });
    const rollback = isRollback(from, to, historyOf(alias), versionNamed);
    const decision = decideMove(versions, rollback, now - attempt.since);
    if (decision.type === "fail" && !attempt.isOver) {
      const count = (earlier?.count ?? 0) + 1;
      const retryAt = now + backoff(count, 2 * SECOND, 5 * MINUTE);
      Object.assign(attempt, { isOver: true, failures: { count, condition: decision.condition, retryAt } });
      attempt.requests.abort();
    }
    // The last failure stays in the status while the next attempt runs.
    const { condition } = attempt.failures ?? {};
    return decision.type !== "move" && condition ? { type: "fail", condition } : decision;
  }

  /**
   * Records that the alias's spec and status both have `targets`. A warm-up for other targets has been abandoned.
   * One for these targets keeps its requests, because a rollback moves before all of its pods have started.
   */
  onServing(alias: Ref, targets: AliasTargets, isConfirmed: boolean): void {
    const attempt = this.#attempts.get(keyOf(alias));
    if (!isSameTargets(attempt?.to, targets)) this.cancel(alias);
    else if (attempt && isConfirmed) attempt.isOver = true;
  }

  /** Ends the alias's warm-up, because the alias has been deleted or no longer moves. */
  cancel(alias: Ref): void {
    this.#attempts.get(keyOf(alias))?.requests.abort();
    this.#attempts.delete(keyOf(alias));
  }

  /** Returns the versions that are being warmed now. */
  targets(): FunctionTarget[] {
    return [...this.#attempts.values()]
      .filter(({ isOver }) => !isOver)
      .flatMap(({ namespace, wantedPods }) => [...wantedPods.keys()].map((name) => ({ namespace, name })));
  }

  #begin(
    alias: Stored<FunctionAlias>,
    from: AliasTargets,
    to: AliasTargets,
    carried: Pick<WarmUp, "key" | "failures">,
  ): WarmUp {
    const { caches, scaler, provisioner, idleTracker, leaderSignal, enqueue } = this.#options;
    const [ref, namespace] = [refOf(alias), namespaceOf(alias)];
    const isInUse = (pod: FunctionPod) => isRoutable(pod) && idleTracker.idleMs(pod) < IN_USE_MS;
    const wantedPods = podsBeforeMove(
      requestShares(alias, from),
      requestShares(alias, to),
      (name) => caches.podsOfFunction({ namespace, name }).filter(isInUse).length,
      provisioner.provisionOf(alias)?.allowed ?? 0,
    );
    const [requests, errors] = [linkedAbortController(leaderSignal), new Map<string, unknown>()];
    for (const [name, wanted] of wantedPods) {
      const pods = Math.min(wanted, mostPodsOf({ namespace, name }, caches));
      wantedPods.set(name, pods);
      void scaler
        .ensure({ namespace, name }, { pods, isWarmUp: true }, requests.signal)
        .catch((error: unknown) => errors.set(name, error))
        .finally(() => enqueue(ref));
    }
    // The earlier attempt ends last, so that a version which only this alias uses stays in the caches.
    this.cancel(ref);
    const attempt = { ...carried, namespace, to, since: performance.now(), wantedPods, errors, requests };
    this.#attempts.set(keyOf(ref), attempt);
    return attempt;
  }
}

/** Returns why a version cannot run, if the cause is the version and not a lack of pods. */
export function problemOf({
  resolved,
  failure,
  blockingCondition,
}: FunctionState): ConditionState | undefined {
  return failure ?? (!resolved && blockingCondition?.status === "False" ? blockingCondition : undefined);
}

function refusalOf(error: unknown): ConditionState {
  const isOverBudget = error instanceof HttpError && error.status === OVER_POD_BUDGET;
  return stalled(isOverBudget ? LOAD_OVER_BUDGET : "StartFailed", messageOf(error));
}

function mostPodsOf(target: FunctionTarget, { targets, environments }: ExecutorCaches): number {
  const fn = targets.get(target);
  if (!fn) return 1;
  const { MinScale = 0, MaxScale = 0 } = fn.spec.InvokeStrategy?.ExecutionStrategy ?? {};
  if (executorTypeOf(fn) !== "poolmgr") return Math.max(MinScale, MaxScale, 1);
  const env = environments.get({ ...target, name: fn.spec.environment.name ?? "" });
  return poolPodLimitOf(fn, env).pods;
}
