import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import { BUILDER_SELECTOR, isReady, transformPod } from "../api/function-pods.ts";
import { Environments, type Environment } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import type { PodSettings } from "../api/pods/fetcher.ts";
import { requireOwnName } from "../api/pods/reserved-names.ts";
import { unsafeSetting } from "../api/pods/security.ts";
import { isUpToDate, replicaFailureOf, podFailureOf } from "../api/pods/status.ts";
import { isFissionDeployment, isFissionPod } from "../api/fission-compat.ts";
import { bareMetadata, transformDeployment, withCladdingAnnotations } from "../api/transforms.ts";
import { Listeners } from "../base/listeners.ts";
import { MINUTE, SECOND } from "../base/time.ts";
import { isRejectedByApiServer } from "../kube/client.ts";
import { progressing, stalled, type ConditionState } from "../kube/conditions.ts";
import type { Informer } from "../kube/informer.ts";
import { Deployments, Pods } from "../kube/kinds.ts";
import { isDeleting, keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { Reconciler } from "../kube/work-queue.ts";
import type { KeyedContext } from "../component/context.ts";
import { followBuilderKeys, hasBuilderKey } from "./builder-keys.ts";
import { builderRef, builderRevision, desiredBuilder, ENVIRONMENT_LABEL, hasBuilder } from "./builder-pod.ts";
import { ensureBuilderService } from "./builder-service.ts";

/** Keeps one builder pod for each Environment that has a builder image, where its tenant's builders run. */
export class Builders {
  readonly environments: Informer<Environment>;
  readonly #context: KeyedContext;
  readonly #settings: PodSettings;
  readonly #deployments: Informer<Deployment>;
  readonly #pods: Informer<Pod>;
  readonly #busyPods: (environment: Ref) => Pod[];
  /** By Environment: why Kubernetes refuses its Deployment. */
  readonly #refusals = new Map<string, string>();
  /** By Environment: the UID of the Deployment whose Service has been seen to. */
  readonly #published = new Map<string, string>();
  /** Pods by UID that are to be replaced once they have no build. */
  readonly #retired = new Set<string>();
  readonly #listeners: Listeners<[environment: Ref]>;

  constructor(context: KeyedContext, settings: PodSettings, busyPods: (environment: Ref) => Pod[]) {
    const { tenants } = context;
    this.#listeners = new Listeners(context.log);
    const scope = { labelSelector: BUILDER_SELECTOR };
    this.#context = context;
    this.#settings = settings;
    this.#busyPods = busyPods;
    this.environments = tenants.informerFor(Environments, trimEnvironment);
    this.#deployments = tenants.lazyInformerFor({ kind: Deployments, scope, transform: transformDeployment });
    this.#pods = tenants.lazyInformerFor({
      kind: Pods,
      scope,
      transform: (pod) => withCladdingAnnotations(transformPod(pod)),
    });
    const building = this.environments.index((env) => (hasBuilder(env) ? [namespaceOf(env)] : []));

    const adjustWatches = (namespace: string) => {
      const tenant = tenants.tenantOf(namespace);
      // Away from its Environment a builder has no owner, so nobody else would find one that is left over.
      const inUse =
        building.has(tenant) || namespace !== tenant || this.#deployments.inNamespace.has(namespace);
      for (const informer of [this.#deployments, this.#pods])
        informer.setOpen(namespace, tenants.hasRoleBindings(namespace) && inUse);
    };
    const tenantChanged = (namespace: string) =>
      this.#environmentsOf(tenants.tenantOf(namespace)).forEach((ref) => this.#announce(ref));
    tenants.onChange((tenant, namespaces) => {
      namespaces.forEach(adjustWatches);
      tenantChanged(tenant);
    });
    context.fission.windows.onChange(tenantChanged);
    void followBuilderKeys(
      context,
      () => tenants.names().filter((name) => building.has(name)),
      tenantChanged,
    );
    for (const informer of this.informers) informer.onSyncChange(tenantChanged);
    this.environments.onChange(({ object }) => {
      tenants.namespacesOf(namespaceOf(object)).forEach(adjustWatches);
      this.#announce(refOf(object));
    });
    this.#pods.onChange(({ object }) => {
      if (this.isGone(object)) this.#retired.delete(object.metadata.uid);
    });
    for (const informer of [this.#deployments, this.#pods]) {
      informer.onChange(({ object }) => {
        adjustWatches(namespaceOf(object));
        this.#announce(this.#environmentOf(object));
      });
    }
  }

  get informers() {
    return [this.environments, this.#deployments, this.#pods];
  }

  /** Called when anything about an Environment or its builder changes. */
  onChange(listener: (environment: Ref) => void): void {
    this.#listeners.add(listener);
  }

  all(): Ref[] {
    return this.#context.tenants.names().flatMap((tenant) => this.#environmentsOf(tenant));
  }

  /** Those that are not on their way out. */
  podsOf({ namespace, name }: Ref): Stored<Pod>[] {
    return this.#pods
      .inNamespace(this.#context.tenants.get(namespace)?.builderNamespace ?? "")
      .filter((pod) => pod.metadata.labels?.[ENVIRONMENT_LABEL] === name && !isDeleting(pod));
  }

  isGone(pod: Stored<Pod>): boolean {
    return (
      this.#pods.isSynced(namespaceOf(pod)) && this.#pods.get(refOf(pod))?.metadata.uid !== pod.metadata.uid
    );
  }

  /** A new pod is the one sure way to end a stock builder's command, and to empty its scratch space. */
  retire(pod: Stored<Pod>): void {
    if (this.isGone(pod)) return;
    this.#retired.add(pod.metadata.uid);
    this.#announce(this.#environmentOf(pod));
  }

  /** A pod that can build for this Environment now, or why there is none. */
  podFor(ref: Ref): Stored<Pod> | ConditionState {
    const env = this.environments.get(ref);
    const where = `-n ${ref.namespace} --name ${ref.name}`;
    const waiting = (why = "") =>
      progressing("BuildPending", `Waiting for the builder of Environment "${ref.name}". ${why}`.trim());
    if (!this.environments.isSynced(ref.namespace)) return waiting();
    if (!env)
      return stalled(
        "EnvironmentNotFound",
        `Environment "${ref.name}" does not exist. Run "clad env create ${where} --image IMAGE --builder IMAGE".`,
      );
    if (!hasBuilder(env))
      return stalled(
        "NoBuilder",
        `Environment "${ref.name}" needs version 2 or 3 and a builder. Run "clad env update ${where} --builder IMAGE".`,
      );

    const namespace = this.#context.tenants.get(ref.namespace)?.builderNamespace ?? "";
    const pods = this.#ownPods(env);
    const pod =
      pods.find(isReady) ?? this.podsOf(ref).find((each) => this.#standsIn(each, env) && isReady(each));
    if (pod) return pod;

    const refusal =
      this.#refusals.get(keyOf(ref)) ??
      replicaFailureOf(this.#deployments.get(builderRef({ namespace, name: ref.name })));
    const troubles = pods.flatMap((each) => podFailureOf(each) ?? []);
    const cause = pods.length === 0 ? refusal : troubles.find(({ status }) => status === "False")?.message;
    return cause
      ? stalled(
          "BuilderNotReady",
          `The builder of Environment "${ref.name}" cannot run in ${namespace}. ${cause}`,
        )
      : waiting(troubles[0]?.message);
  }

  readonly reconcile: Reconciler = async (ref, signal) => {
    const { kube, tenants } = this.#context;
    const [tenant, env] = [tenants.get(ref.namespace), this.environments.get(ref)];
    if (!env || !hasBuilder(env)) for (const map of [this.#refusals, this.#published]) map.delete(keyOf(ref));
    if (!tenant || !this.environments.isSynced(ref.namespace)) return undefined;

    const namespace = tenant.builderNamespace;
    const wanted = env && hasBuilder(env) && tenant.phase === "active" ? env : undefined;
    const present = tenants
      .namespacesOf(ref.namespace)
      .flatMap(this.#deployments.inNamespace)
      .filter((each) => each.metadata.labels?.[ENVIRONMENT_LABEL] === ref.name && !isDeleting(each));
    const current = wanted && this.#deployments.get(builderRef({ namespace, name: ref.name }));
    // One without its Environment holds nothing, so even a restored one can go.
    for (const surplus of present.filter(
      (each) => each !== current && !(wanted && this.#isNeeded(each, wanted)),
    ))
      await kube.delete(Deployments, refOf(surplus), { uid: surplus.metadata.uid, signal });
    if (wanted && this.#busyPods(ref).some((pod) => !isFissionPod(pod)))
      return { requeueAfterMs: 2 * SECOND };
    if (!wanted || !this.#deployments.isSynced(namespace)) return undefined;
    for (const pod of this.podsOf(ref).filter((each) => this.#isSpent(each)))
      await kube.delete(Pods, refOf(pod), { uid: pod.metadata.uid, signal });

    const refusal = await this.#apply(wanted, namespace, current, signal);
    const before = this.#refusals.get(keyOf(ref));
    if (refusal) this.#refusals.set(keyOf(ref), refusal);
    else this.#refusals.delete(keyOf(ref));
    if (refusal !== before) this.#announce(ref);
    await this.#publish(ref, current, signal);
    if (this.#busyPods(ref).length > 0) return { requeueAfterMs: 2 * SECOND };
    return refusal ? { requeueAfterMs: MINUTE / 4 } : undefined;
  };

  async #publish(ref: Ref, builder: Stored<Deployment> | undefined, signal: AbortSignal): Promise<void> {
    if (!builder || isDeleting(builder) || this.#published.get(keyOf(ref)) === builder.metadata.uid) return;
    await ensureBuilderService(this.#context.kube, builder, signal);
    this.#published.set(keyOf(ref), builder.metadata.uid);
  }

  #keyOf(env: Environment): Buffer | undefined {
    return this.#context.keys?.("builder", namespaceOf(env))[0];
  }

  /** One with an earlier key gets no new build, so that it falls idle and is replaced. */
  #ownPods(env: Stored<Environment>): Stored<Pod>[] {
    const key = this.#keyOf(env);
    return this.podsOf(refOf(env)).filter(
      (pod) =>
        pod.metadata.annotations?.[Annotation.environmentRevision] === builderRevision(env) &&
        hasBuilderKey(pod, key) &&
        !this.#isSpent(pod),
    );
  }

  /** Fission's builder does, until ours is ready, if it was made for the Environment as that is now. */
  #standsIn(builder: Stored, env: Stored<Environment>): boolean {
    const { labels, uid } = builder.metadata;
    return (
      labels?.envResourceVersion === env.metadata.resourceVersion &&
      this.#context.fission.migrationWindowOf(namespaceOf(env)) !== undefined &&
      !this.#retired.has(uid)
    );
  }

  /** A builder is neither replaced nor moved under a build. */
  #isNeeded(deployment: Stored<Deployment>, env: Stored<Environment>): boolean {
    const isFissions = isFissionDeployment(deployment);
    return (
      this.#busyPods(refOf(env)).some((pod) => isFissionPod(pod) === isFissions) ||
      (this.#standsIn(deployment, env) && !this.#ownPods(env).some(isReady))
    );
  }

  #isSpent(pod: Stored<Pod>): boolean {
    return this.#retired.has(pod.metadata.uid) && this.#busyPods(this.#environmentOf(pod)).length === 0;
  }

  async #apply(
    env: Stored<Environment>,
    namespace: string,
    current: Deployment | undefined,
    signal: AbortSignal,
  ) {
    const unsafe = unsafeSetting(env.spec.builder ?? {});
    if (unsafe) return `Remove ${unsafe} from spec.builder: its pods may not have it.`;
    const desired = desiredBuilder(env, namespace, current, this.#settings, this.#keyOf(env));
    try {
      if (!current) await requireOwnName(this.#context.kube, desired, signal);
      if (!isUpToDate(current, desired))
        this.#deployments.updateFromWrite(await this.#context.kube.apply(desired, { signal }));
      return undefined;
    } catch (error) {
      if (!isRejectedByApiServer(error)) throw error;
      return `Kubernetes refuses its Deployment: ${error.message}`;
    }
  }

  #environmentsOf(tenant: string): Ref[] {
    const deployments = this.#context.tenants.namespacesOf(tenant).flatMap(this.#deployments.inNamespace);
    return [
      ...this.environments.inNamespace(tenant).map(refOf),
      ...deployments.map((each) => this.#environmentOf(each)),
    ];
  }

  #environmentOf(object: Stored): Ref {
    return {
      namespace: this.#context.tenants.tenantOf(namespaceOf(object)),
      name: object.metadata.labels?.[ENVIRONMENT_LABEL] ?? "",
    };
  }

  #announce(environment: Ref): void {
    this.#listeners.call(environment);
  }
}

/** A builder's pod is given the Environment's annotations. Nothing of the runtime is read. */
function trimEnvironment(env: Stored<Environment>): Stored<Environment> {
  const { version, builder, imagepullsecret, keeparchive } = env.spec;
  return {
    metadata: { ...bareMetadata(env), annotations: hasBuilder(env) ? env.metadata.annotations : undefined },
    spec: { version, builder, imagepullsecret, keeparchive, runtime: { image: "" } },
  };
}
