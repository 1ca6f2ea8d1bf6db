/** Resolves the Secrets and ConfigMaps that a function's pods read, through their fetcher or through the kubelet. */

import { executorTypeOf } from "../../api/defaults.ts";
import {
  fileReferencesOf,
  referencesOf,
  variableReferencesOf,
  type Reference,
  type ReferenceKind,
} from "../../api/function-references.ts";
import type { Environment, Fn } from "../../api/kinds.ts";
import { stalled } from "../../kube/conditions.ts";
import { namespaceOf, refOf, type KubeObject, type Stored } from "../../kube/objects.ts";
import { changedAtOf, referencesIn } from "../pod/changed-references.ts";
import { secretsAnnotation } from "../pod/loaded-secrets.ts";
import { secretVersionOf } from "../pod/secret-versions.ts";
import { fetcherReadsVariables } from "../pod/variables.ts";
import { missingReference } from "../pool/kubelet-references.ts";
import { SYNCING, unresolved, type Resolution } from "./resolution.ts";
import type { CacheLookup, DependencyCaches, ResolvedFunction } from "./types.ts";

const KINDS = ["Secret", "ConfigMap"] as const;

type ResolvedReferences = Pick<ResolvedFunction, "heldSecrets" | "secretVersions" | "referencesChangedAt"> & {
  /** The versions that are part of the revision. `referencesChangedAt` stands for all that only the kubelet reads. */
  versions: { secrets: string[]; configMaps: string[] };
};

export function resolveReferences(
  fn: Stored<Fn>,
  env: Stored<Environment> | undefined,
  caches: DependencyCaches,
): Resolution<ResolvedReferences> {
  const [namespace, podNamespace] = [namespaceOf(fn), caches.workloadNamespaceOf(fn)];
  const isByFetcher = fetcherReadsVariables(fn, env, podNamespace !== namespace);
  const areVariablesInTenant = isByFetcher || podNamespace === namespace;
  const inTenant = (kind: ReferenceKind) =>
    (areVariablesInTenant ? referencesOf : fileReferencesOf)(fn, kind);

  const secrets = resolveVersions("Secret", namespace, inTenant("Secret"), caches.secrets);
  if (!secrets.ok) return secrets;
  const configMaps = resolveVersions("ConfigMap", namespace, inTenant("ConfigMap"), caches.configMaps);
  if (!configMaps.ok) return configMaps;
  const elsewhere = areVariablesInTenant
    ? []
    : KINDS.flatMap((kind) => variableReferencesOf(fn, kind).map((each) => ({ kind, ...each })));
  const missing = missingReference(elsewhere, podNamespace, caches);
  if (missing) return unresolved(missing);

  // The files come first in each list.
  const inRevision = (kind: ReferenceKind, versions: string[]) =>
    isByFetcher ? versions : versions.slice(0, fileReferencesOf(fn, kind).length);
  const isPooled = env && executorTypeOf(fn) === "poolmgr";
  const deployments = isPooled ? caches.poolsOf(refOf(env)) : caches.deploymentsOf(refOf(fn));
  const held = inTenant("Secret").flatMap(({ name }) => caches.secrets.get({ namespace, name }) ?? []);
  const mounted = deployments
    .flatMap(referencesIn)
    .flatMap(
      ({ kind, name }) => (kind === "Secret" && caches.secrets.get({ namespace: podNamespace, name })) || [],
    );
  const value = {
    versions: {
      secrets: inRevision("Secret", secrets.value),
      configMaps: inRevision("ConfigMap", configMaps.value),
    },
    referencesChangedAt: changedAtOf(deployments),
    heldSecrets: secretsAnnotation(held),
    secretVersions: [...new Set([...held, ...mounted])].map(secretVersionOf),
  };
  return { ok: true, value };
}

/** Resolves to `NAME@RESOURCE-VERSION` for each object. An optional object that is missing has an empty version. */
export function resolveVersions(
  kind: ReferenceKind,
  namespace: string,
  references: Reference[] | null | undefined,
  cache: CacheLookup<KubeObject>,
): Resolution<string[]> {
  const versions = [];
  for (const { name, optional } of references ?? []) {
    if (!cache.isSynced(namespace)) return unresolved(SYNCING);
    const object = cache.get({ namespace, name });
    if (!object && !optional) {
      const fix = `kubectl create ${kind === "Secret" ? "secret generic" : "configmap"} ${name} -n ${namespace} --from-literal KEY=VALUE`;
      const message = `${kind} "${name}" does not exist in ${namespace}. Run "${fix}".`;
      return unresolved(stalled(`${kind}NotFound`, message));
    }
    versions.push(`${name}@${object?.metadata.resourceVersion ?? ""}`);
  }
  return { ok: true, value: versions };
}
