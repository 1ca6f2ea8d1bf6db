/** Watches Environments and their builder Deployments and pods, and gives the state of each Environment's builder. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import { hasContent, sleepsAfterMs, type SleepSettings } from "../api/defaults.ts";
import { BUILDER_SELECTOR, transformPod } from "../api/function-pods.ts";
import { Environments, type Environment, type Package } from "../api/kinds.ts";
import { bareMetadata, transformDeployment, withCladdingAnnotations } from "../api/transforms.ts";
import { Listeners } from "../base/listeners.ts";
import type { KeyedContext } from "../component/context.ts";
import type { Informer } from "../kube/informer.ts";
import { Deployments, Pods } from "../kube/kinds.ts";
import { isDeleting, keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { watchBuilderKeys } from "./builder-keys.ts";
import { builderRef, ENVIRONMENT_LABEL, environmentRefOf, hasBuilder } from "./builder-pod.ts";
import { builderDemand, type BuilderDemand, type BuilderState } from "./builder-policy.ts";
import { hashObject } from "../base/data.ts";
import { SECOND } from "../base/time.ts";
import { SleepingTenants } from "../tenancy/sleeping-tenants.ts";

/** The watches of a tenant that has had no builder for this long are closed. */
const QUIET_MS = 10 * SECOND;

export class BuilderCache {
  readonly environments: Informer<Environment>;
  readonly deployments: Informer<Deployment>;
  readonly pods: Informer<Pod>;
  readonly #context: KeyedContext;
  readonly #packages: Informer<Package>;
  readonly #hasSource: (environmentKey: string) => boolean;
  readonly #busyPods: (environment: Ref) => Pod[];
  /** By the key of the Environment. */
  readonly #rejections = new Map<string, string>();
  readonly #retired = new Set<string>();
  readonly #listeners: Listeners<[environment: Ref]>;

  readonly #sleep: SleepSettings;
  /** When a build last needed each Environment's builder, by the key of the Environment. */
  readonly #usedAt = new Map<string, number>();
  readonly #startedAt = Date.now();
  readonly #sleeping: SleepingTenants;

  constructor(
    context: KeyedContext,
    packages: Informer<Package>,
    busyPods: (environment: Ref) => Pod[],
    sleep: SleepSettings,
  ) {
    const { tenants } = context;
    const scope = { labelSelector: BUILDER_SELECTOR };
    this.#context = context;
    this.#busyPods = busyPods;
    this.#packages = packages;
    this.#sleep = sleep;
    this.#hasSource = packages.index((pkg) =>
      hasContent(pkg.spec.source) ? [keyOf(environmentRefOf(pkg))] : [],
    ).has;
    this.#listeners = new Listeners(context.log);
    this.environments = tenants.informerFor(Environments, transformEnvironment);
    this.deployments = tenants.lazyInformerFor({ kind: Deployments, scope, transform: transformDeployment });
    const transform = (pod: Stored<Pod>) => withCladdingAnnotations(transformPod(pod));
    this.pods = tenants.lazyInformerFor({ kind: Pods, scope, transform });
    const withBuilder = this.environments.index((env) => (hasBuilder(env) ? [namespaceOf(env)] : []));

    const adjustWatches = (namespace: string) => {
      const tenant = tenants.tenantOf(namespace);
      // A builder outside the tenant namespace has no owner reference, so only this watch can find an orphaned one.
      const inUse =
        withBuilder.has(tenant) || namespace !== tenant || this.deployments.inNamespace.has(namespace);
      for (const informer of [this.deployments, this.pods])
        informer.setOpen(
          namespace,
          tenants.hasRoleBindings(namespace) && inUse && !this.#sleeping.has(tenant),
        );
    };
    this.#sleeping = new SleepingTenants(context, {
      quietMsOf: (tenant) => (this.#needsWatches(tenant) ? Infinity : QUIET_MS),
      adjustWatches,
    });
    const notifyTenant = (namespace: string) =>
      this.environmentsOf(tenants.tenantOf(namespace)).forEach((ref) => this.#listeners.call(ref));
    tenants.onChange((tenant, namespaces) => {
      namespaces.forEach(adjustWatches);
      notifyTenant(tenant);
    });
    context.fission.windows.onChange(notifyTenant);
    watchBuilderKeys(context, () => tenants.names().filter(withBuilder.has), notifyTenant);
    for (const informer of [this.environments, this.deployments, this.pods])
      informer.onSyncChange(notifyTenant);
    packages.onChange(
      ({ object }) => hasContent(object.spec.source) && this.#sleeping.wake(namespaceOf(object)),
    );
    this.environments.onChange(({ object, previous = object, deleted }) => {
      if (deleted) this.#usedAt.delete(keyOf(refOf(object)));
      else if (hashObject(previous.spec) !== hashObject(object.spec)) this.recordUse(refOf(object));
      if (hasBuilder(object)) this.#sleeping.wake(namespaceOf(object));
      tenants.namespacesOf(namespaceOf(object)).forEach(adjustWatches);
      this.#listeners.call(refOf(object));
    });
    this.pods.onChange(({ object }) => this.isGone(object) && this.#retired.delete(object.metadata.uid));
    for (const informer of [this.deployments, this.pods])
      informer.onChange(({ object }) => {
        adjustWatches(namespaceOf(object));
        this.#listeners.call(this.#environmentOf(object));
      });
  }

  /** Calls `listener` when anything about an Environment or its builder changes. */
  onChange(listener: (environment: Ref) => void): void {
    this.#listeners.add(listener);
  }

  demandFor(env: Stored<Environment>): BuilderDemand {
    const ref = refOf(env);
    const hasSource = this.#hasSource(keyOf(ref));
    const demand = builderDemand(env, { hasSource, isSynced: this.#packages.isSynced(ref.namespace) });
    return demand === "needed" && this.idleInMs(env) <= 0 ? "unneeded" : demand;
  }

  /** Starts the Environment's builder if it has been removed as idle. */
  recordUse(environment: Ref): void {
    const env = this.environments.get(environment);
    const wasIdle = env && this.idleInMs(env) <= 0;
    if (env) this.#usedAt.set(keyOf(environment), Date.now());
    this.#sleeping.wake(environment.namespace);
    if (wasIdle) this.#listeners.call(environment);
  }

  /** Returns the time until the builder counts as idle. One that this process has found running counts as just used. */
  idleInMs(env: Stored<Environment>): number {
    const ref = refOf(env);
    if (this.#busyPods(ref).length > 0) this.#usedAt.set(keyOf(ref), Date.now());
    const since = this.deploymentsOf(ref).length > 0 ? this.#startedAt : 0;
    const usedAt = Math.max(
      this.#usedAt.get(keyOf(ref)) ?? since,
      Date.parse(env.metadata.creationTimestamp ?? "") || 0,
    );
    return usedAt + sleepsAfterMs(env, this.#sleep) - Date.now();
  }

  #needsWatches(tenant: string): boolean {
    const isInUse = (namespace: string) =>
      [this.deployments, this.pods].some(
        (informer) => informer.isListing(namespace) || informer.inNamespace.has(namespace),
      );
    const isWanted = (env: Stored<Environment>) => this.demandFor(env) !== "unneeded";
    return (
      this.#context.tenants.namespacesOf(tenant).some(isInUse) ||
      this.environments.inNamespace(tenant).some(isWanted)
    );
  }

  stateOf(env: Stored<Environment>): BuilderState {
    const [ref, { keys, fission }] = [refOf(env), this.#context];
    const namespace = this.#builderNamespaceOf(ref);
    return {
      env,
      namespace,
      deployment: this.deployments.get(builderRef({ namespace, name: ref.name })),
      pods: this.podsOf(ref),
      busyPods: this.#busyPods(ref),
      retired: this.#retired,
      key: keys?.("builder", ref.namespace)[0],
      hasMigrationWindow: fission.migrationWindowOf(ref.namespace) !== undefined,
      rejection: this.#rejections.get(keyOf(ref)),
    };
  }

  /** Returns the tenant's Environments, including deleted ones that still have a builder Deployment. */
  environmentsOf(tenant: string): Ref[] {
    const owners = this.#deploymentsIn(tenant).map((each) => this.#environmentOf(each));
    return [...this.environments.inNamespace(tenant).map(refOf), ...owners];
  }

  /** Returns the Environment's builder Deployments in all of the tenant's namespaces. */
  deploymentsOf({ namespace, name }: Ref): Stored<Deployment>[] {
    return this.#deploymentsIn(namespace).filter((each) => this.#environmentOf(each).name === name);
  }

  /** Returns the Environment's builder pods that are not terminating. */
  podsOf(environment: Ref): Stored<Pod>[] {
    return this.pods
      .inNamespace(this.#builderNamespaceOf(environment))
      .filter((pod) => this.#environmentOf(pod).name === environment.name && !isDeleting(pod));
  }

  isGone(pod: Stored<Pod>): boolean {
    const cached = this.pods.get(refOf(pod));
    return this.pods.isSynced(namespaceOf(pod)) && cached?.metadata.uid !== pod.metadata.uid;
  }

  /** Marks a pod for replacement. Only a new pod is sure to stop a stock builder's command and remove its files. */
  retire(pod: Stored<Pod>): void {
    if (this.isGone(pod)) return;
    this.#retired.add(pod.metadata.uid);
    this.#listeners.call(this.#environmentOf(pod));
  }

  /** Records why the Environment's Deployment cannot be applied, so that waiting Packages can report it. */
  setRejection(environment: Ref, message: string | undefined): void {
    if (message === this.#rejections.get(keyOf(environment))) return;
    if (message) this.#rejections.set(keyOf(environment), message);
    else this.#rejections.delete(keyOf(environment));
    this.#listeners.call(environment);
  }

  #builderNamespaceOf(environment: Ref): string {
    return this.#context.tenants.get(environment.namespace)?.builderNamespace ?? "";
  }

  #deploymentsIn(tenant: string): Stored<Deployment>[] {
    return this.#context.tenants.namespacesOf(tenant).flatMap(this.deployments.inNamespace);
  }

  #environmentOf(builder: Stored): Ref {
    const name = builder.metadata.labels?.[ENVIRONMENT_LABEL] ?? "";
    return { namespace: this.#context.tenants.tenantOf(namespaceOf(builder)), name };
  }
}

/** Keeps only what a builder needs. That includes the Environment's annotations, which are copied to the builder pod. */
function transformEnvironment(env: Stored<Environment>): Stored<Environment> {
  const { version, runtime, builder, imagepullsecret, keeparchive, idletimeout } = env.spec;
  const { name, image } = runtime;
  return {
    metadata: { ...bareMetadata(env), annotations: hasBuilder(env) ? env.metadata.annotations : undefined },
    spec: {
      version,
      builder,
      imagepullsecret,
      keeparchive,
      idletimeout,
      runtime: name ? { name, image } : {},
    },
  };
}
