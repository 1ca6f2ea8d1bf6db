/** Builds the Deployment that holds an Environment's warm pods. */

import type { Deployment } from "kubernetes-types/apps/v1.js";
import { packsFunctions, poolSizeOf } from "../../api/defaults.ts";
import { Environments, type Environment } from "../../api/kinds.ts";
import { Annotation, Label } from "../../api/names.ts";
import { hashObject } from "../../base/data.ts";
import type { Manifest } from "../../kube/kinds.ts";
import { namespaceOf, type Ref, type Stored } from "../../kube/objects.ts";
import { runtimeAnnotation } from "../../api/pods/built-in-runtime.ts";
import { withoutReservedKeys, workloadDeployment } from "../../api/pods/deployment.ts";
import { SAFE_TO_EVICT } from "../../api/pods/eviction.ts";
import type { PodSettings } from "../../api/pods/fetcher.ts";
import { needsRestriction } from "../../api/pods/status.ts";
import { changedAtAnnotation } from "../pod/changed-references.ts";
import { runtimePodSpec } from "../pod/runtime-pod-spec.ts";

/** Returns the pool's name. It contains no UID, so that a restored Environment finds its pool again. */
export function poolRef({ namespace, name }: Ref): Ref {
  return { namespace, name: `poolmgr-${name}` };
}

/**
 * Returns a hash of the user's pod settings. It covers none of Cladding's, so that an upgrade replaces no
 * serving pod.
 */
export function environmentRevision(env: Environment): string {
  const { version, runtime, resources, keeparchive } = env.spec;
  const workers = packsFunctions(env) || undefined;
  return hashObject({
    version,
    runtime,
    resources: resources ?? {},
    keeparchive: keeparchive ?? false,
    workers,
  });
}

interface PoolOptions {
  namespace?: string;
  maxReplicas?: number;
  /** When a Secret or ConfigMap that the pods read last changed. */
  changedAt?: string;
}

export function desiredPool(
  env: Stored<Environment>,
  current: Deployment | undefined,
  settings: PodSettings,
  { namespace = namespaceOf(env), maxReplicas = Infinity, changedAt }: PoolOptions = {},
): Manifest<Deployment> {
  const { name } = env.metadata;
  const inWorkloadNamespace = namespace !== namespaceOf(env);
  const restricted = needsRestriction(current);
  const hasWorkers = packsFunctions(env);
  const podSpec = runtimePodSpec(env, settings, { restricted, inWorkloadNamespace, hasWorkers });
  // The selector has no UID, because a selector is immutable and a restore changes every UID.
  const matchLabels = {
    [Label.executorType]: "poolmgr",
    [Label.environmentName]: name,
    [Label.environmentNamespace]: namespaceOf(env),
    [Label.managed]: "true",
  };
  const spec: Deployment["spec"] = {
    replicas: Math.min(poolSizeOf(env), maxReplicas),
    revisionHistoryLimit: 0,
    strategy: { rollingUpdate: { maxSurge: "100%", maxUnavailable: 0 } },
    selector: { matchLabels },
    template: {
      metadata: {
        labels: {
          ...withoutReservedKeys(env.metadata.labels),
          ...matchLabels,
          [Label.environmentUid]: env.metadata.uid,
        },
        annotations: {
          [SAFE_TO_EVICT]: "true",
          ...withoutReservedKeys(env.metadata.annotations),
          ...(settings.authEnabled && { [Annotation.keyScheme]: "namespace" }),
          ...runtimeAnnotation(env),
          ...changedAtAnnotation(changedAt),
          [Annotation.environmentRevision]: environmentRevision(env),
          ...(hasWorkers && { [Annotation.podSpecHash]: hashObject(podSpec) }),
        },
      },
      spec: podSpec,
    },
  };
  const ref = poolRef({ namespace, name });
  return workloadDeployment({ ref, labels: matchLabels, spec, restricted, owner: [Environments, env] });
}
