/** Finds the Cladding installation, its signing keys and its Services, using only the user's kubeconfig. */

import {
  accountName,
  Annotation,
  Application,
  AUTH_SECRET,
  isDnsLabel,
  Label,
  Port,
} from "../../api/names.ts";
import { CONTROLLER_SERVICE, STORAGE_SERVICE } from "../../api/protocol.ts";
import { decodeKey, MASTER_ENTRY, TENANT_KEY_ENTRIES } from "../../auth/derive.ts";
import { METRICS_ENTRY, METRICS_SECRET, withMetricsToken } from "../../auth/metrics-token.ts";
import type { Signer } from "../../auth/sign.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { httpClient, requestJson, type HttpClient } from "../../base/http-client.ts";
import { SECOND } from "../../base/time.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { Secrets, ServiceAccounts, Services } from "../../kube/kinds.ts";
import { keyOf, namespaceOf, secretValue, selector, type Ref } from "../../kube/objects.ts";
import { accessTo, type ServiceAccess } from "./service-access.ts";
import type { Connection, Session } from "../framework/context.ts";

const SERVICES = {
  [STORAGE_SERVICE]: { port: Port.service, healthPath: "/healthz", forwarderPort: Port.storage },
  "router-internal": {
    port: Port.routerInternal,
    healthPath: "/healthz",
    forwarderPort: Port.routerInternal,
  },
  router: { port: Port.service, healthPath: "/router-healthz" },
  [CONTROLLER_SERVICE]: { port: Port.service, healthPath: "/healthz" },
};

/**
 * Returns the namespace that Cladding is installed in. With `tenant`, it also works for a user who has access
 * to that namespace only.
 */
export async function findControlPlane(kube: KubeClient, tenant?: string): Promise<string> {
  if (process.env.FISSION_NAMESPACE) return process.env.FISSION_NAMESPACE;
  const labelSelector = selector({ [Label.application]: Application.storage });
  const found = await kube.list(Services, { labelSelector }).catch(ignoreStatus(403));
  const [namespace, ...others] = found?.items.map(namespaceOf) ?? [];
  if (namespace && others.length === 0) return namespace;

  const annotated = !found && tenant && (await tenantAnnotations(kube, tenant))[Annotation.controlPlane];
  if (annotated) return annotated;

  const cause = !found
    ? "You may not list Services"
    : namespace
      ? "Several namespaces have a storage Service"
      : "No namespace has a storage Service";
  throw new UserError(
    `${cause}, so Cladding's own namespace is unknown. Set FISSION_NAMESPACE to that namespace.`,
  );
}

/** Returns the namespaces that the tenant's pods can run in. */
export async function podNamespaces({ kube, namespace }: Connection): Promise<string[]> {
  const workloadNamespaces = (await tenantAnnotations(kube, namespace))[Annotation.workloadNamespaces] ?? "";
  return [namespace, ...workloadNamespaces.split(",").filter(isDnsLabel)];
}

/**
 * Returns the annotations that the tenant controller puts on the fetcher's ServiceAccount. They exist for the
 * tenant's members, who cannot read the FissionTenant.
 */
async function tenantAnnotations(
  kube: KubeClient,
  namespace: string,
): Promise<Record<string, string | undefined>> {
  const account = await kube
    .get(ServiceAccounts, { namespace, name: accountName("fetcher") })
    .catch(ignoreStatus(403));
  return account?.metadata.annotations ?? {};
}

/** Returns a client for the router's public listener. With FISSION_ROUTER_URL, it needs no kubeconfig. */
export async function connectToRouter(session: Session): Promise<HttpClient> {
  if (process.env.FISSION_ROUTER_URL) return directClient("router", process.env.FISSION_ROUTER_URL);
  const { kube, namespace } = await session.connect();
  return (await connectToService(kube, await findControlPlane(kube, namespace), "router")).send;
}

/**
 * Returns the URL of the router's public listener, if this machine can reach it and it asks for no token. It tries
 * FISSION_ROUTER_URL, and the annotation and the load balancer of the router's Service.
 */
export async function openRouterUrl({ kube, namespace }: Connection): Promise<string | undefined> {
  const service = await findControlPlane(kube, namespace)
    .then((controlPlane) => kube.get(Services, { namespace: controlPlane, name: "router" }))
    .catch(() => undefined);
  const port = service?.spec?.ports?.[0]?.port ?? Port.service;
  const candidates = [
    process.env.FISSION_ROUTER_URL,
    service?.metadata.annotations?.[Annotation.directUrl],
    ...(service?.status?.loadBalancer?.ingress ?? []).map(
      ({ hostname, ip = "" }) =>
        URL.parse(`http://${hostname ?? (ip.includes(":") ? `[${ip}]` : ip)}:${port}`)?.origin,
    ),
  ];
  // Unlike the health check, this path needs a token if the routes do.
  const isOpen = async (url: string) =>
    requestJson(directClient("router", url), { target: "/_version" }, { timeoutMs: 2 * SECOND });
  for (const url of candidates)
    if (url && (await isOpen(url).catch(() => false))) return url.replace(/\/$/, "");
  return undefined;
}

/** Returns a client for the tenant controller. It sends the metrics token if the user can read that token. */
export async function connectToController(kube: KubeClient, namespace: string): Promise<HttpClient> {
  const [{ send }, secret] = await Promise.all([
    connectToService(kube, namespace, CONTROLLER_SERVICE),
    kube.get(Secrets, { namespace, name: METRICS_SECRET }).catch(ignoreStatus(403)),
  ]);
  return withMetricsToken(send, secretValue(secret, METRICS_ENTRY)?.toString() ?? "");
}

/**
 * Connects to a Service at the URL that the user or the Service's annotation gives, and otherwise through the
 * API server.
 */
export async function connectToService(
  kube: KubeClient,
  namespace: string,
  name: keyof typeof SERVICES,
  given?: string,
): Promise<ServiceAccess> {
  const ref = { namespace, name };
  const object = given ? undefined : await kube.get(Services, ref).catch(ignoreStatus(403));
  const url = given || object?.metadata.annotations?.[Annotation.directUrl];
  if (url) return { send: directClient(name, url), isProxied: false };
  return accessTo(kube, { ref, object, ...SERVICES[name] });
}

function directClient(name: string, url: string): HttpClient {
  const { protocol = "", origin = "", pathname = "" } = URL.parse(url) ?? {};
  if (!/^https?:$/.test(protocol))
    throw new UserError(`The address of ${name}, ${url}, must start with http:// or https://.`);
  const send = protocol === "https:" ? httpsClient(origin) : httpClient(origin);
  return (request) =>
    send({ ...request, target: pathname.replace(/\/$/, "") + request.target }).catch((error: unknown) => {
      throw request.signal?.aborted
        ? error
        : new UserError(`Cannot reach ${name} at ${url}: ${messageOf(error)}`);
    });
}

function httpsClient(origin: string): HttpClient {
  return async ({ target: path, method = "GET", ...request }) => {
    const { getGlobalDispatcher } = (await import("undici")).default;
    const { statusCode, headers, body } = await getGlobalDispatcher().request({
      origin,
      path,
      method,
      ...request,
    });
    return { status: statusCode, headers, body };
  };
}

export async function masterSecretName(kube: KubeClient, namespace: string): Promise<string> {
  const storage = await kube.get(Services, { namespace, name: STORAGE_SERVICE }).catch(ignoreStatus(403));
  return storage?.metadata.annotations?.[Annotation.masterSecret] ?? AUTH_SECRET;
}

export async function readMasterKey(kube: KubeClient, namespace: string): Promise<Buffer | undefined> {
  return readKey(kube, { namespace, name: await masterSecretName(kube, namespace) }, MASTER_ENTRY);
}

/** Returns a signer with the tenant's own key for storage. */
export async function tenantSigner({ kube, namespace }: Connection): Promise<Signer> {
  const stored = await readKey(kube, { namespace, name: AUTH_SECRET }, TENANT_KEY_ENTRIES.storagesvc);
  return { key: stored && decodeKey(stored), namespace };
}

/** Returns one key from a Secret. There is no key when internal authentication is off. */
async function readKey(kube: KubeClient, secret: Ref, entry: string): Promise<Buffer | undefined> {
  const found = await kube.get(Secrets, secret).catch((error: unknown) => {
    ignoreStatus(403)(error);
    throw new UserError(`You need permission to read Secret ${keyOf(secret)}, whose key signs the request.`);
  });
  return secretValue(found, entry);
}
