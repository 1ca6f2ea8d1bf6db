/**
 * Runs changes to the route table in short time slices, so that they do not block the thread that serves
 * requests. Tenants are served round-robin, and the tasks of one tenant run in order.
 */

import { setImmediate as nextTurn } from "node:timers/promises";
import { getOrCreate } from "../../base/data.ts";
import type { Logger } from "../../base/log.ts";

/** The tenant name for tasks that belong to no single tenant. */
export const NO_TENANT = "";

/** How long tasks may run in one turn of the event loop. Requests wait for that time. */
const TIME_SLICE_MS = 2;

/** A unit of work. A long task is a generator, which yields wherever it can be paused. */
type Task = () => Iterator<unknown> | undefined;

interface TenantTasks {
  waiting: Map<string, Task>;
  /**
   * The iterator over `waiting`. It is kept, because a new iterator would have to skip all deleted entries
   * again.
   */
  iterator: Iterator<[string, Task]>;
  running?: Iterator<unknown>;
  postponed: Map<string, () => void>;
}

export class TaskQueue {
  readonly #tenants = new Map<string, TenantTasks>();
  readonly #log: Logger;
  #isScheduled = false;
  #batches = 0;

  constructor(log: Logger) {
    this.#log = log;
  }

  /** Adds a task. It replaces a task with the same key that has not started yet. */
  add(tenant: string, key: string, task: Task): void {
    getOrCreate(this.#tenants, tenant, newTenantTasks).waiting.set(key, task);
    if (!this.#isScheduled) setImmediate(this.#runSlice);
    this.#isScheduled = true;
  }

  /** Adds a task that calls `visit` for each item, and that can be paused between items. */
  forEach<T>(tenant: string, key: string, items: () => Iterable<T>, visit: (item: T) => void): void {
    this.add(tenant, key, function* () {
      for (const item of items()) yield visit(item);
    });
  }

  /**
   * Returns whether the tenant has tasks. If it has, `retry` is called when they are done, once for each key.
   */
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
      // Move the tenant to the end of the map, where this loop reaches it again.
      this.#tenants.delete(tenant);
      if (hasMore) this.#tenants.set(tenant, tasks);
      else if (tasks.postponed.size > 0) {
        const retries = () => tasks.postponed.values();
        this.forEach(NO_TENANT, `postponed ${this.#batches++}`, retries, (retry) => retry());
      }
      if (performance.now() >= end) break;
    }
    this.#isScheduled = this.#tenants.size > 0;
    if (this.#isScheduled) setImmediate(this.#runSlice);
  };

  /** Runs one step of the tenant's first task, and returns whether the tenant has more work. */
  #runStep(tenant: string, tasks: TenantTasks): boolean {
    try {
      if (!tasks.running) {
        const [key, task] = tasks.iterator.next().value as [string, Task];
        tasks.waiting.delete(key);
        tasks.running = task();
      }
      if (tasks.running?.next().done) tasks.running = undefined;
    } catch (error) {
      // An error in one tenant's object must not end the process.
      this.#log.error("updating the route table failed", { tenant, error });
      tasks.running = undefined;
    }
    return tasks.running !== undefined || tasks.waiting.size > 0;
  }
}

function newTenantTasks(): TenantTasks {
  const waiting = new Map<string, Task>();
  return { waiting, iterator: waiting.entries(), postponed: new Map() };
}
