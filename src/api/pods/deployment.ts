/** Builds the Deployment of a pool, a builder or a function. */

import type { Deployment, DeploymentSpec } from "kubernetes-types/apps/v1.js";
import { hashObject } from "../../base/data.ts";
import { Deployments, manifest, type Manifest } from "../../kube/kinds.ts";
import { controlledBy, namespaceOf, type Kind, type Ref, type Stored } from "../../kube/objects.ts";
import { Annotation, Label, LOADED_PREFIX, WORKER_PREFIX } from "../names.ts";

interface Workload {
  ref: Ref;
  labels: Record<string, string>;
  spec: DeploymentSpec;
  restricted: boolean;
  owner: [Kind, Stored];
}

/** Returns the Deployment with a hash of its spec, which `isUpToDate` compares. */
export function workloadDeployment({ ref, labels, spec, restricted, owner }: Workload): Manifest<Deployment> {
  return manifest(Deployments, {
    metadata: {
      ...ref,
      labels,
      annotations: {
        [Annotation.specDigest]: hashObject(spec),
        ...(restricted && { [Annotation.restricted]: "true" }),
      },
      // The garbage collector treats an owner in another namespace as missing, and would delete the
      // Deployment.
      ownerReferences: ref.namespace === namespaceOf(owner[1]) ? controlledBy(...owner) : undefined,
    },
    spec,
  });
}

const STATE_KEYS: string[] = [
  ...Object.values(Annotation),
  Label.functionName,
  Label.functionVersion,
  Label.served,
  Label.shared,
];

/** Returns a user's labels or annotations without the keys that Cladding reads a pod's state from. */
export function withoutReservedKeys(entries: Record<string, string> = {}): Record<string, string> {
  return Object.fromEntries(
    Object.entries(entries).filter(
      ([key]) =>
        !STATE_KEYS.includes(key) && ![LOADED_PREFIX, WORKER_PREFIX].some((prefix) => key.startsWith(prefix)),
    ),
  );
}
