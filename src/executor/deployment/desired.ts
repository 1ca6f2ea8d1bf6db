/** Builds the Deployment, Service and HorizontalPodAutoscaler of a `newdeploy` or `container` function. */

import type { Deployment, DeploymentSpec } from "kubernetes-types/apps/v1.js";
import type { HorizontalPodAutoscaler, MetricSpec } from "kubernetes-types/autoscaling/v2.js";
import type { Service } from "kubernetes-types/core/v1.js";
import { ARCHIVE_DIGEST } from "../../api/archive-digest.ts";
import { executorTypeOf } from "../../api/defaults.ts";
import { portOf, VERSION_TYPE_SUFFIX } from "../../api/function-pods.ts";
import { parseQualifiedName } from "../../api/function-target.ts";
import { type Fn } from "../../api/kinds.ts";
import { Annotation, Label, Port } from "../../api/names.ts";
import { runtimeAnnotation } from "../../api/pods/built-in-runtime.ts";
import { withoutReservedKeys, workloadDeployment } from "../../api/pods/deployment.ts";
import { disposableVolumes } from "../../api/pods/eviction.ts";
import type { PodSettings } from "../../api/pods/fetcher.ts";
import { needsRestriction } from "../../api/pods/status.ts";
import { hashObject } from "../../base/data.ts";
import { Autoscalers, Deployments, manifest, Services, type Manifest } from "../../kube/kinds.ts";
import { controlledBy, namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { deploymentOwnerOf, functionLabels, versionNameOf } from "../function/identity.ts";
import type { ResolvedFunction } from "../function/types.ts";
import { changedAtAnnotation } from "../pod/changed-references.ts";
import { SHARED_MOUNTS } from "../pod/runtime-pod-spec.ts";
import { fissionImageOf } from "../pod/specialize-request.ts";
import { functionPodSpec, mainContainerOf, servingPortOf } from "./pod-spec.ts";

const DEFAULT_CPU_PERCENT = 80;

/**
 * Returns the name of all three objects. It contains no UID, so that a restored Function finds them again. A
 * version's name has its own prefix, because a Function may have the name of another Function's version.
 */
export function deploymentRef(fn: Fn, namespace: string): Ref {
  const version = versionNameOf(fn);
  const name = version ? `version-${version}` : `${executorTypeOf(fn)}-${refOf(fn).name}`;
  if (name.length <= 63) return { namespace, name };
  const suffix = `-${hashObject(name).slice(0, 8)}${version?.slice(version.lastIndexOf("-")) ?? ""}`;
  return { namespace, name: name.slice(0, 63 - suffix.length) + suffix };
}

/** Returns the Deployment without `replicas`, which are not part of its spec digest. */
export function desiredDeployment(
  resolved: ResolvedFunction,
  namespace: string,
  current: Deployment | undefined,
  settings: PodSettings,
): Manifest<Deployment> {
  const { fn, env, revision } = resolved;
  const restricted = needsRestriction(current);
  const { fn: name, version } = parseQualifiedName(fn.metadata.name);
  const matchLabels = {
    [Label.executorType]: executorTypeOf(fn) + (version ? VERSION_TYPE_SUFFIX : ""),
    [Label.functionName]: name,
    ...(version && { [Label.functionVersion]: version }),
  };
  const ownLabels = {
    ...matchLabels,
    ...functionLabels(fn),
    ...(env && {
      [Label.environmentName]: env.metadata.name,
      [Label.environmentNamespace]: namespaceOf(env),
      [Label.environmentUid]: env.metadata.uid,
    }),
  };
  const labels = { ...withoutReservedKeys({ ...env?.metadata.labels, ...fn.metadata.labels }), ...ownLabels };
  const inWorkloadNamespace = namespace !== namespaceOf(fn);
  // A template gets these fields only when it changes anyway, so that an upgrade of Cladding restarts no pod.
  const mayHave = (annotation: string) =>
    revisionOf(current) !== revision ||
    current?.spec?.template.metadata?.annotations?.[annotation] !== undefined;
  const fissionImage = env && mayHave(Annotation.fissionImage) ? fissionImageOf(env) : undefined;
  const archiveDigest = mayHave(ARCHIVE_DIGEST) ? resolved.archiveDigest : undefined;
  const pod = functionPodSpec({ ...resolved, archiveDigest }, settings, {
    restricted,
    inWorkloadNamespace,
    fissionImage,
  });
  const annotations = {
    ...(env &&
      disposableVolumes(
        pod,
        SHARED_MOUNTS.map(({ name }) => name),
      )),
    ...withoutReservedKeys(env?.metadata.annotations),
    ...runtimeAnnotation(env),
    ...(fissionImage && { [Annotation.fissionImage]: fissionImage.runtime }),
    ...(archiveDigest && { [ARCHIVE_DIGEST]: archiveDigest }),
    ...resolved.heldSecrets,
    ...changedAtAnnotation(resolved.referencesChangedAt),
    ...(resolved.isFallback && { [Annotation.fallback]: "true" }),
    [Annotation.functionRevision]: revision,
    ...(!env && { [Annotation.port]: String(servingPortOf(mainContainerOf(fn))) }),
  };
  const spec: DeploymentSpec = {
    revisionHistoryLimit: 0,
    strategy: { rollingUpdate: { maxSurge: "25%", maxUnavailable: 0 } },
    selector: { matchLabels },
    template: {
      metadata: { labels, annotations },
      spec: pod,
    },
  };
  return workloadDeployment({
    ref: deploymentRef(fn, namespace),
    // In a workload namespace, the Deployment has no owner. With the user's labels, a GitOps tool that tracks
    // its objects by label would prune it.
    labels: inWorkloadNamespace ? ownLabels : labels,
    spec,
    restricted,
    owner: deploymentOwnerOf(fn),
  });
}

export function revisionOf(deployment: Deployment | undefined): string | undefined {
  return deployment?.spec?.template.metadata?.annotations?.[Annotation.functionRevision];
}

/** Returns the Service, which is for the tenant's own use. Routers connect to the pods directly. */
export function desiredService(deployment: Stored<Deployment>): Manifest<Service> {
  const { selector, template } = deployment.spec ?? {};
  const spec = {
    selector: selector?.matchLabels,
    ports: [{ name: "http-env", port: Port.service, targetPort: portOf(template ?? {}) }],
  };
  return manifest(Services, { metadata: childMetadata(deployment, spec), spec });
}

export function desiredAutoscaler(
  fn: Fn,
  deployment: Stored<Deployment>,
  { min, max }: { min: number; max: number },
): Manifest<HorizontalPodAutoscaler> {
  const { TargetCPUPercent, hpaMetrics = [], hpaBehavior } = fn.spec.InvokeStrategy?.ExecutionStrategy ?? {};
  const container = deployment.spec?.template.spec?.containers[0]?.name ?? "";
  const userMetrics = hpaMetrics as unknown as MetricSpec[];
  const percent = TargetCPUPercent || (userMetrics.length === 0 ? DEFAULT_CPU_PERCENT : undefined);
  const cpu = {
    type: "Resource",
    resource: { name: "cpu", target: { type: "Utilization", averageUtilization: percent } },
  };
  const spec = {
    scaleTargetRef: {
      apiVersion: Deployments.apiVersion,
      kind: Deployments.kind,
      name: deployment.metadata.name,
    },
    // An autoscaler cannot scale to zero. It ignores a Deployment that the executor has scaled to zero.
    minReplicas: Math.max(min, 1),
    maxReplicas: Math.max(max, 1),
    metrics: [...(percent ? [cpu] : []), ...userMetrics].map((metric) =>
      toContainerMetric(metric, container),
    ),
    // This is Kubernetes' default, but it must be explicit. With no `behavior`, the autoscaler would restore
    // the replicas that the executor removes from an idle function.
    behavior: hpaBehavior ?? { scaleUp: { stabilizationWindowSeconds: 0 } },
  };
  return manifest(Autoscalers, { metadata: childMetadata(deployment, spec), spec });
}

/**
 * Limits a resource metric to one container. Over the whole pod, the fetcher's small request would skew the
 * percentage.
 */
function toContainerMetric(metric: MetricSpec, container: string): MetricSpec {
  if (metric.type !== "Resource" || !metric.resource) return metric;
  return { type: "ContainerResource", containerResource: { ...metric.resource, container } };
}

/** The owner is the Deployment, because that is always in the same namespace and the Function may not be. */
function childMetadata(deployment: Stored<Deployment>, spec: object) {
  const { labels } = deployment.metadata;
  return {
    ...refOf(deployment),
    labels,
    annotations: { [Annotation.specDigest]: hashObject([spec, labels]) },
    ownerReferences: controlledBy(Deployments, deployment),
  };
}
