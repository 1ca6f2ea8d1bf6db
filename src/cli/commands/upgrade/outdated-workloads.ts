/**
 * Finds function pods and Deployments whose pod template is Fission's, or an earlier one of Cladding's. An
 * upgrade never replaces them by itself.
 */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Container, Pod } from "kubernetes-types/core/v1.js";
import { environmentOf, executorOf, isDeploymentBacked, stateOf } from "../../../api/function-pods.ts";
import { AUTH_VARIABLE, FETCHER_CONTAINER, Label } from "../../../api/names.ts";
import { isFissionDeployment, isFissionPod } from "../../../api/fission-compat.ts";
import { PYTHON_IMAGE_VARIABLE } from "../../../api/pods/built-in-runtime.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { Deployments } from "../../../kube/kinds.ts";
import { isDeleting, namespaceOf, type Stored } from "../../../kube/objects.ts";
import { isLive, podKindOf, type Workloads } from "../../../takeover/fission-workloads.ts";

const REVISION = "deployment.kubernetes.io/revision";
const TEMPLATE_HASH = "pod-template-hash";

/** The settings with which the executor creates pods now. */
export interface ExecutorSettings {
  image: string | undefined;
  pythonImage?: string;
  hasKeys: boolean;
}

/**
 * The workloads that the executor replaces on request. Unspecialized pool pods and builders are updated
 * without one.
 */
interface ReplaceableWorkloads {
  pods: Stored<Pod>[];
  deployments: Stored<Deployment>[];
}

export async function readExecutorSettings(kube: KubeClient, namespace: string): Promise<ExecutorSettings> {
  const executor = await kube.get(Deployments, { namespace, name: "executor" });
  const container = executor?.spec?.template.spec?.containers.find(({ name }) => name === "executor");
  return {
    image: settingOf(container, "FETCHER_IMAGE"),
    pythonImage: settingOf(container, PYTHON_IMAGE_VARIABLE),
    hasKeys: hasKeys(container),
  };
}

export function replaceableAmong({ pods, deployments }: Workloads): ReplaceableWorkloads {
  return {
    pods: pods.filter((pod) => isLive(pod) && podKindOf(pod) === "serving" && stateOf(pod) !== "draining"),
    deployments: deployments.filter(
      (deployment) => isDeploymentBacked(deployment) && !isDeleting(deployment),
    ),
  };
}

export function outdatedAmong(workloads: Workloads, settings: ExecutorSettings): ReplaceableWorkloads {
  const { pods, deployments } = replaceableAmong(workloads);
  return {
    pods: pods.filter((pod) => isFissionPod(pod) || isOlderThanPool(pod, workloads)),
    deployments: deployments.filter((deployment) => isOutdated(deployment, settings)),
  };
}

export function isOutdated(
  deployment: Deployment,
  { image, pythonImage, hasKeys: shouldHaveKeys }: ExecutorSettings,
): boolean {
  if (isFissionDeployment(deployment)) return true;
  // A `container` function has no fetcher, whatever its own containers are called.
  if (executorOf(deployment) !== "newdeploy") return false;
  const containers = deployment.spec?.template.spec?.containers ?? [];
  // The other built-in runtimes have the fetcher's image.
  const usedPython = settingOf(containers[0], PYTHON_IMAGE_VARIABLE);
  if (usedPython && pythonImage && usedPython !== pythonImage) return true;
  const fetcher = containers.find(({ name }) => name === FETCHER_CONTAINER);
  return (image !== undefined && fetcher?.image !== image) || hasKeys(fetcher) !== shouldHaveKeys;
}

/**
 * Returns whether the pod's template is older than its pool's. It compares template hashes, because an
 * admission webhook may have changed any field of the pod.
 */
function isOlderThanPool(pod: Stored<Pod>, { deployments, replicaSets }: Workloads): boolean {
  const pool = deployments.find(
    (each) =>
      each.metadata.labels?.[Label.executorType] === "poolmgr" &&
      !isFissionDeployment(each) &&
      namespaceOf(each) === namespaceOf(pod) &&
      environmentOf(each)?.name === environmentOf(pod)?.name,
  );
  const current = replicaSets.find(
    ({ metadata }) =>
      pool &&
      metadata.ownerReferences?.[0]?.uid === pool.metadata.uid &&
      metadata.annotations?.[REVISION] === pool.metadata.annotations?.[REVISION],
  );
  return (
    current !== undefined && current.metadata.labels?.[TEMPLATE_HASH] !== pod.metadata.labels?.[TEMPLATE_HASH]
  );
}

function settingOf(container: Container | undefined, variable: string): string | undefined {
  return container?.env?.find(({ name }) => name === variable)?.value;
}

function hasKeys(container: Container | undefined): boolean {
  return settingOf(container, AUTH_VARIABLE) !== "false";
}
