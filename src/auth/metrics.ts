/** Counts authentication failures. The counters are global, because they belong to the whole process. */

import { getOrCreate } from "../base/data.ts";

type Labels = Record<"service" | "reason", string>;

export class ReasonCounter<Reason extends string> {
  readonly #counts = new Map<string, { service: string | undefined; reason: Reason; count: number }>();

  /** Counts one event. Pass `service` if it happened in a fetcher or builder, and not in this process. */
  add(reason: Reason, service?: "fetcher" | "builder"): void {
    getOrCreate(this.#counts, `${service} ${reason}`, () => ({ service, reason, count: 0 })).count++;
  }

  /**
   * Returns the counts as samples. The `expected` reasons start at 0, so that `rate()` shows their first
   * occurrence.
   */
  samples(own: string, expected: Reason[]): [Labels, number][] {
    return [
      ...expected.map((reason): [Labels, number] => [{ service: own, reason }, 0]),
      ...[...this.#counts.values()].map(({ service = own, reason, count }): [Labels, number] => [
        { service, reason },
        count,
      ]),
    ];
  }
}

/** The caller counts a fetcher's or builder's 401 as `refused`, because Fission's have no metrics. */
export const authFailures = new ReasonCounter<"unsigned" | "stale" | "bad_signature" | "refused">();

export const unverifiedRequests = new ReasonCounter<"auth_off" | "accept_unsigned">();
