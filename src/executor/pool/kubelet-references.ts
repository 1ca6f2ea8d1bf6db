/** Finds the Secrets and ConfigMaps that the kubelet needs in order to start a pod. */

import type { Container, PodSpec, Volume } from "kubernetes-types/core/v1.js";
import type { Environment } from "../../api/kinds.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import type { DependencyCaches } from "../function/types.ts";

/** An object that the kubelet reads for a pod. The kubelet looks for it in the pod's own namespace. */
export interface KubeletReference {
  kind: "Secret" | "ConfigMap";
  name: string;
  optional?: boolean;
}

type Named = { name?: string; optional?: boolean } | undefined;

/** Returns the references of an Environment's pods that are not marked optional. */
export function kubeletReferences({ spec: { runtime, imagepullsecret } }: Environment): KubeletReference[] {
  const pod = runtime.podspec ?? {};
  return [
    ...(runtime.container ? inContainer(runtime.container) : []),
    ...mountedReferences(pod),
    ...[{ name: imagepullsecret }, ...(pod.imagePullSecrets ?? [])].flatMap((secret) =>
      referenceTo(secret, undefined),
    ),
  ].filter(({ optional }) => !optional);
}

/** Returns the required references that containers can read, as variables or as files. */
export function mountedReferences(pod: Partial<PodSpec>): KubeletReference[] {
  return podReferences(pod).filter(({ optional }) => !optional);
}

/** Returns all references that containers can read, including the optional ones. */
export function podReferences(pod: Partial<PodSpec>): KubeletReference[] {
  const containers = [pod.containers ?? [], pod.initContainers ?? []].flat();
  return [...containers.flatMap(inContainer), ...(pod.volumes ?? []).flatMap(inVolume)];
}

/**
 * Returns a condition if a reference is missing from the workload namespace, where the user would not think
 * to look.
 */
export function missingReference(
  references: KubeletReference[],
  namespace: string,
  { secrets, configMaps }: Pick<DependencyCaches, "secrets" | "configMaps">,
): ConditionState | undefined {
  const missing = references.find(({ kind, name, optional }) => {
    const cache = kind === "Secret" ? secrets : configMaps;
    return !optional && cache.isSynced(namespace) && !cache.get({ namespace, name });
  });
  if (!missing) return undefined;
  return stalled(
    `${missing.kind}NotFound`,
    `The pods run in ${namespace}, and the kubelet finds no ${missing.kind} "${missing.name}" there. Create it in ${namespace}.`,
  );
}

function inContainer({ env = [], envFrom = [] }: Container): KubeletReference[] {
  return [
    ...env.flatMap(({ valueFrom }) => referenceTo(valueFrom?.secretKeyRef, valueFrom?.configMapKeyRef)),
    ...envFrom.flatMap(({ secretRef, configMapRef }) => referenceTo(secretRef, configMapRef)),
  ];
}

function inVolume({ secret, configMap, projected }: Volume): KubeletReference[] {
  return [
    ...referenceTo(secret && { ...secret, name: secret.secretName }, configMap),
    ...(projected?.sources ?? []).flatMap((source) => referenceTo(source.secret, source.configMap)),
  ];
}

function referenceTo(secret: Named, configMap: Named): KubeletReference[] {
  const { name, optional } = secret ?? configMap ?? {};
  return name ? [{ kind: secret ? "Secret" : "ConfigMap", name, optional }] : [];
}
