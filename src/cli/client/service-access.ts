/** Reaches one of our Services through the API server: by its proxy, or by a port-forward where that does not work. */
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
  /** Absent for a user who may not read it. */
  object: Service | undefined;
  port: number;
  /** A GET of it changes nothing. */
  healthPath: string;
  /** The forwarder's port for it, if it has one. */
  forwarderPort?: number;
}

export interface Access {
  send: HttpClient;
  /** The API server's proxy changes paths, and drops `Authorization`. */
  isProxied: boolean;
}

/** How long the proxy has to answer before a port-forward is tried beside it. */
const HEAD_START_MS = 500;
/** The API server itself waits 30 s for a pod that a firewall hides. */
const CHOICE_DEADLINE_MS = 8 * SECOND;

/** By Service: the way that has worked. */
const chosen = new WeakMap<KubeClient, Map<string, "proxy" | "port-forward">>();

/** It tries each way with a health check, because a call that gets no answer may have run, and cannot be sent again. */
export async function accessTo(kube: KubeClient, target: ServiceTarget): Promise<Access> {
  const ways = {
    proxy: { send: throughProxy(kube, target), isProxied: true },
    "port-forward": { send: throughPortForward(kube, target), isProxied: false },
  };
  const known = chosen.get(kube) ?? new Map<string, keyof typeof ways>();
  chosen.set(kube, known);
  const before = known.get(keyOf(target.ref));
  if (before) return ways[before];

  const way = await withDeadline(CHOICE_DEADLINE_MS, undefined, async (signal) => {
    const check = async (way: keyof typeof ways) => {
      const { status, body } = await ways[way].send({ target: target.healthPath, signal });
      body.resume();
      if (status === 403 || status >= 500) throw new Error(`it answered ${status}`);
      return way;
    };
    const proxied = check("proxy");
    const forwarded = Promise.race([
      proxied.catch(() => undefined),
      sleepOrAbort(HEAD_START_MS, signal),
    ]).then((worked) => worked ?? check("port-forward"));
    return Promise.any([proxied, forwarded]).catch((error: AggregateError) => error.errors as unknown[]);
  });
  if (typeof way === "string") {
    known.set(keyOf(target.ref), way);
    return ways[way];
  }
  const [ofProxy, ofPortForward] = way;
  // The proxy has answered, and will tell the call why it refuses.
  if (!(ofProxy instanceof DeadlineError)) return ways.proxy;
  return { send: () => Promise.reject(unreachable(target, ofPortForward)), isProxied: false };
}

function throughProxy(kube: KubeClient, { ref, object, port }: ServiceTarget): HttpClient {
  const proxy = pathOf(
    Services,
    { ...ref, name: `${ref.name}:${object?.spec?.ports?.[0]?.port ?? port}` },
    "proxy",
  );
  // The API server would take an Authorization header for its own, and never passes one on.
  return ({ headers: { authorization: _, ...headers } = {}, ...call }) =>
    kube.send({ ...call, headers, target: proxy + call.target });
}

/** Each call looks for a pod afresh, so that a long command outlasts a rollout. */
function throughPortForward(kube: KubeClient, target: ServiceTarget): HttpClient {
  return async (call) =>
    sendOver(
      await withDeadline(30 * SECOND, call.signal, (signal) => connectToPod(kube, target, signal)),
      call,
    );
}

/** One of the Service's own pods for those who may, and else the forwarder. */
async function connectToPod(kube: KubeClient, target: ServiceTarget, signal: AbortSignal): Promise<Duplex> {
  const { ref, forwarderPort } = target;
  const own = (await readyPodsOf(kube, target, signal)).slice(0, 3);
  const forwarder = forwarderPort ? [{ pod: { ...ref, name: FORWARDER_POD }, port: forwarderPort }] : [];
  let failure: unknown;
  for (const { pod, port } of [...own, ...forwarder]) {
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

function unreachable({ ref, forwarderPort }: ServiceTarget, ofPortForward: unknown): UserError {
  const fix = forwarderPort
    ? "set the chart's forwarder.enabled=true, which the Role cladding-uploader lets you use"
    : `let you list pods and use pods/portforward in ${ref.namespace}`;
  return new UserError(
    `The API server's proxy got no answer from ${ref.name} within ${CHOICE_DEADLINE_MS / SECOND} s, as when a firewall keeps it from pods. ` +
      `A port-forward has failed too: ${messageOf(ofPortForward)}. An administrator can ${fix}.`,
  );
}
