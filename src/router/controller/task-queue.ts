import { setImmediate as nextTurn } from "node:timers/promises";
import { getOrCreate } from "../../base/data.ts";
import type { Logger } from "../../base/log.ts";

/** For work that is no one tenant's. */
export const NO_TENANT = "";

/** How long requests wait for the backlog, in each turn of the event loop. */
const TIME_SLICE_MS = 2;

/** A long one is a generator, which yields wherever it may be interrupted. */
export type Task = () => Iterator<unknown> | undefined;

interface TenantTasks {
  waiting: Map<string, Task>;
  /** It stays valid as the map changes, and does not go over the deleted entries again as a new one would. */
  iterator: Iterator<[string, Task]>;
  running?: Iterator<unknown>;
  postponed: Map<string, () => void>;
}

/** Work for the thread that serves requests, done a little at a time. Tenants take turns, and each one's keeps its order. */
export class TaskQueue {
  readonly #tenants = new Map<string, TenantTasks>();
  readonly #log: Logger;
  #isScheduled = false;
  #batches = 0;

  constructor(log: Logger) {
    this.#log = log;
  }

  /** It takes the place of a task with the same key that has yet to begin. */
  add(tenant: string, key: string, task: Task): void {
    getOrCreate(this.#tenants, tenant, newTenantTasks).waiting.set(key, task);
    if (!this.#isScheduled) setImmediate(this.#runSlice);
    this.#isScheduled = true;
  }

  /** Calls `visit` for each item, with other work in between. */
  forEach<T>(tenant: string, key: string, items: () => Iterable<T>, visit: (item: T) => void): void {
    this.add(tenant, key, function* () {
      for (const item of items()) yield visit(item);
    });
  }

  /** Says whether the tenant has work left. If so, `retry` is called once it has none, and once only for each key. */
  postponeIfBusy(tenant: string, key: string, retry: () => void): boolean {
    return this.#tenants.get(tenant)?.postponed.set(key, retry) !== undefined;
  }

  async whenEmpty(): Promise<void> {
    while (this.#tenants.size > 0) await nextTurn();
  }

  readonly #runSlice = (): void => {
    const end = performance.now() + TIME_SLICE_MS;
    for (const [tenant, tasks] of this.#tenants) {
      const hasMore = this.#runStep(tenant, tasks);
      // To the end of the line, where this loop comes to it again.
      this.#tenants.delete(tenant);
      if (hasMore) this.#tenants.set(tenant, tasks);
      else if (tasks.postponed.size > 0)
        this.forEach(
          NO_TENANT,
          `postponed ${this.#batches++}`,
          () => tasks.postponed.values(),
          (retry) => retry(),
        );
      if (performance.now() >= end) break;
    }
    this.#isScheduled = this.#tenants.size > 0;
    if (this.#isScheduled) setImmediate(this.#runSlice);
  };

  /** Says whether there is more to do. */
  #runStep(tenant: string, tasks: TenantTasks): boolean {
    try {
      if (!tasks.running) {
        const [key, task] = tasks.iterator.next().value as [string, Task];
        tasks.waiting.delete(key);
        tasks.running = task();
      }
      if (tasks.running?.next().done) tasks.running = undefined;
    } catch (error) {
      // One tenant's object must not end the process.
      this.#log.error("a change to the routes has failed", { tenant, error });
      tasks.running = undefined;
    }
    return tasks.running !== undefined || tasks.waiting.size > 0;
  }
}

function newTenantTasks(): TenantTasks {
  const waiting = new Map<string, Task>();
  return { waiting, iterator: waiting.entries(), postponed: new Map() };
}
