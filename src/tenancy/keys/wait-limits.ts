import type { StaleKeyHolder } from "../../api/key-rotation.ts";
import { getOrCreate } from "../../base/data.ts";
import { MINUTE } from "../../base/time.ts";
import { keyOf } from "../../kube/objects.ts";

/** A kubelet that is left to itself brings a mounted Secret up to date within 90 s. */
const KUBELET_SYNC_MS = 2 * MINUTE;

/** Whatever a tenant has a hand in is waited for only so long, and then harms that tenant alone. */
const WAIT_LIMIT_MS: Record<StaleKeyHolder["kind"], number> = {
  component: Infinity,
  restart: Infinity,
  silent: KUBELET_SYNC_MS,
  fetcher: KUBELET_SYNC_MS,
  builder: KUBELET_SYNC_MS,
  secret: 10 * MINUTE,
  // Twice as long as a build may take by default.
  build: 60 * MINUTE,
};

/** Says who is still worth waiting for, within one step. It is not stored: a successor only waits longer. */
export class Patience {
  readonly #now: () => number;
  readonly #since = new Map<string, number>();
  readonly #firstSeen = new Map<string | undefined, Set<string>>();

  constructor(now = () => performance.now()) {
    this.#now = now;
  }

  /** `holdouts` are all that one look at a tenant has found, or with no `tenant` at the control plane. */
  outstanding(tenant: string | undefined, holders: StaleKeyHolder[]): StaleKeyHolder[] {
    // A pod that is made after its Secret was written starts with that, so there is no need to hear from it.
    const seenFirst = holders.some(({ kind }) => kind === "secret")
      ? undefined
      : getOrCreate(this.#firstSeen, tenant, () => new Set(holders.map(keyOf)));
    return holders
      .filter((holder) => holder.kind !== "silent" || seenFirst?.has(keyOf(holder)))
      .filter((holder) => this.waitedMs(holder) < WAIT_LIMIT_MS[holder.kind]);
  }

  /** By tenant and kind, so that a tenant gains no time by making new pods. */
  waitedMs({ tenant = "", kind }: StaleKeyHolder): number {
    return this.#now() - getOrCreate(this.#since, `${tenant}/${kind}`, this.#now);
  }
}
