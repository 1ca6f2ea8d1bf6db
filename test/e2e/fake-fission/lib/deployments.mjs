/**
 * The newdeploy and container executors. Each function has a Deployment, a Service and an HPA with the same
 * name.
 */

/** @import { Environment, Fn } from "./types.js" */
import { cached, create, get, patch, setStatus } from "./kube.mjs";
import { functionNamespace } from "./namespaces.mjs";
import * as pods from "./pods.mjs";
import { once, waitFor } from "./process.mjs";

/** @type {Map<string, number>} By address. */
export const lastUse = new Map();

/** @param {Fn} fn */
export const strategyOf = (fn) => fn.spec.InvokeStrategy.ExecutionStrategy;

/** @param {Fn} fn */
const refOf = (fn) => ({
  namespace: functionNamespace(fn.metadata.namespace),
  name: `${strategyOf(fn).ExecutorType}-${pods.shortNames(fn.metadata, 35)}-${fn.metadata.uid.slice(-17)}`,
});

/** @param {Fn} fn */
const addressOf = (fn) => `${refOf(fn).name}.${refOf(fn).namespace}`;

/** @param {Fn} fn */
export const deploymentOf = async (fn) =>
  (await cached("deployments", refOf(fn).namespace)).find(({ metadata }) => metadata.name === refOf(fn).name);

/** @param {Fn} fn @param {Environment | undefined} environment Container functions have none. */
async function podsOf(fn, environment) {
  const { secrets, configmaps, podspec } = fn.spec;
  const referenced = await Promise.all([
    ...(secrets ?? []).map((ref) => get("secrets", ref)),
    ...(configmaps ?? []).map((ref) => get("configmaps", ref)),
  ]);
  const count = referenced.reduce((sum, { metadata }) => sum + Number(metadata.resourceVersion), 0);
  const own = environment ? pods.runtimeContainer(environment, { "http-env": 8888 }) : podspec?.containers[0];
  const main = {
    ...own,
    env: [...(own?.env ?? []), { name: "RESOURCE_VERSION_COUNT", value: String(count) }],
  };
  const labels = {
    executorType: strategyOf(fn).ExecutorType,
    ...pods.functionLabels(fn),
    ...fn.metadata.labels,
  };
  if (!environment) {
    const container = { ...main, ...pods.preStopSleep(podspec?.terminationGracePeriodSeconds ?? 0) };
    return { main, labels, spec: { ...podspec, containers: [container] } };
  }
  const request = JSON.stringify(pods.specializeRequest(fn, environment));
  const spec = await pods.withFetcher(refOf(fn).namespace, main, {
    grace: environment.spec.terminationGracePeriod ?? 0,
    flags: ["-specialize-on-startup", "-specialize-request", request],
  });
  return {
    main,
    labels: { ...pods.environmentLabels(environment), ...environment.metadata.labels, ...labels },
    spec,
  };
}

/** @param {Fn} fn @param {Environment | undefined} environment */
export async function ensureDeployment(fn, environment) {
  const { main, labels, spec } = await podsOf(fn, environment);
  const { MinScale, MaxScale } = strategyOf(fn);
  const stamps = {
    executorInstanceId: pods.executorInstanceId,
    functionResourceVersion: fn.metadata.resourceVersion,
  };
  const annotations = { ...environment?.metadata.annotations, ...fn.metadata.annotations, ...stamps };
  const metadata = { ...refOf(fn), labels, annotations, ownerReferences: pods.ownedBy("Function", fn) };
  const selecting = pods.selecting(labels, environment?.metadata.annotations, spec);
  const strategy = { rollingUpdate: { maxSurge: "20%", maxUnavailable: "20%" } };
  const cpu = { name: "cpu", container: main.name, target: { type: "Utilization", averageUtilization: 80 } };

  await create("services", {
    metadata: { ...metadata, labels: { ...labels, "fission.io/managed-by": "fission" } },
    spec: {
      selector: labels,
      ports: [{ name: "http-env", port: 80, targetPort: main.ports?.[0]?.containerPort }],
    },
  });
  const deployment = {
    metadata,
    spec: { replicas: MinScale || 1, revisionHistoryLimit: 0, strategy, ...selecting },
  };
  if (!(await create("deployments", deployment)))
    await patch("deployments", metadata, { metadata, spec: selecting });
  await create("horizontalpodautoscalers", {
    metadata,
    spec: {
      scaleTargetRef: { apiVersion: "apps/v1", kind: "Deployment", name: metadata.name },
      minReplicas: MinScale || 1,
      maxReplicas: MaxScale || 1,
      metrics: [{ type: "ContainerResource", containerResource: cpu }],
    },
  });
  lastUse.set(addressOf(fn), Date.now());
  once(["available", fn.metadata.uid, fn.metadata.generation], () =>
    available(fn).then(() => setStatus("functions", fn, { Ready: [true, "Available"] })),
  );
}

/** @param {Fn} fn */
const available = (fn) =>
  waitFor(
    `a pod of ${addressOf(fn)}`,
    120_000,
    async () => (await deploymentOf(fn))?.status?.availableReplicas,
  );

/** @param {Fn} fn @param {number} replicas */
const scale = (fn, replicas) => patch("deployments", refOf(fn), { spec: { replicas } }, "/scale");

/** @param {Fn} fn */
export async function serviceFor(fn) {
  lastUse.set(addressOf(fn), Date.now());
  if ((await deploymentOf(fn))?.spec.replicas === 0) await scale(fn, strategyOf(fn).MinScale || 1);
  await available(fn);
  return addressOf(fn);
}

/** @param {Fn} fn */
export async function scaleDownIfIdle(fn) {
  const { MinScale = 0, ExecutorType } = strategyOf(fn);
  const idleMs = (fn.spec.idletimeout ?? (ExecutorType === "container" ? 60 : 120)) * 1000;
  const isIdle = Date.now() - (lastUse.get(addressOf(fn)) ?? Date.now()) > idleMs;
  if (isIdle && ((await deploymentOf(fn))?.spec.replicas ?? 0) > MinScale) await scale(fn, MinScale);
}
