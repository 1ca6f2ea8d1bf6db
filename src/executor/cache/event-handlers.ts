/** Maps each change in the caches to the Functions and Environments that it affects. */

import { functionsIn, environmentOf, isReady, isShared, stateOf } from "../../api/function-pods.ts";
import { Environments } from "../../api/kinds.ts";
import { functionRefOfVersion } from "../../api/versions/target-cache.ts";
import { Listeners } from "../../base/listeners.ts";
import type { Logger } from "../../base/log.ts";
import { watch, type Watch } from "../../kube/controller.ts";
import { keyOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { PodBudget } from "../scaling/pod-budget.ts";
import { workloadOwnerOf, type ExecutorCaches, type OwnerKind } from "./informers.ts";
import { versionsNamedBy } from "./versions-in-use.ts";
import { isPackedPod } from "../../api/workers.ts";

/**
 * Reports the Functions that a change affects, to the scaler and to the Function controller. Each Function is
 * reported once, in a microtask, so that a batch of watch events has reached the caches by then.
 */
export class FunctionEvents {
  readonly #listeners: Listeners<[Ref]>;
  readonly #pending = new Map<string, Ref>();

  constructor(caches: ExecutorCaches, budget: PodBudget, log: Logger) {
    this.#listeners = new Listeners(log);
    budget.onShareChange((ref) => this.emit(ref));
    for (const subscribe of functionWatches(caches))
      subscribe((toRefs) => {
        for (const ref of toRefs()) this.emit(ref);
      });
  }

  onChange(listener: (ref: Ref) => void): void {
    this.#listeners.add(listener);
  }

  emit(ref: Ref): void {
    if (this.#pending.size === 0) queueMicrotask(() => this.#flush());
    this.#pending.set(keyOf(ref), ref);
  }

  #flush(): void {
    const refs = [...this.#pending.values()];
    this.#pending.clear();
    for (const ref of refs) this.#listeners.call(ref);
  }
}

function functionWatches(caches: ExecutorCaches): Watch[] {
  const { tenants, functions, targets, versionsInUse, aliases, environments, packages, secrets, configMaps } =
    caches;
  const usersOf = (env: Ref) => caches.functionsUsing(Environments, env);
  return [
    ...[functions, versionsInUse].map((cache) => watch(cache, ({ object }) => [refOf(object)])),
    watch(caches.versions, ({ object }) => [functionRefOfVersion(object)]),
    // The scaler may remember the failures of a version that is no longer in use.
    watch(targets, ({ object, deleted }) => (deleted ? [refOf(object)] : [])),
    watch(aliases, ({ object, previous = object }) => [object, previous].flatMap(versionsNamedBy)),
    ...[environments, packages, secrets, configMaps].map((informer) =>
      watch<[{ object: Stored }]>(informer, ({ object }) =>
        caches.functionsUsing(informer.kind, refOf(object)),
      ),
    ),
    ...ownerWatches(caches, "Function"),
    // When the pool in a tenant's previous workload namespace is deleted, the function pods there become
    // outdated.
    watch(caches.deployments, ({ object, deleted }) =>
      deleted ? ownersOf([object], "Environment", caches).flatMap(usersOf) : [],
    ),
    watch(caches.pods, ({ object: pod, previous }) => {
      const loaded = functionsIn(pod).map((fn) => ({ ...fn, namespace: tenants.tenantOf(fn.namespace) }));
      const env = tenants.toTenantRef(environmentOf(pod));
      const hasBecomeWarm = stateOf(pod) === "warm" && isReady(pod) && !(previous && isReady(previous));
      const hasNewRoom = isShared(pod) && !(previous && isPackedPod(previous));
      return env && (hasBecomeWarm || hasNewRoom) ? [...loaded, ...usersOf(env)] : loaded;
    }),
  ];
}

export function environmentWatches(caches: ExecutorCaches): Watch[] {
  return [
    ...[caches.secrets, caches.configMaps].map((informer) =>
      watch<[{ object: Stored }]>(informer, ({ object }) =>
        caches.environmentsUsing(informer.kind, refOf(object)),
      ),
    ),
    ...ownerWatches(caches, "Environment"),
  ];
}

/**
 * Returns the owners of all Deployments and pods. An owner may have been deleted while no executor was the
 * leader.
 */
export function workloadOwners(caches: ExecutorCaches, kind: OwnerKind): Ref[] {
  return ownersOf([...caches.deployments.all(), ...caches.pods.all()], kind, caches);
}

/** Returns the watches that queue an owner when one of its objects changes, and when its tenant changes. */
function ownerWatches(caches: ExecutorCaches, kind: OwnerKind): Watch[] {
  const owners = kind === "Function" ? [caches.functions, caches.versionsInUse] : [caches.environments];
  return [
    ...[caches.deployments, caches.pods, caches.services, caches.autoscalers].map((informer) =>
      watch<[{ object: Stored }]>(informer, ({ object }) => ownersOf([object], kind, caches)),
    ),
    watch(caches.tenantChanges, (tenant) => [
      ...owners.flatMap((cache) => cache.inNamespace(tenant).map(refOf)),
      ...ownersOf(caches.tenants.namespacesOf(tenant).flatMap(caches.deployments.inNamespace), kind, caches),
    ]),
  ];
}

function ownersOf(objects: Stored[], kind: OwnerKind, { tenants }: ExecutorCaches): Ref[] {
  return objects.flatMap((object) => tenants.toTenantRef(workloadOwnerOf(object, kind)) ?? []);
}
