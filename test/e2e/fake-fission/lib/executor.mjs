/** The fake Fission's executor. */

/** @import { Fn, Handler, Resource } from "./types.js" */
import { derivedKeys } from "./auth.mjs";
import {
  deploymentOf,
  ensureDeployment,
  lastUse,
  scaleDownIfIdle,
  serviceFor,
  strategyOf,
} from "./deployments.mjs";
import { jsonOf, NOT_FOUND, OK, serve, verified } from "./http.mjs";
import { cached, create, list, remove, setFinalizer } from "./kube.mjs";
import {
  builderNamespace,
  configured,
  listInServedNamespaces,
  find,
  functionNamespace,
  isDynamic,
  served,
} from "./namespaces.mjs";
import { executorInstanceId } from "./pods.mjs";
import { ensurePool, syncReplicaSets, podFor, reapPods, serving } from "./pools.mjs";
import { every, once, report } from "./process.mjs";

const FINALIZER = "fission.io/function-cleanup";
let isReady = false;

/** @param {string} namespace @param {(object: Resource) => unknown} shouldDelete */
async function removeWorkloads(namespace, shouldDelete) {
  for (const kind of ["deployments", "pods", "services", "horizontalpodautoscalers"]) {
    for (const object of await list(kind, functionNamespace(namespace)))
      if (object.metadata.labels?.executorType && shouldDelete(object)) await remove(kind, object.metadata);
  }
}

/** @param {Resource} object */
function belongsToAnotherExecutor({ metadata: { annotations, labels } }) {
  const id = annotations?.executorInstanceId ?? labels?.executorInstanceId;
  return id !== undefined && id !== executorInstanceId;
}

/** @param {Fn} fn */
const isPooled = (fn) => !["newdeploy", "container"].includes(strategyOf(fn).ExecutorType);

/** @param {Fn} fn */
async function environmentOf(fn) {
  const environment = await find("environments", fn.spec.environment);
  if (!environment) throw new Error(`The Environment of ${fn.metadata.name} was not found`);
  return environment;
}

/** @type {Map<string, string>} The UID of each Function's Deployment when it was last seen. */
const deploymentSeen = new Map();

/** @param {Fn} fn */
async function reconcile(fn) {
  const { uid, namespace, generation, resourceVersion, deletionTimestamp } = fn.metadata;
  once(["finalizer", uid, resourceVersion], async () => {
    if (deletionTimestamp)
      await removeWorkloads(namespace, ({ metadata }) => metadata.labels?.functionUid === uid);
    await setFinalizer("functions", fn, FINALIZER, !deletionTimestamp);
  });
  if (deletionTimestamp || isPooled(fn)) return;

  const deployment = await deploymentOf(fn);
  if (deployment) deploymentSeen.set(uid, deployment.metadata.uid);
  const ensure = async () =>
    ensureDeployment(fn, strategyOf(fn).ExecutorType === "newdeploy" ? await environmentOf(fn) : undefined);
  once(["deploy", uid, generation], ensure);
  if (!deployment && deploymentSeen.has(uid)) once(["recreate", deploymentSeen.get(uid)], ensure);
  await scaleDownIfIdle(fn);
}

/** @type {Map<string, object>} */
const tenantsSeen = new Map();

/** Deletes a tenant's specialized pods on any FissionTenant event, even a relist without a change. */
async function syncTenants() {
  for (const tenant of isDynamic ? await cached("fissiontenants", "") : []) {
    const before = tenantsSeen.get(tenant.metadata.uid) ?? tenant;
    tenantsSeen.set(tenant.metadata.uid, tenant);
    if (before === tenant) continue;
    for (const { metadata } of await list("pods", functionNamespace(tenant.spec.namespace)))
      if (metadata.labels?.managed === "false") await remove("pods", metadata);
  }
}

/** @param {{ ServiceURL: string }} tap */
function touch({ ServiceURL }) {
  const address = ServiceURL.replace("http://", "");
  const use = serving.get(address);
  if (use) use.usedAt = Date.now();
  return use ?? (lastUse.has(address) && lastUse.set(address, Date.now()));
}

/** @param {Fn} fn @param {boolean} mayReuse */
const addressFor = async (fn, mayReuse) => ({
  status: 200,
  body: await (isPooled(fn) ? podFor(fn, await environmentOf(fn), mayReuse) : serviceFor(fn)),
});

/** @type {Record<string, Handler>} */
const ROUTES = {
  "/healthz": () => OK,
  "/readyz": () => (isReady ? OK : { status: 503 }),
  "/v2/getServiceForFunction": (request) => addressFor(jsonOf(request), true),
  "/v2/ensureCapacity": (request) => addressFor(jsonOf(request).function, false),
  "/v2/tapServices": (request) => (jsonOf(request).map(touch).every(Boolean) ? OK : NOT_FOUND),
  "/v2/unTapService": (request) => {
    const use = serving.get(jsonOf(request).ServiceURL);
    if (use) Object.assign(use, { active: Math.max(use.active - 1, 0), usedAt: Date.now() });
    return OK;
  },
};

const keys = derivedKeys("executor");
serve(
  8888,
  verified(
    () => keys,
    ["/healthz", "/readyz"],
    (request, url) => ROUTES[url.pathname]?.(request, url) ?? NOT_FOUND,
  ),
);

// The chart makes these accounts for the default namespace only.
for (const each of configured) {
  const accounts = { "fission-fetcher": functionNamespace(each), "fission-builder": builderNamespace(each) };
  for (const [name, namespace] of Object.entries(accounts))
    await create("serviceaccounts", { metadata: { name, namespace } }).catch(report);
}
// Like Fission by default, the executor adopts nothing, so a rollback replaces the function pods.
for (const namespace of await served())
  await removeWorkloads(namespace, belongsToAnotherExecutor).catch(report);

void every(250, async () => {
  const [environments, functions] = await Promise.all([
    listInServedNamespaces("environments"),
    listInServedNamespaces("functions"),
  ]);
  isReady = true;
  for (const each of environments)
    once(["pool", each.metadata.uid, each.metadata.generation], () => ensurePool(each));
  reapPods(functions);
  await Promise.all([syncReplicaSets(), syncTenants(), ...functions.map(reconcile)]);
});
