import { setImmediate as nextTurn } from "node:timers/promises";
import { getOrCreate } from "../../base/data.ts";
import type { Logger } from "../../base/log.ts";

/** For work that is no one tenant's. */
export const NO_TENANT = "";

/** How long requests wait for the backlog, in each turn of the event loop. */
const SLICE_MS = 2;

/** A long one is a generator, which yields wherever it may be interrupted. */
export type Task = () => Iterator<unknown> | undefined;

interface Lane {
  waiting: Map<string, Task>;
  /** It stays valid as the map changes, and does not go over the deleted entries again as a new one would. */
  limiter: Iterator<[string, Task]>;
  running?: Iterator<unknown>;
  postponed: Map<string, () => void>;
}

/** Work for the thread that serves requests, done a little at a time. Tenants take turns, and each one's keeps its order. */
export class Backlog {
  readonly #lanes = new Map<string, Lane>();
  readonly #log: Logger;
  #isScheduled = false;
  #batches = 0;

  constructor(log: Logger) {
    this.#log = log;
  }

  /** It takes the place of a task with the same key that has yet to begin. */
  add(tenant: string, key: string, task: Task): void {
    getOrCreate(this.#lanes, tenant, newLane).waiting.set(key, task);
    if (!this.#isScheduled) setImmediate(this.#work);
    this.#isScheduled = true;
  }

  /** Calls `visit` for each item, with other work in between. */
  forEach<T>(tenant: string, key: string, items: () => Iterable<T>, visit: (item: T) => void): void {
    this.add(tenant, key, function* () {
      for (const item of items()) yield visit(item);
    });
  }

  /** Says whether the tenant has work left. If so, `retry` is called once it has none, and once only for each key. */
  postpone(tenant: string, key: string, retry: () => void): boolean {
    return this.#lanes.get(tenant)?.postponed.set(key, retry) !== undefined;
  }

  async whenEmpty(): Promise<void> {
    while (this.#lanes.size > 0) await nextTurn();
  }

  readonly #work = (): void => {
    const end = performance.now() + SLICE_MS;
    for (const [tenant, lane] of this.#lanes) {
      const hasMore = this.#step(tenant, lane);
      // To the end of the line, where this loop comes to it again.
      this.#lanes.delete(tenant);
      if (hasMore) this.#lanes.set(tenant, lane);
      else if (lane.postponed.size > 0)
        this.forEach(
          NO_TENANT,
          `postponed ${this.#batches++}`,
          () => lane.postponed.values(),
          (retry) => retry(),
        );
      if (performance.now() >= end) break;
    }
    this.#isScheduled = this.#lanes.size > 0;
    if (this.#isScheduled) setImmediate(this.#work);
  };

  /** Says whether there is more to do. */
  #step(tenant: string, lane: Lane): boolean {
    try {
      if (!lane.running) {
        const [key, task] = lane.limiter.next().value as [string, Task];
        lane.waiting.delete(key);
        lane.running = task();
      }
      if (lane.running?.next().done) lane.running = undefined;
    } catch (error) {
      // One tenant's object must not end the process.
      this.#log.error("a change to the routes has failed", { tenant, error });
      lane.running = undefined;
    }
    return lane.running !== undefined || lane.waiting.size > 0;
  }
}

function newLane(): Lane {
  const waiting = new Map<string, Task>();
  return { waiting, limiter: waiting.entries(), postponed: new Map() };
}
