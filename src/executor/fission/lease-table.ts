/** Counts the pod addresses that Fission's routers have been given and have not yet released. */

import { getOrCreate } from "../../base/data.ts";
import { onAbort } from "../../base/time.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";

const leaseKey = (fn: Ref, address: string) => `${keyOf(fn)} ${address}`;

export class LeaseTable {
  readonly #leases = new Map<string, Set<AbortController>>();

  count(fn: Ref, address: string): number {
    return this.#leases.get(leaseKey(fn, address))?.size ?? 0;
  }

  /**
   * Adds a lease, which ends when `lease` aborts. It expires after `timeoutMs`, because a router can crash.
   */
  add(fn: Ref, address: string, timeoutMs: number, lease = new AbortController()): void {
    const leases = getOrCreate(this.#leases, leaseKey(fn, address), () => new Set()).add(lease);
    const expiry = setTimeout(() => lease.abort(), timeoutMs).unref();
    onAbort(lease.signal, () => {
      clearTimeout(expiry);
      if (leases.delete(lease) && leases.size === 0) this.#leases.delete(leaseKey(fn, address));
    });
  }

  /** Ends the oldest lease of the address. */
  release(fn: Ref, address: string): void {
    const [lease] = this.#leases.get(leaseKey(fn, address)) ?? [];
    lease?.abort();
  }
}
