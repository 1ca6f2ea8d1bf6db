/** Builds the pod spec of a `newdeploy` or `container` function. */

import type { Container, PodSpec, ResourceRequirements } from "kubernetes-types/core/v1.js";
import { limitsOf } from "../../api/defaults.ts";
import { fileReferencesOf } from "../../api/function-references.ts";
import { parseQualifiedName } from "../../api/function-target.ts";
import type { Fn } from "../../api/kinds.ts";
import { COPY_PREFIX } from "../../api/load-variables.ts";
import { folderOf } from "../../api/mount-paths.ts";
import { FETCHER_CONTAINER, Path, Port, STARTUP_VARIABLE } from "../../api/names.ts";
import { RESTRICTED, type PodSettings } from "../../api/pods/fetcher.ts";
import { mergeContainer, mergePod, patchPod } from "../../api/pods/merge.ts";
import { LOADED_PATH, type StartupRequest } from "../../api/protocol.ts";
import { SECOND } from "../../base/time.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import type { ResolvedFunction, ResolvedRuntimeFunction } from "../function/types.ts";
import { runtimePodSpec, type PodPlacement } from "../pod/runtime-pod-spec.ts";
import { specializeRequest } from "../pod/specialize-request.ts";
import { withoutExpansion, withVariables } from "../pod/variables.ts";

const KUBERNETES_GRACE_SECONDS = 30;

/** Routers see that a pod is being deleted a moment later than its kubelet does. */
const WATCH_LAG_SECONDS = 2;

/** The mode of mounted files. They belong to root, and the container may run as any user. */
const FILE_MODE = 0o755;

type PodOptions = PodPlacement & Pick<StartupRequest["FetchReq"], "fissionImage">;

/** Returns the pod spec. Its first container is the one that serves requests. */
export function functionPodSpec(
  resolved: ResolvedFunction,
  settings: PodSettings,
  options: PodOptions,
): PodSpec {
  return resolved.env
    ? newdeployPod(resolved, settings, options)
    : containerPod(resolved.fn, settings, options);
}

/**
 * Returns the serving container of a `container` function: the one with the function's name, or else the
 * first.
 */
export function mainContainerOf({ metadata, spec }: Fn): Container | undefined {
  const containers = spec.podspec?.containers ?? [];
  return containers.find(({ name }) => name === parseQualifiedName(metadata?.name ?? "").fn) ?? containers[0];
}

export function servingPortOf(container: Container | undefined): number | undefined {
  const ports = container?.ports ?? [];
  return (ports.find(({ name }) => name === "http-env") ?? ports[0])?.containerPort;
}

function newdeployPod(
  resolved: ResolvedRuntimeFunction,
  settings: PodSettings,
  { fissionImage, ...placement }: PodOptions,
): PodSpec {
  const { fn, env } = resolved;
  const pod = runtimePodSpec(env, settings, placement);
  const { FetchReq, LoadReq } = specializeRequest(resolved, placement);
  // Only these fields are included, because every other change of the metadata would otherwise cause a
  // rollout.
  const { name, namespace, uid } = LoadReq.FunctionMetadata;
  const request: StartupRequest = {
    FetchReq: { ...FetchReq, fissionImage },
    LoadReq: { ...LoadReq, FunctionMetadata: { name, namespace, uid } },
    timeoutMs: limitsOf(fn).startTimeoutMs,
  };
  const startup = { name: STARTUP_VARIABLE, value: withoutExpansion(JSON.stringify(request)) };
  // The kubelet always sets the literal values, so that the runtime has them when it starts.
  const byKubelet = FetchReq.variables
    ? { env: fn.spec.env?.filter(({ valueFrom }) => !valueFrom) }
    : fn.spec;

  const containers = pod.containers.map((container, index): Container => {
    if (container.name === FETCHER_CONTAINER)
      return withVariables(
        mergeContainer(container, { env: [startup] }),
        FetchReq.variables ? {} : fn.spec,
        COPY_PREFIX,
      );
    if (index > 0) return container;
    return {
      ...withVariables(container, byKubelet),
      resources: overrideResources(container.resources, fn.spec.resources),
      // The probe is on the runtime and not on the fetcher, so that it runs again whenever the runtime
      // restarts.
      startupProbe: {
        httpGet: { path: LOADED_PATH, port: Port.fetcher },
        periodSeconds: 1,
        timeoutSeconds: 10,
        failureThreshold: Math.ceil(request.timeoutMs / SECOND) + 600,
      },
    };
  });
  // A rollout deletes pods that are serving requests, so the grace period must cover the longest request.
  const grace = Math.max(pod.terminationGracePeriodSeconds ?? KUBERNETES_GRACE_SECONDS, drainSecondsOf(fn));
  return { ...pod, containers, terminationGracePeriodSeconds: grace };
}

function containerPod(fn: Fn, settings: PodSettings, { restricted }: PodPlacement): PodSpec {
  const { podspec = {}, secrets, configmaps, resources } = fn.spec;
  const userContainer = mainContainerOf(fn);
  const { grace, seconds } = terminationOf(fn, settings);
  const listening = { tcpSocket: { port: servingPortOf(userContainer) ?? Port.runtime }, periodSeconds: 1 };

  const defaults: Container = {
    name: userContainer?.name || parseQualifiedName(fn.metadata?.name ?? "").fn,
    imagePullPolicy: settings.runtimePullPolicy,
    envFrom: [
      ...(configmaps ?? []).map(({ name }) => ({ configMapRef: { name } })),
      ...(secrets ?? []).map(({ name }) => ({ secretRef: { name } })),
    ],
    securityContext: restricted ? RESTRICTED : undefined,
    startupProbe: userContainer?.startupProbe ? undefined : { ...listening, failureThreshold: 600 },
    lifecycle:
      userContainer?.lifecycle?.preStop || seconds <= 0 ? undefined : { preStop: { sleep: { seconds } } },
  };
  const { volumes, volumeMounts } = mountedFiles(fn);
  const main = withVariables(mergeContainer({ ...defaults, volumeMounts }, userContainer), fn.spec);
  const base: PodSpec = {
    automountServiceAccountToken: podspec.automountServiceAccountToken,
    terminationGracePeriodSeconds: grace,
    volumes,
    containers: [
      { ...main, resources: overrideResources(main.resources, resources) },
      ...(podspec.containers ?? []).filter((container) => container !== userContainer),
    ],
  };
  // Fission's CLI writes an entry with an empty name if the user gives no pull Secret.
  const imagePullSecrets = podspec.imagePullSecrets?.filter(({ name }) => name);
  return mergePod(patchPod(base, settings.podSpecPatch), { ...podspec, imagePullSecrets });
}

/** Returns a read-only volume for each Secret and ConfigMap of a `container` function that has a `mountPath`. */
function mountedFiles(fn: Fn): Pick<PodSpec, "volumes"> & Pick<Container, "volumeMounts"> {
  const mounts = (["Secret", "ConfigMap"] as const).flatMap((kind) =>
    fileReferencesOf(fn, kind)
      .filter(({ mountPath }) => mountPath)
      .map((reference, index) => {
        const name = `cladding-${kind.toLowerCase()}-${index}`;
        const mountPath = `${kind === "Secret" ? Path.secrets : Path.configMaps}/${folderOf(reference, "")}`;
        const source =
          kind === "Secret"
            ? { secret: { secretName: reference.name, defaultMode: FILE_MODE } }
            : { configMap: { name: reference.name, defaultMode: FILE_MODE } };
        return { volume: { name, ...source }, mount: { name, mountPath, readOnly: true } };
      }),
  );
  if (mounts.length === 0) return {};
  return { volumes: mounts.map(({ volume }) => volume), volumeMounts: mounts.map(({ mount }) => mount) };
}

/**
 * Returns the grace period, and the `seconds` for which the preStop hook sleeps. An arbitrary image may drop
 * its requests on SIGTERM, and the pod has no fetcher to report when they have ended.
 */
function terminationOf(fn: Fn, { podSpecPatch }: PodSettings): { grace: number; seconds: number } {
  const grace =
    fn.spec.podspec?.terminationGracePeriodSeconds ??
    podSpecPatch?.terminationGracePeriodSeconds ??
    drainSecondsOf(fn) + KUBERNETES_GRACE_SECONDS;
  return { grace, seconds: Math.min(fn.spec.streaming ? grace : drainSecondsOf(fn), grace) };
}

function drainSecondsOf(fn: Fn): number {
  const { requestTimeoutMs, streaming } = limitsOf(fn);
  return Math.ceil((streaming?.maxMs || requestTimeoutMs) / SECOND) + WATCH_LAG_SECONDS;
}

/** The function's own amounts take precedence, unless they are zero. */
function overrideResources(
  base: ResourceRequirements = {},
  own: ResourceRequirements = {},
): ResourceRequirements {
  const merged = (side: "requests" | "limits") => ({
    ...base[side],
    ...Object.fromEntries(
      Object.entries(own[side] ?? {}).filter(([, amount]) => parseQuantity(amount) !== 0),
    ),
  });
  return { ...base, requests: merged("requests"), limits: merged("limits") };
}
