/** Reads pods and Secrets from the API server, and asks pods which keys they hold. */

import type { Pod } from "kubernetes-types/core/v1.js";
import { KEYS_PATH, type KeyReport } from "../../api/key-rotation.ts";
import { AUTH_SECRET, Label } from "../../api/names.ts";
import { withMetricsToken } from "../../auth/metrics-token.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import { httpClient, textOf, type HttpRequest } from "../../base/http-client.ts";
import { KIB } from "../../base/streams.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { KeyedLimiter } from "../../base/limiter.ts";
import { ignoreStatus, withQuery } from "../../kube/client.ts";
import { Pods, Secrets } from "../../kube/kinds.ts";
import { isDeleting, namespaceOf, type Kind, type KubeObject, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { TenantInformers } from "../controller/informers.ts";
import type { ComponentMonitor } from "../controller/component-monitor.ts";
import { isProvisioned } from "../tenant-set.ts";
import { listWorkloadsOfKind } from "../workloads.ts";

const REQUEST_TIMEOUT_MS = 3 * SECOND;

/**
 * A request that has waited this long for its turn is dropped, so pods that hang delay a probe by no more.
 */
const QUEUE_TIMEOUT_MS = 10 * SECOND;
const MAX_REQUESTS_PER_NAMESPACE = 32;

export interface KeyProbeDeps {
  informers: TenantInformers;
  monitor: Pick<ComponentMonitor, "budgetUsageOf">;
}

/** A namespace in which a read fails with 403 is treated as empty. */
export class ClusterKeyProbe {
  readonly #context: Context;
  readonly #deps: KeyProbeDeps;
  readonly #limiter = new KeyedLimiter(MAX_REQUESTS_PER_NAMESPACE);

  constructor(context: Context, deps: KeyProbeDeps) {
    this.#context = context;
    this.#deps = deps;
  }

  tenants(): string[] {
    return [...new Set(this.#deps.informers.tenants.all().map(({ spec }) => spec.namespace))].sort();
  }

  namespacesOf(name: string): string[] {
    const tenant = this.#deps.informers.activeTenantFor(name);
    if (!tenant || !isProvisioned(tenant) || isDeleting(tenant)) return [];
    return [name, ...(tenant.status?.workloadNamespaces ?? [])];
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
    return (await listWorkloadsOfKind(kube, kind, [namespace], { signal }).catch(ignoreStatus(403))) ?? [];
  }

  async secretDataIn(namespace: string, name = AUTH_SECRET): Promise<Record<string, string>> {
    const { kube, signal } = this.#context;
    return (await kube.get(Secrets, { namespace, name }, { signal }).catch(ignoreStatus(403)))?.data ?? {};
  }

  async requestKeyReport(pod: Stored<Pod>, port: number, tenant?: string): Promise<KeyReport | undefined> {
    return parseKeyReport(await this.request(pod, port, { target: withQuery(KEYS_PATH, { tenant }) }));
  }

  /**
   * Returns the pod's response, or `undefined` if there is none. A tenant may control the server, so time and
   * size are limited.
   */
  async request(pod: Stored<Pod>, port: number, request: HttpRequest) {
    const { addresses, signal, controlPlane } = this.#context;
    const origin = addresses.pod(pod, port);
    if (!origin) return undefined;
    const namespace = namespaceOf(pod);
    const client = namespace === controlPlane ? withMetricsToken(httpClient(origin)) : httpClient(origin);
    const send = async (signal: AbortSignal) => {
      const response = await client({ ...request, signal });
      return { status: response.status, text: await textOf(response, 16 * KIB) };
    };
    const queueDeadline = performance.now() + QUEUE_TIMEOUT_MS;
    return this.#limiter
      .run(namespace, async () =>
        performance.now() > queueDeadline ? undefined : withDeadline(REQUEST_TIMEOUT_MS, signal, send),
      )
      .catch(() => undefined);
  }

  async isBuilding(tenant: string): Promise<boolean> {
    return Boolean((await this.#deps.monitor.budgetUsageOf(tenant)).concurrentBuilds);
  }
}

/** Returns the report in a response, or `undefined` if it has none. The body is not trusted. */
export function parseKeyReport(
  response: { status: number; text: string } | undefined,
): KeyReport | undefined {
  const body = response?.status === 200 ? parseJson(response.text) : undefined;
  if (!isRecord(body) || !Array.isArray(body.keys)) return undefined;
  const keys = body.keys.filter((id) => typeof id === "string");
  return { keys, acceptsUnsigned: body.acceptsUnsigned === true };
}
