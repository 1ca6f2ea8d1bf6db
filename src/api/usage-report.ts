/**
 * Counts each function's requests, errors, cold starts and pod time. Each process counts from its start, and
 * nothing is stored.
 */

import { getOrCreate } from "../base/data.ts";
import type { Cache } from "../kube/cache.ts";
import { keyOf, refOf, type KubeObject, type Ref } from "../kube/objects.ts";

/**
 * Returns a `UsageReport`, for one `?tenant=` or for all. On the health port, a component returns its own
 * counts and the tenant controller returns the sum. A router's internal listener returns the sum for the
 * tenant that signed the request.
 */
export const USAGE_REPORT_PATH = "/cladding/v1/activity";

/** The upper bounds of the latency buckets, in seconds. */
export const LATENCY_BOUNDS = [
  0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60,
];

/** The function name under which the usage of a tenant's deleted functions is kept. */
export const DELETED = "";

const COUNTS = ["calls", "errors", "coldStarts", "failedStarts", "podSeconds"] as const;

export interface UsageCounts extends Record<(typeof COUNTS)[number], number> {
  /**
   * The number of requests in each bucket of `LATENCY_BOUNDS`. It is not cumulative, and the last bucket has
   * no upper bound.
   */
  latency: number[];
}

export type FunctionUsage = Ref & UsageCounts;

export interface UsageReport {
  /** When the newest of the counting processes started. Counts from before then may be missing. */
  completeSince: string;
  /** The pods that did not respond. */
  missing: string[];
  functions: FunctionUsage[];
}

export function emptyUsage(): UsageCounts {
  return { calls: 0, errors: 0, coldStarts: 0, failedStarts: 0, podSeconds: 0, latency: [] };
}

export function addTo<T extends UsageCounts>(sum: T, part: UsageCounts): T {
  for (const count of COUNTS) sum[count] += part[count];
  part.latency.forEach((calls, i) => (sum.latency[i] = (sum.latency[i] ?? 0) + calls));
  return sum;
}

export function countRequest(usage: UsageCounts, status: number, seconds: number): void {
  if (usage.latency.length === 0) usage.latency = Array<number>(LATENCY_BOUNDS.length).fill(0);
  let bucket = 0;
  while (bucket < LATENCY_BOUNDS.length - 1 && seconds > (LATENCY_BOUNDS[bucket] ?? 0)) bucket++;
  usage.latency[bucket] = (usage.latency[bucket] ?? 0) + 1;
  usage.calls++;
  if (status >= 400) usage.errors++;
}

export function mergeReports(reports: UsageReport[], missing: string[]): UsageReport {
  const sums = new Map<string, FunctionUsage>();
  for (const { namespace, name, ...part } of reports.flatMap(({ functions }) => functions))
    addTo(
      getOrCreate(sums, keyOf({ namespace, name }), () => ({ namespace, name, ...emptyUsage() })),
      part,
    );
  const starts = reports.map(({ completeSince }) => completeSince).sort();
  return { completeSince: starts.at(-1) ?? new Date().toISOString(), missing, functions: [...sums.values()] };
}

/**
 * One process's counts. It has at most one entry for each existing Function, and one more for each tenant.
 */
export class UsageCounters {
  readonly #functions: Pick<Cache<KubeObject>, "get">;
  readonly #tenants = new Map<string, Map<string, UsageCounts>>();
  readonly #startedAt = new Date().toISOString();

  constructor(functions: Pick<Cache<KubeObject>, "get" | "onChange">) {
    this.#functions = functions;
    functions.onChange(({ object, deleted }) => {
      const { namespace, name } = refOf(object);
      const last = deleted && this.#tenants.get(namespace)?.get(name);
      if (!last) return;
      this.#tenants.get(namespace)?.delete(name);
      addTo(this.of({ namespace, name: DELETED }), last);
    });
  }

  of(fn: Ref): UsageCounts {
    const own = getOrCreate(this.#tenants, fn.namespace, () => new Map<string, UsageCounts>());
    return getOrCreate(own, this.#functions.get(fn) ? fn.name : DELETED, emptyUsage);
  }

  forget(tenant: string): void {
    this.#tenants.delete(tenant);
  }

  report(tenant?: string): UsageReport {
    const functions = (tenant === undefined ? [...this.#tenants.keys()] : [tenant]).flatMap((namespace) =>
      [...(this.#tenants.get(namespace) ?? [])].map(([name, usage]) => ({ namespace, name, ...usage })),
    );
    return { completeSince: this.#startedAt, missing: [], functions };
  }
}
