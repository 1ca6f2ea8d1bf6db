import type { Pod } from "kubernetes-types/core/v1.js";
import type { Histogram } from "prom-client";
import { UsageCounters, DELETED, type UsageCounts, type UsageReport } from "../api/usage-report.ts";
import { functionsIn, stateOf, type FunctionPod } from "../api/function-pods.ts";
import type { Metrics } from "../base/metrics.ts";
import { onAbort, SECOND } from "../base/time.ts";
import type { Cache } from "../kube/cache.ts";
import { refOf, type KubeObject, type Ref } from "../kube/objects.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";

interface Sources {
  pods: Pick<Cache<Pod>, "all" | "onChange">;
  functions: Pick<Cache<KubeObject>, "get" | "onChange">;
  tenants: Pick<TenantSet, "get" | "toTenantRef" | "onChange">;
}

interface Tab {
  /** Several share a pod's time equally. */
  functions: Ref[];
  since: number;
  paidUntil: number;
  /** So that a pod which is ready again after a failed probe has not started twice. */
  hasServed: Set<string>;
}

const LABELS = ["function_namespace", "function_name"];
const labelsOf = ({ namespace, name }: Ref) => ({ function_namespace: namespace, function_name: name });

/** From a second to three days. */
const LIFETIME_BUCKETS = Array.from({ length: 10 }, (_, i) => 4 ** i);

/** Counts functions' starts and their pods' time. Only the leader does, so that the replicas' figures add up. */
export class Meter {
  readonly #sources: Sources;
  readonly #book: UsageCounters;
  readonly #lifetimes: Histogram;
  /** By the pod's UID. Absent while we do not lead. */
  #tabs?: Map<string, Tab>;

  constructor(sources: Sources, metrics: Metrics) {
    const { pods, functions, tenants } = sources;
    this.#sources = sources;
    this.#book = new UsageCounters(functions);
    tenants.onChange((name) => tenants.get(name) ?? this.#book.forget(name));
    pods.onChange(({ object, previous, deleted }) => {
      const started = this.#observe(object, deleted);
      // One that serves when we first see it has started before our time.
      if (previous) for (const fn of started) this.#book.of(fn).coldStarts++;
    });

    const counter = (name: string, help: string, count: Exclude<keyof UsageCounts, "latency">) =>
      metrics.counter(
        name,
        help,
        () =>
          this.report()
            .functions.filter((row) => row.name !== DELETED)
            .map((row) => [labelsOf(row), row[count]]),
        LABELS,
      );
    counter("fission_function_cold_starts_total", "Pods that have begun to serve a function.", "coldStarts");
    counter("fission_function_cold_start_errors_total", "Pool pods that failed to.", "failedStarts");
    counter("cladding_function_pod_seconds_total", "The time for which it has had pods.", "podSeconds");
    this.#lifetimes = metrics.labelledHistogram(
      "fission_function_running_seconds",
      "For how long each of its pods that have gone was its own.",
      LABELS,
      LIFETIME_BUCKETS,
    );
    functions.onChange(({ object, deleted }) => deleted && this.#lifetimes.remove(labelsOf(refOf(object))));
  }

  onStartedLeading(leaderSignal: AbortSignal): void {
    this.#tabs = new Map();
    for (const pod of this.#sources.pods.all()) this.#observe(pod, false);
    onAbort(leaderSignal, () => {
      this.#tabs?.forEach((tab) => this.#settle(tab));
      this.#tabs = undefined;
    });
  }

  noteFailedStart(fn: Ref): void {
    if (this.#sources.tenants.get(fn.namespace)) this.#book.of(fn).failedStarts++;
  }

  report(tenant?: string): UsageReport {
    this.#tabs?.forEach((tab) => this.#settle(tab));
    return this.#book.report(tenant);
  }

  /** Gives the functions that the pod has begun to serve. */
  #observe(pod: FunctionPod, deleted: boolean): Ref[] {
    const { tenants } = this.#sources;
    const tab = this.#tabs?.get(pod.metadata.uid);
    if (tab) this.#settle(tab);
    const functions = (deleted ? [] : functionsIn(pod))
      .flatMap((fn) => tenants.toTenantRef(fn) ?? [])
      .filter(({ namespace }) => tenants.get(namespace));
    // A change of its status can arrive while its record is being written, and shows it in its pool again.
    const isBetween = tab && !deleted && stateOf(pod) === "warm";
    if (!this.#tabs || (functions.length === 0 && !isBetween)) {
      this.#tabs?.delete(pod.metadata.uid);
      if (tab) this.#close(tab);
      return [];
    }

    const hasServed = tab?.hasServed ?? new Set();
    const started = stateOf(pod) === "serving" ? functions.filter(({ name }) => !hasServed.has(name)) : [];
    for (const { name } of started) hasServed.add(name);
    const now = performance.now();
    this.#tabs.set(pod.metadata.uid, { functions, since: tab?.since ?? now, paidUntil: now, hasServed });
    return started;
  }

  #close({ functions, since, paidUntil }: Tab): void {
    for (const fn of functions.filter((each) => this.#sources.functions.get(each)))
      this.#lifetimes.observe(labelsOf(fn), (paidUntil - since) / SECOND);
  }

  #settle(tab: Tab): void {
    const now = performance.now();
    const share = (now - tab.paidUntil) / SECOND / tab.functions.length;
    tab.paidUntil = now;
    for (const fn of tab.functions)
      if (this.#sources.tenants.get(fn.namespace)) this.#book.of(fn).podSeconds += share;
  }
}
