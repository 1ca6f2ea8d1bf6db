import { jitter, MINUTE, SECOND } from "../../base/time.ts";
import type { ProvisioningResult } from "./apply.ts";

/** What we provision is not watched, which would cost every idle tenant three watches. It is read this often. */
const RESYNC_INTERVAL_MS = 10 * MINUTE;

/** The least time between two checks. It doubles with each false alarm, since a stranger's bad signature is one. */
const MIN_BACKOFF_MS = SECOND;
const MAX_BACKOFF_MS = MINUTE;

interface Resync {
  /** Of what was wanted. */
  digest: string;
  result: ProvisioningResult;
  at: number;
  dueAt: number;
  backoffMs: number;
}

/** When each tenant's objects were last read, so that a change of its conditions alone costs no reads. */
export class ResyncSchedule {
  readonly #lastResyncs = new Map<string, Resync>();

  /** The last outcome, if it still holds for what is wanted now. */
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

  expedite(tenant: string): void {
    const resync = this.#lastResyncs.get(tenant);
    if (resync) resync.dueAt = Math.min(resync.dueAt, resync.at + resync.backoffMs);
  }

  forget(tenant: string): void {
    this.#lastResyncs.delete(tenant);
  }
}
