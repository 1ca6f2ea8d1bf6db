/** Decides which builder pod can run a build, and which builder Deployments and pods to delete. It does no I/O. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Pod } from "kubernetes-types/core/v1.js";
import { isFissionDeployment, isFissionPod } from "../api/fission-compat.ts";
import { isReady } from "../api/function-pods.ts";
import type { Environment } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import { podFailureOf, replicaFailureOf } from "../api/pods/status.ts";
import { progressing, stalled, type ConditionState } from "../kube/conditions.ts";
import type { Ref, Stored } from "../kube/objects.ts";
import { hasBuilderKey } from "./builder-keys.ts";
import { builderRevision, hasBuilder, hasOnDemandBuilder } from "./builder-pod.ts";
import { isCurrentFissionBuilder } from "./fission/takeover.ts";

/** A snapshot of one Environment's builder. Take a new snapshot after each `await`, because a build may have started. */
export interface BuilderState {
  env: Stored<Environment>;
  /** The namespace in which the tenant's builders run. */
  namespace: string;
  /** Cladding's builder Deployment in that namespace. */
  deployment?: Stored<Deployment>;
  /** The builder pods in that namespace, Fission's included. Terminating pods are left out. */
  pods: Stored<Pod>[];
  /** The pods on which a build is running. */
  busyPods: Pod[];
  /** The UIDs of the pods that must be replaced as soon as no build is running. */
  retired: ReadonlySet<string>;
  /** The tenant's current builder key. It is absent if internal authentication is off. */
  key?: Buffer;
  hasMigrationWindow: boolean;
  /** Why the Deployment could not be applied. */
  rejection?: string;
}

/** Whether an Environment's builder should run. `unknown` means that it must be neither created nor deleted. */
export type BuilderDemand = "needed" | "unneeded" | "unknown";

/** `packages` says whether a cached Package of the Environment has a source, and whether that cache is complete. */
export function builderDemand(
  env: Environment,
  packages: { hasSource: boolean; isSynced: boolean },
): BuilderDemand {
  if (!hasBuilder(env)) return "unneeded";
  if (!hasOnDemandBuilder(env) || packages.hasSource) return "needed";
  return packages.isSynced ? "unneeded" : "unknown";
}

export type PodSelection =
  | { isReady: true; pod: Stored<Pod>; env: Stored<Environment> }
  | { isReady: false; condition: ConditionState };

/** Returns a pod that can run a build now, or the reason why there is none. `state` is absent if the Environment is. */
export function selectPod({ namespace, name }: Ref, state: BuilderState | undefined): PodSelection {
  const flags = `-n ${namespace} --name ${name}`;
  if (!state)
    return unusable(
      "EnvironmentNotFound",
      `Environment "${name}" does not exist. Run "clad env create ${flags} --runtime node" (or python or binary), or create it with --image and --builder.`,
    );
  if (!hasBuilder(state.env))
    return unusable(
      "NoBuilder",
      `Environment "${name}" needs version 2 or 3 and a builder. Run "clad env update ${flags} --runtime node" (or python or binary), or give it --builder IMAGE.`,
    );

  const pods = currentPods(state);
  const pod = [...pods, ...state.pods.filter((each) => isUsableFissionBuilder(each, state))].find(isReady);
  if (pod) return { isReady: true, pod, env: state.env };

  const failures = pods.flatMap((each) => podFailureOf(each) ?? []);
  const cause =
    pods.length === 0
      ? (state.rejection ?? replicaFailureOf(state.deployment))
      : failures.find(({ status }) => status === "False")?.message;
  if (!cause) return waitingForBuilder(name, failures[0]?.message);
  const message = `The builder of Environment "${name}" cannot run in ${state.namespace}. ${cause}`;
  return unusable("BuilderNotReady", message);
}

export function waitingForBuilder(environment: string, detail = ""): PodSelection {
  const message = `Waiting for the builder of Environment "${environment}". ${detail}`.trim();
  return { isReady: false, condition: progressing("BuildPending", message) };
}

function unusable(reason: string, message: string): PodSelection {
  return { isReady: false, condition: stalled(reason, message) };
}

/**
 * Returns whether a builder Deployment must be kept. Besides the desired Deployment, that is any Deployment that may be
 * running a build, and Fission's Deployment until Cladding's builder is ready.
 */
export function isDeploymentNeeded(deployment: Stored<Deployment>, state: BuilderState): boolean {
  return (
    deployment === state.deployment ||
    state.busyPods.some((pod) => isFissionPod(pod) === isFissionDeployment(deployment)) ||
    (isUsableFissionBuilder(deployment, state) && !currentPods(state).some(isReady))
  );
}

/** Returns the retired pods, but only when no build of the Environment is running. */
export function podsToReplace({ pods, retired, busyPods }: BuilderState): Stored<Pod>[] {
  return busyPods.length > 0 ? [] : pods.filter(({ metadata }) => retired.has(metadata.uid));
}

/** Returns the pods that match the Environment and the current key. Others get no new builds, so they can be replaced. */
function currentPods(state: BuilderState): Stored<Pod>[] {
  const toReplace = podsToReplace(state);
  return state.pods.filter(
    (pod) =>
      pod.metadata.annotations?.[Annotation.environmentRevision] === builderRevision(state.env) &&
      hasBuilderKey(pod, state.key) &&
      !toReplace.includes(pod),
  );
}

function isUsableFissionBuilder(builder: Stored, state: BuilderState): boolean {
  const { env, hasMigrationWindow, retired } = state;
  return hasMigrationWindow && isCurrentFissionBuilder(builder, env) && !retired.has(builder.metadata.uid);
}
