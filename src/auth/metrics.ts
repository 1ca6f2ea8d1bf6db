/** How this process's requests have fared at authentication. Like its CPU time, that belongs to no one part of it. */
import { getOrCreate } from "../base/data.ts";

type Labels = Record<"service" | "reason", string>;

export class ReasonCounter<Reason extends string> {
  readonly #counts = new Map<string, { service: string | undefined; reason: Reason; count: number }>();

  /** `service` is for a verifier other than this process. */
  add(reason: Reason, service?: "fetcher" | "builder"): void {
    getOrCreate(this.#counts, `${service} ${reason}`, () => ({ service, reason, count: 0 })).count++;
  }

  /** `expected` are given from 0 on, so that a rate shows the first of them. */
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

/** A fetcher's or builder's 401 is counted by its caller, as `refused`: stock ones have no metrics. */
export const authFailures = new ReasonCounter<"unsigned" | "stale" | "bad_signature" | "refused">();

export const unverifiedRequests = new ReasonCounter<"auth_off" | "accept_unsigned">();
