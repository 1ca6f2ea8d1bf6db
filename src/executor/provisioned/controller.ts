/**
 * The controller that labels the provisioned pods of Functions and versions, and writes each Function's
 * `Provisioned` condition. The alias controller writes that of an alias.
 */

import type { FunctionTarget } from "../../api/function-target.ts";
import type { Fn } from "../../api/kinds.ts";
import { findCondition } from "../../kube/conditions.ts";
import { Controller, watch, type ControllerDeps } from "../../kube/controller.ts";
import { WriteRate } from "../../kube/write-rate.ts";
import type { FunctionEvents } from "../cache/event-handlers.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { statusDebouncer } from "../function/status-debounce.ts";
import { isProvisioned } from "./labels.ts";
import type { Provisioner } from "./provisioner.ts";

export interface ProvisionedControllerDeps extends ControllerDeps {
  caches: ExecutorCaches;
  events: FunctionEvents;
  provisioner: Provisioner;
}

const hasProvisioning = (fn: Fn | undefined) =>
  Boolean(fn?.spec.provisionedConcurrency ?? findCondition(fn, "Provisioned"));

export function provisionedController(deps: ProvisionedControllerDeps): Controller<Fn> {
  const { caches, events, provisioner } = deps;
  const statusDelayOf = statusDebouncer(caches.functions);
  const isConcerned = (target: FunctionTarget) =>
    hasProvisioning(caches.functions.get(target)) ||
    provisioner.podsOf(target) > 0 ||
    caches.podsOfFunction(target).some(isProvisioned);

  return new Controller(deps, {
    name: "provisioned",
    for: caches.functions,
    predicate: ({ object }) => hasProvisioning(object),
    watches: [watch(events, (target) => (isConcerned(target) ? [target] : []))],
    hasSynced: ({ namespace }) => caches.hasSynced(namespace) && caches.tenants.hasRoleBindings(namespace),
    statusWriteRate: new WriteRate(),
    conditionsOnly: true,
    async reconcile({ ref, object: fn, signal }) {
      await provisioner.labelPods(ref, signal);
      if (!fn || !hasProvisioning(fn)) return undefined;
      const status = provisioner.statusOf(fn);
      const delayMs = statusDelayOf(fn, [status]);
      return delayMs > 0 ? { requeueAfterMs: delayMs } : status;
    },
  });
}
