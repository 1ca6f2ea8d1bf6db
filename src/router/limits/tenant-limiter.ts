/**
 * Admits a request if its tenant is not suspended and is within its budget. Each router replica counts on its
 * own.
 */

import type { Amounts, BudgetName } from "../../api/tenants.ts";
import { getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { TokenBucket } from "../../base/token-bucket.ts";
import type { Context } from "../../component/context.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";
import { FairShare } from "../../base/fair-share.ts";
import type { RouterFailure } from "../server/failures.ts";

/** Counts one tenant's requests on this router. */
class RequestCounter {
  inFlight = 0;
  readonly rejected = new Map<BudgetName, number>();
  readonly #bucket = new TokenBucket();
  #second = 0;
  #thisSecond = 0;
  #lastSecond = 0;

  /** Counts a request and returns `undefined`, or returns the name of the budget that it would exceed. */
  admit(
    { concurrentRequests = Infinity, requestsPerSecond: rate }: Amounts,
    now: number,
  ): BudgetName | undefined {
    if (this.inFlight >= concurrentRequests) return "concurrentRequests";
    if (rate !== undefined && this.#bucket.take(rate, rate, now) > 0) return "requestsPerSecond";
    this.updateRate(now);
    this.#thisSecond++;
    this.inFlight++;
    return undefined;
  }

  /**
   * Moves the counters on to the current second, and returns the number of requests in the last full second.
   */
  updateRate(now: number): number {
    const second = Math.floor(now / SECOND);
    if (second !== this.#second) {
      this.#lastSecond = second === this.#second + 1 ? this.#thisSecond : 0;
      this.#thisSecond = 0;
      this.#second = second;
    }
    return this.#lastSecond;
  }
}

export class TenantLimiter {
  readonly #tenants: Pick<TenantSet, "get" | "onChange">;
  readonly #counters = new Map<string, RequestCounter>();
  readonly #capacity: FairShare;

  /** `capacity` is the number of concurrent requests for all tenants together. */
  constructor(
    { tenants, metrics }: Pick<Context, "metrics"> & { tenants: Pick<TenantSet, "get" | "onChange"> },
    capacity: number,
  ) {
    this.#tenants = tenants;
    this.#capacity = new FairShare(capacity);
    tenants.onChange((name) => tenants.get(name) ?? this.#counters.delete(name));
    metrics.counter(
      "cladding_requests_over_budget_total",
      "Requests that were rejected because of a tenant's concurrentRequests or requestsPerSecond budget.",
      () =>
        [...this.#counters].flatMap(([tenant, { rejected }]) =>
          [...rejected].map(([budget, count]) => [{ tenant, budget }, count] as const),
        ),
      ["tenant", "budget"],
    );
  }

  /** Returns the reason for a rejection, or else the function to call when the admitted request has ended. */
  admit(name: string): RouterFailure | (() => void) {
    const tenant = this.#tenants.get(name);
    if (!tenant) return { reason: "no_function" };
    if (tenant.phase === "suspended") return { reason: "tenant_suspended" };
    if (!this.#capacity.acquire(name)) return { reason: "router_busy" };

    const counter = getOrCreate(this.#counters, name, () => new RequestCounter());
    const budget = counter.admit(tenant.budget, performance.now());
    if (!budget)
      return () => {
        counter.inFlight--;
        this.#capacity.release(name);
      };
    this.#capacity.release(name);
    counter.rejected.set(budget, (counter.rejected.get(budget) ?? 0) + 1);
    return {
      reason: "budget_exceeded",
      budget,
      message: `Tenant ${name} is at its ${budget} budget of ${tenant.budget[budget]}.`,
    };
  }

  usageOf(name: string): Amounts {
    const counter = this.#counters.get(name);
    return {
      concurrentRequests: counter?.inFlight ?? 0,
      requestsPerSecond: counter?.updateRate(performance.now()) ?? 0,
    };
  }
}
