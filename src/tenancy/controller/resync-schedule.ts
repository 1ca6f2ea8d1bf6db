/**
 * Decides when a tenant's provisioned objects are read again, so that a change of its conditions alone costs
 * no reads.
 */

import { jitter, MINUTE, SECOND } from "../../base/time.ts";
import type { ProvisioningResult } from "./apply.ts";

/**
 * How often the objects are read. They are not watched, because that would cost each idle tenant three
 * watches.
 */
const RESYNC_INTERVAL_MS = 10 * MINUTE;

/**
 * The shortest time between two resyncs. It doubles with each resync that finds nothing to repair, because
 * anyone can cause a repair request by sending a bad signature.
 */
const MIN_BACKOFF_MS = SECOND;
const MAX_BACKOFF_MS = MINUTE;

interface Resync {
  /** The hash of the desired objects. */
  digest: string;
  result: ProvisioningResult;
  at: number;
  dueAt: number;
  backoffMs: number;
}

export class ResyncSchedule {
  readonly #lastResyncs = new Map<string, Resync>();

  /**
   * Returns the result of the last resync, unless the desired objects have changed or the next resync is due.
   */
  cachedResult(tenant: string, digest: string): ProvisioningResult | undefined {
    const resync = this.#lastResyncs.get(tenant);
    return resync?.digest === digest && this.dueInMs(tenant) > 0 ? resync.result : undefined;
  }

  dueInMs(tenant: string): number {
    return Math.max(0, (this.#lastResyncs.get(tenant)?.dueAt ?? 0) - performance.now());
  }

  record(tenant: string, digest: string, result: ProvisioningResult): void {
    const [last, at] = [this.#lastResyncs.get(tenant), performance.now()];
    const foundNothing = last?.digest === digest && !result.changed && at - last.at < 2 * MAX_BACKOFF_MS;
    const backoffMs = foundNothing ? Math.min(2 * last.backoffMs, MAX_BACKOFF_MS) : MIN_BACKOFF_MS;
    const dueAt = at + jitter(result.failure ? backoffMs : RESYNC_INTERVAL_MS);
    this.#lastResyncs.set(tenant, { digest, result, at, dueAt, backoffMs });
  }

  /** Moves the next resync forward, as far as the backoff allows. */
  expedite(tenant: string): void {
    const resync = this.#lastResyncs.get(tenant);
    if (resync) resync.dueAt = Math.min(resync.dueAt, resync.at + resync.backoffMs);
  }

  forget(tenant: string): void {
    this.#lastResyncs.delete(tenant);
  }
}
