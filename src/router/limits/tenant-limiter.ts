import type { Amounts, BudgetName } from "../../api/tenants.ts";
import { getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { TokenBucket } from "../../base/token-bucket.ts";
import type { Context } from "../../component/context.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";
import { FairShare } from "./fair-share.ts";
import type { Failure } from "../server/errors.ts";

/** One tenant's requests on this router. */
class Meter {
  inFlight = 0;
  readonly refused = new Map<BudgetName, number>();
  readonly #bucket = new TokenBucket();
  #second = 0;
  #thisSecond = 0;
  #lastSecond = 0;

  /** Counts a request in, or gives the budget that has no room for it. */
  enter(
    { concurrentRequests = Infinity, requestsPerSecond: rate }: Amounts,
    now: number,
  ): BudgetName | undefined {
    if (this.inFlight >= concurrentRequests) return "concurrentRequests";
    if (rate !== undefined && this.#bucket.take(rate, rate, now) > 0) return "requestsPerSecond";
    this.rateAt(now);
    this.#thisSecond++;
    this.inFlight++;
    return undefined;
  }

  /** The requests of the last whole second. */
  rateAt(now: number): number {
    const second = Math.floor(now / SECOND);
    if (second !== this.#second) {
      this.#lastSecond = second === this.#second + 1 ? this.#thisSecond : 0;
      this.#thisSecond = 0;
      this.#second = second;
    }
    return this.#lastSecond;
  }
}

/** Lets a request through if its tenant is not suspended and has the budget. Routers do not compare their counts. */
export class Gate {
  readonly #tenants: Pick<TenantSet, "get" | "onChange">;
  readonly #meters = new Map<string, Meter>();
  readonly #places: FairShare;

  /** `capacity` is the number of requests that the router can hold for all tenants together. */
  constructor(
    { tenants, metrics }: Pick<Context, "metrics"> & { tenants: Pick<TenantSet, "get" | "onChange"> },
    capacity: number,
  ) {
    this.#tenants = tenants;
    this.#places = new FairShare(capacity);
    tenants.onChange((name) => tenants.get(name) ?? this.#meters.delete(name));
    metrics.counter(
      "cladding_requests_over_budget_total",
      "Requests that were refused for a tenant's concurrentRequests or requestsPerSecond.",
      () =>
        [...this.#meters].flatMap(([tenant, { refused }]) =>
          [...refused].map(([budget, count]) => [{ tenant, budget }, count] as const),
        ),
      ["tenant", "budget"],
    );
  }

  /** A request that is let in counts until the function that this gives is called. */
  admit(name: string): Failure | (() => void) {
    const tenant = this.#tenants.get(name);
    if (!tenant) return { reason: "no_function" };
    if (tenant.phase === "suspended") return { reason: "tenant_suspended" };
    if (!this.#places.take(name)) return { reason: "router_busy" };

    const meter = getOrCreate(this.#meters, name, () => new Meter());
    const budget = meter.enter(tenant.budget, performance.now());
    if (!budget)
      return () => {
        meter.inFlight--;
        this.#places.giveBack(name);
      };
    this.#places.giveBack(name);
    meter.refused.set(budget, (meter.refused.get(budget) ?? 0) + 1);
    return {
      reason: "budget_exceeded",
      budget,
      message: `Tenant ${name} is at its ${budget} budget of ${tenant.budget[budget]}.`,
    };
  }

  useOf(name: string): Amounts {
    const meter = this.#meters.get(name);
    return {
      concurrentRequests: meter?.inFlight ?? 0,
      requestsPerSecond: meter?.rateAt(performance.now()) ?? 0,
    };
  }
}
