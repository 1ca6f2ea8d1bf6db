/**
 * Connects to one of Cladding's Services through the API server. It uses the API server's proxy, or a
 * port-forward if the proxy does not work.
 */

import type { Duplex } from "node:stream";
import type { Service } from "kubernetes-types/core/v1.js";
import { FORWARDER_POD } from "../../api/forwarder.ts";
import { isReady } from "../../api/function-pods.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import type { HttpClient } from "../../base/http-client.ts";
import { DeadlineError, SECOND, sleepOrAbort, withDeadline } from "../../base/time.ts";
import { hasStatus, ignoreStatus, pathOf, type KubeClient } from "../../kube/client.ts";
import { Pods, Services } from "../../kube/kinds.ts";
import { isDeleting, keyOf, refOf, selector, type Ref } from "../../kube/objects.ts";
import { forwardPort, sendOver } from "../../kube/port-forward.ts";

export interface ServiceTarget {
  ref: Ref;
  /** It is `undefined` if the user cannot read the Service. */
  object: Service | undefined;
  port: number;
  /** A path that is safe to GET, which is used to test the connection. */
  healthPath: string;
  /** The port on the forwarder pod that leads to this Service, if there is one. */
  forwarderPort?: number;
}

export interface ServiceAccess {
  send: HttpClient;
  /** Whether requests go through the API server's proxy, which changes paths and drops `Authorization`. */
  isProxied: boolean;
}

/** How long the proxy has to respond before a port-forward is tried in parallel. */
const PROXY_WAIT_MS = 500;
/** Shorter than the 30 s that the API server waits for a pod behind a firewall. */
const CHOICE_DEADLINE_MS = 8 * SECOND;

/** The connection method that worked for each Service. */
const workingMethods = new WeakMap<KubeClient, Map<string, "proxy" | "port-forward">>();

/**
 * Returns a client for a Service. It tests each connection method with a health check, because a real request
 * that gets no response may have run, and cannot be sent again.
 */
export async function accessTo(kube: KubeClient, target: ServiceTarget): Promise<ServiceAccess> {
  const methods = {
    proxy: { send: throughProxy(kube, target), isProxied: true },
    "port-forward": { send: throughPortForward(kube, target), isProxied: false },
  };
  const known = workingMethods.get(kube) ?? new Map<string, keyof typeof methods>();
  workingMethods.set(kube, known);
  const before = known.get(keyOf(target.ref));
  if (before) return methods[before];

  const method = await withDeadline(CHOICE_DEADLINE_MS, undefined, async (signal) => {
    const check = async (method: keyof typeof methods) => {
      const { status, body } = await methods[method].send({ target: target.healthPath, signal });
      body.resume();
      if (status === 403 || status >= 500) throw new Error(`it answered ${status}`);
      return method;
    };
    const proxied = check("proxy");
    const forwarded = Promise.race([
      proxied.catch(() => undefined),
      sleepOrAbort(PROXY_WAIT_MS, signal),
    ]).then((worked) => worked ?? check("port-forward"));
    return Promise.any([proxied, forwarded]).catch((error: AggregateError) => error.errors as unknown[]);
  });
  if (typeof method === "string") {
    known.set(keyOf(target.ref), method);
    return methods[method];
  }
  const [proxyError, portForwardError] = method;
  // The proxy did respond. The real request will get the same error, with its reason.
  if (!(proxyError instanceof DeadlineError)) return methods.proxy;
  return { send: () => Promise.reject(unreachable(target, portForwardError)), isProxied: false };
}

function throughProxy(kube: KubeClient, { ref, object, port }: ServiceTarget): HttpClient {
  const proxy = pathOf(
    Services,
    { ...ref, name: `${ref.name}:${object?.spec?.ports?.[0]?.port ?? port}` },
    "proxy",
  );
  // The API server would treat an Authorization header as its own credential, and never forwards one.
  return ({ headers: { authorization: _, ...headers } = {}, ...request }) =>
    kube.send({ ...request, headers, target: proxy + request.target });
}

/** Each request looks up a pod again, so that a long command keeps working during a rollout. */
function throughPortForward(kube: KubeClient, target: ServiceTarget): HttpClient {
  return async (request) =>
    sendOver(
      await withDeadline(30 * SECOND, request.signal, (signal) => connectToPod(kube, target, signal)),
      request,
    );
}

/**
 * Forwards a port to one of the Service's pods if the user has permission, and otherwise to the forwarder.
 */
async function connectToPod(kube: KubeClient, target: ServiceTarget, signal: AbortSignal): Promise<Duplex> {
  const { ref, forwarderPort } = target;
  const servicePods = (await readyPodsOf(kube, target, signal)).slice(0, 3);
  const forwarder = forwarderPort ? [{ pod: { ...ref, name: FORWARDER_POD }, port: forwarderPort }] : [];
  let failure: unknown;
  for (const { pod, port } of [...servicePods, ...forwarder]) {
    try {
      return await forwardPort(kube, pod, port, signal);
    } catch (error) {
      if (!hasStatus(error, 403, 404)) failure ??= error;
    }
  }
  throw new UserError(failure ? messageOf(failure) : "there is no ready pod that you may forward a port to");
}

async function readyPodsOf(kube: KubeClient, { ref, object }: ServiceTarget, signal: AbortSignal) {
  const { selector: labels, ports: [{ targetPort } = {}] = [] } = object?.spec ?? {};
  if (!labels) return [];
  const scope = { namespace: ref.namespace, labelSelector: selector(labels) };
  const pods = await kube.list(Pods, scope, { signal }).catch(ignoreStatus(403));
  return (pods?.items ?? []).flatMap((pod) => {
    const named = pod.spec?.containers
      .flatMap(({ ports = [] }) => ports)
      .find(({ name }) => name === targetPort);
    const port = typeof targetPort === "number" ? targetPort : named?.containerPort;
    return port && isReady(pod) && !isDeleting(pod) ? [{ pod: refOf(pod), port }] : [];
  });
}

function unreachable({ ref, forwarderPort }: ServiceTarget, portForwardError: unknown): UserError {
  const fix = forwarderPort
    ? "set the chart value forwarder.enabled=true, which users with the Role cladding-uploader can then use"
    : `give you permission to list pods and to use pods/portforward in ${ref.namespace}`;
  return new UserError(
    `The API server's proxy got no response from ${ref.name} within ${CHOICE_DEADLINE_MS / SECOND} s. A firewall may block the API server from reaching pods. ` +
      `A port-forward also failed: ${messageOf(portForwardError)}. An administrator can ${fix}.`,
  );
}
