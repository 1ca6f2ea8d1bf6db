import type { Pod } from "kubernetes-types/core/v1.js";
import { ActivityBook, DELETED, type Activity, type ActivityReport } from "../api/activity.ts";
import { functionsIn, stateOf, type FunctionPod } from "../api/function-pods.ts";
import type { Metrics } from "../base/metrics.ts";
import { onAbort, SECOND } from "../base/time.ts";
import type { Cache } from "../kube/cache.ts";
import type { KubeObject, Ref } from "../kube/objects.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";

interface Sources {
  pods: Pick<Cache<Pod>, "all" | "onChange">;
  functions: Pick<Cache<KubeObject>, "get" | "onChange">;
  tenants: Pick<TenantSet, "get" | "homeOf" | "onChange">;
}

interface Tab {
  /** Several share a pod's time equally. */
  functions: Ref[];
  paidUntil: number;
  /** So that a pod which is ready again after a failed probe has not started twice. */
  hasServed: Set<string>;
}

/** Counts functions' starts and their pods' time. Only the leader does, so that the replicas' figures add up. */
export class Meter {
  readonly #sources: Sources;
  readonly #book: ActivityBook;
  /** By the pod's UID. Absent while we do not lead. */
  #tabs?: Map<string, Tab>;

  constructor(sources: Sources, metrics: Metrics) {
    const { pods, functions, tenants } = sources;
    this.#sources = sources;
    this.#book = new ActivityBook(functions);
    tenants.onChange((name) => tenants.get(name) ?? this.#book.forget(name));
    pods.onChange(({ object, previous, deleted }) => {
      const started = this.#observe(object, deleted);
      // One that serves when we first see it has started before our time.
      if (previous) for (const fn of started) this.#book.of(fn).coldStarts++;
    });

    const counter = (name: string, help: string, count: Exclude<keyof Activity, "latency">) =>
      metrics.counter(
        name,
        help,
        () =>
          this.report()
            .functions.filter((row) => row.name !== DELETED)
            .map((row) => [{ function_namespace: row.namespace, function_name: row.name }, row[count]]),
        ["function_namespace", "function_name"],
      );
    counter("fission_function_cold_starts_total", "Pods that have begun to serve a function.", "coldStarts");
    counter("fission_function_cold_start_errors_total", "Pool pods that failed to.", "failedStarts");
    counter("cladding_function_pod_seconds_total", "The time for which it has had pods.", "podSeconds");
  }

  lead(term: AbortSignal): void {
    this.#tabs = new Map();
    for (const pod of this.#sources.pods.all()) this.#observe(pod, false);
    onAbort(term, () => {
      this.#tabs?.forEach((tab) => this.#settle(tab));
      this.#tabs = undefined;
    });
  }

  noteFailedStart(fn: Ref): void {
    if (this.#sources.tenants.get(fn.namespace)) this.#book.of(fn).failedStarts++;
  }

  report(tenant?: string): ActivityReport {
    this.#tabs?.forEach((tab) => this.#settle(tab));
    return this.#book.report(tenant);
  }

  /** Gives the functions that the pod has begun to serve. */
  #observe(pod: FunctionPod, deleted: boolean): Ref[] {
    const { tenants } = this.#sources;
    const tab = this.#tabs?.get(pod.metadata.uid);
    if (tab) this.#settle(tab);
    const functions = (deleted ? [] : functionsIn(pod))
      .flatMap((fn) => tenants.homeOf(fn) ?? [])
      .filter(({ namespace }) => tenants.get(namespace));
    if (!this.#tabs || functions.length === 0) {
      this.#tabs?.delete(pod.metadata.uid);
      return [];
    }

    const hasServed = tab?.hasServed ?? new Set();
    const started = stateOf(pod) === "serving" ? functions.filter(({ name }) => !hasServed.has(name)) : [];
    for (const { name } of started) hasServed.add(name);
    this.#tabs.set(pod.metadata.uid, { functions, paidUntil: performance.now(), hasServed });
    return started;
  }

  #settle(tab: Tab): void {
    const now = performance.now();
    const share = (now - tab.paidUntil) / SECOND / tab.functions.length;
    tab.paidUntil = now;
    for (const fn of tab.functions)
      if (this.#sources.tenants.get(fn.namespace)) this.#book.of(fn).podSeconds += share;
  }
}
