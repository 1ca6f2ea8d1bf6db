/** Finds the address of a function for the router, and reports the addresses in use to the executor. */

/** @import { Fn } from "./types.js" */
import { derivedKeys } from "./auth.mjs";
import { sendWithRetry, RETRY_POLICIES, succeeded } from "./http.mjs";
import { cached, ownNamespace } from "./kube.mjs";
import { configured, functionNamespace } from "./namespaces.mjs";
import { report } from "./process.mjs";

const [key] = derivedKeys("executor");
/** @type {Map<string, number>} Requests in flight, by address. */
const inFlight = new Map();
/** @type {Map<string, number>} */
const excludedUntil = new Map();
/** @type {Map<string, { address: string, until: number }>} By Function UID. */
const services = new Map();
/** @type {Map<string, Fn>} */
const taps = new Map();

/** @param {string} route @param {object} body */
const postToExecutor = (route, body) =>
  sendWithRetry(RETRY_POLICIES.service, `http://executor.${ownNamespace}/v2/${route}`, {
    key,
    body,
    headers: { "content-type": "application/json" },
  });

/** @param {Fn} fn */
const typeOf = (fn) => fn.spec.InvokeStrategy.ExecutionStrategy.ExecutorType;

/** @param {Fn} fn @param {string} ServiceURL */
const tapOf = (fn, ServiceURL) => ({ FnMetadata: fn.metadata, FnExecutorType: typeOf(fn), ServiceURL });

/** The router does not watch the EndpointSlices of a tenant that was added at run time. @param {Fn} fn */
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
  const ready = (await endpointsOf(fn)).ready.filter((each) => (excludedUntil.get(each) ?? 0) < Date.now());
  const free = ready.find((each) => (inFlight.get(each) ?? 0) < (fn.spec.requestsPerPod || 1));
  if (free) {
    taps.set(free, fn);
    inFlight.set(free, (inFlight.get(free) ?? 0) + 1);
    return { address: free, release: () => inFlight.set(free, (inFlight.get(free) ?? 1) - 1) };
  }
  const observed = { observedReadyEndpoints: ready.length, observedBusyEndpoints: ready.length };
  let response = ready.length > 0 && (await postToExecutor("ensureCapacity", { function: fn, ...observed }));
  if (!response || response.status === 404) response = await postToExecutor("getServiceForFunction", fn);
  const address = addressIn(response);
  return { address, release: () => postToExecutor("unTapService", tapOf(fn, address)).catch(report) };
}

/** Go's URL parser, unlike Node's, does not drop a newline. @param {Parameters<typeof succeeded>[0]} response */
function addressIn(response) {
  const address = succeeded(response).body.toString();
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
  const address = addressIn(await postToExecutor("getServiceForFunction", fn));
  services.set(fn.metadata.uid, { address, until: Date.now() + 60_000 });
  return { address };
}

/** @param {Fn} fn @param {string} address */
export function excludeAddress(fn, address) {
  excludedUntil.set(address, Date.now() + 30_000);
  services.delete(fn.metadata.uid);
}

export async function flushTaps() {
  const batch = [...taps].map(([address, fn]) => tapOf(fn, `http://${address}`));
  taps.clear();
  if (batch.length > 0) succeeded(await postToExecutor("tapServices", batch));
}
