/**
 * Resolves a Function's references to its Environment, Package, Secrets and ConfigMaps, and computes its
 * revision.
 */

import { INVALID_NAME } from "../../api/conditions.ts";
import { limitsOf, packageNameOf, packsFunctions, poolSizeOf } from "../../api/defaults.ts";
import { parseQualifiedName } from "../../api/function-target.ts";
import type { Environment, Fn, Package } from "../../api/kinds.ts";
import { hasMountPaths, mountPathProblem } from "../../api/mount-paths.ts";
import { isDnsLabel } from "../../api/names.ts";
import { isFissionStatus } from "../../api/packages.ts";
import { unsafeSetting } from "../../api/pods/security.ts";
import { RUNTIME_NAMES } from "../../api/runtimes.ts";
import { environmentProblem, hasVariables, variablesProblem } from "../../api/variables.ts";
import { hashObject } from "../../base/data.ts";
import { currentCondition, progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import { namespaceOf, type Ref, type Stored } from "../../kube/objects.ts";
import { mainContainerOf, servingPortOf } from "../deployment/pod-spec.ts";
import { environmentRevision } from "../pool/desired.ts";
import { crossNamespaceReferences, referencesOf, reservedSecretOf } from "./references.ts";
import { SYNCING, unresolved, type Resolution } from "./resolution.ts";
import { resolveReferences, resolveVersions } from "./resolve-references.ts";
import type { DependencyCaches, ResolvedFunction } from "./types.ts";
import { groupFor, limitOf } from "../workers/groups.ts";

export { resolveVersions, SYNCING, unresolved, type Resolution };

export function resolveFunction(fn: Stored<Fn>, caches: DependencyCaches): Resolution<ResolvedFunction> {
  const invalid = validateSpec(fn);
  if (invalid) return unresolved(invalid);

  const { executor, onceOnly } = limitsOf(fn);
  const runtime = executor === "container" ? undefined : resolveRuntime(fn, caches);
  if (runtime?.ok === false) return runtime;
  const references = resolveReferences(fn, runtime?.value.env, caches);
  if (!references.ok) return references;

  const { versions, ...held } = references.value;
  const { env, download, inputs } = runtime?.value ?? {};
  const isPacked = env && executor === "poolmgr" && packsFunctions(env);
  // An undefined entry does not change the hash. A new entry must be undefined for all existing Functions, or
  // an upgrade of Cladding would replace their pods.
  const revision = hashObject({
    ...inputs,
    ...versions,
    referencesChangedAt: held.referencesChangedAt,
    variables: hasVariables(fn) ? [fn.spec.env ?? [], fn.spec.envFrom ?? []] : undefined,
    mountPaths: hasMountPaths(fn)
      ? [fn.spec.secrets, fn.spec.configmaps].map((list) =>
          (list ?? []).map(({ mountPath = "" }) => mountPath),
        )
      : undefined,
    onceOnly: onceOnly || undefined,
    worker: isPacked ? [fn.spec.ownPod ?? false, limitOf(fn, "memory")] : undefined,
    deployment: executor === "poolmgr" ? undefined : deploymentInputs(fn, env),
  });
  const placement = isPacked && { group: groupFor(fn, env, caches), codeKey: hashObject(inputs) };
  return { ok: true, value: { fn, env, revision, download, ...held, ...placement } };
}

function resolveRuntime(fn: Stored<Fn>, caches: DependencyCaches) {
  const env = resolveEnvironment(fn, caches);
  if (!env.ok) return env;
  const problem = environmentProblem(fn, env.value) ?? mountPathProblem(fn, env.value);
  if (problem) return unresolved(stalled(problem.reason, problem.message));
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
    const message = `Secret ${reserved} holds Cladding's keys. Remove it from the Function.`;
    return stalled("ReservedSecret", message);
  }
  const problem = variablesProblem(fn) ?? mountPathProblem(fn);
  if (problem) return stalled(problem.reason, problem.message);
  return limitsOf(fn).executor === "container" ? validatePodSpec(fn) : undefined;
}

export function resolveEnvironment(
  fn: Fn,
  caches: Pick<DependencyCaches, "environments">,
): Resolution<Stored<Environment>> {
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
export function resolvePackage(
  fn: Stored<Fn>,
  caches: Pick<DependencyCaches, "packages">,
): Resolution<Stored<Package>> {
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
 * Returns a value that changes when the Package's code does. An image tag, or a URL without a checksum, does
 * not identify the code, so the Function's `packageref.resourceversion` is added to those.
 */
export function contentOf(fn: Fn, { spec: { deployment } }: Package): unknown {
  const version = fn.spec.package.packageref?.resourceversion;
  if (deployment?.oci) return [deployment.oci, deployment.oci.digest || version];
  return deployment?.literal || [deployment?.url, deployment?.checksum?.sum || version];
}
