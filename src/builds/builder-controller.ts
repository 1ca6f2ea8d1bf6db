/**
 * Keeps one builder Deployment, with a Service, for each Environment that has a builder image, or that has a
 * built-in runtime and a Package with a source. A builder that has been idle for its Environment's `idletimeout` is deleted.
 */

import { isFissionPod } from "../api/fission-compat.ts";
import type { Environment, Package } from "../api/kinds.ts";
import type { PodSettings } from "../api/pods/fetcher.ts";
import { requireOwnName } from "../api/pods/reserved-names.ts";
import { unsafeSetting } from "../api/pods/security.ts";
import { isUpToDate } from "../api/pods/status.ts";
import { HOUR, SECOND } from "../base/time.ts";
import type { KeyedContext } from "../component/context.ts";
import { applyChild, deleteChildren, type WriteContext } from "../kube/children.ts";
import { Controller, watch, watchSync } from "../kube/controller.ts";
import type { Informer } from "../kube/informer.ts";
import { Deployments, Pods } from "../kube/kinds.ts";
import { isDeleting, keyOf } from "../kube/objects.ts";
import type { BuilderCache } from "./builder-cache.ts";
import { desiredBuilder, environmentRefOf } from "./builder-pod.ts";
import { isDeploymentNeeded, podsToReplace, type BuilderState } from "./builder-policy.ts";
import { ensureBuilderService } from "./builder-service.ts";

const WHILE_BUILDING = { requeueAfterMs: 2 * SECOND };
const WHILE_REJECTED = { requeueAfterMs: 15 * SECOND };

export function builderController(
  context: KeyedContext,
  settings: PodSettings,
  builders: BuilderCache,
  packages: Informer<Package>,
) {
  const { kube, tenants } = context;
  /** For each Environment, the UID of the Deployment whose Service has been created. */
  const withService = new Map<string, string>();

  /** Returns why the Deployment is rejected, if it is. */
  async function applyDeployment(write: WriteContext, { env, namespace, deployment, key }: BuilderState) {
    const unsafe = unsafeSetting(env.spec.builder ?? {});
    if (unsafe) return `Remove ${unsafe} from spec.builder. Builder pods may not have that setting.`;
    const result = await applyChild(write, {
      desired: desiredBuilder(env, namespace, deployment, settings, key),
      current: deployment,
      isUpToDate,
      cache: builders.deployments,
      beforeCreate: requireOwnName,
    });
    if (result.outcome !== "rejected") return undefined;
    return `Kubernetes refuses its Deployment: ${result.error.message}`;
  }

  return new Controller<Environment>(context, {
    name: "builder",
    for: builders.environments,
    watches: [
      watch(builders, (environment) => [environment]),
      watch(packages, ({ object, previous }) =>
        [object, previous].flatMap((pkg) => (pkg?.spec.source ? environmentRefOf(pkg) : [])),
      ),
      watchSync(packages, (namespace) => builders.environmentsOf(namespace)),
    ],
    initialRefs: () => tenants.names().flatMap((tenant) => builders.environmentsOf(tenant)),
    // An offboarded tenant's cache never syncs again, but the state in memory must still be removed.
    hasSynced: () => true,
    async reconcile({ ref, object, signal }) {
      const [write, tenant] = [{ kube, signal }, tenants.get(ref.namespace)];
      const demand = object && builders.demandFor(object);
      if (demand === "unknown" && tenant?.phase === "active") return undefined;
      const needsBuilder = object && demand === "needed";
      if (!needsBuilder) {
        builders.setRejection(ref, undefined);
        withService.delete(keyOf(ref));
      }
      if (!tenant || !builders.environments.isSynced(ref.namespace)) return undefined;

      // A builder holds no data, so it is safe to delete even if a restore may still bring its Environment.
      const wanted = needsBuilder && tenant.phase === "active" ? builders.stateOf(object) : undefined;
      const unneeded = builders
        .deploymentsOf(ref)
        .filter((each) => !wanted || !isDeploymentNeeded(each, wanted));
      await deleteChildren(write, Deployments, unneeded);
      if (!wanted) return undefined;

      const state = builders.stateOf(wanted.env);
      // A change to the Deployment would replace the pod that is running the build.
      if (state.busyPods.some((pod) => !isFissionPod(pod))) return WHILE_BUILDING;
      if (!builders.deployments.isSynced(state.namespace)) return undefined;
      await deleteChildren(write, Pods, podsToReplace(state));
      const rejection = await applyDeployment(write, state);
      builders.setRejection(ref, rejection);

      const { deployment } = state;
      if (deployment && !isDeleting(deployment) && withService.get(keyOf(ref)) !== deployment.metadata.uid) {
        await ensureBuilderService(write, deployment);
        withService.set(keyOf(ref), deployment.metadata.uid);
      }
      if (builders.stateOf(state.env).busyPods.length > 0) return WHILE_BUILDING;
      const idleInMs = builders.idleInMs(state.env);
      return rejection
        ? WHILE_REJECTED
        : { requeueAfterMs: idleInMs < Infinity ? Math.min(idleInMs + SECOND, HOUR) : undefined };
    },
  });
}
