import {
  environmentOf,
  functionOf,
  functionsIn,
  isDeploymentBacked,
  isReady,
  isShared,
  stateOf,
} from "../../api/function-pods.ts";
import { Environments, Packages } from "../../api/kinds.ts";
import { ConfigMaps, Secrets } from "../../kube/kinds.ts";
import { keyOf, refOf, type Kind, type Ref, type Stored } from "../../kube/objects.ts";
import { followUse } from "../deployment/replica-budget.ts";
import type { Inventory } from "./informers.ts";

/** Turns each change in the cluster into the Functions and Environments that it concerns. */
export function routeChanges(
  inventory: Inventory,
  onFunction: (ref: Ref) => void,
  onEnvironment: (ref: Ref) => void,
): void {
  const { tenants } = inventory;
  const onDependency =
    (kind: Kind) =>
    ({ object }: { object: Stored }) => {
      inventory.functionsUsing(kind, refOf(object)).forEach(onFunction);
      inventory.environmentsUsing(kind, refOf(object)).forEach(onEnvironment);
    };
  const onPart = ({ object }: { object: Stored }) => {
    const owner = tenants.toTenantRef(
      isDeploymentBacked(object) ? functionOf(object) : environmentOf(object),
    );
    if (owner) (isDeploymentBacked(object) ? onFunction : onEnvironment)(owner);
  };

  inventory.functions.onChange(({ object }) => onFunction(refOf(object)));
  inventory.environments.onChange(({ object }) => onEnvironment(refOf(object)));
  inventory.environments.onChange(onDependency(Environments));
  inventory.packages.onChange(onDependency(Packages));
  inventory.secrets.onChange(onDependency(Secrets));
  inventory.configMaps.onChange(onDependency(ConfigMaps));
  for (const informer of [inventory.deployments, inventory.pods, inventory.services, inventory.autoscalers])
    informer.onChange(onPart);
  followUse(inventory, onFunction);
  // When the pool that a tenant is leaving has gone, its functions' pods follow.
  inventory.deployments.onChange(({ object, deleted }) => {
    const env = deleted && !isDeploymentBacked(object) && tenants.toTenantRef(environmentOf(object));
    if (env) inventory.functionsUsing(Environments, env).forEach(onFunction);
  });
  inventory.pods.onChange(({ object: pod, previous }) => {
    for (const fn of functionsIn(pod)) onFunction({ ...fn, namespace: tenants.tenantOf(fn.namespace) });
    const env = tenants.toTenantRef(environmentOf(pod));
    const hasWarmedUp = stateOf(pod) === "warm" && isReady(pod) && !(previous && isReady(previous));
    if (env && (hasWarmedUp || isShared(pod)))
      inventory.functionsUsing(Environments, env).forEach(onFunction);
  });
  inventory.onTenantChange((tenant) => {
    inventory.functions.inNamespace(tenant).map(refOf).forEach(onFunction);
    inventory.environments.inNamespace(tenant).map(refOf).forEach(onEnvironment);
    for (const object of tenants.namespacesOf(tenant).flatMap(inventory.deployments.inNamespace))
      onPart({ object });
  });
}

/** Calls `handle` once for each object, after the present burst of changes has reached the caches. */
export function batched(handle: (ref: Ref) => void): (ref: Ref) => void {
  const pending = new Map<string, Ref>();
  const flush = () => {
    const refs = [...pending.values()];
    pending.clear();
    refs.forEach(handle);
  };
  return (ref) => {
    if (pending.size === 0) queueMicrotask(flush);
    pending.set(keyOf(ref), ref);
  };
}
