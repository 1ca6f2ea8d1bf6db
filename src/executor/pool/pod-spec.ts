import type {
  Container,
  PodSpec,
  ResourceRequirements,
  SecurityContext,
  Volume,
} from "kubernetes-types/core/v1.js";
import type { Environment } from "../../api/kinds.ts";
import {
  accountName,
  AUTH_SECRET,
  FETCHER_CONTAINER,
  IMAGE_USER,
  Path,
  Port,
  PrivateVolume,
  TENANT_VARIABLE,
} from "../../api/names.ts";
import { DRAIN_PATH } from "../../api/protocol.ts";
import { AUTH_VARIABLE } from "../../auth/keyring.ts";
import { SERVICE_ACCOUNT_DIR } from "../../kube/cluster.ts";
import { refOf } from "../../kube/objects.ts";
import { mergeContainer, mergePod } from "./merge.ts";

export interface PoolSettings {
  controlPlane: string;
  authEnabled: boolean;
  fetcherImage: string;
  fetcherPullPolicy: string;
  fetcherResources: ResourceRequirements;
  runtimePullPolicy: string;
}

/** What the `restricted` Pod Security level asks of a container. */
const RESTRICTED: SecurityContext = {
  runAsNonRoot: true,
  allowPrivilegeEscalation: false,
  capabilities: { drop: ["ALL"] },
  seccompProfile: { type: "RuntimeDefault" },
};

const SHARED_MOUNTS = [
  { name: "userfunc", mountPath: Path.code },
  { name: "secrets", mountPath: Path.secrets },
  { name: "configmaps", mountPath: Path.configMaps },
];

const TOKEN_VOLUME: Volume = {
  name: PrivateVolume.token,
  projected: {
    sources: [
      { serviceAccountToken: { path: "token", expirationSeconds: 3600 } },
      { configMap: { name: "kube-root-ca.crt", items: [{ key: "ca.crt", path: "ca.crt" }] } },
      { downwardAPI: { items: [{ path: "namespace", fieldRef: { fieldPath: "metadata.namespace" } }] } },
    ],
  },
};

export function runtimeContainerName(env: Environment): string {
  const name = declaredName(env);
  return name === FETCHER_CONTAINER ? "runtime" : name;
}

/** `restricted` makes the runtime run as a user other than root, which its image must allow. */
export function poolPodSpec(
  env: Environment,
  settings: PoolSettings,
  { restricted, isAway }: { restricted: boolean; isAway: boolean },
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
  // The fetcher holds the tenant's keys, so an Environment may size it but not change what it runs.
  const fetcher = mergeContainer(fetcherContainer(settings, isAway ? refOf(env).namespace : undefined), {
    resources: forFetcher?.resources,
    // A pod that runs as root for its runtime's sake must not take the fetcher along.
    securityContext:
      runtime.podspec?.securityContext?.runAsUser === 0 ? { runAsUser: IMAGE_USER } : undefined,
  });

  const base: PodSpec = {
    serviceAccountName: accountName("fetcher"),
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: terminationGracePeriod || undefined,
    imagePullSecrets: imagepullsecret ? [{ name: imagepullsecret }] : undefined,
    containers: [
      main,
      fetcher,
      ...given.filter((container) => container !== forRuntime && container !== forFetcher),
    ],
    volumes: [
      ...SHARED_MOUNTS.map(({ name }) => ({ name, emptyDir: {} })),
      TOKEN_VOLUME,
      // Not optional: without its keys a pod must not start.
      ...(settings.authEnabled ? [{ name: PrivateVolume.keys, secret: { secretName: AUTH_SECRET } }] : []),
    ],
  };
  return mergePod(base, runtime.podspec);
}

function declaredName(env: Environment): string {
  const { container, podspec } = env.spec.runtime;
  return (podspec && container?.name) || refOf(env).name;
}

function runtimeContainer(env: Environment, settings: PoolSettings, restricted: boolean): Container {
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
  };
}

function fetcherContainer(settings: PoolSettings, tenant: string | undefined): Container {
  return {
    name: FETCHER_CONTAINER,
    image: settings.fetcherImage,
    imagePullPolicy: settings.fetcherPullPolicy,
    command: ["clad-fetcher"],
    env: [
      { name: "FISSION_NAMESPACE", value: settings.controlPlane },
      { name: AUTH_VARIABLE, value: String(settings.authEnabled) },
      ...(tenant ? [{ name: TENANT_VARIABLE, value: tenant }] : []),
    ],
    ports: [{ name: "http-fetcher", containerPort: Port.fetcher }],
    resources: settings.fetcherResources,
    volumeMounts: [
      ...SHARED_MOUNTS,
      { name: PrivateVolume.token, mountPath: SERVICE_ACCOUNT_DIR, readOnly: true },
      ...(settings.authEnabled ? [{ name: PrivateVolume.keys, mountPath: Path.keys, readOnly: true }] : []),
    ],
    // Only at start: afterwards a slow fetcher must not take a serving pod out of service.
    startupProbe: {
      httpGet: { path: "/readiness-healthz", port: Port.fetcher },
      periodSeconds: 1,
      failureThreshold: 600,
    },
    securityContext: { ...RESTRICTED, readOnlyRootFilesystem: true },
  };
}
