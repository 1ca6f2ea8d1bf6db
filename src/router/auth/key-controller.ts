/**
 * Writes the `Ready` condition of HTTPTriggerKeys, and makes each key's trigger its owner, so that Kubernetes deletes
 * the key with the trigger. A key that has no trigger is kept, because a restore may bring the trigger later.
 */

import { HttpTriggerKeys, HttpTriggers, type HttpTrigger, type HttpTriggerKey } from "../../api/kinds.ts";
import type { Context } from "../../component/context.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { ready, stalled, type ConditionState } from "../../kube/conditions.ts";
import { Controller, watch } from "../../kube/controller.ts";
import type { Informer } from "../../kube/informer.ts";
import { controlledBy, isDeleting, keyOf, refOf, type Stored } from "../../kube/objects.ts";
import { WriteRate } from "../../kube/write-rate.ts";
import { triggerOf } from "./keys.ts";

function keyCondition(name: string, trigger: HttpTrigger | undefined): ConditionState {
  if (!trigger)
    return stalled("RouteNotFound", `HTTPTrigger "${name}" does not exist. Create it, or delete this key.`);
  if (trigger.spec.auth?.type === "key") return ready("Accepted", "The router accepts the key.");
  return stalled(
    "RouteTakesNoKeys",
    `HTTPTrigger "${name}" does not ask for a key. Update it with --auth key.`,
  );
}

export function keyController(
  context: Context,
  keys: Informer<HttpTriggerKey>,
  triggers: Informer<HttpTrigger>,
) {
  const { kube, tenants } = context;
  const keysOf = keys.index((key) => [keyOf(triggerOf(key))]);

  async function setOwner(key: Stored<HttpTriggerKey>, signal: AbortSignal): Promise<undefined> {
    // The cache may still have a deleted trigger of this name. With that owner, Kubernetes would delete the key.
    const trigger = await kube.get(HttpTriggers, triggerOf(key), { signal });
    if (!trigger || isDeleting(trigger)) return;
    const { resourceVersion } = key.metadata;
    const metadata = { resourceVersion, ownerReferences: controlledBy(HttpTriggers, trigger) };
    await kube.patch(HttpTriggerKeys, refOf(key), { metadata }, { signal }).catch(ignoreStatus(404));
  }

  return new Controller(context, {
    name: "httptriggerkey",
    for: keys,
    dependsOn: [triggers],
    namespaceWatches: [tenants],
    watches: [watch(triggers, ({ object }) => keysOf(keyOf(refOf(object))).map(refOf))],
    statusWriteRate: new WriteRate(),
    reconcile({ ref, object: key, signal }) {
      if (!key || !tenants.hasRoleBindings(ref.namespace)) return undefined;
      const trigger = triggers.get(triggerOf(key));
      if (trigger && !key.metadata.ownerReferences?.length) return setOwner(key, signal);
      return { conditions: { Ready: keyCondition(key.spec.trigger, trigger) } };
    },
  });
}
