import { limitsOf, type FunctionLimits } from "../api/defaults.ts";
import type { Fn } from "../api/kinds.ts";
import type { CapacityRequest } from "../api/protocol.ts";
import { backoff, LONGEST_TIMER_MS, SECOND, sleep } from "../base/time.ts";
import { namespaceOf, refOf, type Stored } from "../kube/objects.ts";
import type { Backend } from "./backend.ts";
import type { Failure } from "./failures.ts";
import { functionHeaders } from "./headers.ts";

/** A request that needs a pod. Exactly one of the two is called, unless it is cancelled first. */
export interface Claimant {
  grant(backend: Backend): void;
  refuse(failure: Failure): void;
}

/** Asks the executor for pods. Gives `undefined` once the function has that many. */
export type AskForPods = (request: CapacityRequest, signal: AbortSignal) => Promise<Failure | undefined>;

const QUEUE_LIMIT = 2000;
const PARALLEL_ASKS = 16;
const SHUN_MS = 3 * SECOND;

/** How long a request waits for a busy pod when the tenant's budget allows no further one. */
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
  readonly #askForPods: AskForPods;
  readonly #waiting = new Map<Claimant, { since: number; timer: NodeJS.Timeout }>();
  /** Calls to the executor, by the number of pods that each asks for. */
  readonly #asks = new Map<number, AbortController>();

  constructor(fn: Stored<Fn>, askForPods: AskForPods) {
    this.tenant = namespaceOf(fn);
    this.#fn = fn;
    this.limits = limitsOf(fn);
    this.headers = functionHeaders(fn);
    this.#askForPods = askForPods;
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
    const patienceMs = Math.min(this.limits.startTimeoutMs + 10 * SECOND, LONGEST_TIMER_MS);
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
    if (this.#waiting.size > 0) this.#serveWaiting();
  }

  shun(backend: Backend): void {
    backend.shunnedUntil = performance.now() + SHUN_MS;
    setTimeout(() => this.#serveWaiting(), SHUN_MS + 10).unref();
  }

  /** A pod that is stuck in a loop still accepts connections, so one that has let a request time out is asked last. */
  demote(backend: Backend): void {
    backend.silentInARow++;
    this.#backends.sort((a, b) => Number(a === backend) - Number(b === backend));
  }

  refuseWaiting(failure: Failure, longerThanMs = 0): void {
    const cutoff = performance.now() - longerThanMs;
    for (const [claimant, { since }] of this.#waiting)
      if (since <= cutoff && this.#leaveLine(claimant)) claimant.refuse(failure);
    this.#adjustAsks();
  }

  /** Always the first pod with room, so that the last ones go idle and can be reaped when traffic falls. */
  #take(): Backend | undefined {
    const backend = this.#backends.find(
      (each) => each.inFlight < this.limits.requestsPerPod && isUsable(each),
    );
    if (backend) backend.inFlight++;
    return backend;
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
    const have = this.#backends.length;
    const more = Math.min(Math.ceil(this.#waiting.size / this.limits.requestsPerPod), PARALLEL_ASKS);
    const wanted = Math.min(have + more, this.limits.maxPods);

    for (const [pods, ask] of this.#asks) {
      if (pods > have && pods <= wanted) continue;
      ask.abort();
      this.#asks.delete(pods);
    }
    for (let pods = have + 1; pods <= wanted; pods++) {
      if (this.#asks.has(pods)) continue;
      const ask = new AbortController();
      this.#asks.set(pods, ask);
      void this.#keepAsking(pods, ask.signal);
    }
  }

  async #keepAsking(pods: number, signal: AbortSignal): Promise<void> {
    let silentSince: number | undefined;
    for (let attempt = 1; !signal.aborted; attempt++) {
      const failure = await this.#askForPods({ ...refOf(this.#fn), pods }, signal);
      if (signal.aborted) return;
      // From the first failure, and not from the call's start: a slow cold start keeps a call open for long.
      silentSince =
        failure?.reason === "executor_unavailable" ? (silentSince ?? performance.now()) : undefined;

      const final =
        failure?.reason === "specialization_failed" ||
        performance.now() - (silentSince ?? Infinity) > EXECUTOR_PATIENCE_MS;
      // With a working pod, the line moves on without the executor.
      const moving = this.#backends.some(isUsable);
      if (failure && final && !moving) this.refuseWaiting(failure);
      if (failure?.budget) this.refuseWaiting(failure, moving ? BUDGET_PATIENCE_MS : 0);
      await sleep(backoff(attempt, 25, failure?.budget ? BUDGET_PATIENCE_MS / 2 : SECOND), signal);
    }
  }
}

function isUsable({ shunnedUntil }: Backend): boolean {
  return shunnedUntil === 0 || shunnedUntil < performance.now();
}
