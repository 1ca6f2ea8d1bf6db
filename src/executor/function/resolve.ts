/**
 * Resolves a Function's references to its Environment, Package, Secrets and ConfigMaps, and computes its
 * revision.
 */

import { INVALID_NAME } from "../../api/conditions.ts";
import { limitsOf, packageNameOf, poolSizeOf } from "../../api/defaults.ts";
import { parseQualifiedName } from "../../api/function-target.ts";
import type { Environment, Fn, Package } from "../../api/kinds.ts";
import { isDnsLabel } from "../../api/names.ts";
import { isFissionStatus } from "../../api/packages.ts";
import { unsafeSetting } from "../../api/pods/security.ts";
import { RUNTIME_NAMES } from "../../api/runtimes.ts";
import { hashObject } from "../../base/data.ts";
import { currentCondition, progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, type KubeObject, type Ref, type Stored } from "../../kube/objects.ts";
import { mainContainerOf, servingPortOf } from "../deployment/pod-spec.ts";
import { secretsAnnotation } from "../pod/loaded-secrets.ts";
import { environmentRevision } from "../pool/desired.ts";
import { crossNamespaceReferences, referencesOf, reservedSecretOf } from "./references.ts";
import type { CacheLookup, DependencyCaches, ResolvedFunction } from "./types.ts";

/** What a reference resolves to, or the condition that says why it does not resolve and how to fix that. */
export type Resolution<T> = { ok: true; value: T } | { ok: false; condition: ConditionState };

export const unresolved = (condition: ConditionState): Resolution<never> => ({ ok: false, condition });

export const SYNCING = progressing("Syncing", "Waiting for the namespace's objects to be listed.");

export function resolveFunction(fn: Stored<Fn>, caches: DependencyCaches): Resolution<ResolvedFunction> {
  const namespace = namespaceOf(fn);
  const invalid = validateSpec(fn);
  if (invalid) return unresolved(invalid);

  const { executor, onceOnly } = limitsOf(fn);
  const runtime = executor === "container" ? undefined : resolveRuntime(fn, caches);
  if (runtime?.ok === false) return runtime;
  const secrets = resolveVersions("Secret", namespace, fn.spec.secrets, caches.secrets);
  if (!secrets.ok) return secrets;
  const configMaps = resolveVersions("ConfigMap", namespace, fn.spec.configmaps, caches.configMaps);
  if (!configMaps.ok) return configMaps;

  const { env, download, inputs } = runtime?.value ?? {};
  // An undefined entry does not change the hash. A new entry must be undefined for all existing Functions, or
  // an upgrade of Cladding would replace their pods.
  const revision = hashObject({
    ...inputs,
    secrets: secrets.value,
    configMaps: configMaps.value,
    onceOnly: onceOnly || undefined,
    deployment: executor === "poolmgr" ? undefined : deploymentInputs(fn, env),
  });
  const heldSecrets = secretsAnnotation(
    (fn.spec.secrets ?? []).map(({ name }) => caches.secrets.get({ namespace, name })),
  );
  return { ok: true, value: { fn, env, revision, download, heldSecrets } };
}

function resolveRuntime(fn: Stored<Fn>, caches: DependencyCaches) {
  const env = resolveEnvironment(fn, caches);
  if (!env.ok) return env;
  const pkg = resolvePackage(fn, caches);
  if (!pkg.ok) return pkg;
  const inputs = {
    environment: [env.value.metadata.name, environmentRevision(env.value)],
    code: contentOf(fn, pkg.value),
    entryPoint: fn.spec.package.functionName ?? "",
  };
  const { url, checksum, literal, oci } = pkg.value.spec.deployment ?? {};
  const download = url && !literal && !oci ? { url, checksum } : undefined;
  return { ok: true, value: { env: env.value, inputs, download } } as const;
}

/**
 * Returns the user's other settings that affect the pod template of a function's Deployment. The scale does
 * not.
 */
function deploymentInputs(fn: Stored<Fn>, env: Stored<Environment> | undefined): unknown {
  const { executor, requestTimeoutMs, startTimeoutMs, streaming } = limitsOf(fn);
  const { resources, podspec } = fn.spec;
  const { labels, annotations } = env?.metadata ?? {};
  // A version shows the labels of its Function, and a change of those must not restart the version's pods.
  const ownLabels = parseQualifiedName(fn.metadata.name).version ? undefined : fn.metadata.labels;
  return [
    [executor, requestTimeoutMs, startTimeoutMs, streaming?.maxMs, resources ?? {}, ownLabels],
    env ? [env.spec.imagepullsecret, env.spec.terminationGracePeriod, labels, annotations] : podspec,
  ];
}

function validatePodSpec(fn: Fn): ConditionState | undefined {
  const unsafe = unsafeSetting({ podspec: fn.spec.podspec });
  if (unsafe) return unsafePodSpec(unsafe, "spec.podspec");
  const main = mainContainerOf(fn);
  if (main?.image && servingPortOf(main)) return undefined;
  const message = "Give spec.podspec a container with an image, and with the port that it serves on.";
  return stalled("InvalidPodSpec", message);
}

/** Returns the condition for a pod setting that could let a function reach the node or Cladding's keys. */
export function unsafePodSpec(setting: string, location: string): ConditionState {
  return stalled("UnsafePodSpec", `Remove ${setting} from ${location}: function pods may not have it.`);
}

/** Returns what is wrong with the Function's own spec, if anything. It reads no other object. */
export function validateSpec(fn: Stored<Fn>): ConditionState | undefined {
  const [foreign] = crossNamespaceReferences(fn, referencesOf(fn));
  const reserved = reservedSecretOf(fn);

  if (!isDnsLabel(parseQualifiedName(fn.metadata.name).fn)) return INVALID_NAME;
  if (foreign) {
    const message = `${foreign.namespace ?? ""}/${foreign.name ?? ""} is in another namespace. Use one in ${namespaceOf(fn)}.`;
    return stalled("CrossNamespaceReference", message);
  }
  if (reserved) {
    const message = `Secret ${reserved} holds Cladding's keys. Remove it from spec.secrets.`;
    return stalled("ReservedSecret", message);
  }
  return limitsOf(fn).executor === "container" ? validatePodSpec(fn) : undefined;
}

export function resolveEnvironment(fn: Fn, caches: DependencyCaches): Resolution<Stored<Environment>> {
  const [namespace, name] = [namespaceOf(fn), fn.spec.environment.name ?? ""];
  const env = caches.environments.get({ namespace, name });
  if (!env) {
    const fix = `clad env create -n ${namespace} --name ${name || "NAME"} --runtime RUNTIME`;
    const choices = `RUNTIME is one of ${RUNTIME_NAMES.join(", ")}. For another runtime, pass --image IMAGE instead.`;
    const message = `Environment "${name}" does not exist in ${namespace}. Run "${fix}". ${choices}`;
    return unresolved(stalled("EnvironmentNotFound", message));
  }
  if (limitsOf(fn).executor === "newdeploy") {
    const unsafe = unsafeSetting(env.spec.runtime);
    return unsafe ? unresolved(unsafePodSpec(unsafe, `Environment "${name}"`)) : { ok: true, value: env };
  }
  if (poolSizeOf(env) > 0) return { ok: true, value: env };
  const fix = `clad env update -n ${namespace} --name ${name} --poolsize 3`;
  return unresolved(
    stalled("EnvironmentHasNoPool", `Environment "${name}" has a poolsize of 0. Run "${fix}".`),
  );
}

export function packageRefOf(fn: Fn): Ref {
  return { namespace: namespaceOf(fn), name: packageNameOf(fn) };
}

/** Resolves to the Function's Package once that is ready to run. */
export function resolvePackage(fn: Stored<Fn>, caches: DependencyCaches): Resolution<Stored<Package>> {
  const { namespace, name } = packageRefOf(fn);
  const pkg = caches.packages.get({ namespace, name });
  if (!pkg) {
    const fix = `clad fn update -n ${namespace} --name ${parseQualifiedName(fn.metadata.name).fn} --code FILE`;
    const message = `Package "${name}" does not exist in ${namespace}. Create it, or run "${fix}".`;
    return unresolved(stalled("PackageNotFound", message));
  }
  // In a takeover, Fission's buildermgr may outlast Fission's executor. Its conditions differ in meaning from
  // Cladding's, so `buildstatus` is read instead.
  const hasFissionStatus = isFissionStatus(pkg);
  const isBuiltByFission = hasFissionStatus && ["none", "succeeded"].includes(pkg.status?.buildstatus ?? "");
  const ready = hasFissionStatus ? undefined : currentCondition(pkg, "Ready");
  if (isBuiltByFission || ready?.status === "True") return { ok: true, value: pkg };
  if (ready?.status === "False")
    return unresolved(stalled("PackageNotReady", `Package "${name}" is not ready. ${ready.message}`));
  const message = `Waiting for Package "${name}" to get its status from the buildermgr. ${ready?.message ?? ""}`;
  return unresolved(progressing("PackagePending", message.trim()));
}

/**
 * Resolves to `NAME@RESOURCE-VERSION` for each object. These are part of the revision, so an edit replaces
 * the pods.
 */
export function resolveVersions(
  kind: "Secret" | "ConfigMap",
  namespace: string,
  references: { name: string }[] | null | undefined,
  cache: CacheLookup<KubeObject>,
): Resolution<string[]> {
  const versions = [];
  for (const { name } of references ?? []) {
    if (!cache.isSynced(namespace)) return unresolved(SYNCING);
    const object = cache.get({ namespace, name });
    if (!object) {
      const fix = `kubectl create ${kind === "Secret" ? "secret generic" : "configmap"} ${name} -n ${namespace} --from-literal KEY=VALUE`;
      const message = `${kind} "${name}" does not exist in ${namespace}. Run "${fix}".`;
      return unresolved(stalled(`${kind}NotFound`, message));
    }
    versions.push(`${name}@${object.metadata.resourceVersion}`);
  }
  return { ok: true, value: versions };
}

/**
 * Returns a value that changes when the Package's code does. An image tag, or a URL without a checksum, does
 * not identify the code, so the Function's `packageref.resourceversion` is added to those.
 */
export function contentOf(fn: Fn, { spec: { deployment } }: Package): unknown {
  const version = fn.spec.package.packageref?.resourceversion;
  if (deployment?.oci) return [deployment.oci, deployment.oci.digest || version];
  return deployment?.literal || [deployment?.url, deployment?.checksum?.sum || version];
}
