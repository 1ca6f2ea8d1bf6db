/** A Kubernetes client that uses the pod's ServiceAccount. Kinds are given by their plural names. */

/** @import { Labels, Of, Ref, Resource } from "./types.js" */
import { readFileSync } from "node:fs";
import { request } from "node:https";
import { env } from "node:process";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { StatusError } from "./http.mjs";
import { every, waitFor } from "./process.mjs";

/** @param {string} file */
const account = (file) => readFileSync(`/var/run/secrets/kubernetes.io/serviceaccount/${file}`, "utf8");
export const ownNamespace = account("namespace");

const GROUPS = {
  "api/v1": /^(pods|services|secrets|configmaps|serviceaccounts|namespaces)$/,
  "apis/apps/v1": /^(deployments|replicasets)$/,
  "apis/autoscaling/v2": /^horizontalpodautoscalers$/,
  "apis/discovery.k8s.io/v1": /^endpointslices$/,
  "apis/rbac.authorization.k8s.io/v1": /^rolebindings$/,
};

/** @param {string} kind @param {Partial<Ref>} ref */
function pathOf(kind, { namespace, name }) {
  const group = Object.entries(GROUPS).find(([, kinds]) => kinds.test(kind))?.[0] ?? "apis/fission.io/v1";
  return `/${[group, namespace && `namespaces/${namespace}`, kind, name].filter(Boolean).join("/")}`;
}

/** @param {string} method @param {string} path @param {object} [body] */
async function open(method, path, body) {
  const headers = {
    authorization: `Bearer ${account("token")}`,
    "content-type": method === "PATCH" ? "application/merge-patch+json" : "application/json",
    "user-agent": "fission-bundle",
  };
  const server = {
    host: env.KUBERNETES_SERVICE_HOST,
    port: env.KUBERNETES_SERVICE_PORT,
    ca: account("ca.crt"),
  };
  /** @type {import("node:http").IncomingMessage} */
  const response = await new Promise((resolve, reject) =>
    request({ ...server, method, path, headers }, resolve)
      .on("error", reject)
      .end(JSON.stringify(body)),
  );
  const { statusCode: status = 0 } = response;
  if (status >= 300) throw new StatusError(status, `${method} ${path}: ${await text(response)}`);
  return response;
}

/** @param {Parameters<typeof open>} args */
const requestJson = async (...args) => JSON.parse(await text(await open(...args)));

/** @param {number} status @returns {(error: unknown) => undefined} */
const tolerate = (status) => (error) => {
  if (!(error instanceof StatusError && error.status === status)) throw error;
};

/** @template {string} K @param {K} kind @param {Ref} ref @returns {Promise<Of<K>>} */
export const get = (kind, ref) => requestJson("GET", pathOf(kind, ref));

/** @template {string} K @param {K} kind @param {string} namespace @returns {Promise<Of<K>[]>} */
export const list = async (kind, namespace) => (await requestJson("GET", pathOf(kind, { namespace }))).items;

/** Returns `undefined` if the object already exists.
 * @template {{ metadata: Ref }} T @param {string} kind @param {T} object @returns {Promise<Resource | undefined>} */
export const create = (kind, object) =>
  requestJson("POST", pathOf(kind, { namespace: object.metadata.namespace }), object).catch(tolerate(409));

/** @param {string} kind @param {Ref} ref @param {object} change @returns {Promise<Resource>} */
export const patch = (kind, ref, change, subresource = "") =>
  requestJson("PATCH", pathOf(kind, ref) + subresource, change);

/** @param {string} kind @param {Ref} ref */
export const remove = (kind, ref) => requestJson("DELETE", pathOf(kind, ref)).catch(tolerate(404));

/** @type {Map<string, { objects?: Map<string, Resource> }>} */
const caches = new Map();

/** Returns cached objects. The first call for a kind and namespace starts a watch that never stops.
 * @template {string} K @param {K} kind @param {string} namespace Empty for all. @param {Labels} labels */
export async function cached(kind, namespace, labels = {}) {
  const path = pathOf(kind, { namespace });
  const cache = caches.get(path) ?? {};
  if (!caches.has(path)) void every(1000, () => watch(path, cache));
  caches.set(path, cache);
  const objects = await waitFor(`a list of ${path}`, 5000, async () => cache.objects);
  const matching = [...objects.values()].filter(({ metadata }) =>
    Object.entries(labels).every(([label, value]) => metadata.labels?.[label] === value),
  );
  return /** @type {Of<K>[]} */ (matching);
}

/** @param {string} path @param {{ objects?: Map<string, Resource> }} cache */
async function watch(path, cache) {
  /** @type {{ items: Resource[], metadata: { resourceVersion: string } }} */
  const { items, metadata } = await requestJson("GET", path);
  const objects = (cache.objects = new Map(items.map((item) => [item.metadata.uid, item])));
  const input = await open("GET", `${path}?watch=true&resourceVersion=${metadata.resourceVersion}`);
  for await (const line of createInterface({ input })) {
    const { type, object } = JSON.parse(line);
    if (type === "DELETED") objects.delete(object.metadata.uid);
    else if (type !== "ERROR") objects.set(object.metadata.uid, object);
  }
}

/** @param {string} kind @param {Resource} object @param {Record<string, [boolean, string]>} conditionStates */
export async function setStatus(kind, { metadata, status }, conditionStates, fields = {}) {
  const common = { observedGeneration: metadata.generation, lastTransitionTime: new Date(), message: "" };
  const conditions = [
    ...(status?.conditions ?? []).filter(({ type }) => !(type in conditionStates)),
    ...Object.entries(conditionStates).map(([type, [holds, reason]]) => {
      return { type, status: holds ? "True" : "False", reason, ...common };
    }),
  ];
  await patch(kind, metadata, { status: { ...fields, conditions } }, "/status");
}

/** @param {string} kind @param {Resource} object @param {string} finalizer @param {boolean} isWanted */
export async function setFinalizer(kind, { metadata }, finalizer, isWanted) {
  const { finalizers: present = [], resourceVersion } = metadata;
  if (present.includes(finalizer) === isWanted) return;
  const finalizers = isWanted ? [...present, finalizer] : present.filter((each) => each !== finalizer);
  await patch(kind, metadata, { metadata: { finalizers, resourceVersion } });
}
