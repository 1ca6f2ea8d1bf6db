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
import { httpClient, isSuccess, textOf } from "../../base/http-client.ts";
import { lines, MIB } from "../../base/streams.ts";
import { backoff, linkedAbortController, SECOND, sleepOrAbort, withDeadline } from "../../base/time.ts";
import { withQuery } from "../../kube/client.ts";
import { progressing, ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Informer } from "../../kube/informer.ts";
import { Pods } from "../../kube/kinds.ts";
import { isDeleting, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";

/** The others may be scaled to nothing, and count nothing that functions do. */
const ESSENTIAL = ["router", "executor"];

interface Peer {
  pod: Stored<Pod>;
  stop: AbortController;
  following: Set<string>;
  refusals: Map<string, string>;
}

export interface PeerEvents {
  /** What is known of a tenant has changed. For `EVERY_TENANT`, it may have for any. */
  onChange(tenant: string): void;
  onSuspicion(tenant: string): void;
}

/** Listens to the other components' pods. They have no right to write to a FissionTenant, so we do it for them. */
export class Peers {
  readonly pods: Informer<Pod>;
  readonly #context: Context;
  readonly #events: PeerEvents;
  readonly #peers = new Map<string, Peer>();

  constructor(context: Context, events: PeerEvents) {
    const { kube, log, signal, controlPlane } = context;
    const others = COMPONENTS.filter((name) => name !== "tenantcontroller");
    const scope = { labelSelector: `${Label.component} in (${others.join(",")})` };
    this.#context = context;
    this.#events = events;
    this.pods = new Informer({ kube, log, signal, kind: Pods, scope, transform: transformPod }).open(
      controlPlane,
    );
    this.pods.onChange(({ object, deleted }) => this.#adjust(object, !deleted && !isDeleting(object)));
  }

  /** `WatchActive`. Once true, only a refusal makes it false, so that a restart does not rewrite every tenant. */
  verdictOn(tenant: string, wasActive: boolean): ConditionState {
    const peers = [...this.#peers.values()];
    const refusals = peers.flatMap(
      (peer) => peer.refusals.get(tenant) ?? peer.refusals.get(EVERY_TENANT) ?? [],
    );
    const [refusal] = refusals.sort();
    if (refusal) {
      const fix =
        "Our RoleBindings are repaired unaided. Upgrade the chart again if one of its ClusterRoles was changed.";
      return stalled("WatchRefused", `A watch is refused, and is being retried: ${refusal}. ${fix}`);
    }
    const serving = peers.filter(({ pod }) => isReady(pod));
    const absent = ESSENTIAL.find(
      (name) => !serving.some(({ pod }) => pod.metadata.labels?.[Label.component] === name),
    );
    if (wasActive || (!absent && serving.every(({ following }) => following.has(tenant))))
      return ready("Watching", "Every component follows the tenant's objects.");
    const where = `See "kubectl get pods -n ${this.#context.controlPlane}".`;
    return progressing(
      "WatchPending",
      absent
        ? `No ${absent} is ready. ${where}`
        : `Waiting to hear from every component, on its port ${Port.health}. ${where}`,
    );
  }

  /** The highest figure that any pod gives. For routers, that is the one to compare with a budget. */
  async useOf(tenant: string): Promise<Amounts> {
    const answers = await Promise.all(
      [...this.#peers.values()].map(({ pod }) =>
        this.#ask<Amounts>(pod, withQuery(BUDGET_USAGE_PATH, { tenant })),
      ),
    );
    const highest = BUDGETS.map(
      (name) => [name, Math.max(...answers.map((use) => use?.[name] ?? -1), -1)] as const,
    );
    return Object.fromEntries(highest.filter(([, amount]) => amount >= 0));
  }

  async activityOf(tenant: string | undefined): Promise<UsageReport> {
    const counting = [...this.#peers.values()]
      .map(({ pod }) => pod)
      .filter((pod) => isReady(pod) && ESSENTIAL.includes(pod.metadata.labels?.[Label.component] ?? ""));
    const target = withQuery(USAGE_REPORT_PATH, { tenant });
    const answers = await Promise.all(counting.map((pod) => this.#ask<UsageReport>(pod, target)));
    return mergeReports(
      answers.flatMap((answer) => answer ?? []),
      counting.filter((_, i) => !answers[i]).map(({ metadata }) => metadata.name),
    );
  }

  #ask<T>(pod: Pod, target: string): Promise<T | undefined> {
    return withDeadline(3 * SECOND, undefined, async (signal) => {
      const answer = await this.#reach(pod)({ target, signal });
      const text = await textOf(answer, 64 * MIB);
      return isSuccess(answer) ? (JSON.parse(text) as T) : undefined;
    }).catch(() => undefined);
  }

  #reach(pod: Pod) {
    const origin = this.#context.addresses.pod(pod, Port.health);
    if (!origin) throw new Error("the pod has no address");
    return withMetricsToken(httpClient(origin));
  }

  #adjust(pod: Stored<Pod>, present: boolean): void {
    const known = this.#peers.get(pod.metadata.uid);
    const changed = Boolean(known && isReady(known.pod)) !== (present && isReady(pod));
    if (!present) {
      known?.stop.abort();
      this.#peers.delete(pod.metadata.uid);
    } else if (known) {
      known.pod = pod;
    } else {
      const peer = {
        pod,
        stop: linkedAbortController(this.#context.signal),
        following: new Set<string>(),
        refusals: new Map<string, string>(),
      };
      this.#peers.set(pod.metadata.uid, peer);
      void this.#listen(peer);
    }
    if (changed || known?.refusals.size) this.#events.onChange(EVERY_TENANT);
  }

  async #listen(peer: Peer): Promise<void> {
    const { signal } = peer.stop;
    for (let failures = 1; !signal.aborted; failures++) {
      const connection = linkedAbortController(signal);
      const silence = setTimeout(() => connection.abort(), 3 * WATCH_HEARTBEAT_MS);
      try {
        const answer = await this.#reach(peer.pod)({ target: WATCHES_PATH, signal: connection.signal });
        for await (const line of isSuccess(answer) ? lines(answer.body) : []) {
          silence.refresh();
          failures = 0;
          this.#take(peer, JSON.parse(line) as Partial<WatchReport>);
        }
      } catch {
        // A pod that starts or stops is not listening. If it stays so, its tenants say that they wait for it.
      }
      clearTimeout(silence);
      connection.abort();
      peer.following.clear();
      for (const tenant of peer.refusals.keys()) this.#take(peer, { tenant, state: "unknown" });
      await sleepOrAbort(backoff(Math.max(failures, 1), 50, SECOND), signal);
    }
  }

  #take({ following, refusals }: Peer, { tenant, state, message = "" }: Partial<WatchReport>): void {
    if (tenant === undefined) return;
    if (state === "suspect") return this.#events.onSuspicion(tenant);
    if (state === "following") following.add(tenant);
    else following.delete(tenant);
    if (state === "refused") refusals.set(tenant, message);
    else refusals.delete(tenant);
    this.#events.onChange(tenant);
  }
}
