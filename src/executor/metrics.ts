/** Counts the cold starts and the pod time of each function, for Prometheus and for the usage report. A version counts toward its Function. */

import type { Histogram } from "prom-client";
import { functionRefOf } from "../api/function-target.ts";
import {
  UsageCounters,
  DELETED,
  type FunctionUsage,
  type UsageCounts,
  type UsageReport,
} from "../api/usage-report.ts";
import { functionsIn, stateOf, type FunctionPod } from "../api/function-pods.ts";
import type { Metrics } from "../base/metrics.ts";
import { onAbort, SECOND } from "../base/time.ts";
import type { Cache } from "../kube/cache.ts";
import { namespaceOf, refOf, type KubeObject, type Ref } from "../kube/objects.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";
import { isPackedPod, isWorker, withWorkers } from "../api/workers.ts";
import type { PodCache } from "../api/pod-cache.ts";

interface UsageSources {
  pods: Pick<PodCache, "all" | "onChange" | "isSynced">;
  functions: Pick<Cache<KubeObject>, "get" | "onChange">;
  tenants: Pick<TenantSet, "get" | "toTenantRef" | "onChange">;
}

interface PodUsageRecord {
  pod: FunctionPod;
  /** The functions in the pod. If there are several, they share the pod's time equally. */
  functions: Ref[];
  since: number;
  countedUntil: number;
  /**
   * The functions whose start has been counted, so that a pod which recovers from a failed probe is not
   * counted again.
   */
  hasServed: Set<string>;
}

const LABELS = ["function_namespace", "function_name"];
const labelsOf = ({ namespace, name }: Ref) => ({ function_namespace: namespace, function_name: name });

/** The buckets range from one second to three days. */
const LIFETIME_BUCKETS = Array.from({ length: 10 }, (_, i) => 4 ** i);

/** Only the leader counts, so that the sum over all replicas of the executor is correct. */
export class UsageMetrics {
  readonly #sources: UsageSources;
  #rows?: FunctionUsage[];
  readonly #counters: UsageCounters;
  readonly #lifetimes: Histogram;
  /** The keys are the UIDs of pods. The map is absent while this executor is not the leader. */
  #records?: Map<string, PodUsageRecord>;

  constructor(sources: UsageSources, metrics: Metrics) {
    const { pods, functions, tenants } = sources;
    this.#sources = sources;
    this.#counters = new UsageCounters(functions);
    tenants.onChange((name) => tenants.get(name) ?? this.#counters.forget(name));
    pods.onChange(({ object, previous, deleted }) => {
      const started = this.#trackPod(object, deleted);
      // A pod that is already serving when it is first listed started before this executor was counting.
      const isNew = previous ?? (isWorker(object) && pods.isSynced(namespaceOf(object)));
      if (isNew) for (const fn of started) this.#counters.of(functionRefOf(fn)).coldStarts++;
    });

    const counter = (name: string, help: string, count: Exclude<keyof UsageCounts, "latency">) =>
      metrics.counter(
        name,
        help,
        () => this.#rowsOfScrape().map((row) => [labelsOf(row), row[count]]),
        LABELS,
      );
    counter("fission_function_cold_starts_total", "Pods that have begun to serve a function.", "coldStarts");
    counter(
      "fission_function_cold_start_errors_total",
      "Pool pods that failed to load a function.",
      "failedStarts",
    );
    counter(
      "cladding_function_pod_seconds_total",
      "The total time for which a function has had pods.",
      "podSeconds",
    );
    this.#lifetimes = metrics.labelledHistogram(
      "fission_function_running_seconds",
      "How long a function had each pod, recorded when the pod is removed.",
      LABELS,
      LIFETIME_BUCKETS,
    );
    functions.onChange(({ object, deleted }) => deleted && this.#lifetimes.remove(labelsOf(refOf(object))));
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#records = new Map();
    for (const pod of this.#sources.pods.all()) this.#trackPod(pod, false);
    onAbort(leaderSignal, () => {
      this.#records?.forEach((record) => this.#addPodSeconds(record));
      this.#records = undefined;
    });
  }

  recordFailedStart(fn: Ref): void {
    if (this.#sources.tenants.get(fn.namespace)) this.#counters.of(functionRefOf(fn)).failedStarts++;
  }

  report(tenant?: string): UsageReport {
    this.#records?.forEach((record) => this.#addPodSeconds(record));
    return this.#counters.report(tenant);
  }

  /** The registry reads all counters of one scrape in the same turn of the event loop, so they share one report. */
  #rowsOfScrape(): FunctionUsage[] {
    if (!this.#rows) queueMicrotask(() => (this.#rows = undefined));
    return (this.#rows ??= this.report().functions.filter(({ name }) => name !== DELETED));
  }

  /** Updates the pod's record. Returns the functions that the pod has just begun to serve. */
  #trackPod(pod: FunctionPod, deleted: boolean): Ref[] {
    const { tenants } = this.#sources;
    const record = this.#records?.get(pod.metadata.uid);
    if (record) this.#addPodSeconds(record);
    const functions = (deleted ? [] : withWorkers([pod]).flatMap(functionsIn))
      .flatMap((fn) => tenants.toTenantRef(fn) ?? [])
      .filter(({ namespace }) => tenants.get(namespace));
    // A status change can arrive while the claim is being written, and that event shows the pod as warm
    // again.
    const isBeingClaimed = record && !deleted && stateOf(pod) === "warm";
    if (!this.#records || (functions.length === 0 && !isBeingClaimed)) {
      this.#records?.delete(pod.metadata.uid);
      if (record) this.#recordLifetime(record);
      return [];
    }

    const hasServed = record?.hasServed ?? new Set();
    const started =
      stateOf(pod) === "serving" && !isPackedPod(pod)
        ? functions.filter(({ name }) => !hasServed.has(name))
        : [];
    for (const { name } of started) hasServed.add(name);
    const now = performance.now();
    this.#records.set(pod.metadata.uid, {
      pod,
      functions,
      since: record?.since ?? now,
      countedUntil: now,
      hasServed,
    });
    return started;
  }

  #recordLifetime({ pod, functions, since, countedUntil }: PodUsageRecord): void {
    if (isPackedPod(pod)) return;
    for (const fn of functions.map(functionRefOf).filter((each) => this.#sources.functions.get(each)))
      this.#lifetimes.observe(labelsOf(fn), (countedUntil - since) / SECOND);
  }

  #addPodSeconds(record: PodUsageRecord): void {
    const now = performance.now();
    const share = (now - record.countedUntil) / SECOND / record.functions.length;
    record.countedUntil = now;
    // A packed pod counts the time of its workers.
    for (const fn of isWorker(record.pod) ? [] : record.functions)
      if (this.#sources.tenants.get(fn.namespace)) this.#counters.of(functionRefOf(fn)).podSeconds += share;
  }
}
