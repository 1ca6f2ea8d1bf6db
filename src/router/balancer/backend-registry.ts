/**
 * Watches every tenant's Functions and pods, and keeps a load balancer for each function and version. Because the
 * router watches the pods itself, a warm request involves no other component.
 */

import {
  FUNCTION_SELECTOR,
  functionsIn,
  hasBuiltInRuntime,
  isDeploymentBacked,
  isRoutable,
  isShared,
  revisionIn,
  transformPod,
  type FunctionPod,
} from "../../api/function-pods.ts";
import type { FunctionTarget } from "../../api/function-target.ts";
import { Functions, type Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { PodCache } from "../../api/pod-cache.ts";
import { functionOriginOf, isWorker } from "../../api/workers.ts";
import type { PodUsageRequest, PodUsageResponse } from "../../api/protocol.ts";
import { getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import type { Index } from "../../kube/cache.ts";
import { Pods } from "../../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import { TargetResolver } from "../../component/target-resolver.ts";
import { AliasTable, pickVersion } from "./alias-table.ts";
import { Backend } from "./backend.ts";
import { LoadBalancer } from "./load-balancer.ts";
import { executorClient } from "../executor-client/client.ts";
import type { ExecutorClient } from "../executor-client/transport.ts";
import { transformFunction } from "../transforms.ts";
import { SleepingTenants } from "../../tenancy/sleeping-tenants.ts";

/**
 * How long the router uses a pod that the executor has reported as ready but that the watch has not
 * confirmed.
 */
const ASSUME_TTL_MS = 10 * SECOND;

/** The router stops watching the pods of a tenant that has had none for this long. Its next request opens the watch. */
const QUIET_MS = 20 * SECOND;

export class BackendRegistry {
  /** The Functions and their versions, by qualified name. */
  readonly functions: TargetResolver;
  readonly aliases: AliasTable;
  readonly pods: PodCache;
  readonly #context: KeyedContext;
  readonly #podsOf: Index<FunctionPod>;
  readonly #podsByUid: Index<FunctionPod>;
  /** The load balancers by `keyOf`. A function has one only if it has been called or has a pod. */
  readonly #balancers = new Map<string, LoadBalancer>();
  /** The backends by pod UID, and then by load balancer, because a shared pod serves many functions. */
  readonly #backendsByPod = new Map<string, Map<LoadBalancer, Backend>>();
  readonly #executor: ExecutorClient;
  readonly #sleeping: SleepingTenants;
  /** The backends that have been removed but still have requests in flight. */
  readonly #draining = new Set<Backend>();
  /**
   * The UIDs of pods that the executor has retired. They get no requests, even if the watch has not reported
   * it yet.
   */
  #retired = new Set<string>();

  constructor(context: KeyedContext) {
    const { tenants } = context;
    this.#context = context;
    this.functions = new TargetResolver(context, transformFunction);
    // The table subscribes first, so that queued requests can follow their alias before a deleted version rejects them.
    this.aliases = new AliasTable(this.functions, ({ primary, secondary }) => {
      for (const version of [primary, secondary])
        if (version) this.#balancers.get(keyOf(version))?.rerouteQueued();
    });
    const informer = tenants.lazyInformerFor({
      kind: Pods,
      scope: { labelSelector: FUNCTION_SELECTOR },
      transform: transformPod,
    });
    this.pods = new PodCache(informer, context.log);
    this.#podsOf = this.pods.index((pod) => functionsIn(pod).map(keyOf));
    this.#podsByUid = this.pods.index((pod) => [pod.metadata.uid]);

    const backendOf = (target: FunctionTarget, uid: string) => {
      const balancer = this.balancerFor(target);
      return balancer && this.#backendsByPod.get(uid)?.get(balancer);
    };
    this.#sleeping = new SleepingTenants(context, {
      quietMsOf: (tenant) =>
        tenants.namespacesOf(tenant).some(this.pods.inNamespace.has) ? Infinity : QUIET_MS,
      adjustWatches: (namespace) => this.#updatePodWatch(namespace),
    });
    this.#executor = executorClient(context, {
      watch: (tenant) => this.#sleeping.wake(tenant),
      updateFromWrite: (pod) => this.pods.updateFromWrite(pod),
      assume: (pod) => void setTimeout(this.pods.assume(pod), ASSUME_TTL_MS).unref(),
      readFunction: (fn, signal) => context.kube.get(Functions, fn, { signal }),
      backendOf,
      backendAt: (fn, address) =>
        this.#podsOfFunction(fn)
          .filter(({ metadata }) => metadata.annotations?.[Annotation.fissionAddress] === address)
          .map(({ metadata }) => backendOf(fn, metadata.uid))
          .find(Boolean),
    });

    this.pods.onChange(({ object, deleted }) =>
      deleted ? this.#removeBackends(object.metadata.uid) : this.#addBackends(object),
    );
    this.functions.onChange(({ object, deleted }) => {
      this.#onFunctionChange(object, deleted);
      this.#sleeping.wake(namespaceOf(object));
      for (const namespace of tenants.namespacesOf(namespaceOf(object))) this.#updatePodWatch(namespace);
    });
    tenants.onChange((tenant, namespaces) => {
      for (const namespace of namespaces) this.#updatePodWatch(namespace);
      // The executor is deleting the tenant's pods, so a queued request would never get a pod.
      const phase = tenants.phaseOf(tenant);
      if (phase !== "suspended" && phase !== "leaving") return;
      const reason = phase === "suspended" ? "tenant_suspended" : "no_function";
      for (const each of this.#balancers.values())
        if (each.target.namespace === tenant) each.rejectQueued({ reason });
    });
  }

  /** Returns the load balancer of a function or version. For an alias, it picks one of the versions by weight. */
  balancerFor(target: FunctionTarget): LoadBalancer | undefined {
    if (!this.#context.tenants.serves(target.namespace)) return undefined;
    const existing = this.#balancers.get(keyOf(target));
    if (existing) return existing;
    const alias = this.aliases.get(target);
    return alias ? this.balancerFor(pickVersion(alias, Math.random())) : this.#getOrCreateBalancer(target);
  }

  /** Has the executor wake the function's pool. */
  async wake(target: FunctionTarget, signal: AbortSignal): Promise<void> {
    const balancer = this.balancerFor(target);
    if (balancer) await this.#executor.requestPods(balancer.target, { pods: 0 }, signal);
  }

  retireAndReportUsage({ retire, windowMs }: PodUsageRequest): PodUsageResponse {
    this.#retired = new Set([...retire, ...[...this.#retired].filter((uid) => this.#podsByUid.has(uid))]);
    for (const uid of retire) this.#removeBackends(uid);
    for (const backend of this.#draining) if (backend.inFlight === 0) this.#draining.delete(backend);

    const backends = [
      ...this.#draining,
      ...[...this.#backendsByPod.values()].flatMap((each) => [...each.values()]),
    ];
    const since = performance.now() - windowMs;
    return {
      inFlight: backends.filter(({ inFlight }) => inFlight > 0).map(({ uid }) => uid),
      used: backends.filter((each) => each.wasUsedSince(since)).map(({ uid }) => uid),
      stuck: backends.filter(({ isStuck }) => isStuck).map(({ uid }) => uid),
    };
  }

  #getOrCreateBalancer(target: FunctionTarget): LoadBalancer | undefined {
    const fn = this.functions.get(target);
    return (
      fn && getOrCreate(this.#balancers, keyOf(target), () => new LoadBalancer(target, fn, this.#executor))
    );
  }

  #updatePodWatch(namespace: string): void {
    const { tenants } = this.#context;
    const tenant = tenants.tenantOf(namespace);
    const isNeeded = this.functions.inNamespace.has(tenant) && !this.#sleeping.has(tenant);
    this.pods.informer.setOpen(namespace, tenants.hasRoleBindings(namespace) && isNeeded);
  }

  #onFunctionChange(fn: Stored<Fn>, deleted: boolean): void {
    const key = keyOf(refOf(fn));
    const balancer = this.#balancers.get(key);
    if (balancer && !deleted) return balancer.update(fn);

    this.#balancers.delete(key);
    balancer?.rejectQueued({ reason: "no_function" });
    for (const pod of this.#podsOfFunction(refOf(fn))) this.#addBackends(pod);
  }

  #podsOfFunction(fn: Ref): FunctionPod[] {
    return this.#context.tenants.toWorkloadRefs(fn).flatMap((ref) => this.#podsOf(keyOf(ref)));
  }

  #addBackends(pod: FunctionPod): void {
    const { addresses, tenants } = this.#context;
    const { uid } = pod.metadata;
    const origin = isRoutable(pod) && !this.#retired.has(uid) && functionOriginOf(pod, addresses);
    if (!origin) return this.#removeBackends(uid);
    const balancers = functionsIn(pod).flatMap(({ namespace, name }) => {
      const fn = this.functions.get({ namespace: tenants.tenantOf(namespace), name });
      const isLoaded = fn && (!isShared(pod) || revisionIn(pod, fn));
      return (isLoaded && this.#getOrCreateBalancer(refOf(fn))) || [];
    });

    this.#removeBackends(uid, balancers);
    for (const balancer of balancers) {
      const backends = getOrCreate(this.#backendsByPod, uid, () => new Map<LoadBalancer, Backend>());
      if (backends.has(balancer)) continue;
      const backend = new Backend(uid, origin, {
        unlimitedConcurrency: isDeploymentBacked(pod) || isShared(pod),
        hasBuiltInRuntime: hasBuiltInRuntime(pod),
        isWorker: isWorker(pod),
        draining: [...this.#draining].filter((each) => each.uid === uid),
      });
      backends.set(balancer, backend);
      balancer.add(backend);
    }
  }

  #removeBackends(uid: string, except: LoadBalancer[] = []): void {
    const backends = this.#backendsByPod.get(uid);
    for (const [balancer, backend] of backends ?? []) {
      if (except.includes(balancer)) continue;
      backends?.delete(balancer);
      backend.drain();
      balancer.remove(backend);
      if (backend.inFlight > 0) this.#draining.add(backend);
    }
    if (backends?.size === 0) this.#backendsByPod.delete(uid);
  }
}
