/** The container spec of the fetcher, the sidecar of function pods and builder pods. */

import type {
  Container,
  PodSpec,
  ResourceRequirements,
  SecurityContext,
  Volume,
  VolumeMount,
} from "kubernetes-types/core/v1.js";
import { SERVICE_ACCOUNT_DIR } from "../../kube/rest-config.ts";
import {
  AUTH_SECRET,
  AUTH_VARIABLE,
  FETCHER_CONTAINER,
  IMAGE_USER,
  Path,
  Port,
  PrivateVolume,
  TENANT_VARIABLE,
} from "../names.ts";
import { mergeContainer } from "./merge.ts";

export interface PodSettings {
  controlPlane: string;
  authEnabled: boolean;
  /** Cladding's image. The built-in Node.js and binary runtimes run it too. */
  fetcherImage: string;
  /** The image of the built-in Python runtime. */
  pythonImage: string;
  fetcherPullPolicy: string;
  fetcherResources: ResourceRequirements;
  runtimePullPolicy: string;
  /** A comma-separated list of registries that fetchers may reach without TLS. */
  insecureRegistries?: string;
  /** The operator's patch for every pod. An Environment's own changes are applied after it. */
  podSpecPatch?: Partial<PodSpec>;
}

export interface FetcherOptions {
  /** The volumes that the fetcher shares with the main container. */
  mounts: VolumeMount[];
  /** The tenant, if the pod runs in another namespace. */
  tenant: string | undefined;
  /** The Environment's pod spec. `given` is the container in it that is named `fetcher`. */
  podspec: Partial<PodSpec> | undefined;
  given: Container | undefined;
}

/** What the `restricted` Pod Security level asks of a container. */
export const RESTRICTED: SecurityContext = {
  runAsNonRoot: true,
  allowPrivilegeEscalation: false,
  capabilities: { drop: ["ALL"] },
  seccompProfile: { type: "RuntimeDefault" },
};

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

/**
 * Returns the fetcher's container. It holds the tenant's keys, so an Environment can set only its resources.
 */
export function fetcherContainer(
  settings: PodSettings,
  { mounts, tenant, podspec, given }: FetcherOptions,
): Container {
  return mergeContainer(plainFetcher(settings, mounts, tenant), {
    resources: given?.resources,
    // If the pod runs as root for the main container, the fetcher still must not.
    securityContext: podspec?.securityContext?.runAsUser === 0 ? { runAsUser: IMAGE_USER } : undefined,
  });
}

export function fetcherVolumes({ authEnabled }: PodSettings): Volume[] {
  // The keys volume is not optional, because a pod must not start without its keys.
  return [
    TOKEN_VOLUME,
    ...(authEnabled ? [{ name: PrivateVolume.keys, secret: { secretName: AUTH_SECRET } }] : []),
  ];
}

function plainFetcher(settings: PodSettings, mounts: VolumeMount[], tenant: string | undefined): Container {
  return {
    name: FETCHER_CONTAINER,
    image: settings.fetcherImage,
    imagePullPolicy: settings.fetcherPullPolicy,
    command: ["clad-fetcher"],
    env: [
      { name: "FISSION_NAMESPACE", value: settings.controlPlane },
      { name: AUTH_VARIABLE, value: String(settings.authEnabled) },
      ...(tenant ? [{ name: TENANT_VARIABLE, value: tenant }] : []),
      ...(settings.insecureRegistries
        ? [{ name: "FETCHER_ALLOW_INSECURE_REGISTRIES", value: settings.insecureRegistries }]
        : []),
    ],
    ports: [{ name: "http-fetcher", containerPort: Port.fetcher }],
    resources: settings.fetcherResources,
    volumeMounts: [
      ...mounts,
      { name: PrivateVolume.token, mountPath: SERVICE_ACCOUNT_DIR, readOnly: true },
      ...(settings.authEnabled ? [{ name: PrivateVolume.keys, mountPath: Path.keys, readOnly: true }] : []),
    ],
    // There is no readiness probe, because a slow fetcher must not take a serving pod out of service.
    startupProbe: {
      httpGet: { path: "/readiness-healthz", port: Port.fetcher },
      periodSeconds: 1,
      failureThreshold: 600,
    },
    securityContext: { ...RESTRICTED, readOnlyRootFilesystem: true },
  };
}
