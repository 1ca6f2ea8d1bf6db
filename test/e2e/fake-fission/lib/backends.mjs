// How the router finds an address for a function, and tells the executor what it uses.
/** @import { Fn } from "./types.js" */
import { derivedKeys } from "./auth.mjs";
import { insist, PATIENCE, succeeded } from "./http.mjs";
import { cached, ownNamespace } from "./kube.mjs";
import { configured, functionNamespace } from "./namespaces.mjs";
import { report } from "./process.mjs";

const [key] = derivedKeys("executor");
/** @type {Map<string, number>} Requests in flight, by address. */
const busy = new Map();
/** @type {Map<string, number>} */
const shunnedUntil = new Map();
/** @type {Map<string, { address: string, until: number }>} By Function UID. */
const services = new Map();
/** @type {Map<string, Fn>} */
const taps = new Map();

/** @param {string} route @param {object} body */
const askExecutor = (route, body) =>
  insist(PATIENCE.service, `http://executor.${ownNamespace}/v2/${route}`, {
    key,
    body,
    headers: { "content-type": "application/json" },
  });

/** @param {Fn} fn */
const typeOf = (fn) => fn.spec.InvokeStrategy.ExecutionStrategy.ExecutorType;

/** @param {Fn} fn @param {string} ServiceURL */
const tapOf = (fn, ServiceURL) => ({ FnMetadata: fn.metadata, FnExecutorType: typeOf(fn), ServiceURL });

/** The router watches no slices of a tenant that came at run time. @param {Fn} fn */
async function endpointsOf({ metadata: { namespace, uid } }) {
  const labels = { "fission.io/managed-by": "fission", functionUid: uid };
  const slices = configured.includes(namespace)
    ? await cached("endpointslices", functionNamespace(namespace), labels)
    : [];
  const ready = slices.flatMap(({ endpoints }) => endpoints ?? []).filter((each) => each.conditions.ready);
  return { isKnown: slices.length > 0, ready: ready.map(({ addresses }) => `${addresses[0]}:8888`) };
}

/** @param {Fn} fn @returns {Promise<{ address: string, release?: () => unknown }>} */
export const acquire = (fn) => (typeOf(fn) === "poolmgr" ? acquirePod(fn) : acquireService(fn));

/** @param {Fn} fn */
async function acquirePod(fn) {
  const ready = (await endpointsOf(fn)).ready.filter((each) => (shunnedUntil.get(each) ?? 0) < Date.now());
  const free = ready.find((each) => (busy.get(each) ?? 0) < (fn.spec.requestsPerPod || 1));
  if (free) {
    taps.set(free, fn);
    busy.set(free, (busy.get(free) ?? 0) + 1);
    return { address: free, release: () => busy.set(free, (busy.get(free) ?? 1) - 1) };
  }
  const observed = { observedReadyEndpoints: ready.length, observedBusyEndpoints: ready.length };
  let answer = ready.length > 0 && (await askExecutor("ensureCapacity", { function: fn, ...observed }));
  if (!answer || answer.status === 404) answer = await askExecutor("getServiceForFunction", fn);
  const address = addressIn(answer);
  return { address, release: () => askExecutor("unTapService", tapOf(fn, address)).catch(report) };
}

/** Go's URL parser, unlike Node's, does not drop a newline. @param {Parameters<typeof succeeded>[0]} answer */
function addressIn(answer) {
  const address = succeeded(answer).body.toString();
  if (/\s/.test(address)) throw new Error(`invalid control character in ${JSON.stringify(address)}`);
  return address;
}

/** @param {Fn} fn */
async function acquireService(fn) {
  const { isKnown, ready } = await endpointsOf(fn);
  const known = services.get(fn.metadata.uid);
  if (known && known.until > Date.now() && (!isKnown || ready.length > 0)) {
    taps.set(known.address, fn);
    return known;
  }
  const address = addressIn(await askExecutor("getServiceForFunction", fn));
  services.set(fn.metadata.uid, { address, until: Date.now() + 60_000 });
  return { address };
}

/** @param {Fn} fn @param {string} address */
export function shun(fn, address) {
  shunnedUntil.set(address, Date.now() + 30_000);
  services.delete(fn.metadata.uid);
}

export async function flushTaps() {
  const batch = [...taps].map(([address, fn]) => tapOf(fn, `http://${address}`));
  taps.clear();
  if (batch.length > 0) succeeded(await askExecutor("tapServices", batch));
}
