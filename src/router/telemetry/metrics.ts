/** Counts and times requests to functions, under Fission's metric names. */

import { functionRefOf, parseQualifiedName, qualifiedName } from "../../api/function-target.ts";
import { UsageCounters, countRequest } from "../../api/usage-report.ts";
import { getOrCreate } from "../../base/data.ts";
import { Durations } from "../../base/histogram.ts";
import type { Metrics } from "../../base/metrics.ts";
import { RequestMetrics } from "../../base/request-metrics.ts";
import { SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import { keyOf, refOf, type KubeObject, type Ref } from "../../kube/objects.ts";
import { INTERNAL_ROUTE } from "../server/paths.ts";
import type { RequestContext } from "../server/request-context.ts";
import { isNotDelivered } from "../../invoke/client.ts";
import { FAILURES } from "../server/failures.ts";
import type { HourlyUsage } from "./hourly-usage.ts";

const LABELS = ["function_namespace", "function_name", "function_version", "path", "method", "code"] as const;

/**
 * A function chooses its status codes, and its tenant chooses the paths and versions. Above this limit, the
 * oldest series is dropped.
 */
const MAX_SERIES_PER_FUNCTION = 100;

interface Series {
  /** `function_version` is absent for calls of the Function's present spec. */
  labels: Record<Exclude<(typeof LABELS)[number], "function_version">, string> & {
    function_version?: string;
  };
  calls: number;
  durations: Durations;
}

export class FunctionMetrics {
  /** The totals of the same requests. They are kept when a series or a function is deleted. */
  readonly usage: UsageCounters;
  readonly #requests: RequestMetrics;
  readonly #byFunction = new Map<string, Map<string, Series>>();
  readonly #functions: Pick<Cache<KubeObject>, "get" | "onChange">;
  readonly #hourly: HourlyUsage | undefined;

  constructor(
    metrics: Metrics,
    functions: Pick<Cache<KubeObject>, "get" | "onChange">,
    hourly?: HourlyUsage,
  ) {
    this.#hourly = hourly;
    const all = () => [...this.#byFunction.values()].flatMap((series) => [...series.values()]);
    const countsFrom = (lowestCode: number) => () =>
      all()
        .filter(({ labels }) => Number(labels.code) >= lowestCode)
        .map(({ labels, calls }) => [labels, calls] as const);
    metrics.counter("fission_function_calls_total", "Calls of functions.", countsFrom(0), [...LABELS]);
    metrics.counter(
      "fission_function_errors_total",
      "Calls of functions that ended with a status of 400 or more.",
      countsFrom(400),
      [...LABELS],
    );
    metrics.durations(
      "fission_function_overhead_seconds",
      "The time from the arrival of a request until the status of its response was known.",
      all,
      [...LABELS],
    );
    this.#functions = functions;
    this.#requests = new RequestMetrics(metrics);
    this.usage = new UsageCounters(functions);
    functions.onChange(({ object, deleted }) => deleted && this.#removeSeries(refOf(object)));
  }

  /**
   * Returns the function to call with the response's status. `path` is the route's, or empty on the internal
   * listener.
   */
  begin(fn: Ref, path: string, context: RequestContext): (status: number) => void {
    const { response } = context;
    const { method = "" } = response.req;
    const startedAt = this.#requests.count(path || INTERNAL_ROUTE, response);
    return (status) => {
      const seconds = (performance.now() - startedAt) / SECOND;
      // An async call that the router refuses is sent again and again, and has not run.
      if (!(
        context.isDelivery &&
        context.failedWith &&
        isNotDelivered(status, FAILURES[context.failedWith][1])
      ))
        this.#hourly?.count(fn, status, seconds);
      if (!this.#functions.get(fn)) return;
      // A version that was deleted during the request gets no series, because nothing would remove it.
      const exists =
        context.version && this.#functions.get({ ...fn, name: qualifiedName(fn.name, context.version) });
      const series = this.#getOrCreateSeries(fn, exists ? context.version : undefined, path, method, status);
      series.calls++;
      series.durations.observe(seconds);
      countRequest(this.usage.of(fn), status, seconds);
    };
  }

  #getOrCreateSeries(
    fn: Ref,
    version: string | undefined,
    path: string,
    method: string,
    status: number,
  ): Series {
    const functionSeries = getOrCreate(this.#byFunction, keyOf(fn), () => new Map<string, Series>());
    return getOrCreate(functionSeries, `${status} ${method} ${version ?? ""} ${path}`, () => {
      const [oldest] = functionSeries;
      if (oldest && functionSeries.size >= MAX_SERIES_PER_FUNCTION) {
        functionSeries.delete(oldest[0]);
      }
      const labels = {
        function_namespace: fn.namespace,
        function_name: fn.name,
        ...(version && { function_version: version }),
        path,
        method,
        code: `${status}`,
      };
      return { labels, calls: 0, durations: new Durations() };
    });
  }

  /** Removes the series of a deleted version, or all series of a deleted Function. */
  #removeSeries(target: Ref): void {
    const [key, { version }] = [keyOf(functionRefOf(target)), parseQualifiedName(target.name)];
    const series = this.#byFunction.get(key);
    for (const [id, { labels }] of series ?? []) {
      if (version && labels.function_version !== version) continue;
      series?.delete(id);
      if (!version) this.#requests.forget(labels.path, labels.method);
    }
    if (!version) this.#byFunction.delete(key);
  }
}
