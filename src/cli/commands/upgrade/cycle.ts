import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import { environmentOf, functionsIn, functionOf, stateOf } from "../../../api/function-pods.ts";
import { Environments, Functions } from "../../../api/kinds.ts";
import { Annotation } from "../../../api/names.ts";
import { UserError } from "../../../base/errors.ts";
import { MINUTE, poll, SECOND, sleepOrAbort } from "../../../base/time.ts";
import { createLimiter } from "../../../base/limiter.ts";
import { ignoreStatus, type KubeClient } from "../../../kube/client.ts";
import { findCondition, type HasConditions } from "../../../kube/conditions.ts";
import { Deployments, Pods } from "../../../kube/kinds.ts";
import { isDeleting, keyOf, refOf, type Kind, type Stored } from "../../../kube/objects.ts";
import { isLive } from "../../../takeover/fission-workloads.ts";
import { adminAccess } from "./access.ts";
import { action, duration, integer, toggle } from "../../framework/flags.ts";
import {
  currentFetcher,
  isOutdated,
  outdatedAmong,
  replaceableAmong,
  type Fetcher,
} from "../../../takeover/outdated-workloads.ts";
import { forEachTenant, TakeoverState } from "../../../takeover/state.ts";
import { print, remark } from "../../output/terminal.ts";

interface Target {
  tenant: string;
  kind: Kind;
  object: Stored;
  /** Absent for a pod that many share. */
  fn: string | undefined;
  isReplaced(): Promise<boolean>;
}

export const cycle = action({
  names: ["cycle"],
  summary: "replace the pods that serve from an earlier template, new before old; with -n, one tenant's",
  flags: {
    parallel: integer("how many to replace at a time (default 1)"),
    pause: duration("how long to rest after each (default 0s)"),
    timeout: duration("how long to wait for each (default 5m)"),
    all: toggle("also those that look current, as after a change of runtimePodSpec"),
    "dry-run": toggle("only list them"),
  },
  async run({ parallel = 1, pause = 0, timeout = 5 * MINUTE, all, "dry-run": dryRun }, session) {
    if (parallel < 1) throw new UserError("Give --parallel 1 or more.");
    const { kube } = await session.connect();
    const targets = await TakeoverState.use(await adminAccess({ kube }), async (state) => {
      if (!dryRun) state.requireHandover();
      const fetcher = await currentFetcher(kube, state.controlPlane);
      const found = await forEachTenant(state.chosen(session.options.namespace), async (tenant) => {
        const workloads = await state.workloadsOf(tenant);
        const { pods, deployments } = all ? replaceableAmong(workloads) : outdatedAmong(workloads, fetcher);
        return [
          ...pods.map((pod) => podTarget(kube, tenant, pod)),
          ...deployments.map((deployment) => deploymentTarget(kube, tenant, deployment, fetcher)),
        ];
      });
      return found.flat();
    });
    if (targets.length === 0) return print("Nothing serves from an earlier template.");
    if (dryRun) return print(targets.map((target) => `Would replace ${nameOf(target)}`).join("\n"));

    const limiter = createLimiter(parallel);
    const cycleOne = async (target: Target, i: number) => {
      if (i >= parallel) await sleepOrAbort(pause);
      const isReplaced = await replace(kube, target, timeout);
      if (isReplaced) print(`Replaced ${nameOf(target)}`);
      else
        remark(`Not replaced in ${timeout / SECOND} s: ${nameOf(target)}. ${await troubleOf(kube, target)}`);
      return isReplaced;
    };
    const outcomes = await Promise.all(targets.map((target, i) => limiter(() => cycleOne(target, i))));
    const left = outcomes.filter((isReplaced) => !isReplaced).length;
    if (left === 0) return print(`Replaced all ${targets.length}.`);
    throw new UserError(
      `${left} of ${targets.length} could not be replaced, and go on serving. The executor keeps trying.`,
    );
  },
});

async function replace(kube: KubeClient, target: Target, timeoutMs: number): Promise<boolean> {
  const { kind, object } = target;
  const metadata = {
    uid: object.metadata.uid,
    annotations: { [Annotation.replace]: new Date().toISOString() },
  };
  const marked = await kube.patch(kind, refOf(object), { metadata }).catch(ignoreStatus(404, 409));
  return !marked || Boolean(await poll(() => target.isReplaced(), { timeoutMs, everyMs: SECOND / 4 }));
}

function podTarget(kube: KubeClient, tenant: string, object: Stored<Pod>): Target {
  const [fn, ...others] = functionsIn(object);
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
  fetcher: Fetcher,
): Target {
  return {
    tenant,
    kind: Deployments,
    object,
    fn: functionOf(object)?.name,
    async isReplaced() {
      const deployment = await kube.get(Deployments, refOf(object));
      if (deployment?.metadata.uid !== object.metadata.uid || isDeleting(deployment)) return true;
      const isAsked = deployment.metadata.annotations?.[Annotation.replace] !== undefined;
      return !isAsked && !isOutdated(deployment, fetcher) && hasRolledOut(deployment);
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

function nameOf({ kind, object, fn }: Target): string {
  return `${kind.kind} ${keyOf(refOf(object))}${fn ? ` of function ${fn}` : ""}`;
}

/** What its Function or Environment says is wrong. */
async function troubleOf(kube: KubeClient, { tenant: namespace, object, fn }: Target): Promise<string> {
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
