import type { Pod } from "kubernetes-types/core/v1.js";
import { KEYS_PATH, type KeyReport } from "../../api/key-rotation.ts";
import { AUTH_SECRET, Label } from "../../api/names.ts";
import { WORKLOAD_SELECTORS } from "../../api/fission-compat.ts";
import { withMetricsToken } from "../../auth/metrics-token.ts";
import { getOrCreate, isRecord, parseJson } from "../../base/data.ts";
import { httpClient, textOf, type HttpRequest } from "../../base/http-client.ts";
import { KIB } from "../../base/streams.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { createLimiter, type Limiter } from "../../base/limiter.ts";
import { ignoreStatus, withQuery } from "../../kube/client.ts";
import { Pods, Secrets } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { Directory } from "../controller/informers.ts";
import type { Peers } from "../controller/component-monitor.ts";
import type { Holders } from "./stale-holders.ts";

const ANSWER_MS = 3 * SECOND;

/** However many of a namespace's pods hang, they hold a survey up for no longer. */
const QUEUE_MS = 10 * SECOND;
const CALLS_PER_NAMESPACE = 32;

export interface Sources {
  directory: Directory;
  peers: Pick<Peers, "useOf">;
  fissionsMaster: Holders["fissionsMaster"];
}

/** The holders of keys in a real cluster. A namespace that refuses us looks empty. */
export class ClusterHolders implements Holders {
  readonly #context: Context;
  readonly #sources: Sources;
  readonly #lanes = new Map<string, { limiter: Limiter; calls: number }>();

  constructor(context: Context, sources: Sources) {
    this.#context = context;
    this.#sources = sources;
  }

  tenants(): string[] {
    return [...new Set(this.#sources.directory.tenants.all().map(({ spec }) => spec.namespace))].sort();
  }

  namespacesOf(name: string): string[] {
    const tenant = this.#sources.directory.governorOf(name);
    const { functionNamespace, workloadNamespaces = [] } = tenant?.status ?? {};
    return tenant && functionNamespace && !isDeleting(tenant) ? [name, ...workloadNamespaces] : [];
  }

  async componentPods(): Promise<Stored<Pod>[]> {
    const { kube, signal, controlPlane: namespace } = this.#context;
    return (await kube.list(Pods, { namespace, labelSelector: Label.component }, { signal })).items;
  }

  podsIn(namespace: string): Promise<Stored<Pod>[]> {
    return this.workloadsIn(Pods, namespace);
  }

  async workloadsIn<T extends KubeObject>(kind: Kind<T>, namespace: string): Promise<Stored<T>[]> {
    const { kube, signal } = this.#context;
    const lists = WORKLOAD_SELECTORS.map((labelSelector) =>
      kube.list(kind, { namespace, labelSelector }, { signal }).catch(ignoreStatus(403)),
    );
    return (await Promise.all(lists)).flatMap((list) => list?.items ?? []);
  }

  async entriesIn(namespace: string, name = AUTH_SECRET): Promise<Record<string, string>> {
    const { kube, signal } = this.#context;
    return (await kube.get(Secrets, { namespace, name }, { signal }).catch(ignoreStatus(403)))?.data ?? {};
  }

  async ask(pod: Stored<Pod>, port: number, tenant?: string): Promise<KeyReport | undefined> {
    return reportIn(await this.call(pod, port, { target: withQuery(KEYS_PATH, { tenant }) }));
  }

  /** `undefined` if there is no answer. The server may be a tenant's own, so time and size are bounded. */
  async call(pod: Stored<Pod>, port: number, call: HttpRequest) {
    const { addresses, signal, controlPlane } = this.#context;
    const origin = addresses.pod(pod, port);
    if (!origin) return undefined;
    const namespace = namespaceOf(pod);
    const lane = getOrCreate(this.#lanes, namespace, () => ({
      limiter: createLimiter(CALLS_PER_NAMESPACE),
      calls: 0,
    }));
    const server = namespace === controlPlane ? withMetricsToken(httpClient(origin)) : httpClient(origin);
    const send = async (signal: AbortSignal) => {
      const answer = await server({ ...call, signal });
      return { status: answer.status, text: await textOf(answer, 16 * KIB) };
    };
    const latest = performance.now() + QUEUE_MS;
    lane.calls++;
    const answer = await lane
      .limiter(async () => (performance.now() > latest ? undefined : withDeadline(ANSWER_MS, signal, send)))
      .catch(() => undefined);
    if (--lane.calls === 0) this.#lanes.delete(namespace);
    return answer;
  }

  async isBuilding(tenant: string): Promise<boolean> {
    return Boolean((await this.#sources.peers.useOf(tenant)).concurrentBuilds);
  }

  fissionsMaster(): string | undefined {
    return this.#sources.fissionsMaster();
  }
}

export function reportIn(answer: { status: number; text: string } | undefined): KeyReport | undefined {
  const said = answer?.status === 200 ? parseJson(answer.text) : undefined;
  if (!isRecord(said) || !Array.isArray(said.keys)) return undefined;
  const keys = said.keys.filter((id) => typeof id === "string");
  return { keys, acceptsUnsigned: said.acceptsUnsigned === true };
}
