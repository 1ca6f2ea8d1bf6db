/** The poolmgr executor. Only the memory of this process records which pod serves which function. */

/** @import { Environment, Fn, Labels, Meta } from "./types.js" */
import { sha256 } from "./auth.mjs";
import { sendWithRetry, RETRY_POLICIES, StatusError, succeeded } from "./http.mjs";
import { cached, create, patch, remove, setStatus } from "./kube.mjs";
import { configured, functionNamespace } from "./namespaces.mjs";
import * as pods from "./pods.mjs";
import { once, sleep, waitFor } from "./process.mjs";

const { executorInstanceId } = pods;
const POOLMGR = { executorType: "poolmgr" };
const SERVED = "fission.io/served";
const GENERATION = "fission.io/function-generation";

/** @type {Map<string, { fn: Fn, pod: Meta, active: number, usedAt: number }>} By address. */
export const serving = new Map();
/** @type {Set<{ fn: Fn }>} */
const starting = new Set();
const claimed = new Set();

/** @param {Environment} environment */
const poolLabels = (environment) => ({
  ...environment.metadata.labels,
  ...POOLMGR,
  ...pods.environmentLabels(environment),
  managed: "true",
});

/** @type {Map<string, string>} A pool keeps its first name, but only until this process restarts. */
const poolNames = new Map();

/** @param {Environment} environment */
export async function ensurePool(environment) {
  const { metadata: own, spec } = environment;
  const namespace = functionNamespace(own.namespace);
  const name = poolNames.get(own.uid) ?? `poolmgr-${pods.shortNames(own, 37)}-${own.resourceVersion}`;
  poolNames.set(own.uid, name);
  const replicas = spec.version < 3 ? 3 : (spec.poolsize ?? 0);
  if (replicas === 0) return remove("deployments", { namespace, name });

  const labels = poolLabels(environment);
  const main = pods.runtimeContainer(environment, { "http-fetcher": 8000, "http-env": 8888 });
  const podSpec = await pods.withFetcher(namespace, main, { grace: spec.terminationGracePeriod ?? 0 });
  const annotations = { ...own.annotations, executorInstanceId };
  const podAnnotations = { ...own.annotations, ...(await pods.keyScheme(namespace)) };
  const pool = {
    metadata: {
      namespace,
      name,
      labels,
      annotations,
      ownerReferences: pods.ownedBy("Environment", environment),
    },
    spec: { replicas, ...pods.selecting(labels, podAnnotations, podSpec) },
  };
  return (await create("deployments", pool)) ?? patch("deployments", pool.metadata, pool);
}

/** @param {Fn} fn @param {Environment} environment @param {boolean} mayReuse */
export async function podFor(fn, environment, mayReuse) {
  /** @param {{ fn: Fn }} other */
  const isOwn = ({ fn: { metadata } }) =>
    metadata.uid === fn.metadata.uid && metadata.generation === fn.metadata.generation;
  const ready = (await cached("pods", functionNamespace(fn.metadata.namespace))).filter(pods.isReady);
  const own = [...serving].filter(
    ([, use]) => isOwn(use) && ready.some(({ metadata }) => metadata.uid === use.pod.uid),
  );
  const [address, use] = own.find(([, { active }]) => active < (fn.spec.requestsPerPod || 1)) ?? [];
  if (mayReuse && address && use) {
    Object.assign(use, { active: use.active + 1, usedAt: Date.now() });
    return address;
  }
  if (own.length + [...starting].filter(isOwn).length >= (fn.spec.concurrency || 500))
    throw new StatusError(429, "The function's concurrency limit is reached");
  const start = { fn };
  starting.add(start);
  return specialize(fn, environment).finally(() => starting.delete(start));
}

/** @param {Fn} fn @param {Environment} environment */
async function specialize(fn, environment) {
  const { uid, generation, resourceVersion: functionResourceVersion } = fn.metadata;
  const namespace = functionNamespace(fn.metadata.namespace);
  const pod = await waitFor("a ready pool pod", 130_000, async () => {
    const waiting = await cached("pods", namespace, poolLabels(environment));
    const free = waiting.find((each) => pods.isReady(each) && !claimed.has(each.metadata.uid));
    return free && claimed.add(free.metadata.uid) && free;
  });
  const [ip, version] = [pod.status?.podIP, { [GENERATION]: String(generation) }];
  const address = `${ip}:8888`;
  /** The patch has no precondition, so another executor can claim the same pod. @type {(labels: Labels, annotations: Labels) => Promise<unknown>} */
  const patchMetadata = (labels, annotations) =>
    patch("pods", pod.metadata, { metadata: { labels, annotations } });

  await patchMetadata({ managed: "false", ...pods.functionLabels(fn), ...version }, { executorInstanceId });
  try {
    const options = { key: pods.keyFor("fetcher", pod), body: pods.specializeRequest(fn, environment) };
    succeeded(await sendWithRetry(RETRY_POLICIES.fetcher, `http://${ip}:8000/specialize`, options));
  } catch (error) {
    await remove("pods", pod.metadata);
    throw new Error(`Could not specialize ${pod.metadata.name}: ${error}`, { cause: error });
  }
  await patchMetadata({ [SERVED]: "true" }, { svcHost: address, functionResourceVersion });
  serving.set(address, { fn, pod: pod.metadata, active: 1, usedAt: Date.now() });

  once(["serve", uid, generation], async () => {
    const service = {
      metadata: {
        namespace,
        name: `fn-${fn.metadata.name.slice(0, 51)}-${sha256(uid).slice(0, 8)}`,
        labels: { "fission.io/managed-by": "fission", ...POOLMGR, ...pods.functionLabels(fn) },
        annotations: { executorInstanceId },
        ownerReferences: pods.ownedBy("Function", fn),
      },
      spec: {
        clusterIP: "None",
        ports: [{ port: 8888 }],
        selector: { functionUid: uid, ...version, [SERVED]: "true" },
      },
    };
    if (!(await create("services", service))) await patch("services", service.metadata, service);
    await setStatus("functions", fn, { Ready: [true, "Available"] });
  });
  return address;
}

/** Deletes the pods that are idle, or whose Function was changed or deleted. @param {Fn[]} functions */
export function reapPods(functions) {
  for (const [address, { fn, pod, active, usedAt }] of serving) {
    const current = functions.find(({ metadata }) => metadata.uid === fn.metadata.uid);
    const isOutdated = (current?.metadata.generation ?? Infinity) > fn.metadata.generation;
    if (!isOutdated && (active > 0 || Date.now() - usedAt < (fn.spec.idletimeout ?? 120) * 1000)) continue;
    serving.delete(address);
    const drain = async () => {
      await patch("pods", pod, { metadata: { labels: { [SERVED]: null } } });
      await sleep(Math.min(Math.max(fn.spec.functionTimeout || 60, 30), 300) * 1000);
    };
    once(["reap", pod.uid], () =>
      Promise.allSettled([isOutdated || drain()]).then(() => remove("pods", pod)),
    );
  }
}

/** When a pool's ReplicaSet is scaled to zero, deletes the specialized pods that came from it. */
export async function syncReplicaSets() {
  for (const namespace of configured.map(functionNamespace)) {
    for (const { metadata, spec } of await cached("replicasets", namespace, POOLMGR)) {
      if (spec.replicas > 0) continue;
      once(["emptied", metadata.uid, metadata.generation], async () => {
        for (const pod of await cached("pods", namespace, { ...metadata.labels, managed: "false" }))
          await remove("pods", pod.metadata);
      });
    }
  }
}
