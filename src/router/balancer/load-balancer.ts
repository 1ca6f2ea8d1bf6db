import { limitsOf, type FunctionLimits } from "../../api/defaults.ts";
import type { Fn } from "../../api/kinds.ts";
import { backoff, MAX_TIMER_MS, SECOND, sleepOrAbort } from "../../base/time.ts";
import type { TraceContext } from "../../base/tracing.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { Backend } from "./backend.ts";
import type { Failure } from "../server/errors.ts";
import { functionHeaders } from "../proxy/headers.ts";
import { SlotCalls } from "../executor-client/permits.ts";

/** A request that needs a pod. Exactly one of the two is called, unless it is cancelled first. */
export interface Claimant {
  readonly cause?: TraceContext;
  grant(backend: Backend): void;
  refuse(failure: Failure): void;
}

export interface Executor {
  /** Gives `undefined` once the function has that many pods. */
  askForPods(fn: Ref, pods: number, signal: AbortSignal, cause?: TraceContext): Promise<Failure | undefined>;
  /** Gives a pod with room for one request, which is ours until `signal` aborts. */
  askForSlot(fn: Ref, avoid: string[], signal: AbortSignal, cause?: TraceContext): Promise<Failure | Backend>;
}

const QUEUE_LIMIT = 2000;
const PARALLEL_ASKS = 16;
const PARALLEL_SLOTS = 128;
const SHUN_MS = 3 * SECOND;

/** How long a request waits for a busy pod when the tenant's budget or quota allows no further one. */
const BUDGET_PATIENCE_MS = SECOND;

/** Longer than a standby executor needs to take over. */
const EXECUTOR_PATIENCE_MS = 30 * SECOND;

/** Hands out one function's pods, `requestsPerPod` requests to each. The rest wait in line while more are started. */
export class Dispatcher {
  readonly tenant: string;
  limits: FunctionLimits;
  /** The headers that describe the function to its runtime, prepared once. */
  headers: string[];
  #fn: Stored<Fn>;
  #backends: Backend[] = [];
  readonly #executor: Executor;
  readonly #waiting = new Map<Claimant, { since: number; timer: NodeJS.Timeout }>();
  /** Calls to the executor, by the number of pods that each asks for. */
  readonly #asks = new Map<number, AbortController>();
  readonly #slots = new SlotCalls({
    askForSlot: (signal) => {
      const avoid = this.#backends.filter((each) => !isUsable(each)).map(({ uid }) => uid);
      return this.#executor.askForSlot(refOf(this.#fn), avoid, signal, this.#causeAt(-1));
    },
    keepAsking: (signal, ask) => this.#keepAsking(signal, ask),
    recipientOf: (outcome) => this.#recipientOf(outcome),
  });
  #turn = 0;

  constructor(fn: Stored<Fn>, executor: Executor) {
    this.tenant = namespaceOf(fn);
    this.#fn = fn;
    this.limits = limitsOf(fn);
    this.headers = functionHeaders(fn);
    this.#executor = executor;
  }

  update(fn: Stored<Fn>): void {
    this.#fn = fn;
    this.limits = limitsOf(fn);
    this.headers = functionHeaders(fn);
    this.#serveWaiting();
  }

  add(backend: Backend): void {
    this.#backends.push(backend);
    this.#serveWaiting();
  }

  remove(backend: Backend): void {
    this.#backends = this.#backends.filter((each) => each !== backend);
    this.#adjustAsks();
  }

  acquire(claimant: Claimant): void {
    const backend = this.#waiting.size === 0 ? this.#take() : undefined;
    if (backend) return claimant.grant(backend);
    if (this.#waiting.size >= QUEUE_LIMIT) return claimant.refuse({ reason: "capacity_exceeded" });

    // The executor gives up a little earlier, and knows better why.
    const patienceMs = Math.min(this.limits.startTimeoutMs + 10 * SECOND, MAX_TIMER_MS);
    const giveUp = () => {
      this.cancel(claimant);
      claimant.refuse({ reason: this.#backends.length > 0 ? "capacity_exceeded" : "specialization_failed" });
    };
    this.#waiting.set(claimant, { since: performance.now(), timer: setTimeout(giveUp, patienceMs) });
    this.#adjustAsks();
  }

  cancel(claimant: Claimant): void {
    if (this.#leaveLine(claimant)) this.#adjustAsks();
  }

  release(backend: Backend): void {
    backend.inFlight--;
    backend.lastUsed = performance.now();
    this.#slots.free(backend);
    if (this.#waiting.size > 0) this.#serveWaiting();
  }

  /** After a failed connection, a pod gets no request for a while, and then only those that the others have no room for. */
  shun(backend: Backend): void {
    this.#moveToEnd(backend);
    backend.shunnedUntil = performance.now() + SHUN_MS;
    setTimeout(() => this.#serveWaiting(), SHUN_MS + 10).unref();
  }

  /** A pod that is stuck in a loop still accepts connections, so one that has let a request time out is asked last. */
  demote(backend: Backend): void {
    backend.silentInARow++;
    this.#moveToEnd(backend);
  }

  refuseWaiting(failure: Failure, longerThanMs = 0): void {
    const cutoff = performance.now() - longerThanMs;
    for (const [claimant, { since }] of this.#waiting)
      if (since <= cutoff && this.#leaveLine(claimant)) claimant.refuse(failure);
    this.#adjustAsks();
  }

  #moveToEnd(backend: Backend): void {
    this.#backends.sort((a, b) => Number(a === backend) - Number(b === backend));
  }

  #take(): Backend | undefined {
    if (this.limits.isCountedCentrally) return undefined;
    // Always the first pod with room, so that the last ones go idle and can be reaped when traffic falls.
    const first = this.#backends.find(
      (each) => (each.takesAny || each.load < this.limits.requestsPerPod) && isUsable(each),
    );
    const backend = first?.takesAny ? this.#leastBusy() : first;
    if (backend) backend.inFlight++;
    return backend;
  }

  /** An autoscaler needs the load spread. Equals take turns. */
  #leastBusy(): Backend | undefined {
    const { length } = this.#backends;
    this.#turn = (this.#turn + 1) % length;
    let best: Backend | undefined;
    for (let i = 0; i < length; i++) {
      const each = this.#backends[(this.#turn + i) % length];
      if (each?.takesAny && isUsable(each) && each.inFlight < (best?.inFlight ?? Infinity)) best = each;
    }
    return best;
  }

  #leaveLine(claimant: Claimant): boolean {
    clearTimeout(this.#waiting.get(claimant)?.timer);
    return this.#waiting.delete(claimant);
  }

  #serveWaiting(): void {
    for (const claimant of this.#waiting.keys()) {
      const backend = this.#take();
      if (!backend) break;
      this.#leaveLine(claimant);
      claimant.grant(backend);
    }
    this.#adjustAsks();
  }

  /** Keeps a call open for each further pod that the line could use, and drops those that it no longer needs. */
  #adjustAsks(): void {
    const { isCountedCentrally, executor, requestsPerPod, maxPods } = this.limits;
    const have = this.#backends.length;
    const more = isCountedCentrally
      ? 0
      : Math.min(Math.ceil(this.#waiting.size / requestsPerPod), PARALLEL_ASKS);
    const wanted = Math.min(have + more, executor === "poolmgr" ? maxPods : 1);

    for (const [pods, ask] of this.#asks) {
      if (pods > have && pods <= wanted) continue;
      ask.abort();
      this.#asks.delete(pods);
    }
    for (let pods = have + 1; pods <= wanted; pods++) {
      if (this.#asks.has(pods)) continue;
      const ask = new AbortController();
      this.#asks.set(pods, ask);
      const cause = this.#causeAt((pods - have - 1) * requestsPerPod);
      void this.#keepAsking(ask.signal, () =>
        this.#executor.askForPods(refOf(this.#fn), pods, ask.signal, cause),
      );
    }
    this.#slots.keepWaiting(isCountedCentrally ? Math.min(this.#waiting.size, PARALLEL_SLOTS) : 0);
  }

  #causeAt(placeInLine: number): TraceContext | undefined {
    return [...this.#waiting.keys()].at(placeInLine)?.cause;
  }

  /** A slot goes to whoever is first in line when it comes. */
  #recipientOf(outcome: Failure | Backend): (() => void) | undefined {
    // Others in line may be getting a pod this moment, and it would be spent on nobody if they were refused too.
    const isOfUse = "reason" in outcome ? this.limits.onceOnly && isShortage(outcome) : isUsable(outcome);
    const claimant = [...this.#waiting.keys()].at("reason" in outcome ? -1 : 0);
    if (!claimant || !isOfUse) return undefined;
    return () => {
      this.#leaveLine(claimant);
      if ("reason" in outcome) claimant.refuse(outcome);
      else {
        outcome.inFlight++;
        claimant.grant(outcome);
      }
      this.#adjustAsks();
    };
  }

  async #keepAsking(signal: AbortSignal, ask: () => Promise<Failure | undefined>): Promise<void> {
    let silentSince: number | undefined;
    for (let attempt = 1; !signal.aborted; attempt++) {
      const failure = await ask();
      if (signal.aborted) return;
      // From the first failure, and not from the call's start: a slow cold start keeps a call open for long.
      silentSince =
        failure?.reason === "executor_unavailable" ? (silentSince ?? performance.now()) : undefined;
      if (failure) this.#heed(failure, performance.now() - (silentSince ?? Infinity));
      await sleepOrAbort(
        backoff(attempt, 25, failure && isShortage(failure) ? BUDGET_PATIENCE_MS / 2 : SECOND),
        signal,
      );
    }
  }

  #heed(failure: Failure, silentForMs: number): void {
    const final = failure.reason === "specialization_failed" || silentForMs > EXECUTOR_PATIENCE_MS;
    // With a working pod the line moves on, unless it takes the executor to let each request in.
    const needsExecutor = this.limits.isCountedCentrally && (this.limits.onceOnly || silentForMs >= 0);
    const moving = !needsExecutor && this.#backends.some(isUsable);
    if (isShortage(failure)) this.refuseWaiting(failure, moving ? BUDGET_PATIENCE_MS : 0);
    else if (final && !moving) this.refuseWaiting(failure);
  }
}

function isShortage({ reason }: Failure): boolean {
  return reason === "budget_exceeded" || reason === "quota_exceeded";
}

function isUsable({ shunnedUntil }: Backend): boolean {
  return shunnedUntil === 0 || shunnedUntil < performance.now();
}
