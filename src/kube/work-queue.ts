import { getOrCreate } from "../base/data.ts";
import type { Logger } from "../base/log.ts";
import { backoff, MINUTE, onAbort, withDeadline } from "../base/time.ts";
import { hasStatus } from "./client.ts";
import { keyOf, type Ref } from "./objects.ts";
import { WriteRateError } from "./write-rate.ts";

/**
 * Brings one object in line with what should be, working from current state and not from an event.
 * Return `requeueAfterMs` to be called again unprompted. Throw to be retried with backoff.
 */
export type Reconciler = (ref: Ref, signal: AbortSignal) => Promise<{ requeueAfterMs: number } | undefined>;

export interface WorkQueueOptions {
  reconcile: Reconciler;
  log: Logger;
  workers?: number;
  /** Whose turn a piece of work takes, if not that of its own namespace. */
  fairnessKey?: (ref: Ref) => string;
}

/** The keys of one lane whose writes were refused by a `WriteRate`. */
interface Throttled {
  /** The latest runs first, since that is the one that somebody may be waiting for. */
  refs: Ref[];
  keys: Set<string>;
  /** Absent while the lane may write. */
  timer?: NodeJS.Timeout;
}

const RECONCILE_DEADLINE_MS = 2 * MINUTE;

/**
 * Holds each key at most once, which bounds it by the number of objects, and never runs one key twice at a time.
 * Namespaces take turns, and one of them gets at most half of the workers.
 */
export class WorkQueue {
  readonly #reconcile: Reconciler;
  readonly #log: Logger;
  readonly #workers: number;
  readonly #laneOf: (ref: Ref) => string;
  /** By lane and key. Both keep insertion order, which is the order of turns. */
  readonly #waiting = new Map<string, Map<string, Ref>>();
  /** The lane of each key that waits. */
  readonly #lanes = new Map<string, string>();
  readonly #running = new Map<string, { lane: string; dirty: boolean }>();
  readonly #timers = new Map<string, { timer: NodeJS.Timeout; dueAt: number }>();
  readonly #failures = new Map<string, number>();
  readonly #throttled = new Map<string, Throttled>();
  #leaderSignal?: AbortSignal;
  #scheduled = false;

  constructor({
    reconcile,
    log,
    workers = 8,
    fairnessKey: laneOf = (ref) => ref.namespace,
  }: WorkQueueOptions) {
    this.#laneOf = laneOf;
    this.#reconcile = reconcile;
    this.#log = log;
    this.#workers = workers;
  }

  /** How many keys wait for a worker. */
  get depth(): number {
    return this.#lanes.size;
  }

  /** Does nothing while the queue is not running: `run` starts from a full list. */
  add(ref: Ref): void {
    if (!this.#leaderSignal || this.#leaderSignal.aborted) return;
    const key = keyOf(ref);
    const running = this.#running.get(key);
    if (running) running.dirty = true;
    else
      getOrCreate(
        this.#waiting,
        getOrCreate(this.#lanes, key, () => this.#laneOf(ref)),
        () => new Map(),
      ).set(key, ref);
    this.#schedule();
  }

  /** Adds the key after a delay. Only the earliest such delay is kept, and any run of the key before then cancels it. */
  addAfter(ref: Ref, ms: number): void {
    const [earlier, dueAt] = [this.#timers.get(keyOf(ref)), performance.now() + ms];
    if (!this.#leaderSignal || this.#leaderSignal.aborted || (earlier && earlier.dueAt <= dueAt)) return;
    clearTimeout(earlier?.timer);
    this.#timers.set(keyOf(ref), { timer: setTimeout(() => this.add(ref), ms), dueAt });
  }

  /** Works until `signal` aborts, beginning with `initial`. It can be called again for a later term. */
  run(signal: AbortSignal, initial: Ref[]): void {
    this.#leaderSignal = signal;
    onAbort(signal, () => {
      for (const { timer } of [...this.#timers.values(), ...this.#throttled.values()]) clearTimeout(timer);
      for (const state of [this.#timers, this.#waiting, this.#lanes, this.#failures, this.#throttled])
        state.clear();
    });
    for (const ref of initial) this.add(ref);
  }

  /** Deferred, so that a burst of changes is complete, and de-duplicated, before any is worked on. */
  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      while (this.#leaderSignal && this.#running.size < this.#workers) {
        const turn = this.#takeTurn();
        if (!turn) return;
        void this.#process(turn, this.#leaderSignal);
      }
    });
  }

  #takeTurn(): { ref: Ref; lane: string } | undefined {
    for (const [lane, refs] of this.#waiting) {
      const busy = [...this.#running.values()].filter((each) => each.lane === lane).length;
      const [ref] = refs.values();
      // Cluster-scoped objects share the empty namespace, but each is a tenant's own.
      if (!ref || (lane && busy >= Math.ceil(this.#workers / 2))) continue;
      for (const keys of [refs, this.#lanes]) keys.delete(keyOf(ref));
      this.#waiting.delete(lane);
      if (refs.size > 0) this.#waiting.set(lane, refs);
      return { ref, lane };
    }
    return undefined;
  }

  async #process({ ref, lane }: { ref: Ref; lane: string }, leaderSignal: AbortSignal): Promise<void> {
    const key = keyOf(ref);
    const state = { lane, dirty: false };
    this.#running.set(key, state);
    clearTimeout(this.#timers.get(key)?.timer);
    this.#timers.delete(key);

    let requeueAfterMs: number | undefined;
    try {
      const result = await withDeadline(RECONCILE_DEADLINE_MS, leaderSignal, (signal) =>
        this.#reconcile(ref, signal),
      );
      requeueAfterMs = result?.requeueAfterMs;
      this.#failures.delete(key);
    } catch (error) {
      if (!(error instanceof WriteRateError)) requeueAfterMs = this.#backOff(ref, error, leaderSignal);
      else if (!leaderSignal.aborted) this.#throttle(lane, ref, error.waitMs);
    }

    this.#running.delete(key);
    this.#resume(lane);
    if (state.dirty) this.add(ref);
    else if (requeueAfterMs !== undefined && !leaderSignal.aborted) this.addAfter(ref, requeueAfterMs);
    this.#schedule();
  }

  #backOff(ref: Ref, error: unknown, leaderSignal: AbortSignal): number {
    const failures = (this.#failures.get(keyOf(ref)) ?? 0) + 1;
    this.#failures.set(keyOf(ref), failures);
    // A conflict only means that our cache was a moment behind.
    if (!leaderSignal.aborted && !hasStatus(error, 409))
      this.#log.warn("will retry", { ...ref, failures, error });
    return backoff(failures, 50, MINUTE);
  }

  #throttle(lane: string, ref: Ref, waitMs: number): void {
    const throttled = getOrCreate(this.#throttled, lane, (): Throttled => ({ refs: [], keys: new Set() }));
    if (!throttled.keys.has(keyOf(ref))) throttled.refs.push(ref);
    throttled.keys.add(keyOf(ref));
    throttled.timer ??= setTimeout(() => {
      throttled.timer = undefined;
      this.#resume(lane);
    }, waitMs);
  }

  /** Adds one key. The end of its work adds the next, until one is throttled again. */
  #resume(lane: string): void {
    const throttled = this.#throttled.get(lane);
    const ref = throttled?.timer ? undefined : throttled?.refs.pop();
    if (!throttled || !ref) return;
    throttled.keys.delete(keyOf(ref));
    if (throttled.refs.length === 0) this.#throttled.delete(lane);
    this.add(ref);
  }
}
