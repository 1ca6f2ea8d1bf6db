/** What functions have done and used. Each process counts from its own start, and nothing is stored. */
import { getOrCreate } from "../base/data.ts";
import type { Cache } from "../kube/cache.ts";
import { keyOf, refOf, type KubeObject, type Ref } from "../kube/objects.ts";

/**
 * With `?tenant=`, or without it for all. On the health port a component gives its own figures, and the tenant
 * controller their sum. A router's internal listener passes that sum on, of the tenant that has signed.
 */
export const USAGE_REPORT_PATH = "/cladding/v1/activity";

/** In seconds. */
export const LATENCY_BOUNDS = [
  0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60,
];

/** The name under which a tenant keeps what its deleted functions have used. */
export const DELETED = "";

const COUNTS = ["calls", "errors", "coldStarts", "failedStarts", "podSeconds"] as const;

export interface UsageCounts extends Record<(typeof COUNTS)[number], number> {
  /** The calls that were answered within each of `LATENCY_BOUNDS`, and not the one before. The last has the rest. */
  latency: number[];
}

export type FunctionUsage = Ref & UsageCounts;

export interface UsageReport {
  /** When the youngest of the counting processes started. What its predecessor had counted is lost. */
  completeSince: string;
  /** Pods that did not answer. */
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

export function countCall(activity: UsageCounts, status: number, seconds: number): void {
  if (activity.latency.length === 0) activity.latency = Array<number>(LATENCY_BOUNDS.length).fill(0);
  let bucket = 0;
  while (bucket < LATENCY_BOUNDS.length - 1 && seconds > (LATENCY_BOUNDS[bucket] ?? 0)) bucket++;
  activity.latency[bucket] = (activity.latency[bucket] ?? 0) + 1;
  activity.calls++;
  if (status >= 400) activity.errors++;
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

/** One process's counts. It has an entry for no more than each Function that exists, and one for each tenant. */
export class UsageCounters {
  readonly #functions: Pick<Cache<KubeObject>, "get">;
  readonly #tenants = new Map<string, Map<string, UsageCounts>>();
  readonly #openedAt = new Date().toISOString();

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
      [...(this.#tenants.get(namespace) ?? [])].map(([name, activity]) => ({ namespace, name, ...activity })),
    );
    return { completeSince: this.#openedAt, missing: [], functions };
  }
}
