/**
 * Implements `clad upgrade cycle`: finds outdated pods and Deployments, and asks the executor to replace them. It is
 * used after a takeover, and after an upgrade between Cladding's own versions.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import { environmentOf, functionsIn, functionOf, stateOf } from "../../../api/function-pods.ts";
import { parseQualifiedName } from "../../../api/function-target.ts";
import { Environments, Functions } from "../../../api/kinds.ts";
import { Annotation } from "../../../api/names.ts";
import { UserError } from "../../../base/errors.ts";
import { createLimiter } from "../../../base/limiter.ts";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../../kube/client.ts";
import { findCondition, type HasConditions } from "../../../kube/conditions.ts";
import { Deployments, Pods } from "../../../kube/kinds.ts";
import { isDeleting, refOf, type Kind, type Stored } from "../../../kube/objects.ts";
import { isLive } from "../../../takeover/fission-workloads.ts";
import { describeObject } from "../../../takeover/objects.ts";
import { forEachTenant, TakeoverState } from "../../../takeover/state.ts";
import { action, duration, integer, toggle } from "../../framework/flags.ts";
import { print, warn } from "../../output/terminal.ts";
import { adminAccess } from "./access.ts";
import {
  isOutdated,
  outdatedAmong,
  readExecutorSettings,
  replaceableAmong,
  type ExecutorSettings,
} from "./outdated-workloads.ts";
import { withWorkers } from "../../../api/workers.ts";

/** A serving pod or a function's Deployment that is to be replaced. */
interface CycleTarget {
  tenant: string;
  kind: Kind;
  object: Stored;
  /** The name of its function. Absent for a pod that several functions share. */
  fn: string | undefined;
  isReplaced(): Promise<boolean>;
}

export const cycle = action({
  names: ["cycle"],
  summary:
    "replace function pods that have an outdated pod template, starting each new pod first; with -n, in one tenant",
  flags: {
    parallel: integer("how many pods or Deployments to replace at a time (default 1)"),
    pause: duration("how long to pause between replacements (default 0s)"),
    timeout: duration("how long to wait for each replacement (default 5m)"),
    all: toggle("also replace pods that look current, for example after a change of runtimePodSpec"),
    "dry-run": toggle("only list what would be replaced"),
  },
  async run({ parallel = 1, pause = 0, timeout = 5 * MINUTE, all = false, "dry-run": dryRun }, session) {
    if (parallel < 1) throw new UserError("Give --parallel 1 or more.");
    const { kube } = await session.connect();
    const targets = await TakeoverState.use(await adminAccess({ kube }), (state) => {
      if (!dryRun) state.requireComponentsReplaced();
      return findTargets(state, state.selectTenants(session.options.namespace), all);
    });
    if (targets.length === 0) return print("No function pod has an outdated template.");
    if (dryRun) return print(targets.map((target) => `Would replace ${describeTarget(target)}`).join("\n"));

    const limiter = createLimiter(parallel);
    const cycleOne = async (target: CycleTarget, i: number) => {
      if (i >= parallel) await sleepOrAbort(pause);
      const isReplaced = await replaceTarget(kube, target, timeout);
      const name = describeTarget(target);
      if (isReplaced) print(`Replaced ${name}`);
      else warn(`Not replaced in ${timeout / SECOND} s: ${name}. ${await explainFailure(kube, target)}`);
      return isReplaced;
    };
    const results = await Promise.all(targets.map((target, i) => limiter(() => cycleOne(target, i))));
    const failed = results.filter((isReplaced) => !isReplaced).length;
    if (failed === 0) return print(`Replaced all ${targets.length}.`);
    throw new UserError(
      `${failed} of ${targets.length} could not be replaced, and still serve requests. The executor keeps trying.`,
    );
  },
});

/** Returns the outdated workloads of these tenants. With `all`, it also returns those that look current. */
async function findTargets(state: TakeoverState, tenants: string[], all: boolean): Promise<CycleTarget[]> {
  const { kube, controlPlane } = state;
  const settings = await readExecutorSettings(kube, controlPlane);
  const targets = await forEachTenant(tenants, async (tenant) => {
    const workloads = await state.workloadsOf(tenant);
    const { pods, deployments } = all ? replaceableAmong(workloads) : outdatedAmong(workloads, settings);
    return [
      ...pods.map((pod) => podTarget(kube, tenant, pod)),
      ...deployments.map((deployment) => deploymentTarget(kube, tenant, deployment, settings)),
    ];
  });
  return targets.flat();
}

/** Asks the executor to replace the target, and returns whether it did so within the timeout. */
async function replaceTarget(kube: KubeClient, target: CycleTarget, timeoutMs: number): Promise<boolean> {
  const { kind, object } = target;
  const metadata = {
    uid: object.metadata.uid,
    annotations: { [Annotation.replace]: new Date().toISOString() },
  };
  const annotated = await kube.patch(kind, refOf(object), { metadata }).catch(ignoreStatus(404, 409));
  return !annotated || Boolean(await poll(() => target.isReplaced(), { timeoutMs, everyMs: SECOND / 4 }));
}

function podTarget(kube: KubeClient, tenant: string, object: Stored<Pod>): CycleTarget {
  const [fn, ...others] = withWorkers([object]).flatMap(functionsIn);
  return {
    tenant,
    kind: Pods,
    object,
    fn: others.length === 0 ? fn?.name : undefined,
    async isReplaced() {
      const pod = await kube.get(Pods, refOf(object));
      return pod?.metadata.uid !== object.metadata.uid || !isLive(pod) || stateOf(pod) === "draining";
    },
  };
}

function deploymentTarget(
  kube: KubeClient,
  tenant: string,
  object: Stored<Deployment>,
  settings: ExecutorSettings,
): CycleTarget {
  return {
    tenant,
    kind: Deployments,
    object,
    fn: functionOf(object)?.name,
    async isReplaced() {
      const deployment = await kube.get(Deployments, refOf(object));
      if (deployment?.metadata.uid !== object.metadata.uid || isDeleting(deployment)) return true;
      const isRequested = deployment.metadata.annotations?.[Annotation.replace] !== undefined;
      return !isRequested && !isOutdated(deployment, settings) && hasRolledOut(deployment);
    },
  };
}

function hasRolledOut({ metadata, spec, status = {} }: Stored<Deployment>): boolean {
  const { observedGeneration, replicas = 0, updatedReplicas = 0, availableReplicas = 0 } = status;
  return (
    observedGeneration === metadata.generation &&
    replicas === updatedReplicas &&
    availableReplicas >= (spec?.replicas ?? 1)
  );
}

function describeTarget({ kind, object, fn }: CycleTarget): string {
  return `${describeObject(kind.kind, object)}${fn ? ` of function ${fn}` : ""}`;
}

/** Returns why a target was not replaced: the Ready message of its Function or Environment, or where to look. */
async function explainFailure(
  kube: KubeClient,
  { tenant: namespace, object, fn: target }: CycleTarget,
): Promise<string> {
  const fn = target && parseQualifiedName(target).fn;
  const owners: [Kind<HasConditions>, string | undefined][] = [
    [Functions, fn],
    [Environments, environmentOf(object)?.name],
  ];
  for (const [kind, name] of owners) {
    const ready = findCondition(name ? await kube.get(kind, { namespace, name }) : undefined, "Ready");
    if (ready && ready.status !== "True") return `${kind.kind} ${name ?? ""}: ${ready.message}`;
  }
  return fn ? `See "clad fn describe -n ${namespace} --name ${fn}".` : "See the executor's log.";
}
