/** The work queue of a controller: de-duplicated, fair between tenants, and with backoff. Use it through `Controller`. */

import { getOrCreate } from "../base/data.ts";
import type { Logger } from "../base/log.ts";
import { backoff, MINUTE, onAbort, withDeadline } from "../base/time.ts";
import { hasStatus } from "./client.ts";
import { keyOf, type Ref } from "./objects.ts";
import { WriteRateError } from "./write-rate.ts";

/** Reconciles one key. It returns `requeueAfterMs` to run again later, and throws to be retried with backoff. */
export type Reconciler = (ref: Ref, signal: AbortSignal) => Promise<{ requeueAfterMs: number } | undefined>;

export interface WorkQueueOptions {
  reconcile: Reconciler;
  log: Logger;
  workers?: number;
  /** Returns the tenant that a key counts against for fair queuing. Default: its namespace. */
  fairnessKey?: (ref: Ref) => string;
}

/** One tenant's keys whose writes were over a `WriteRate`. */
interface Throttled {
  /** The newest key runs first, because a user is most likely to be waiting for it. */
  refs: Ref[];
  keys: Set<string>;
  /** Set while the tenant must wait before its next write. */
  timer?: NodeJS.Timeout;
}

const RECONCILE_DEADLINE_MS = 2 * MINUTE;

/**
 * A queue that holds each key at most once, and never runs one key twice at the same time. Tenants are served round
 * robin, and one tenant gets at most half of the workers.
 */
export class WorkQueue {
  readonly #reconcile: Reconciler;
  readonly #log: Logger;
  readonly #workers: number;
  readonly #fairnessKey: (ref: Ref) => string;
  /** The waiting keys of each tenant. The insertion order of both maps is the order of service. */
  readonly #waiting = new Map<string, Map<string, Ref>>();
  /** The tenant of each waiting key. */
  readonly #tenantOfKey = new Map<string, string>();
  readonly #running = new Map<string, { tenant: string; dirty: boolean }>();
  readonly #timers = new Map<string, { timer: NodeJS.Timeout; dueAt: number }>();
  readonly #failures = new Map<string, number>();
  readonly #throttled = new Map<string, Throttled>();
  #signal?: AbortSignal;
  #scheduled = false;

  constructor({ reconcile, log, workers = 8, fairnessKey = (ref) => ref.namespace }: WorkQueueOptions) {
    this.#fairnessKey = fairnessKey;
    this.#reconcile = reconcile;
    this.#log = log;
    this.#workers = workers;
  }

  /** How many keys wait for a worker. */
  get depth(): number {
    return this.#tenantOfKey.size;
  }

  /** Adds a key. It does nothing while the queue is stopped, because `run` starts from a full list. */
  add(ref: Ref): void {
    if (!this.#signal || this.#signal.aborted) return;
    const key = keyOf(ref);
    const running = this.#running.get(key);
    if (running) running.dirty = true;
    else
      getOrCreate(
        this.#waiting,
        getOrCreate(this.#tenantOfKey, key, () => this.#fairnessKey(ref)),
        () => new Map(),
      ).set(key, ref);
    this.#schedule();
  }

  /** Adds the key after a delay. Only the earliest such delay is kept, and any run of the key before then cancels it. */
  addAfter(ref: Ref, ms: number): void {
    const [earlier, dueAt] = [this.#timers.get(keyOf(ref)), performance.now() + ms];
    if (!this.#signal || this.#signal.aborted || (earlier && earlier.dueAt <= dueAt)) return;
    clearTimeout(earlier?.timer);
    this.#timers.set(keyOf(ref), { timer: setTimeout(() => this.add(ref), ms), dueAt });
  }

  /** Runs until `signal` aborts, and begins with `initial`. It can be called again afterwards. */
  run(signal: AbortSignal, initial: Ref[]): void {
    this.#signal = signal;
    onAbort(signal, () => {
      for (const { timer } of [...this.#timers.values(), ...this.#throttled.values()]) clearTimeout(timer);
      for (const state of [this.#timers, this.#waiting, this.#tenantOfKey, this.#failures, this.#throttled])
        state.clear();
    });
    for (const ref of initial) this.add(ref);
  }

  /** Starts workers in the next tick, so that a burst of changes is de-duplicated first. */
  #schedule(): void {
    if (this.#scheduled) return;
    this.#scheduled = true;
    setImmediate(() => {
      this.#scheduled = false;
      while (this.#signal && this.#running.size < this.#workers) {
        const next = this.#takeNext();
        if (!next) return;
        void this.#process(next, this.#signal);
      }
    });
  }

  #takeNext(): { ref: Ref; tenant: string } | undefined {
    for (const [tenant, refs] of this.#waiting) {
      const busy = [...this.#running.values()].filter((each) => each.tenant === tenant).length;
      const [ref] = refs.values();
      // Cluster-scoped objects share the empty namespace, but each belongs to a different tenant.
      if (!ref || (tenant && busy >= Math.ceil(this.#workers / 2))) continue;
      for (const keys of [refs, this.#tenantOfKey]) keys.delete(keyOf(ref));
      this.#waiting.delete(tenant);
      if (refs.size > 0) this.#waiting.set(tenant, refs);
      return { ref, tenant };
    }
    return undefined;
  }

  async #process({ ref, tenant }: { ref: Ref; tenant: string }, stopSignal: AbortSignal): Promise<void> {
    const key = keyOf(ref);
    const state = { tenant, dirty: false };
    this.#running.set(key, state);
    clearTimeout(this.#timers.get(key)?.timer);
    this.#timers.delete(key);

    let requeueAfterMs: number | undefined;
    try {
      const result = await withDeadline(RECONCILE_DEADLINE_MS, stopSignal, (signal) =>
        this.#reconcile(ref, signal),
      );
      requeueAfterMs = result?.requeueAfterMs;
      this.#failures.delete(key);
    } catch (error) {
      if (!(error instanceof WriteRateError)) requeueAfterMs = this.#recordFailure(ref, error, stopSignal);
      else if (!stopSignal.aborted) this.#throttle(tenant, ref, error.waitMs);
    }

    this.#running.delete(key);
    this.#resume(tenant);
    if (state.dirty) this.add(ref);
    else if (requeueAfterMs !== undefined && !stopSignal.aborted) this.addAfter(ref, requeueAfterMs);
    this.#schedule();
  }

  #recordFailure(ref: Ref, error: unknown, stopSignal: AbortSignal): number {
    const failures = (this.#failures.get(keyOf(ref)) ?? 0) + 1;
    this.#failures.set(keyOf(ref), failures);
    // A conflict only means that the cache was briefly out of date.
    if (!stopSignal.aborted && !hasStatus(error, 409))
      this.#log.warn("will retry", { ...ref, failures, error });
    return backoff(failures, 50, MINUTE);
  }

  #throttle(tenant: string, ref: Ref, waitMs: number): void {
    const throttled = getOrCreate(this.#throttled, tenant, (): Throttled => ({ refs: [], keys: new Set() }));
    if (!throttled.keys.has(keyOf(ref))) throttled.refs.push(ref);
    throttled.keys.add(keyOf(ref));
    throttled.timer ??= setTimeout(() => {
      throttled.timer = undefined;
      this.#resume(tenant);
    }, waitMs);
  }

  /** Adds one throttled key. When it finishes, the next is added, until one is throttled again. */
  #resume(tenant: string): void {
    const throttled = this.#throttled.get(tenant);
    const ref = throttled?.timer ? undefined : throttled?.refs.pop();
    if (!throttled || !ref) return;
    throttled.keys.delete(keyOf(ref));
    if (throttled.refs.length === 0) this.#throttled.delete(tenant);
    this.add(ref);
  }
}
