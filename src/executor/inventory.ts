import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { ConfigMap, Pod, Secret } from "kubernetes-types/core/v1.js";
import { packageNameOf } from "../api/defaults.ts";
import {
  environmentOf,
  functionOf,
  keysOf,
  POOL_SELECTOR,
  trimPod,
  type FunctionPod,
} from "../api/function-pods.ts";
import { Environments, Functions, Packages, type Environment, type Fn, type Package } from "../api/kinds.ts";
import { trimPackage } from "../api/packages.ts";
import type { Index } from "../kube/cache.ts";
import { Informer } from "../kube/informer.ts";
import { ConfigMaps, Deployments, Pods, Secrets } from "../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type Kind, type Ref, type Stored } from "../kube/objects.ts";
import type { Context } from "../tenancy/component.ts";
import { whenSynced, type TenantSet } from "../tenancy/tenant-set.ts";

/** What the executor knows of the cluster. Outside `fission.io`, it watches only where a tenant needs it to. */
export class Inventory {
  readonly tenants: TenantSet;
  readonly functions: Informer<Fn>;
  readonly environments: Informer<Environment>;
  readonly packages: Informer<Package>;
  readonly pools: Informer<Deployment>;
  readonly pods: Informer<Pod>;
  readonly secrets: Informer<Secret>;
  readonly configMaps: Informer<ConfigMap>;
  readonly #podsByFunction: Index<FunctionPod>;
  readonly #podsByEnvironment: Index<FunctionPod>;
  readonly #functionsByDependency: Index<Stored<Fn>>;

  constructor({ kube, log, signal, tenants }: Context) {
    const ours = { kube, log, signal, scope: { labelSelector: POOL_SELECTOR } };
    const versionsOnly = { kube, log, signal, scope: { metadataOnly: true }, trim: keepVersion };
    this.tenants = tenants;
    this.functions = tenants.follow(Functions);
    this.environments = tenants.follow(Environments);
    this.packages = tenants.follow(Packages, trimPackage);
    this.pools = new Informer({ ...ours, kind: Deployments });
    this.pods = new Informer({ ...ours, kind: Pods, trim: trimPod });
    this.secrets = new Informer({ ...versionsOnly, kind: Secrets });
    this.configMaps = new Informer({ ...versionsOnly, kind: ConfigMaps });

    this.#podsByFunction = this.pods.index((pod) => keysOf(functionOf(pod)));
    this.#podsByEnvironment = this.pods.index((pod) => keysOf(environmentOf(pod)));
    this.#functionsByDependency = this.functions.index(dependencyKeys);

    tenants.onChange((namespace) => this.#adjustWatches(namespace));
    for (const informer of [this.functions, this.environments, this.pools, this.pods]) {
      informer.onChange(({ object }) => this.#adjustWatches(namespaceOf(object)));
    }
  }

  podsOfFunction(fn: Ref): FunctionPod[] {
    return this.#podsByFunction(keyOf(fn));
  }

  podsOfEnvironment(environment: Ref): FunctionPod[] {
    return this.#podsByEnvironment(keyOf(environment));
  }

  functionsUsing(kind: Kind, ref: Ref): Ref[] {
    return this.#functionsByDependency(`${kind.kind} ${keyOf(ref)}`).map(refOf);
  }

  /** Called when anything about a namespace as a whole changes: its phase, or how much we know of it. */
  onNamespaceChange(listener: (namespace: string) => void): void {
    this.tenants.onChange(listener);
    for (const informer of this.#informers) informer.onSyncChange(listener);
  }

  /** Whether what is absent from the caches is absent from the namespace. Nothing is deleted unless it is. */
  knows(namespace: string): boolean {
    const always = [this.functions, this.environments, this.packages, this.pools, this.pods];
    return always.every((informer) => informer.isSynced(namespace));
  }

  /** The first error that keeps us from following the namespace. */
  errorIn(namespace: string): unknown {
    return this.#informers.map((informer) => informer.errorIn(namespace)).find(Boolean);
  }

  whenSynced(): Promise<void> {
    return whenSynced(...this.#informers);
  }

  /** Those that open others come first. */
  get #informers() {
    return [
      this.functions,
      this.environments,
      this.packages,
      this.pools,
      this.pods,
      this.secrets,
      this.configMaps,
    ];
  }

  #adjustWatches(namespace: string): void {
    const allowed = this.tenants.hasRights(namespace);
    // Pods outlive their Function for a while, and the watch stays until they are gone too.
    const inUse = [this.functions, this.environments, this.pools, this.pods].some((informer) =>
      informer.inNamespace.has(namespace),
    );
    this.pools.setOpen(namespace, allowed && inUse);
    this.pods.setOpen(namespace, allowed && inUse);
    this.secrets.setOpen(
      namespace,
      allowed && this.#functionsByDependency.has(`${Secrets.kind} ${namespace}`),
    );
    this.configMaps.setOpen(
      namespace,
      allowed && this.#functionsByDependency.has(`${ConfigMaps.kind} ${namespace}`),
    );
  }
}

/** Each dependency twice: by its name, and by its kind and namespace alone. */
function dependencyKeys(fn: Stored<Fn>): string[] {
  const namespace = namespaceOf(fn);
  const keys = ({ kind }: Kind, name = "") => [
    `${kind} ${keyOf({ namespace, name })}`,
    `${kind} ${namespace}`,
  ];
  return [
    ...keys(Environments, fn.spec.environment.name),
    ...keys(Packages, packageNameOf(fn)),
    ...(fn.spec.secrets ?? []).flatMap(({ name }) => keys(Secrets, name)),
    ...(fn.spec.configmaps ?? []).flatMap(({ name }) => keys(ConfigMaps, name)),
  ];
}

function keepVersion({ metadata: { name, namespace, uid, resourceVersion } }: Stored) {
  return { metadata: { name, namespace, uid, resourceVersion } };
}
