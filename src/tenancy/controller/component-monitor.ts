/**
 * Collects watch health and usage from the other components' pods. Those pods may not write to a
 * FissionTenant, so the tenant controller puts their reports into its status.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import { USAGE_REPORT_PATH, mergeReports, type UsageReport } from "../../api/usage-report.ts";
import { isReady, transformPod } from "../../api/function-pods.ts";
import { COMPONENTS, Label, Port } from "../../api/names.ts";
import {
  EVERY_TENANT,
  BUDGET_USAGE_PATH,
  WATCH_HEARTBEAT_MS,
  WATCHES_PATH,
  type WatchReport,
} from "../../api/protocol.ts";
import { BUDGETS, type Amounts } from "../../api/tenants.ts";
import { withMetricsToken } from "../../auth/metrics-token.ts";
import { httpClient, isSuccess, requestJson, type HttpClient } from "../../base/http-client.ts";
import { periodic } from "../../base/periodic.ts";
import { lines, MIB } from "../../base/streams.ts";
import { backoff, linkedAbortController, SECOND } from "../../base/time.ts";
import { withQuery } from "../../kube/client.ts";
import { progressing, ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Informer } from "../../kube/informer.ts";
import { Pods } from "../../kube/kinds.ts";
import { isDeleting, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";

/** The components that a tenant needs. Others may be scaled to zero, and report no usage of functions. */
const REQUIRED_COMPONENTS = ["router", "executor"];

interface MonitoredPod {
  pod: Stored<Pod>;
  stop: AbortController;
  /** By tenant: the pod's last report. A tenant whose state is `unknown` is left out. */
  reports: Map<string, WatchReport>;
}

export interface ComponentMonitorEvents {
  /**
   * Called when the reports on a tenant have changed. `EVERY_TENANT` means that those on any tenant may have.
   */
  onChange(tenant: string): void;
  onRepairRequest(tenant: string): void;
}

export class ComponentMonitor {
  readonly pods: Informer<Pod>;
  readonly #context: Context;
  readonly #events: ComponentMonitorEvents;
  readonly #monitored = new Map<string, MonitoredPod>();

  constructor(context: Context, events: ComponentMonitorEvents) {
    const { kube, log, signal, controlPlane } = context;
    const others = COMPONENTS.filter((name) => name !== "tenantcontroller");
    const scope = { labelSelector: `${Label.component} in (${others.join(",")})` };
    this.#context = context;
    this.#events = events;
    this.pods = new Informer({ kube, log, signal, kind: Pods, scope, transform: transformPod }).open(
      controlPlane,
    );
    this.pods.onChange(({ object, deleted }) => this.#onPodChange(object, !deleted && !isDeleting(object)));
  }

  /**
   * Returns the `WatchActive` condition. Once it is `True`, only a watch that the API server denies changes
   * it, so that the restart of a component does not rewrite the status of every tenant.
   */
  watchCondition(tenant: string, wasActive: boolean): ConditionState {
    const all = [...this.#monitored.values()];
    const reported = all.map(({ reports }) =>
      [reports.get(tenant), reports.get(EVERY_TENANT)].find(isDenied),
    );
    const [watchError] = reported.flatMap((report) => report?.message ?? []).sort();
    if (watchError) {
      const cause = `The API server denies a component's watch, which is being retried: ${watchError}.`;
      const fix = "If one of the chart's ClusterRoles was changed, upgrade the chart again.";
      return stalled("WatchRefused", `${cause} Cladding repairs its RoleBindings automatically. ${fix}`);
    }
    const readyPods = all.filter(({ pod }) => isReady(pod));
    const absent = REQUIRED_COMPONENTS.find(
      (name) => !readyPods.some(({ pod }) => componentOf(pod) === name),
    );
    const allWatch = readyPods.every(({ reports }) => reports.get(tenant)?.state === "following");
    if (wasActive || (!absent && allWatch))
      return ready("Watching", "Every component watches the tenant's objects.");
    const waiting = `Waiting for every component to report on port ${Port.health} that it watches the tenant.`;
    const hint = `See "kubectl get pods -n ${this.#context.controlPlane}".`;
    return progressing("WatchPending", `${absent ? `No ${absent} is ready.` : waiting} ${hint}`);
  }

  /**
   * Returns the highest usage that any pod reports for each budget. Each router enforces a budget on its own.
   */
  async budgetUsageOf(tenant: string): Promise<Amounts> {
    const target = withQuery(BUDGET_USAGE_PATH, { tenant });
    const responses = await Promise.all(this.#pods().map((pod) => this.#getJson<Amounts>(pod, target)));
    return Object.fromEntries(
      BUDGETS.flatMap((name) => {
        const amounts = responses.flatMap((usage) => usage?.[name] ?? []);
        return amounts.length > 0 ? [[name, Math.max(...amounts)]] : [];
      }),
    );
  }

  /** Returns the sum of the routers' and executors' reports, and names the pods that did not respond. */
  async usageReportOf(tenant: string | undefined): Promise<UsageReport> {
    const pods = this.#pods().filter((pod) => isReady(pod) && REQUIRED_COMPONENTS.includes(componentOf(pod)));
    const target = withQuery(USAGE_REPORT_PATH, { tenant });
    const responses = await Promise.all(pods.map((pod) => this.#getJson<UsageReport>(pod, target)));
    return mergeReports(
      responses.flatMap((response) => response ?? []),
      pods.filter((_, i) => !responses[i]).map(({ metadata }) => metadata.name),
    );
  }

  #pods(): Stored<Pod>[] {
    return [...this.#monitored.values()].map(({ pod }) => pod);
  }

  /** Returns `undefined` if the request fails for any reason. */
  #getJson<T>(pod: Pod, target: string): Promise<T | undefined> {
    const limits = { timeoutMs: 3 * SECOND, maxBytes: 64 * MIB };
    return requestJson<T>(this.#clientFor(pod), { target }, limits).catch(() => undefined);
  }

  #clientFor(pod: Pod): HttpClient {
    const origin = this.#context.addresses.pod(pod, Port.health);
    return origin
      ? withMetricsToken(httpClient(origin))
      : () => Promise.reject(new Error("the pod has no IP"));
  }

  #onPodChange(pod: Stored<Pod>, exists: boolean): void {
    const known = this.#monitored.get(pod.metadata.uid);
    const changed = Boolean(known && isReady(known.pod)) !== (exists && isReady(pod));
    if (!exists) {
      known?.stop.abort();
      this.#monitored.delete(pod.metadata.uid);
    } else if (known) {
      known.pod = pod;
    } else {
      const stop = linkedAbortController(this.#context.signal);
      const monitored: MonitoredPod = { pod, stop, reports: new Map() };
      this.#monitored.set(pod.metadata.uid, monitored);
      void this.#streamReports(monitored);
    }
    if (changed || [...(known?.reports.values() ?? [])].some(isDenied)) this.#events.onChange(EVERY_TENANT);
  }

  /** Reads the pod's stream of watch reports, and reconnects until the pod is gone. */
  async #streamReports(monitored: MonitoredPod): Promise<void> {
    const { signal } = monitored.stop;
    let failures = 0;
    const intervalMs = () => backoff(++failures, 50, SECOND);
    await periodic({ name: "watch-reports", intervalMs, log: this.#context.log, signal }, async () => {
      const connection = linkedAbortController(signal);
      const heartbeatTimeout = setTimeout(() => connection.abort(), 3 * WATCH_HEARTBEAT_MS);
      try {
        const client = this.#clientFor(monitored.pod);
        const response = await client({ target: WATCHES_PATH, signal: connection.signal });
        for await (const line of isSuccess(response) ? lines(response.body) : []) {
          heartbeatTimeout.refresh();
          failures = 0;
          this.#applyReport(monitored, JSON.parse(line) as Partial<WatchReport>);
        }
      } catch {
        // A pod that is starting or stopping does not listen. If that lasts, new tenants report
        // `WatchPending`.
      }
      clearTimeout(heartbeatTimeout);
      connection.abort();
      const denied = [...monitored.reports.values()].filter(isDenied);
      monitored.reports.clear();
      for (const { tenant } of denied) this.#events.onChange(tenant);
    });
  }

  #applyReport(
    { reports }: MonitoredPod,
    { tenant, state = "unknown", message }: Partial<WatchReport>,
  ): void {
    // A heartbeat has no tenant.
    if (tenant === undefined) return;
    if (state === "suspect") return this.#events.onRepairRequest(tenant);
    if (state === "unknown") reports.delete(tenant);
    else reports.set(tenant, { tenant, state, message });
    this.#events.onChange(tenant);
  }
}

const componentOf = (pod: Pod) => pod.metadata?.labels?.[Label.component] ?? "";

const isDenied = (report: WatchReport | undefined) => report?.state === "refused";
