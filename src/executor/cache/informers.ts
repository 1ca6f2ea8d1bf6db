/** The executor's informers and their indexes. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { HorizontalPodAutoscaler } from "kubernetes-types/autoscaling/v2.js";
import type { ConfigMap, Secret, Service } from "kubernetes-types/core/v1.js";
import { aliasIndexKeys } from "../../api/alias-targets.ts";
import { packageNameOf } from "../../api/defaults.ts";
import {
  DEPLOYMENT_BACKED_SELECTOR,
  environmentOf,
  functionOf,
  keysOf,
  FUNCTION_SELECTOR,
  functionsIn,
  isDeploymentBacked,
  stateOf,
  type FunctionPod,
} from "../../api/function-pods.ts";
import { configMapNamesOf, secretNamesOf } from "../../api/function-references.ts";
import {
  Environments,
  FunctionAliases,
  Functions,
  FunctionVersions,
  Packages,
  type Environment,
  type Fn,
  type FunctionAlias,
  type FunctionVersion,
  type Package,
} from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { lastLoadedName } from "../../api/packages.ts";
import { transformDeployment, withCladdingAnnotations } from "../../api/transforms.ts";
import { TargetCache } from "../../api/versions/target-cache.ts";
import type { Index } from "../../kube/cache.ts";
import type { Informer } from "../../kube/informer.ts";
import { Autoscalers, ConfigMaps, Deployments, Pods, Secrets, Services } from "../../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type Kind, type Ref, type Stored } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import { whenSynced, type TenantSet } from "../../tenancy/tenant-set.ts";
import { referencesIn } from "../pod/changed-references.ts";
import { heldSecrets } from "../pod/loaded-secrets.ts";
import { LoadTracker } from "../function/load-tracker.ts";
import { kubeletReferences } from "../pool/kubelet-references.ts";
import {
  transformToVersion,
  transformEnvironment,
  transformFunction,
  transformFunctionPod,
  transformVersion,
  transformAlias,
} from "./transforms.ts";
import { transformDeployedPackage } from "../versions/cached-package.ts";
import { VersionsInUse } from "./versions-in-use.ts";
import { PodCache } from "../../api/pod-cache.ts";
import type { WorkerUsage } from "../../api/worker-protocol.ts";
import { isWorker } from "../../api/workers.ts";
import { SleepingTenants } from "../../tenancy/sleeping-tenants.ts";
import { quietMsOf } from "./quiet-time.ts";
import { RecentLiterals } from "./recent-literals.ts";

const ALL_NAMESPACES = "*";

/**
 * The executor's view of the cluster. Kinds outside `fission.io` are watched only in the namespaces that need
 * them.
 */
export class ExecutorCaches {
  readonly tenants: TenantSet;
  readonly fission: KeyedContext["fission"];
  readonly functions: Informer<Fn>;
  readonly versions: Informer<FunctionVersion>;
  readonly aliases: Informer<FunctionAlias>;
  /** The Functions and their versions, by qualified name. */
  readonly targets: TargetCache;
  readonly versionsInUse: VersionsInUse;
  /** Returns the aliases of a Function. For a version, it returns those that name it or have left it last. */
  readonly aliasesOf: (target: Ref) => Stored<FunctionAlias>[];
  readonly environments: Informer<Environment>;
  readonly packages: Informer<Package>;
  /** The Deployments of pools and of functions. */
  readonly deployments: Informer<Deployment>;
  readonly services: Informer<Service>;
  readonly autoscalers: Informer<HorizontalPodAutoscaler>;
  readonly pods: PodCache;
  /** What each worker uses, by the UID of its pod and then by its name. Only the leader has this. */
  readonly workerUsage = new Map<string, Map<string, WorkerUsage>>();
  readonly secrets: Informer<Secret>;
  readonly configMaps: Informer<ConfigMap>;
  readonly loads: LoadTracker;
  /** The pods and Deployments of these tenants are not watched, so `hasSynced` is false until they wake. */
  readonly sleeping: SleepingTenants;
  readonly podsOfFunction: (fn: Ref) => FunctionPod[];
  readonly podsOfEnvironment: (environment: Ref) => FunctionPod[];
  /**
   * Returns an Environment's pools. There are several while the tenant changes its workload namespace, or
   * after a restore has brought a pool under another name.
   */
  readonly poolsOf: (environment: Ref) => Stored<Deployment>[];
  /** Returns a function's Deployments. There are several while its type or its workload namespace changes. */
  readonly deploymentsOf: (fn: Ref) => Stored<Deployment>[];
  /** Returns the Deployments of the tenant's functions. Pools are not included. */
  readonly deploymentsIn: (tenant: string) => Stored<Deployment>[];
  /** Returns the pods that the tenant's functions have taken from pools. */
  readonly claimedPodsIn: (tenant: string) => FunctionPod[];
  readonly literals = new RecentLiterals();
  /** The Deployments of functions, indexed by function and also by namespace. */
  readonly #deploymentsByFunction: Index<Stored<Deployment>>;
  /** The pods that hold Secrets, indexed by namespace and also under `ALL_NAMESPACES`. */
  readonly #podsWithSecrets: Index<FunctionPod>;
  /** One index of the Functions, and one of the versions that are in use. */
  readonly #functionsByDependency: Index<Stored<Fn>>[];
  readonly #environmentsByReference: Index<Stored<Environment>>;
  readonly #deploymentsByReference: Index<Stored<Deployment>>;

  constructor(context: KeyedContext) {
    const { tenants, fission, log } = context;
    const functionObjects = { scope: { labelSelector: FUNCTION_SELECTOR } };
    const versionsOnly = { scope: { metadataOnly: true }, transform: transformToVersion };
    this.tenants = tenants;
    this.fission = fission;
    this.functions = tenants.informerFor(Functions, transformFunction);
    this.versions = tenants.informerFor(FunctionVersions, transformVersion);
    this.aliases = tenants.informerFor(FunctionAliases, transformAlias);
    const aliasesByTarget = this.aliases.index(aliasIndexKeys);
    this.aliasesOf = (target) => aliasesByTarget(keyOf(target));
    this.targets = new TargetCache(this.functions, this.versions);
    this.loads = new LoadTracker(this.targets);
    this.environments = tenants.informerFor(Environments, transformEnvironment);
    this.packages = tenants.informerFor(Packages, (pkg) => {
      const literal = pkg.spec.deployment?.literal;
      const cached = transformDeployedPackage(pkg);
      this.literals.add(cached, literal);
      return cached;
    });
    this.deployments = tenants.lazyInformerFor({
      ...functionObjects,
      kind: Deployments,
      transform: transformDeployment,
    });
    const pods = tenants.lazyInformerFor({ ...functionObjects, kind: Pods, transform: transformFunctionPod });
    this.pods = new PodCache(pods, log);
    const ofDeployments = {
      // A tenant may give its own Service the labels of the function's pods, but is unlikely to include the
      // UID label.
      scope: { labelSelector: `${DEPLOYMENT_BACKED_SELECTOR},${Label.functionUid}`, metadataOnly: true },
      transform: withCladdingAnnotations,
    };
    this.services = tenants.lazyInformerFor({ ...ofDeployments, kind: Services });
    this.autoscalers = tenants.lazyInformerFor({ ...ofDeployments, kind: Autoscalers });
    this.secrets = tenants.lazyInformerFor({ ...versionsOnly, kind: Secrets });
    this.configMaps = tenants.lazyInformerFor({ ...versionsOnly, kind: ConfigMaps });

    const environmentKeys = (object: Stored) => keysOf(workloadOwnerOf(object, "Environment"));
    this.podsOfFunction = byOwner(
      tenants,
      this.pods.index((pod) => functionsIn(pod).map(keyOf)),
    );
    this.podsOfEnvironment = byOwner(tenants, this.pods.index(environmentKeys));
    this.poolsOf = byOwner(tenants, this.deployments.index(environmentKeys));
    this.#deploymentsByFunction = this.deployments.index((each) =>
      isDeploymentBacked(each) ? [namespaceOf(each), ...keysOf(functionOf(each))] : [],
    );
    this.deploymentsOf = byOwner(tenants, this.#deploymentsByFunction);
    this.deploymentsIn = byTenant(tenants, this.#deploymentsByFunction);
    const claimedPods = this.pods.index((pod) => (isClaimedFromPool(pod) ? [namespaceOf(pod)] : []));
    this.claimedPodsIn = byTenant(tenants, claimedPods);
    this.#podsWithSecrets = this.pods.index((pod) =>
      !isWorker(pod) && heldSecrets(pod, "").length > 0 ? [namespaceOf(pod), ALL_NAMESPACES] : [],
    );
    this.versionsInUse = new VersionsInUse(this);
    this.#functionsByDependency = [this.functions, this.versionsInUse].map((cache) =>
      cache.index(dependencyKeys),
    );
    this.#environmentsByReference = this.environments.index(referenceKeys);
    this.#deploymentsByReference = this.deployments.index((deployment) =>
      referencesIn(deployment).flatMap(({ kind, name }) => keysFor(deployment, kind, name)),
    );

    this.sleeping = new SleepingTenants(context, {
      quietMsOf: (tenant) =>
        quietMsOf({
          hasPods: this.tenants.namespacesOf(tenant).some(this.pods.inNamespace.has),
          environments: this.environments.inNamespace(tenant),
          deployments: this.tenants.namespacesOf(tenant).flatMap(this.deployments.inNamespace),
          functionsAndAliases: [...this.functions.inNamespace(tenant), ...this.aliases.inNamespace(tenant)],
        }),
      adjustWatches: (namespace) => this.#adjustWatches(namespace),
    });
    const { functions, versions, aliases, environments, packages, secrets, configMaps } = this;
    for (const cache of [functions, versions, aliases, environments, packages])
      cache.onChange(({ object }) => this.sleeping.wake(namespaceOf(object)));
    for (const informer of [secrets, configMaps])
      informer.onChange(
        ({ object }) =>
          this.functionsUsing(informer.kind, refOf(object)).length > 0 &&
          this.sleeping.wake(namespaceOf(object)),
      );
    tenants.onChange((_, namespaces) => namespaces.forEach((namespace) => this.#adjustWatches(namespace)));
    for (const cache of [
      this.functions,
      this.versionsInUse,
      this.environments,
      this.deployments,
      this.pods,
    ]) {
      cache.onChange(({ object }) => {
        for (const namespace of tenants.namespacesOf(tenants.tenantOf(namespaceOf(object))))
          this.#adjustWatches(namespace);
      });
    }
  }

  /** Returns the namespace in which the pods of this object's tenant should run. */
  workloadNamespaceOf(object: Stored): string {
    return this.tenants.get(namespaceOf(object))?.functionNamespace ?? "";
  }

  podsWithSecrets(): FunctionPod[] {
    return this.#podsWithSecrets(ALL_NAMESPACES);
  }

  /** Returns the Functions, and the versions in use, that depend on an object. */
  functionsUsing(kind: Kind, ref: Ref): Ref[] {
    return this.#functionsByDependency.flatMap((index) => index(`${kind.kind} ${keyOf(ref)}`).map(refOf));
  }

  /** Returns the Environments whose pods need this Secret or ConfigMap in the namespace where they run. */
  environmentsUsing(kind: Kind, { namespace, name }: Ref): Ref[] {
    return this.#environmentsByReference(`${kind.kind} ${this.tenants.tenantOf(namespace)}/${name}`).map(
      refOf,
    );
  }

  /**
   * Reports a change in a tenant as a whole: its settings, its migration window, or the sync state of its
   * informers.
   */
  readonly tenantChanges = {
    onChange: (listener: (tenant: string) => void): void => {
      this.tenants.onChange(listener);
      this.fission.windows.onChange(listener);
      for (const informer of this.#informers)
        informer.onSyncChange((namespace) => listener(this.tenants.tenantOf(namespace)));
    },
  };

  /**
   * Returns whether an object that is missing from the tenant's caches is missing from the cluster too. The
   * executor deletes nothing until then.
   */
  hasSynced(tenant: string): boolean {
    const namespaces = this.tenants.namespacesOf(tenant);
    return (
      namespaces.length > 0 &&
      [this.functions, this.versions, this.aliases, this.environments, this.packages].every((informer) =>
        informer.isSynced(tenant),
      ) &&
      namespaces.every((namespace) => this.deployments.isSynced(namespace) && this.pods.isSynced(namespace))
    );
  }

  /** Returns the error of the first watch that is failing in the tenant's namespaces. */
  errorIn(tenant: string): unknown {
    const namespaces = this.tenants.namespacesOf(tenant);
    return this.#informers
      .flatMap((informer) => namespaces.map((each) => informer.errorIn(each)))
      .find(Boolean);
  }

  whenSynced(): Promise<void> {
    return whenSynced(...this.#informers);
  }

  /**
   * The order matters to `whenSynced`: an informer comes before those that its objects cause to be opened.
   */
  get #informers() {
    const { functions, environments, packages, deployments, pods, services, autoscalers } = this;
    return [
      functions,
      this.versions,
      this.aliases,
      environments,
      packages,
      deployments,
      pods.informer,
      services,
      autoscalers,
      this.secrets,
      this.configMaps,
    ];
  }

  #adjustWatches(namespace: string): void {
    const tenant = this.tenants.tenantOf(namespace);
    const allowed = this.tenants.hasRoleBindings(namespace);
    // Pods outlive their Function for a while, so the watches stay open until the pods are deleted too.
    const inUse = [this.functions, this.environments, this.deployments, this.pods].some((informer) =>
      this.tenants.namespacesOf(tenant).some((each) => informer.inNamespace.has(each)),
    );
    const users = namespace === tenant ? this.#functionsByDependency : [this.#environmentsByReference];
    const isNamed = ({ kind }: Kind) =>
      this.#deploymentsByReference.has(`${kind} ${namespace}`) ||
      users.some((index) => index.has(`${kind} ${tenant}`));
    for (const informer of [this.deployments, this.pods.informer])
      informer.setOpen(namespace, allowed && inUse && !this.sleeping.has(tenant));
    for (const informer of [this.services, this.autoscalers])
      informer.setOpen(namespace, allowed && this.#deploymentsByFunction.has(namespace));
    // A pod can hold a Secret that no Function names any more.
    const isHeldByPod = this.tenants.namespacesOf(tenant).some((each) => this.#podsWithSecrets.has(each));
    this.secrets.setOpen(namespace, allowed && (isHeldByPod || isNamed(Secrets)));
    this.configMaps.setOpen(namespace, allowed && isNamed(ConfigMaps));
  }
}

/** Returns a look-up by owner. It covers all namespaces in which the owner's tenant has pods. */
function byOwner<T>(tenants: TenantSet, index: Index<T>): (owner: Ref) => T[] {
  return (owner) => tenants.toWorkloadRefs(owner).flatMap((ref) => index(keyOf(ref)));
}

function byTenant<T>(tenants: TenantSet, index: Index<T>): (tenant: string) => T[] {
  return (tenant) => tenants.namespacesOf(tenant).flatMap((namespace) => index(namespace));
}

export type OwnerKind = "Function" | "Environment";

/**
 * Returns the owner that a Deployment, pod, Service or autoscaler names in its labels, if the owner is of
 * this kind.
 */
export function workloadOwnerOf(object: Stored, kind: OwnerKind): Ref | undefined {
  if (isWorker(object)) return undefined;
  if (isDeploymentBacked(object)) return kind === "Function" ? functionOf(object) : undefined;
  return kind === "Environment" ? environmentOf(object) : undefined;
}

/** Returns whether a function has taken the pod from a pool, so that the pod counts against the budget. */
export function isClaimedFromPool(pod: FunctionPod): boolean {
  return !isDeploymentBacked(pod) && !isWorker(pod) && ["claimed", "serving"].includes(stateOf(pod));
}

export function replicasOf(deployments: Deployment[]): number {
  return deployments.reduce((sum, { spec }) => sum + (spec?.replicas ?? 0), 0);
}

/** Returns two index keys for a dependency: one with its name, and one with only its kind and tenant. */
function keysFor(user: Stored, kind: string, name = ""): string[] {
  return [`${kind} ${keyOf({ namespace: namespaceOf(user), name })}`, `${kind} ${namespaceOf(user)}`];
}

function dependencyKeys(fn: Stored<Fn>): string[] {
  return [
    ...keysFor(fn, Environments.kind, fn.spec.environment.name),
    ...keysFor(fn, Packages.kind, packageNameOf(fn)),
    ...keysFor(fn, Packages.kind, lastLoadedName(fn.metadata.name)),
    ...secretNamesOf(fn).flatMap((name) => keysFor(fn, Secrets.kind, name)),
    ...configMapNamesOf(fn).flatMap((name) => keysFor(fn, ConfigMaps.kind, name)),
  ];
}

function referenceKeys(env: Stored<Environment>): string[] {
  try {
    return kubeletReferences(env).flatMap(({ kind, name }) => keysFor(env, kind, name));
  } catch {
    // The API server does not validate an Environment's pod spec. A malformed one is reported when its pool
    // is rejected.
    return [];
  }
}
