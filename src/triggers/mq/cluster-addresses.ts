/**
 * Finds the pods and Services behind an IP address, in the control plane's and the tenants' namespaces. This
 * component has no permission to read other namespaces. The watches are open only while a trigger needs them.
 */

import type { Pod, Service } from "kubernetes-types/core/v1.js";
import type { EndpointSlice } from "kubernetes-types/discovery/v1.js";
import { bareMetadata } from "../../api/transforms.ts";
import { canonicalAddress } from "../../base/addresses.ts";
import { messageOf } from "../../base/errors.ts";
import { onAbort, poll, SECOND } from "../../base/time.ts";
import { hasStatus } from "../../kube/client.ts";
import { Informer } from "../../kube/informer.ts";
import { EndpointSlices, Pods, Services } from "../../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type KubeObject, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { Destination } from "./worker/protocol.ts";

export type AddressContext = Pick<Context, "kube" | "log" | "signal" | "controlPlane"> & {
  tenants: Pick<Context["tenants"], "names" | "get" | "namespacesOf" | "tenantOf" | "onChange">;
};

const SERVICE_LABEL = "kubernetes.io/service-name";

/** Shorter than the connect timeout of the broker clients. */
const LIST_TIMEOUT_MS = 4 * SECOND;

export class ClusterAddresses {
  readonly #context: AddressContext;
  readonly #pods: Informer<Pod>;
  readonly #services: Informer<Service>;
  readonly #slices: Informer<EndpointSlice>;
  readonly #podsAt;
  readonly #servicesAt;
  readonly #slicesOf;
  /** The tenant of each trigger run that needs the watches, by the run's signal. */
  readonly #tenantByRun = new Map<AbortSignal, string>();

  constructor(context: AddressContext) {
    const { kube, log, signal, tenants } = context;
    this.#context = context;
    this.#pods = new Informer({ kube, log, signal, kind: Pods, transform: transformPod });
    this.#services = new Informer({ kube, log, signal, kind: Services, transform: transformService });
    this.#slices = new Informer({ kube, log, signal, kind: EndpointSlices, transform: transformSlice });
    this.#podsAt = this.#pods.index(({ status }) => [
      ...canonical(status?.podIPs?.map(({ ip }) => ip)),
      ...canonical(status?.hostIPs?.map(({ ip }) => ip)).map((ip) => `node ${ip}`),
    ]);
    this.#servicesAt = this.#services.index(keysOfService);
    this.#slicesOf = this.#slices.index((slice) => [
      keyOf({ namespace: namespaceOf(slice), name: slice.metadata.labels?.[SERVICE_LABEL] ?? "" }),
    ]);
    tenants.onChange((_, namespaces) => this.#adjustWatches(namespaces));
  }

  /**
   * Resolves when the caches that `tenant` needs have synced. The watches stay open until `runSignal` aborts.
   */
  async whenSynced(tenant: string, runSignal: AbortSignal): Promise<void> {
    const { controlPlane, tenants } = this.#context;
    const all = () => [controlPlane, ...tenants.names().flatMap((name) => tenants.namespacesOf(name))];
    if (!this.#tenantByRun.has(runSignal)) {
      this.#tenantByRun.set(runSignal, tenant);
      onAbort(runSignal, () => {
        this.#tenantByRun.delete(runSignal);
        this.#adjustWatches(all());
      });
      this.#adjustWatches(all());
    }

    const pendingLists = () =>
      all().flatMap((namespace) => {
        const isOwn = tenants.tenantOf(namespace) === tenant;
        const informers: Pick<Informer<KubeObject>, "isSynced" | "errorIn">[] = isOwn
          ? [this.#pods, this.#services, this.#slices]
          : [this.#pods, this.#services];
        // Another tenant that has removed this component's permissions must not stop this tenant's triggers.
        const isOptional = !isOwn && namespace !== controlPlane;
        return informers
          .filter(
            (each) => !each.isSynced(namespace) && !(isOptional && hasStatus(each.errorIn(namespace), 403)),
          )
          .map((each) => (isOptional ? undefined : each.errorIn(namespace)));
      });
    if (await poll(() => pendingLists().length === 0, { timeoutMs: LIST_TIMEOUT_MS, signal: runSignal }))
      return;
    const cause = messageOf(pendingLists().find(Boolean) ?? "The pods and Services are not listed yet.");
    throw new Error(`Cladding cannot check which tenant owns the broker's address. ${cause}`);
  }

  /** Returns the pods and Services that a connection to this destination would reach. */
  at({ address, port }: Destination): { pods: Stored<Pod>[]; services: Stored<Service>[] } {
    const isNode = this.#podsAt.has(`node ${address}`);
    const keys = [address, `${address} ${port}`, ...(isNode ? [`node ${port}`] : [])];
    return { pods: this.#podsAt(address), services: keys.flatMap((key) => this.#servicesAt(key)) };
  }

  /**
   * Returns the ready endpoints to which a Service forwards a connection to one of its ports or node ports.
   */
  endpointsOf(service: Stored<Service>, port: number): Destination[] {
    const ports = service.spec?.ports ?? [];
    const dialled = ports.find((each) => each.port === port) ?? ports.find((each) => each.nodePort === port);
    return this.#slicesOf(keyOf(refOf(service))).flatMap(({ ports = [], endpoints }) => {
      const target = dialled && ports.find(({ name = "" }) => name === (dialled.name ?? ""))?.port;
      const addresses = canonical(endpoints.flatMap((endpoint) => endpoint.addresses));
      return target ? addresses.map((address) => ({ address, port: target })) : [];
    });
  }

  #adjustWatches(namespaces: string[]): void {
    const { controlPlane, tenants } = this.#context;
    const activeTenants = new Set(this.#tenantByRun.values());
    for (const namespace of namespaces) {
      const tenant = tenants.tenantOf(namespace);
      const hasRoleBindings = tenants.namespacesOf(tenant).includes(namespace);
      const isNeeded = activeTenants.size > 0 && (hasRoleBindings || namespace === controlPlane);
      for (const informer of [this.#pods, this.#services]) informer.setOpen(namespace, isNeeded);
      this.#slices.setOpen(namespace, hasRoleBindings && activeTenants.has(tenant));
    }
  }
}

function canonical(addresses: (string | undefined)[] = []): string[] {
  return addresses.flatMap((each) => canonicalAddress(each ?? "") ?? []);
}

/**
 * Returns a Service's index keys. A cluster IP belongs to one Service. Other addresses can be shared, so
 * their keys have the port.
 */
function keysOfService({ spec, status }: Service): string[] {
  const { clusterIPs, externalIPs = [], ports = [] } = spec ?? {};
  const external = canonical([...externalIPs, ...(status?.loadBalancer?.ingress ?? []).map(({ ip }) => ip)]);
  return [
    ...canonical(clusterIPs),
    ...external.flatMap((address) => ports.map(({ port }) => `${address} ${port}`)),
    ...ports.flatMap(({ nodePort }) => (nodePort ? `node ${nodePort}` : [])),
  ];
}

/**
 * Keeps a pod's own addresses. A finished pod's address may have been reused, and a host-network pod has its
 * node's address.
 */
function transformPod(pod: Stored<Pod>): Stored<Pod> {
  const { phase = "", podIPs, hostIP } = pod.status ?? {};
  const hasAddress = !pod.spec?.hostNetwork && !["Succeeded", "Failed"].includes(phase);
  const hostIPs = pod.status?.hostIPs ?? (hostIP ? [{ ip: hostIP }] : []);
  return { metadata: bareMetadata(pod), status: { podIPs: hasAddress ? podIPs : [], hostIPs } };
}

/**
 * Keeps a Service's addresses. kube-proxy sends traffic for a load balancer's address directly to the
 * endpoints, unless `ipMode` is `Proxy`.
 */
function transformService(service: Stored<Service>): Stored<Service> {
  const { clusterIPs, externalIPs, ports = [] } = service.spec ?? {};
  const ingress = service.status?.loadBalancer?.ingress?.filter(({ ipMode }) => ipMode !== "Proxy");
  const tcpPorts = ports
    .filter(({ protocol }) => protocol === "TCP")
    .map(({ name, port, nodePort }) => ({ name, port, nodePort }));
  return {
    metadata: bareMetadata(service),
    spec: { clusterIPs, externalIPs, ports: tcpPorts },
    status: { loadBalancer: { ingress: ingress?.map(({ ip }) => ({ ip })) } },
  };
}

function transformSlice(slice: Stored<EndpointSlice>): Stored<EndpointSlice> {
  // The API server sends null for both when they are empty.
  const { endpoints, ports } = slice as Partial<Record<"endpoints" | "ports", null>> | EndpointSlice;
  const ready = (endpoints ?? []).filter(({ conditions }) => conditions?.ready !== false);
  const labels = { [SERVICE_LABEL]: slice.metadata.labels?.[SERVICE_LABEL] ?? "" };
  return {
    metadata: { ...bareMetadata(slice), labels },
    addressType: slice.addressType,
    ports: ports ?? [],
    endpoints: ready.map(({ addresses }) => ({ addresses: addresses.slice(0, 1) })),
  };
}
