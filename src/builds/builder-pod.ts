/** Builds the builder Deployment of an Environment. Any change to the pod template restarts every builder. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { Container, PodSpec } from "kubernetes-types/core/v1.js";
import { KeyAnnotation } from "../api/key-rotation.ts";
import { Environments, type Environment, type Package } from "../api/kinds.ts";
import {
  accountName,
  Annotation,
  AUTH_SECRET,
  BUILDER_VARIABLE,
  FETCHER_CONTAINER,
  Label,
  Path,
  Port,
} from "../api/names.ts";
import { builtInContainer } from "../api/pods/built-in-runtime.ts";
import { withoutReservedKeys, workloadDeployment } from "../api/pods/deployment.ts";
import { disposableVolumes } from "../api/pods/eviction.ts";
import { fetcherContainer, fetcherVolumes, RESTRICTED, type PodSettings } from "../api/pods/fetcher.ts";
import { mergeContainer, mergePod, patchPod } from "../api/pods/merge.ts";
import { needsRestriction } from "../api/pods/status.ts";
import { RUNTIME_VARIABLE } from "../api/runtimes.ts";
import { keyIdOf } from "../auth/key-id.ts";
import { builderEntry } from "../auth/keyring.ts";
import { TENANT_KEY_ENTRIES } from "../auth/derive.ts";
import { hashObject } from "../base/data.ts";
import type { Manifest } from "../kube/kinds.ts";
import { namespaceOf, type Ref, type Stored } from "../kube/objects.ts";

/**
 * Fission's label for a builder's Environment. Pool pods have a different label, so `env pods` does not list
 * builders.
 */
export const ENVIRONMENT_LABEL = "envName";

/**
 * The termination grace period. A builder is never replaced during a build, so a longer period would only
 * keep a suspended tenant's pod running.
 */
const GRACE_SECONDS = { default: 5, max: 15 };

export const BUILDER_CONTAINER = "builder";
const MOUNTS = [{ name: "userfunc", mountPath: Path.packages }];
const FETCHER_MOUNTS = [...MOUNTS, { name: "cladding-outbox", mountPath: Path.outbox }];
const VOLUMES = FETCHER_MOUNTS.map(({ name }) => name);

export function hasBuilder({ spec }: Environment): boolean {
  return spec.version >= 2 && Boolean(spec.builder?.image || spec.runtime.name);
}

/** Returns whether the builder runs only while a Package of the Environment has a source. */
export function hasOnDemandBuilder(env: Environment): boolean {
  return hasBuilder(env) && !env.spec.builder?.image;
}

export function environmentRefOf(pkg: Stored<Package>): Ref {
  return { namespace: namespaceOf(pkg), name: pkg.spec.environment.name ?? "" };
}

export function builderRef({ namespace, name }: Ref): Ref {
  return { namespace, name: `builder-${name}` };
}

/**
 * Returns a hash of the Environment's builder settings. A build runs only on a pod that has this revision.
 */
export function builderRevision({ spec: { builder, runtime, imagepullsecret } }: Environment): string {
  const builtIn = runtime.name && [runtime.name, runtime.image];
  return hashObject({ ...builder, command: undefined, imagepullsecret, builtIn });
}

/**
 * Returns the Deployment to apply. `key` is the current key with which requests to the tenant's builders are
 * signed.
 */
export function desiredBuilder(
  env: Stored<Environment>,
  namespace: string,
  current: Deployment | undefined,
  settings: PodSettings,
  key?: Buffer,
): Manifest<Deployment> {
  const { name } = env.metadata;
  const restricted = needsRestriction(current);
  const matchLabels = { [Label.executorType]: "builder", [ENVIRONMENT_LABEL]: name };
  const labels = { ...matchLabels, envNamespace: namespace, owner: "buildermgr" };
  const pod = podSpec(env, settings, { namespace, restricted, key });
  const annotations = {
    // Eviction is safe, because a build whose pod is evicted is tried again.
    ...disposableVolumes(pod, VOLUMES),
    ...withoutReservedKeys(env.metadata.annotations),
    [Annotation.environmentRevision]: builderRevision(env),
    ...(key && { [KeyAnnotation.builderKey]: keyIdOf(key) }),
  };
  const spec: Deployment["spec"] = {
    replicas: 1,
    revisionHistoryLimit: 0,
    selector: { matchLabels },
    template: { metadata: { labels, annotations }, spec: pod },
  };
  const ref = builderRef({ namespace, name });
  return workloadDeployment({ ref, labels, spec, restricted, owner: [Environments, env] });
}

function podSpec(
  env: Environment,
  settings: PodSettings,
  { namespace, restricted, key }: { namespace: string; restricted: boolean; key?: Buffer },
): PodSpec {
  const { builder: { image, container, podspec } = {}, imagepullsecret } = env.spec;
  const userContainers = podspec?.containers ?? [];
  const [forBuilder, forFetcher] = [container?.name || BUILDER_CONTAINER, FETCHER_CONTAINER].map((name) =>
    userContainers.find((each) => each.name === name),
  );
  const secretKeyRef = { name: AUTH_SECRET, key: key ? builderEntry(key) : TENANT_KEY_ENTRIES.builder };
  const builtIn = builtInContainer(env, "builder", settings);
  // An image of the user's own gets the runtime's name too, because it may extend Cladding's builder.
  const runtimeVariables = builtIn?.env.filter(({ name }) => !image || name === RUNTIME_VARIABLE) ?? [];
  const keyVariables = settings.authEnabled
    ? [{ name: "FISSION_BUILDER_KEY", valueFrom: { secretKeyRef } }]
    : [];
  const builder: Container = {
    name: BUILDER_CONTAINER,
    image,
    imagePullPolicy: settings.runtimePullPolicy,
    command: ["/builder", Path.packages],
    ports: [{ name: "http-builder", containerPort: Port.builder }],
    volumeMounts: MOUNTS,
    securityContext: restricted ? RESTRICTED : undefined,
    ...(!image && builtIn),
    env: [...keyVariables, ...runtimeVariables],
  };
  const fetcher = fetcherContainer(settings, {
    mounts: FETCHER_MOUNTS,
    tenant: namespace === namespaceOf(env) ? undefined : namespaceOf(env),
    podspec,
    given: forFetcher,
  });

  const base: PodSpec = {
    serviceAccountName: accountName("builder"),
    automountServiceAccountToken: false,
    terminationGracePeriodSeconds: GRACE_SECONDS.default,
    imagePullSecrets: imagepullsecret ? [{ name: imagepullsecret }] : undefined,
    containers: [
      [container, forBuilder].reduce(mergeContainer, builder),
      mergeContainer(fetcher, { env: [{ name: BUILDER_VARIABLE, value: "true" }] }),
      ...userContainers.filter((each) => each !== forBuilder && each !== forFetcher),
    ],
    volumes: [...VOLUMES.map((name) => ({ name, emptyDir: {} })), ...fetcherVolumes(settings)],
  };
  return withShortGrace(mergePod(patchPod(base, settings.podSpecPatch), podspec));
}

/**
 * Caps the grace period. It also caps each `preStop` sleep, because Kubernetes rejects one that is longer
 * than the period.
 */
function withShortGrace(pod: PodSpec): PodSpec {
  const { max } = GRACE_SECONDS;
  if ((pod.terminationGracePeriodSeconds ?? 0) <= max) return pod;
  const shorten = (container: Container): Container =>
    (container.lifecycle?.preStop?.sleep?.seconds ?? 0) > max
      ? { ...container, lifecycle: { ...container.lifecycle, preStop: { sleep: { seconds: max } } } }
      : container;
  return {
    ...pod,
    terminationGracePeriodSeconds: max,
    containers: pod.containers.map(shorten),
    initContainers: pod.initContainers?.map(shorten),
  };
}
