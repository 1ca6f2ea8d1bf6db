/** Holds changes to ledger records in memory and writes them in the background, so that no caller waits for a write. */

import { getOrCreate } from "../base/data.ts";
import { onAbort, SECOND } from "../base/time.ts";
import { Controller, type ControllerDeps } from "../kube/controller.ts";

export interface LedgerBufferOptions<Change> {
  /** The name of the controller that does the writes. */
  name: string;
  ledger: { isSynced: boolean };
  /** How long changes are collected before they are written together. */
  delayMs: number;
  workers?: number;
  /** Writes one tenant's changes to the ledger. If it throws, the changes stay pending and it is called again. */
  write: (tenant: string, changes: Map<string, Change>, signal: AbortSignal) => Promise<void>;
}

export class LedgerBuffer<Change> {
  readonly #pending = new Map<string, Map<string, Change>>();
  readonly #controller: Controller;
  readonly #delayMs: number;

  constructor(deps: ControllerDeps, { name, ledger, delayMs, workers, write }: LedgerBufferOptions<Change>) {
    this.#delayMs = delayMs;
    this.#controller = new Controller(deps, {
      name,
      workers,
      reconcile: async ({ ref: { namespace: tenant }, signal }) => {
        if (!ledger.isSynced) return { requeueAfterMs: SECOND };
        const changes = new Map(this.#pending.get(tenant));
        await write(tenant, changes, signal);
        // A change that was made during the write stays pending.
        const pending = this.#pending.get(tenant);
        for (const [key, change] of changes) if (pending?.get(key) === change) pending?.delete(key);
        if (pending?.size === 0) this.#pending.delete(tenant);
        return undefined;
      },
    });
  }

  /** Writes changes until `signal` aborts. Changes that are still pending then are dropped. */
  start(signal: AbortSignal): void {
    this.#controller.start(signal);
    onAbort(signal, () => this.#pending.clear());
  }

  /** Returns the tenant's changes that are not in the ledger yet. */
  pendingFor(tenant: string): ReadonlyMap<string, Change> | undefined {
    return this.#pending.get(tenant);
  }

  /** Queues a change. It replaces a pending change that has the same key. */
  set(tenant: string, key: string, change: Change): void {
    getOrCreate(this.#pending, tenant, () => new Map()).set(key, change);
    this.#controller.enqueueAfter({ namespace: tenant, name: "" }, this.#delayMs);
  }
}
