import type { Pod } from "kubernetes-types/core/v1.js";
import {
  FUNCTION_SELECTOR,
  functionsIn,
  isDeploymentBacked,
  isRoutable,
  isShared,
  portOf,
  revisionIn,
  transformPod,
  type FunctionPod,
} from "../../api/function-pods.ts";
import { Functions, type Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import type { PodUsageRequest, PodUsageResponse } from "../../api/protocol.ts";
import { getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import type { Index } from "../../kube/cache.ts";
import type { Informer } from "../../kube/informer.ts";
import { Pods } from "../../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import { Backend } from "./backend.ts";
import { Dispatcher, type Executor } from "./load-balancer.ts";
import { executorClient } from "../executor-client/client.ts";
import { trimFunction } from "../transforms.ts";

const STUCK_AFTER = 3;

/** How long we use a pod on the executor's word alone. */
const ON_TRUST_MS = 10 * SECOND;

/** Every tenant's Functions and their pods. It watches the pods itself, so warm requests need nobody else. */
export class Fleet {
  readonly functions: Informer<Fn>;
  readonly pods: Informer<Pod>;
  readonly #context: KeyedContext;
  readonly #podsOf: Index<FunctionPod>;
  readonly #podsByUid: Index<FunctionPod>;
  /** Only of Functions that have been called or have a pod. */
  readonly #dispatchers = new Map<string, Dispatcher>();
  /** The pods in use, by UID and then by function, since a shared pod has many. */
  readonly #placed = new Map<string, Map<Dispatcher, Backend>>();
  readonly #executor: Executor;
  /** Pods no longer in use whose last requests are still under way. */
  readonly #finishing = new Set<Backend>();
  /** UIDs that the executor has told us to leave alone, in case our watch has yet to say so. */
  #retired = new Set<string>();

  constructor(context: KeyedContext) {
    const { tenants } = context;
    this.#context = context;
    this.functions = tenants.informerFor(Functions, trimFunction);
    this.pods = tenants.lazyInformerFor({
      kind: Pods,
      scope: { labelSelector: FUNCTION_SELECTOR },
      transform: transformPod,
    });
    this.#podsOf = this.pods.index((pod) => functionsIn(pod).map(keyOf));
    this.#podsByUid = this.pods.index((pod) => [pod.metadata.uid]);

    const backendOf = (fn: Ref, uid: string) => {
      const dispatcher = this.dispatcherFor(fn);
      return dispatcher && this.#placed.get(uid)?.get(dispatcher);
    };
    this.#executor = executorClient(context, {
      updateFromWrite: (pod) => this.pods.updateFromWrite(pod),
      assume: (pod) => void setTimeout(this.pods.assume(pod), ON_TRUST_MS).unref(),
      functionOf: (fn, signal) => context.kube.get(Functions, fn, { signal }),
      backendOf,
      backendAt: (fn, address) =>
        this.#podsOfFunction(fn)
          .filter(({ metadata }) => metadata.annotations?.[Annotation.fissionAddress] === address)
          .map(({ metadata }) => backendOf(fn, metadata.uid))
          .find(Boolean),
    });

    this.pods.onChange(({ object, deleted }) =>
      deleted ? this.#withdraw(object.metadata.uid) : this.#place(object),
    );
    this.functions.onChange(({ object, deleted }) => {
      this.#functionChanged(object, deleted);
      for (const namespace of tenants.namespacesOf(namespaceOf(object))) this.#adjustWatch(namespace);
    });
    tenants.onChange((tenant, namespaces) => {
      for (const namespace of namespaces) this.#adjustWatch(namespace);
      // The executor is taking the pods away, so a request that has none yet would wait in vain.
      const phase = tenants.phaseOf(tenant);
      if (phase !== "suspended" && phase !== "leaving") return;
      const reason = phase === "suspended" ? "tenant_suspended" : "no_function";
      for (const each of this.#dispatchers.values())
        if (each.tenant === tenant) each.refuseWaiting({ reason });
    });
  }

  dispatcherFor(fn: Ref): Dispatcher | undefined {
    return this.#context.tenants.serves(fn.namespace) ? this.#dispatcherOf(fn) : undefined;
  }

  usage({ retire, windowMs }: PodUsageRequest): PodUsageResponse {
    this.#retired = new Set([...retire, ...[...this.#retired].filter((uid) => this.#podsByUid.has(uid))]);
    for (const uid of retire) this.#withdraw(uid);
    for (const backend of this.#finishing) if (backend.inFlight === 0) this.#finishing.delete(backend);

    const backends = [
      ...this.#finishing,
      ...[...this.#placed.values()].flatMap((each) => [...each.values()]),
    ];
    const since = performance.now() - windowMs;
    return {
      inFlight: backends.filter(({ inFlight }) => inFlight > 0).map(({ uid }) => uid),
      used: backends.filter(({ lastUsed }) => lastUsed >= since).map(({ uid }) => uid),
      stuck: backends.filter(({ silentInARow }) => silentInARow >= STUCK_AFTER).map(({ uid }) => uid),
    };
  }

  #dispatcherOf(ref: Ref): Dispatcher | undefined {
    const fn = this.functions.get(ref);
    return fn && getOrCreate(this.#dispatchers, keyOf(ref), () => new Dispatcher(fn, this.#executor));
  }

  #adjustWatch(namespace: string): void {
    const { tenants } = this.#context;
    this.pods.setOpen(
      namespace,
      tenants.hasRoleBindings(namespace) && this.functions.inNamespace.has(tenants.tenantOf(namespace)),
    );
  }

  #functionChanged(fn: Stored<Fn>, deleted: boolean): void {
    const key = keyOf(refOf(fn));
    const dispatcher = this.#dispatchers.get(key);
    if (dispatcher && !deleted) return dispatcher.update(fn);

    this.#dispatchers.delete(key);
    dispatcher?.refuseWaiting({ reason: "no_function" });
    for (const pod of this.#podsOfFunction(refOf(fn))) this.#place(pod);
  }

  #podsOfFunction(fn: Ref): FunctionPod[] {
    return this.#context.tenants.toWorkloadRefs(fn).flatMap((ref) => this.#podsOf(keyOf(ref)));
  }

  #place(pod: FunctionPod): void {
    const { addresses, tenants } = this.#context;
    const { uid } = pod.metadata;
    const origin = isRoutable(pod) && !this.#retired.has(uid) && addresses.pod(pod, portOf(pod));
    if (!origin) return this.#withdraw(uid);
    const dispatchers = functionsIn(pod).flatMap(({ namespace, name }) => {
      const fn = this.functions.get({ namespace: tenants.tenantOf(namespace), name });
      const isLoaded = fn && (!isShared(pod) || revisionIn(pod, fn));
      return (isLoaded && this.#dispatcherOf(refOf(fn))) || [];
    });

    this.#withdraw(uid, dispatchers);
    for (const dispatcher of dispatchers) {
      const backends = getOrCreate(this.#placed, uid, () => new Map<Dispatcher, Backend>());
      if (backends.has(dispatcher)) continue;
      const backend = new Backend(uid, origin, isDeploymentBacked(pod) || isShared(pod));
      backend.earlier = [...this.#finishing].filter((each) => each.uid === uid);
      backends.set(dispatcher, backend);
      dispatcher.add(backend);
    }
  }

  #withdraw(uid: string, except: Dispatcher[] = []): void {
    const backends = this.#placed.get(uid);
    for (const [dispatcher, backend] of backends ?? []) {
      if (except.includes(dispatcher)) continue;
      backends?.delete(dispatcher);
      backend.withdraw();
      dispatcher.remove(backend);
      if (backend.inFlight > 0) this.#finishing.add(backend);
    }
    if (backends?.size === 0) this.#placed.delete(uid);
  }
}
