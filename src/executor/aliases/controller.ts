/**
 * The FunctionAlias controller. Routers follow an alias's status, so a change of the spec takes three steps: warm
 * the new versions, write them into the status, and set `Ready` once every router has confirmed them.
 */

import { targetOfAlias } from "../../api/alias-targets.ts";
import { functionNotFound } from "../../api/conditions.ts";
import { isReady } from "../../api/function-pods.ts";
import { FunctionAliases, type FunctionAlias } from "../../api/kinds.ts";
import { ALIAS_PATH, type AliasTargets } from "../../api/protocol.ts";
import { getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { currentCondition, ready, type ConditionState } from "../../kube/conditions.ts";
import { Controller, watch, type ControllerDeps, type ReconcileResult } from "../../kube/controller.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { WriteRate } from "../../kube/write-rate.ts";
import type { FunctionEvents } from "../cache/event-handlers.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { observeFunction } from "../function/observe.ts";
import type { Provisioner } from "../provisioned/provisioner.ts";
import type { RouterQuery } from "../scaling/routers.ts";
import { CONFIRM_MS, confirmation, SWITCHING } from "./decide.ts";
import { historyOf, metadataPatch } from "./metadata.ts";
import {
  currentTargets,
  describeTargets,
  envDriftCondition,
  isSameTargets,
  movedFields,
  requestShares,
  resolveAlias,
} from "./resolve.ts";
import { problemOf, type WarmUps } from "./warm-ups.ts";

export interface AliasControllerDeps extends ControllerDeps {
  caches: ExecutorCaches;
  events: FunctionEvents;
  provisioner: Provisioner;
  queryRouters: RouterQuery;
  /** Returns the warm-ups, which exist only while this executor is the leader. */
  warmUps: () => WarmUps | undefined;
}

type Alias = Stored<FunctionAlias>;

/** The outcome of one step towards the spec. `moveTo` is set if the status should have other targets now. */
interface Step {
  Ready: ConditionState;
  moveTo?: AliasTargets;
  requeueAfterMs?: number;
}

export function aliasController(deps: AliasControllerDeps): Controller<FunctionAlias> {
  const { kube, caches, provisioner } = deps;
  /** Since when each alias has waited for the routers, by `keyOf`. */
  const confirmingSince = new Map<string, number>();

  async function reconcile(
    alias: Alias,
    warmUps: WarmUps,
    signal: AbortSignal,
  ): Promise<ReconcileResult<FunctionAlias>> {
    const ref = refOf(alias);
    const versions = caches.targets.versionsOf(targetOfAlias(alias));
    const resolution = resolveAlias(alias, versions);
    const from = currentTargets(alias);
    const isMoving = resolution.ok && from !== undefined && !isSameTargets(from, resolution.value);
    // The metadata is written after a move, so that it cannot delay a rollback. The write queues the alias again.
    if (!isMoving && (await writeMetadata(alias, signal))) return undefined;

    let step: Step;
    if (!resolution.ok) {
      warmUps.cancel(ref);
      const exists = caches.functions.get(targetOfAlias(alias));
      step = {
        Ready: stillGoingTo(from, exists ? resolution.condition : functionNotFound(targetOfAlias(alias))),
      };
    }
    // Without a status, as after a restore, the routers follow the spec already, so there is nothing to warm.
    else if (!from) step = { Ready: SWITCHING, moveTo: resolution.value };
    else if (isMoving) step = warm(alias, from, resolution.value, warmUps);
    else step = await confirm(alias, from, warmUps, signal);
    if (isMoving || !from) confirmingSince.delete(keyOf(ref));

    const named = (name: string | undefined) => versions.find(({ metadata }) => metadata.name === name);
    const version = named((step.moveTo ?? from)?.version);
    const env = caches.environments.get({ ...ref, name: version?.spec.snapshot.environment.name ?? "" });
    const provisioned = provisioner.statusOf(alias);
    const moved = step.moveTo && movedFields(alias, step.moveTo, historyOf(alias), named(from?.version));
    return {
      conditions: {
        Ready: step.Ready,
        Resolved: resolution.ok
          ? ready("Resolved", `The spec selects ${describeTargets(resolution.value)}.`)
          : resolution.condition,
        EnvDrift: version && envDriftCondition(version, env),
        ...provisioned.conditions,
      },
      fields: { ...provisioned.fields, ...moved },
      requeueAfterMs: step.requeueAfterMs ?? provisioned.requeueAfterMs,
    };
  }

  async function confirm(
    alias: Alias,
    targets: AliasTargets,
    warmUps: WarmUps,
    signal: AbortSignal,
  ): Promise<Step> {
    const ref = refOf(alias);
    const before = currentCondition(alias, "Ready");
    const settled = versionProblem(alias, targets) ?? (before?.status === "True" ? before : undefined);
    const elapsedMs = performance.now() - getOrCreate(confirmingSince, keyOf(ref), () => performance.now());
    const Ready =
      settled ??
      confirmation(
        await repliesOf(ref, targets, signal),
        elapsedMs,
        `Requests go to ${describeTargets(targets)}.`,
      );
    const isWaiting = Ready.status === "Unknown";
    warmUps.onServing(ref, targets, !isWaiting || elapsedMs >= CONFIRM_MS);
    if (isWaiting) return { Ready, requeueAfterMs: Math.min(Math.max(elapsedMs / 2, 5), 2 * SECOND) };
    confirmingSince.delete(keyOf(ref));
    return { Ready };
  }

  async function repliesOf(alias: Ref, targets: AliasTargets, signal: AbortSignal) {
    const responses = await deps.queryRouters<Partial<AliasTargets>>(ALIAS_PATH, alias, signal);
    return responses.map(({ router, response }) => ({
      name: router.metadata.name,
      isReady: isReady(router),
      usesTargets: response && isSameTargets(response, targets),
    }));
  }

  /** Returns why one of the versions that get the alias's requests cannot serve them, if that is known. */
  function versionProblem(alias: Alias, targets: AliasTargets): ConditionState | undefined {
    for (const name of requestShares(alias, targets).keys()) {
      const observed = observeFunction({ namespace: namespaceOf(alias), name }, caches);
      const problem = observed.serving.length === 0 && problemOf(observed);
      if (problem) return { ...problem, message: `${name} cannot run. ${problem.message}` };
    }
    return undefined;
  }

  /** Writes the alias's label, owner and copy of its history, and returns whether that has changed the alias. */
  async function writeMetadata(alias: Alias, signal: AbortSignal): Promise<boolean> {
    const metadata = metadataPatch(alias, caches.functions.get(targetOfAlias(alias)));
    if (!metadata) return false;
    // An admission policy may reject the patch, and the status must still be written.
    const patched = await kube
      .patch(FunctionAliases, refOf(alias), { metadata }, { signal })
      .catch(ignoreStatus(403, 404, 422));
    if (patched) caches.aliases.updateFromWrite(patched);
    return patched !== undefined && patched.metadata.resourceVersion !== alias.metadata.resourceVersion;
  }

  const controller = new Controller<FunctionAlias>(deps, {
    name: "alias",
    for: caches.aliases,
    hasSynced: ({ namespace }) => caches.hasSynced(namespace) && caches.tenants.hasRoleBindings(namespace),
    namespaceWatches: [caches.tenantChanges],
    watches: [watch(deps.events, (target) => caches.aliasesOf(target).map(refOf))],
    statusWriteRate: new WriteRate(),
    async reconcile({ object, signal }) {
      const warmUps = deps.warmUps();
      return object && warmUps && reconcile(object, warmUps, signal);
    },
  });
  // This is not part of `reconcile`, which does not run for a tenant that has left.
  caches.aliases.onChange(({ object, deleted }) => {
    if (!deleted) return;
    deps.warmUps()?.cancel(refOf(object));
    confirmingSince.delete(keyOf(refOf(object)));
  });
  return controller;
}

function warm(alias: Alias, from: AliasTargets, to: AliasTargets, warmUps: WarmUps): Step {
  const decision = warmUps.advance(alias, from, to);
  if (decision.type === "move") return { Ready: SWITCHING, moveTo: to };
  // The deadlines of a warm-up and the end of its backoff send no event.
  return {
    Ready: stillGoingTo(from, decision.condition),
    requeueAfterMs: decision.type === "wait" ? SECOND / 2 : 2 * SECOND,
  };
}

function stillGoingTo(targets: AliasTargets | undefined, condition: ConditionState): ConditionState {
  if (!targets) return condition;
  return { ...condition, message: `${condition.message}\nRequests still go to ${describeTargets(targets)}.` };
}
