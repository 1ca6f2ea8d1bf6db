/**
 * The Function controller. It keeps a function's Deployment and its copy of the last loaded code, and writes
 * its status. Its keys are qualified names, so it also keeps the Deployment and the status of each version in use.
 */

import { packsFunctions } from "../../api/defaults.ts";
import { functionRefOf } from "../../api/function-target.ts";
import { withIgnoredIfTrue } from "../../api/ignored-fields.ts";
import { Functions, type Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import { isBuilding } from "../../api/packages.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { Controller, watch, type ControllerDeps, type ReconcileResult } from "../../kube/controller.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { WriteRate } from "../../kube/write-rate.ts";
import { workloadOwners, type FunctionEvents } from "../cache/event-handlers.ts";
import { ignoredOf } from "../cache/transforms.ts";
import type { DeploymentDemand } from "../deployment/decide.ts";
import {
  DEPLOYMENT_REJECTED,
  DeploymentReconciler,
  type DeploymentReconcilerDeps,
} from "../deployment/reconcile.ts";
import { removeFissionFinalizer } from "../fission/adoption.ts";
import { classifyQuotaError } from "../scaling/resource-quota.ts";
import { VersionKeeper } from "../versions/keeper.ts";
import { loadedCondition, readyCondition, type StatusInputs } from "./conditions.ts";
import { versionNameOf } from "./identity.ts";
import { loadRequestOf } from "./load-tracker.ts";
import { observeFunction } from "./observe.ts";
import { annotatePods, retireUnreadyPods } from "./pod-updates.ts";
import { packageRefOf, SYNCING } from "./resolve.ts";
import { Rollouts, ROUTER_WAIT_MS, WAITING_FOR_ROUTERS, type RolloutDeps } from "./rollout.ts";
import { statusDebouncer } from "./status-debounce.ts";
import type { FunctionState } from "./types.ts";
import { updateExpiry, updatingSince } from "./update-in-progress.ts";
import { writeVersionStatus } from "./version-status.ts";

export interface FunctionControllerDeps extends ControllerDeps, DeploymentReconcilerDeps, RolloutDeps {
  events: FunctionEvents;
}

export function functionController(deps: FunctionControllerDeps): Controller<Fn> {
  const { kube, caches, scaler } = deps;
  const deployments = new DeploymentReconciler(deps);
  const keeper = new VersionKeeper(deps);
  const rollouts = new Rollouts(deps);
  const updateExpiresInMs = updateExpiry(caches.functions);
  const statusDelayOf = statusDebouncer(caches.functions);

  const rate = new WriteRate();

  const controller: Controller<Fn> = new Controller(deps, {
    name: "function",
    for: caches.functions,
    watches: [watch(deps.events, (ref) => [ref])],
    initialRefs: () => [...workloadOwners(caches, "Function"), ...caches.versionsInUse.all().map(refOf)],
    // A Function is reconciled before its tenant has synced too, because its status must say why a watch is
    // failing.
    hasSynced: () => true,
    statusWriteRate: rate,
    async reconcile({ ref, object, signal }) {
      caches.loads.recordObserved(observeFunction(ref, caches));
      const { rejection, requeueAfterMs } = await deployments.reconcile(
        { kube, signal },
        ref,
        observeFunction(ref, caches),
        demandFor(ref),
      );
      // This is set now, so that a later step that fails or is rate-limited does not delay scaling.
      if (requeueAfterMs !== undefined) controller.enqueueAfter(ref, requeueAfterMs);

      const [fn, observed] = [caches.targets.get(ref), observeFunction(ref, caches)];
      // Removing the finalizer changes the Function, which queues it again.
      if (fn && caches.hasSynced(ref.namespace) && (await removeFissionFinalizer(kube, fn, signal)))
        return undefined;
      caches.loads.recordObserved(observed);
      await annotatePods(fn, observed, deps, signal);
      await retireUnreadyPods(observed, deps, signal);
      // A rejected Service or autoscaler does not stop requests.
      const blocking = rejection?.reason === DEPLOYMENT_REJECTED ? classifyQuotaError(rejection) : undefined;
      if (observed.resolved) scaler()?.setDeploymentRejection(ref, observed.resolved, blocking);

      if (!fn || !caches.tenants.hasRoleBindings(ref.namespace) || observed.blockingCondition === SYNCING)
        return undefined;
      const inputs = { ...scaler()?.statusOf(ref, observed), rejection };
      if (versionNameOf(fn)) {
        await keeper.recordLoadOfVersion(fn, observed, signal);
        await writeVersionStatus({ kube, signal, rate }, caches, ref, readyCondition(fn, observed, inputs));
      }
      // A Function that has changed in the meantime is queued again, and gets its status then.
      return fn === object ? statusOf(fn, observed, inputs, signal) : undefined;
    },
  });

  function demandFor(target: Ref): DeploymentDemand {
    const hasRequests = (each: Ref) => scaler()?.hasRequests(each) ?? false;
    const isOfFunction = (each: Ref) => functionRefOf(each).name === functionRefOf(target).name;
    return {
      hasRequests: hasRequests(target),
      warmUpPods: scaler()?.warmUpPods(target),
      anyVersionWaits: () =>
        caches.versionsInUse.inNamespace(target.namespace).map(refOf).filter(isOfFunction).some(hasRequests),
    };
  }

  async function statusOf(
    fn: Stored<Fn>,
    observed: FunctionState,
    inputs: StatusInputs,
    signal: AbortSignal,
  ): Promise<ReconcileResult<Fn>> {
    const { resolved, serving } = observed;
    // A status write would conflict with the client's next write, and would describe a half-changed Function.
    if (updatingSince(fn) !== undefined) {
      const requeueAfterMs = updateExpiresInMs(fn);
      return requeueAfterMs > 0 ? { requeueAfterMs } : removeAnnotation(fn, Annotation.updatingSince, signal);
    }
    // The copy is made before the status is written, so that a user who has seen `Loaded` can overwrite the
    // Package.
    const kept = await keeper.keep(fn, observed, signal);
    if (kept.requeueAfterMs !== undefined) controller.enqueueAfter(refOf(fn), kept.requeueAfterMs);
    if (kept.holdsStatus) return undefined;
    const { version, Published, copyError } = kept;
    const ignored = ignoredOf(fn, resolved?.env && packsFunctions(resolved.env));
    const Ready = withIgnoredIfTrue(readyCondition(fn, observed, inputs), ignored);
    const delayMs = statusDelayOf(fn, [Ready.reason, resolved?.revision, serving.length > 0, version]);
    // The status of a leaving tenant's Function is not delayed, because the executor's RoleBindings are about
    // to be deleted.
    if (delayMs > 0 && caches.tenants.phaseOf(namespaceOf(fn)) === "active")
      return { requeueAfterMs: delayMs };

    const RolledOut = await rollouts.conditionOf(fn, observed, Ready, signal);
    if (RolledOut === WAITING_FOR_ROUTERS) controller.enqueueAfter(refOf(fn), ROUTER_WAIT_MS);
    const conditions = {
      Ready,
      RolledOut,
      Published,
      ...(resolved && { Loaded: loadedCondition(fn, observed, { ...inputs, copyError }) }),
    };
    const status = {
      conditions,
      fields: { revision: resolved?.revision, version: version ?? (fn.status?.version && "") },
    };
    if (!isLoadRequestAnswered(fn, observed, deps)) return status;
    // The CLI reads the status as soon as the annotation is gone, so the status must be stored first.
    return removeAnnotation(
      await controller.writeStatus(fn, status, signal),
      Annotation.loadRequested,
      signal,
    );
  }

  async function removeAnnotation(fn: Stored<Fn>, key: string, signal: AbortSignal): Promise<undefined> {
    const metadata = { resourceVersion: fn.metadata.resourceVersion, annotations: { [key]: null } };
    await kube.patch(Functions, refOf(fn), { metadata }, { signal }).catch(ignoreStatus(404));
    return undefined;
  }

  return controller;
}

/** Returns whether the Function still has a `load-requested` annotation whose load has ended. */
function isLoadRequestAnswered(
  fn: Stored<Fn>,
  observed: FunctionState,
  { caches }: FunctionControllerDeps,
): boolean {
  if (!observed.resolved || observed.isLoadRequested || loadRequestOf(fn) === undefined) return false;
  // Until a build ends, the Package holds the earlier code, but the request is for the code that is being
  // built.
  const pkg = caches.packages.get(packageRefOf(fn));
  return !pkg || !isBuilding(pkg);
}
