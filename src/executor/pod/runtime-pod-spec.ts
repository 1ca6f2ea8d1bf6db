/**
 * Builds the spec of a pod that runs an Environment's runtime and a fetcher. Pools and `newdeploy` functions
 * use it.
 */

import type { Container, PodSpec, TopologySpreadConstraint } from "kubernetes-types/core/v1.js";
import type { Environment } from "../../api/kinds.ts";
import { accountName, FETCHER_CONTAINER, Label, Path, Port } from "../../api/names.ts";
import { builtInContainer } from "../../api/pods/built-in-runtime.ts";
import { fetcherContainer, fetcherVolumes, RESTRICTED, type PodSettings } from "../../api/pods/fetcher.ts";
import { mergeContainer, mergePod, patchPod } from "../../api/pods/merge.ts";
import { DRAIN_PATH } from "../../api/protocol.ts";
import { refOf } from "../../kube/objects.ts";
import { WORKERS_VARIABLE } from "../../api/worker-protocol.ts";

export const SHARED_MOUNTS = [
  { name: "userfunc", mountPath: Path.code },
  { name: "secrets", mountPath: Path.secrets },
  { name: "configmaps", mountPath: Path.configMaps },
];

export function runtimeContainerName(env: Environment): string {
  const name = declaredName(env);
  return name === FETCHER_CONTAINER ? "runtime" : name;
}

export interface PodPlacement {
  /** Makes the main container run as a user other than root, which its image must allow. */
  restricted: boolean;
  /** The pod runs outside the tenant namespace. */
  inWorkloadNamespace: boolean;
  /** The runtime container runs the supervisor. */
  hasWorkers?: boolean;
}

/** Returns the pod spec. The runtime is the first container, and the fetcher is the second. */
export function runtimePodSpec(
  env: Environment,
  settings: PodSettings,
  { restricted, inWorkloadNamespace, hasWorkers }: PodPlacement,
): PodSpec {
  const { runtime, imagepullsecret, terminationGracePeriod } = env.spec;
  const given = runtime.podspec?.containers ?? [];
  const forRuntime = given.find(({ name }) => name === declaredName(env));
  const forFetcher = given.find(
    (container) => container !== forRuntime && container.name === FETCHER_CONTAINER,
  );

  const main = [runtime.container, forRuntime].reduce(
    mergeContainer,
    runtimeContainer(env, settings, restricted),
  );
  const fetcher = fetcherContainer(settings, {
    mounts: SHARED_MOUNTS,
    tenant: inWorkloadNamespace ? refOf(env).namespace : undefined,
    podspec: runtime.podspec,
    given: forFetcher,
  });

  const base: PodSpec = {
    serviceAccountName: accountName("fetcher"),
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: terminationGracePeriod || undefined,
    imagePullSecrets: imagepullsecret ? [{ name: imagepullsecret }] : undefined,
    topologySpreadConstraints:
      hasWorkers && !runtime.podspec?.topologySpreadConstraints ? [spreadOverNodes(env)] : undefined,
    containers: [
      // The kubelet needs a second more to report a pod that has a probe, and a call to a sleeping pool would wait for that.
      ...(hasWorkers ? [main, { ...fetcher, startupProbe: undefined }].map(withWorkers) : [main, fetcher]),
      ...given.filter((container) => container !== forRuntime && container !== forFetcher),
    ],
    volumes: [...SHARED_MOUNTS.map(({ name }) => ({ name, emptyDir: {} })), ...fetcherVolumes(settings)],
  };
  return mergePod(patchPod(base, settings.podSpecPatch), runtime.podspec);
}

function withWorkers(container: Container): Container {
  return { ...container, env: [...(container.env ?? []), { name: WORKERS_VARIABLE, value: "true" }] };
}

/** The scheduler's default counts only the pods that are still in their pool. */
function spreadOverNodes(env: Environment): TopologySpreadConstraint {
  const labelSelector = { matchLabels: { [Label.environmentName]: refOf(env).name } };
  return {
    labelSelector,
    topologyKey: "kubernetes.io/hostname",
    maxSkew: 1,
    whenUnsatisfiable: "ScheduleAnyway",
  };
}

function declaredName(env: Environment): string {
  const { container, podspec } = env.spec.runtime;
  return (podspec && container?.name) || refOf(env).name;
}

function runtimeContainer(env: Environment, settings: PodSettings, restricted: boolean): Container {
  const { runtime, resources } = env.spec;
  const inPodSpec = runtime.podspec?.containers?.find(({ name }) => name === declaredName(env));
  const hasOwnHook = runtime.container?.lifecycle?.preStop ?? inPodSpec?.lifecycle?.preStop;
  return {
    name: runtimeContainerName(env),
    image: runtime.image,
    imagePullPolicy: settings.runtimePullPolicy,
    ports: [{ name: "http-env", containerPort: Port.runtime }],
    resources,
    volumeMounts: SHARED_MOUNTS,
    securityContext: restricted ? RESTRICTED : undefined,
    lifecycle: hasOwnHook ? undefined : { preStop: { httpGet: { path: DRAIN_PATH, port: Port.fetcher } } },
    ...builtInContainer(env, "runtime", settings),
  };
}
