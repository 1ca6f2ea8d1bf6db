import type { Deployment, DeploymentSpec } from "kubernetes-types/apps/v1.js";
import { hashObject } from "../../base/data.ts";
import { Deployments, manifest, type Manifest } from "../../kube/kinds.ts";
import { controlledBy, namespaceOf, type Kind, type Ref, type Stored } from "../../kube/objects.ts";
import { Annotation, Label, LOADED_PREFIX } from "../names.ts";

interface Workload {
  ref: Ref;
  labels: Record<string, string>;
  spec: DeploymentSpec;
  restricted: boolean;
  owner: [Kind, Stored];
}

/** The Deployment of a pool, a builder or a function. `isUpToDate` compares it by what is recorded here. */
export function workloadDeployment({ ref, labels, spec, restricted, owner }: Workload): Manifest<Deployment> {
  return manifest(Deployments, {
    metadata: {
      ...ref,
      labels,
      annotations: {
        [Annotation.specDigest]: hashObject(spec),
        ...(restricted && { [Annotation.restricted]: "true" }),
      },
      // An owner in another namespace counts as missing, and the Deployment would be collected.
      ownerReferences: ref.namespace === namespaceOf(owner[1]) ? controlledBy(...owner) : undefined,
    },
    spec,
  });
}

const STATE_KEYS: string[] = [...Object.values(Annotation), Label.functionName, Label.served, Label.shared];

/** A user's labels or annotations, less those from which a pod's state is read. */
export function withoutReservedKeys(entries: Record<string, string> = {}): Record<string, string> {
  return Object.fromEntries(
    Object.entries(entries).filter(([key]) => !STATE_KEYS.includes(key) && !key.startsWith(LOADED_PREFIX)),
  );
}
