/** Limits how long a rotation step waits for each kind of stale key holder. */

import type { StaleKeyHolder } from "../../api/key-rotation.ts";
import { getOrCreate } from "../../base/data.ts";
import { MINUTE } from "../../base/time.ts";
import { keyOf } from "../../kube/objects.ts";

/** With no refresh, a kubelet updates a mounted Secret within 90 s. */
const KUBELET_SYNC_MS = 2 * MINUTE;

/**
 * Every holder that a tenant can influence has a limit. When the limit passes, only that tenant's requests
 * fail.
 */
const WAIT_LIMIT_MS: Record<StaleKeyHolder["kind"], number> = {
  component: Infinity,
  restart: Infinity,
  silent: KUBELET_SYNC_MS,
  fetcher: KUBELET_SYNC_MS,
  builder: KUBELET_SYNC_MS,
  secret: 10 * MINUTE,
  // Twice the default build timeout.
  build: 60 * MINUTE,
};

/**
 * The waits of one rotation step. They are not stored, so after a change of leader the step only waits
 * longer.
 */
export class WaitLimits {
  readonly #now: () => number;
  readonly #since = new Map<string, number>();
  readonly #firstSeen = new Map<string | undefined, Set<string>>();

  constructor(now = () => performance.now()) {
    this.#now = now;
  }

  /**
   * Returns the holders that are still waited for. `holders` must be all that one probe found in the tenant
   * or, without `tenant`, in the control plane.
   */
  outstanding(tenant: string | undefined, holders: StaleKeyHolder[]): StaleKeyHolder[] {
    // A pod that is created after its Secret was written starts with the new keys, so it does not need to
    // respond.
    const seenFirst = holders.some(({ kind }) => kind === "secret")
      ? undefined
      : getOrCreate(this.#firstSeen, tenant, () => new Set(holders.map(keyOf)));
    return holders
      .filter((holder) => holder.kind !== "silent" || seenFirst?.has(keyOf(holder)))
      .filter((holder) => this.waitedMs(holder) < WAIT_LIMIT_MS[holder.kind]);
  }

  /**
   * Returns the time waited so far. It is kept by tenant and kind, so that a tenant gains no time with new
   * pods.
   */
  waitedMs({ tenant = "", kind }: StaleKeyHolder): number {
    return this.#now() - getOrCreate(this.#since, `${tenant}/${kind}`, this.#now);
  }
}
