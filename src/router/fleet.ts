import type { Pod } from "kubernetes-types/core/v1.js";
import {
  functionOf,
  isRoutable,
  keysOf,
  POOL_SELECTOR,
  trimPod,
  type FunctionPod,
} from "../api/function-pods.ts";
import { Functions, type Fn } from "../api/kinds.ts";
import { Port } from "../api/names.ts";
import {
  CAPACITY_PATH,
  OVER_POD_BUDGET,
  type CapacityResponse,
  type UsageRequest,
  type UsageResponse,
} from "../api/protocol.ts";
import { signedPost } from "../auth/sign.ts";
import { messageOf } from "../base/errors.ts";
import { endpoint, isSuccess, textOf } from "../base/http-client.ts";
import type { Index } from "../kube/cache.ts";
import type { Informer } from "../kube/informer.ts";
import { Pods } from "../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { KeyedContext } from "../tenancy/component.ts";
import { Backend } from "./backend.ts";
import { Dispatcher, type AskForPods } from "./dispatcher.ts";

const STUCK_AFTER = 3;

/** Every tenant's Functions and their pods. It watches the pods itself, so warm requests need nobody else. */
export class Fleet {
  readonly functions: Informer<Fn>;
  readonly pods: Informer<Pod>;
  readonly #context: KeyedContext;
  readonly #podsOf: Index<FunctionPod>;
  readonly #podsByUid: Index<FunctionPod>;
  readonly #dispatchers = new Map<string, Dispatcher>();
  /** The pods in use, by UID. */
  readonly #placed = new Map<string, { backend: Backend; dispatcher: Dispatcher }>();
  /** Pods no longer in use whose last requests are still under way. */
  readonly #finishing = new Set<Backend>();
  /** UIDs that the executor has told us to leave alone, in case our watch has yet to say so. */
  #retired = new Set<string>();

  constructor(context: KeyedContext) {
    const { tenants } = context;
    this.#context = context;
    this.functions = tenants.follow(Functions);
    this.pods = tenants.onDemand({ kind: Pods, scope: { labelSelector: POOL_SELECTOR }, trim: trimPod });
    this.#podsOf = this.pods.index((pod) => keysOf(functionOf(pod)));
    this.#podsByUid = this.pods.index((pod) => [pod.metadata.uid]);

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
      for (const fn of this.functions.inNamespace(tenant))
        this.#dispatchers.get(keyOf(refOf(fn)))?.refuseWaiting({ reason });
    });
  }

  dispatcherFor(fn: Ref): Dispatcher | undefined {
    return this.#context.tenants.serves(fn.namespace) ? this.#dispatchers.get(keyOf(fn)) : undefined;
  }

  usage({ retire, windowMs }: UsageRequest): UsageResponse {
    this.#retired = new Set([...retire, ...[...this.#retired].filter((uid) => this.#podsByUid.has(uid))]);
    for (const uid of retire) this.#withdraw(uid);
    for (const backend of this.#finishing) if (backend.inFlight === 0) this.#finishing.delete(backend);

    const backends = [...this.#finishing, ...[...this.#placed.values()].map(({ backend }) => backend)];
    const since = performance.now() - windowMs;
    return {
      inFlight: backends.filter(({ inFlight }) => inFlight > 0).map(({ uid }) => uid),
      used: backends.filter(({ lastUsed }) => lastUsed >= since).map(({ uid }) => uid),
      stuck: backends.filter(({ silentInARow }) => silentInARow >= STUCK_AFTER).map(({ uid }) => uid),
    };
  }

  #adjustWatch(namespace: string): void {
    const { tenants } = this.#context;
    this.pods.setOpen(
      namespace,
      tenants.hasRights(namespace) && this.functions.inNamespace.has(tenants.ownerOf(namespace)),
    );
  }

  #functionChanged(fn: Stored<Fn>, deleted: boolean): void {
    const key = keyOf(refOf(fn));
    const dispatcher = this.#dispatchers.get(key);
    if (dispatcher && !deleted) return dispatcher.update(fn);

    if (deleted) this.#dispatchers.delete(key);
    else this.#dispatchers.set(key, new Dispatcher(fn, this.#askExecutor));
    dispatcher?.refuseWaiting({ reason: "no_function" });
    for (const ref of this.#context.tenants.wherePodsRun(refOf(fn)))
      this.#podsOf(keyOf(ref)).forEach((pod) => this.#place(pod));
  }

  #place(pod: FunctionPod): void {
    const { uid } = pod.metadata;
    const fn =
      isRoutable(pod) && !this.#retired.has(uid) ? this.#context.tenants.homeOf(functionOf(pod)) : undefined;
    const dispatcher = fn && this.#dispatchers.get(keyOf(fn));
    if (dispatcher && this.#placed.get(uid)?.dispatcher === dispatcher) return;

    this.#withdraw(uid);
    const origin = dispatcher && this.#context.network.pod(pod, Port.runtime);
    if (!dispatcher || !origin) return;
    const backend = new Backend(uid, origin);
    this.#placed.set(uid, { backend, dispatcher });
    dispatcher.add(backend);
  }

  #withdraw(uid: string): void {
    const placed = this.#placed.get(uid);
    if (!placed) return;
    this.#placed.delete(uid);
    placed.backend.withdraw();
    placed.dispatcher.remove(placed.backend);
    if (placed.backend.inFlight > 0) this.#finishing.add(placed.backend);
  }

  readonly #askExecutor: AskForPods = async (request, signal) => {
    const { network, keys, controlPlane } = this.#context;
    try {
      const executor = endpoint(network.service({ namespace: controlPlane, name: "executor" }, Port.service));
      const answer = await executor(signedPost(keys?.("executor")[0], CAPACITY_PATH, request, signal));
      const message = await textOf(answer);
      if (answer.status === 424) return { reason: "specialization_failed", message };
      if (answer.status === 429) return { reason: "capacity_exceeded", message };
      if (answer.status === OVER_POD_BUDGET)
        return { reason: "budget_exceeded", budget: "functionPods", message };
      if (!isSuccess(answer)) return { reason: "executor_unavailable", message };
      for (const pod of (JSON.parse(message) as CapacityResponse).pods) this.pods.refresh(pod);
      return undefined;
    } catch (error) {
      return { reason: "executor_unavailable", message: messageOf(error) };
    }
  };
}
