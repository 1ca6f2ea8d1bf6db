/** The fake Fission's router. */

/** @import { HttpRequest, Fn, Handler, Headers, HttpTrigger } from "./types.js" */
import { derivedKeys } from "./auth.mjs";
import { acquire, flushTaps, excludeAddress } from "./backends.mjs";
import { ConnectError, NOT_FOUND, OK, send, serve, StatusError, verified } from "./http.mjs";
import { setStatus } from "./kube.mjs";
import { listInServedNamespaces } from "./namespaces.mjs";
import { every, once, sleep } from "./process.mjs";
import { admitted, functionUrl, isUnder, matches, methodsOf } from "./routes.mjs";

/** @type {{ functions: Fn[], routes: HttpTrigger[] } | undefined} */
let table;

/** @param {Fn[]} functions @param {HttpTrigger} trigger */
const targetOf = (functions, { metadata: { namespace }, spec }) =>
  functions.find(
    ({ metadata }) => metadata.namespace === namespace && metadata.name === spec.functionref.name,
  );

async function rebuild() {
  const [functions, triggers] = await Promise.all([
    listInServedNamespaces("functions"),
    listInServedNamespaces("httptriggers"),
  ]);
  table = { functions, routes: admitted(triggers.filter((trigger) => targetOf(functions, trigger))) };
  for (const trigger of triggers) {
    const reason = targetOf(functions, trigger) ? "RouteConflict" : "FunctionNotFound";
    /** @type {[boolean, string]} */
    const condition = table.routes.includes(trigger) ? [true, "RouteAdmitted"] : [false, reason];
    once([trigger.metadata.uid, trigger.metadata.generation, condition], () =>
      setStatus("httptriggers", trigger, { RouteAdmitted: condition, Ready: condition }),
    );
  }
}

/** @param {Headers} headers */
const endToEnd = (headers) =>
  Object.fromEntries(
    Object.entries(headers).filter(
      ([name]) => !/^(host|connection|keep-alive|transfer-encoding)$/.test(name),
    ),
  );

/** Only a failure to connect is retried. @param {Fn} fn @param {HttpRequest} request @param {string} rest */
async function forward(fn, { method, uri, body, ...request }, rest) {
  const { uid, name, namespace, resourceVersion } = fn.metadata;
  const about = Object.entries({ uid, name, namespace, resourceVersion });
  const headers = {
    ...endToEnd(request.headers),
    ...Object.fromEntries(about.map(([field, value]) => [`x-fission-function-${field}`, value])),
    "x-fission-full-url": uri,
  };
  const timeoutMs = (fn.spec.functionTimeout || 60) * 1000;
  for (let attempt = 1, connectMs = 50; ; attempt++, connectMs *= 2) {
    const { address, release } = await acquire(fn).catch((error) => {
      throw error.status === 429 ? error : new StatusError(500, `The executor gave no address: ${error}`);
    });
    try {
      const url = `http://${address}${rest.replace(/^\/?/, "/")}`;
      const response = await send(url, { method, headers, body, connectMs, timeoutMs });
      return { ...response, headers: endToEnd(response.headers) };
    } catch (error) {
      if (!(error instanceof ConnectError) || attempt === 10) throw error;
      if (!error.message.endsWith("connect timeout") || attempt >= 5) excludeAddress(fn, address);
    } finally {
      release?.();
    }
    await sleep(connectMs);
  }
}

/** @type {Handler} */
function onPublic(request, { pathname, search }) {
  const candidates = table?.routes.filter((each) => matches(each, request.headers.host, pathname)) ?? [];
  const trigger = candidates.find((each) => methodsOf(each).includes(request.method));
  const fn = table && trigger && targetOf(table.functions, trigger);
  if (fn) {
    const { prefix, keepPrefix } = trigger.spec;
    return forward(fn, request, (prefix ? pathname.slice(keepPrefix ? 0 : prefix.length) : "") + search);
  }
  if (pathname === "/readyz") return table ? OK : { status: 503 };
  if (["/", "/router-healthz"].includes(pathname)) return OK;
  return candidates.length > 0 ? { status: 405 } : NOT_FOUND;
}

/** @type {Handler} */
function onInternal(request, { pathname, search }) {
  const fn = table?.functions.find(({ metadata }) => isUnder(pathname, functionUrl(metadata)));
  return fn ? forward(fn, request, pathname.slice(functionUrl(fn.metadata).length) + search) : NOT_FOUND;
}

const keys = derivedKeys("router-internal");
serve(8888, onPublic);
serve(
  8889,
  verified(() => keys, [], onInternal),
);
void every(200, rebuild);
void every(5000, flushTaps);
