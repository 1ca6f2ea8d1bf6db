import { executorTypeOf, limitsOf, packageNameOf, poolSizeOf, sharesPods } from "../../api/defaults.ts";
import type { Environment, Fn, Package } from "../../api/kinds.ts";
import { isDnsLabel, RESERVED_SECRETS } from "../../api/names.ts";
import { isFissionStatus } from "../../api/packages.ts";
import { unsafeSetting } from "../../api/pods/security.ts";
import type { StoredArchive } from "../../api/protocol.ts";
import { INVALID_NAME } from "../../api/conditions.ts";
import { hashObject } from "../../base/data.ts";
import { currentCondition, progressing, stalled, type ConditionState } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { namespaceOf, type KubeObject, type Stored } from "../../kube/objects.ts";
import { mainContainerOf, servingPortOf } from "../deployment/pod-spec.ts";
import { secretsRecord } from "../pod/loaded-secrets.ts";
import { environmentRevision } from "../pool/desired.ts";

/** Everything needed to start a pod for a Function. */
export interface Plan {
  fn: Stored<Fn>;
  env: Stored<Environment>;
  /** Changes exactly when running pods should be replaced. */
  revision: string;
  /** The Package's deployment, if that is a URL. */
  download?: StoredArchive;
  /** The annotation that tells of a pod which Secrets it was given. */
  heldSecrets?: Record<string, string>;
  /** It runs the code that last loaded, and `fn` has been changed to name that. */
  isFallback?: true;
}

/** Whether the function is loaded into the pod that its Environment's functions share. */
export function isSharing({ fn, env }: Plan): boolean {
  const { executor, onceOnly } = limitsOf(fn);
  return sharesPods(env) && executor === "poolmgr" && !onceOnly;
}

/** A `container` function brings its own image. */
export type AnyPlan = Plan | (Omit<Plan, "env"> & { env?: undefined });

type Lookup<T extends KubeObject> = Pick<Informer<T>, "get" | "isSynced">;

export interface Dependencies {
  environments: Lookup<Environment>;
  packages: Lookup<Package>;
  secrets: Lookup<KubeObject>;
  configMaps: Lookup<KubeObject>;
}

export const SYNCING = progressing("Syncing", "Waiting for the namespace's objects to be listed.");

/** Resolves a Function's references, or says which one is broken and how to mend it. */
export function planFor(fn: Stored<Fn>, known: Dependencies): AnyPlan | ConditionState {
  const namespace = namespaceOf(fn);
  const flaw = flawInSpec(fn);
  if (flaw) return flaw;

  const runtime = executorTypeOf(fn) === "container" ? undefined : findRuntime(fn, known);
  if (runtime && "reason" in runtime) return runtime;
  const secrets = versionsOf("Secret", namespace, fn.spec.secrets, known.secrets);
  if ("reason" in secrets) return secrets;
  const configMaps = versionsOf("ConfigMap", namespace, fn.spec.configmaps, known.configMaps);
  if ("reason" in configMaps) return configMaps;

  // What is undefined leaves the digest as it is, so a new entry must be undefined for every pod that runs today.
  const revision = hashObject({
    ...runtime?.inputs,
    secrets,
    configMaps,
    onceOnly: limitsOf(fn).onceOnly || undefined,
    deployment: executorTypeOf(fn) === "poolmgr" ? undefined : askedOfDeployment(fn, runtime?.env),
  });
  const heldSecrets = secretsRecord(
    (fn.spec.secrets ?? []).map(({ name }) => known.secrets.get({ namespace, name })),
  );
  const plan = { fn, revision, heldSecrets };
  return runtime ? { ...plan, env: runtime.env, download: runtime.download } : plan;
}

function findRuntime(
  fn: Stored<Fn>,
  known: Dependencies,
): (Pick<Plan, "env" | "download"> & { inputs: object }) | ConditionState {
  const env = findEnvironment(fn, known);
  if ("reason" in env) return env;
  const pkg = findPackage(fn, known);
  if ("reason" in pkg) return pkg;
  const inputs = {
    environment: [env.metadata.name, environmentRevision(env)],
    code: contentOf(fn, pkg),
    entryPoint: fn.spec.package.functionName ?? "",
  };
  const { url, checksum, literal, oci } = pkg.spec.deployment ?? {};
  return { env, inputs, download: url && !literal && !oci ? { url, checksum } : undefined };
}

/** All else of the user's that shapes a function's own pods. Its scale does not. */
function askedOfDeployment(fn: Stored<Fn>, env: Stored<Environment> | undefined): unknown {
  const { executor, requestTimeoutMs, startTimeoutMs, streaming } = limitsOf(fn);
  return [
    [
      executor,
      requestTimeoutMs,
      startTimeoutMs,
      streaming?.maxMs,
      fn.spec.resources ?? {},
      fn.metadata.labels,
    ],
    env
      ? [
          env.spec.imagepullsecret,
          env.spec.terminationGracePeriod,
          env.metadata.labels,
          env.metadata.annotations,
        ]
      : fn.spec.podspec,
  ];
}

function flawInPodSpec(fn: Fn): ConditionState | undefined {
  const unsafe = unsafeSetting({ podspec: fn.spec.podspec });
  if (unsafe)
    return stalled("UnsafePodSpec", `Remove ${unsafe} from spec.podspec: function pods may not have it.`);
  const main = mainContainerOf(fn);
  if (main?.image && servingPortOf(main)) return undefined;
  return stalled(
    "InvalidPodSpec",
    "Give spec.podspec a container with an image, and with the port that it serves on.",
  );
}

export function flawInSpec(fn: Stored<Fn>): ConditionState | undefined {
  const { spec } = fn;
  const references = [
    spec.environment,
    spec.package.packageref,
    ...(spec.secrets ?? []),
    ...(spec.configmaps ?? []),
  ];
  const foreign = references.find(
    (reference) => reference?.namespace && reference.namespace !== namespaceOf(fn),
  );
  const reserved = spec.secrets?.find(({ name }) => RESERVED_SECRETS.includes(name));

  if (!isDnsLabel(fn.metadata.name)) return INVALID_NAME;
  if (foreign) {
    const named = `${foreign.namespace ?? ""}/${foreign.name ?? ""}`;
    return stalled(
      "CrossNamespaceReference",
      `${named} is in another namespace. Use one in ${namespaceOf(fn)}.`,
    );
  }
  if (reserved)
    return stalled(
      "ReservedSecret",
      `Secret ${reserved.name} holds Cladding's keys. Remove it from the list.`,
    );
  return executorTypeOf(fn) === "container" ? flawInPodSpec(fn) : undefined;
}

export function findEnvironment(fn: Fn, known: Dependencies): Stored<Environment> | ConditionState {
  const [namespace, name] = [namespaceOf(fn), fn.spec.environment.name ?? ""];
  const env = known.environments.get({ namespace, name });
  if (!env) {
    const fix = `clad env create -n ${namespace} --name ${name || "NAME"} --image IMAGE`;
    return stalled(
      "EnvironmentNotFound",
      `Environment "${name}" does not exist in ${namespace}. Run "${fix}".`,
    );
  }
  if (executorTypeOf(fn) === "newdeploy") {
    const unsafe = unsafeSetting(env.spec.runtime);
    return unsafe
      ? stalled(
          "UnsafePodSpec",
          `Remove ${unsafe} from Environment "${name}": function pods may not have it.`,
        )
      : env;
  }
  if (poolSizeOf(env) > 0) return env;
  const fix = `clad env update -n ${namespace} --name ${name} --poolsize 3`;
  return stalled("EnvironmentHasNoPool", `Environment "${name}" has a poolsize of 0. Run "${fix}".`);
}

export function findPackage(fn: Stored<Fn>, known: Dependencies): Stored<Package> | ConditionState {
  const [namespace, name] = [namespaceOf(fn), packageNameOf(fn)];
  const pkg = known.packages.get({ namespace, name });
  if (!pkg) {
    const fix = `clad fn update -n ${namespace} --name ${fn.metadata.name} --code FILE`;
    return stalled(
      "PackageNotFound",
      `Package "${name}" does not exist in ${namespace}. Create it, or run "${fix}".`,
    );
  }
  // Our buildermgr may take over later than we do, and Fission's conditions do not mean what ours do.
  const isFissions = isFissionStatus(pkg);
  if (isFissions && ["none", "succeeded"].includes(pkg.status?.buildstatus ?? "")) return pkg;
  const built = isFissions ? undefined : currentCondition(pkg, "Ready");
  if (built?.status === "True") return pkg;
  if (built?.status === "False")
    return stalled("PackageNotReady", `Package "${name}" is not ready. ${built.message}`);
  return progressing(
    "PackagePending",
    `Waiting for Package "${name}" to get its status from the buildermgr. ${built?.message ?? ""}`.trim(),
  );
}

/** A change to any of these objects shows as a new version, and so replaces the pods that hold the old content. */
export function versionsOf(
  kind: "Secret" | "ConfigMap",
  namespace: string,
  references: { name: string }[] | null | undefined,
  known: Lookup<KubeObject>,
): string[] | ConditionState {
  const versions = [];
  for (const { name } of references ?? []) {
    if (!known.isSynced(namespace)) return SYNCING;
    const object = known.get({ namespace, name });
    if (!object) {
      const fix = `kubectl create ${kind === "Secret" ? "secret generic" : "configmap"} ${name} -n ${namespace} --from-literal KEY=VALUE`;
      return stalled(`${kind}NotFound`, `${kind} "${name}" does not exist in ${namespace}. Run "${fix}".`);
    }
    versions.push(`${name}@${object.metadata.resourceVersion}`);
  }
  return versions;
}

/** Behind a tag, or a URL without a checksum, only the Function's `resourceversion` can tell us that the content has changed. */
export function contentOf(fn: Fn, { spec: { deployment } }: Package): unknown {
  if (deployment?.oci)
    return [deployment.oci, deployment.oci.digest || fn.spec.package.packageref?.resourceversion];
  return (
    deployment?.literal || [
      deployment?.url,
      deployment?.checksum?.sum || fn.spec.package.packageref?.resourceversion,
    ]
  );
}
