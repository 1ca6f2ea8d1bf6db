/** Finds the install and reaches its Services, with nothing but the user's kubeconfig. */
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
import { decodeKey, deriveKey, MASTER_ENTRY, TENANT_KEY_ENTRIES } from "../../auth/derive.ts";
import { METRICS_ENTRY, METRICS_SECRET, withMetricsToken } from "../../auth/metrics-token.ts";
import { signed, type Signer } from "../../auth/sign.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { httpClient, type HttpClient } from "../../base/http-client.ts";
import { ignoreStatus, type KubeClient } from "../../kube/client.ts";
import { Secrets, ServiceAccounts, Services } from "../../kube/kinds.ts";
import { keyOf, namespaceOf, secretValue, selector, type Ref } from "../../kube/objects.ts";
import { accessTo, type Access } from "./service-access.ts";
import { asProxied } from "./service-proxy.ts";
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

/** With `tenant`, it also works for someone who has rights in that namespace alone. */
export async function findControlPlane(kube: KubeClient, tenant?: string): Promise<string> {
  if (process.env.FISSION_NAMESPACE) return process.env.FISSION_NAMESPACE;
  const labelSelector = selector({ [Label.application]: Application.storage });
  const found = await kube.list(Services, { labelSelector }).catch(ignoreStatus(403));
  const [namespace, ...others] = found?.items.map(namespaceOf) ?? [];
  if (namespace && others.length === 0) return namespace;

  const noted = !found && tenant && (await notesOf(kube, tenant))[Annotation.controlPlane];
  if (noted) return noted;

  const cause = !found
    ? "You may not list Services"
    : namespace
      ? "Several namespaces have a storage Service"
      : "No namespace has a storage Service";
  throw new UserError(`${cause}, so Cladding's own namespace is unknown. Name it in FISSION_NAMESPACE.`);
}

/** The namespaces that the tenant's pods can be in. */
export async function podNamespaces({ kube, namespace }: Connection): Promise<string[]> {
  const away = (await notesOf(kube, namespace))[Annotation.workloadNamespaces] ?? "";
  return [namespace, ...away.split(",").filter(isDnsLabel)];
}

/** What the tenant controller has noted for a tenant's members, who may not read its FissionTenant. */
async function notesOf(kube: KubeClient, namespace: string): Promise<Record<string, string | undefined>> {
  const account = await kube
    .get(ServiceAccounts, { namespace, name: accountName("fetcher") })
    .catch(ignoreStatus(403));
  return account?.metadata.annotations ?? {};
}

/** Storage, and the tenant's own key for it. */
export async function storageOf(connection: Connection) {
  const { kube, namespace } = connection;
  const controlPlane = await findControlPlane(kube, namespace);
  const { send } = await reach(kube, controlPlane, STORAGE_SERVICE, process.env.FISSION_STORAGESVC_URL);
  return { controlPlane, storage: send, signer: await tenantSigner(connection) };
}

export async function tenantSigner({ kube, namespace }: Connection): Promise<Signer> {
  const stored = await readKey(kube, { namespace, name: AUTH_SECRET }, TENANT_KEY_ENTRIES.storagesvc);
  return { key: stored && decodeKey(stored), namespace };
}

/** The router's internal listener. Each call is signed. */
export async function signedRouter(connection: Connection) {
  const controlPlane = await findControlPlane(connection.kube, connection.namespace);
  const [{ send, isProxied }, signer] = await Promise.all([
    reach(connection.kube, controlPlane, "router-internal", process.env.FISSION_ROUTER_INTERNAL_URL),
    routerSigner(connection, controlPlane),
  ]);
  const router = (call: Parameters<typeof signed>[1]) =>
    send(signed(signer, isProxied ? { ...call, target: asProxied(call.target) } : call));
  return { controlPlane, router };
}

/** The master key for those who may read it, and else the tenant's own. */
async function routerSigner(connection: Connection, controlPlane: string): Promise<Signer> {
  try {
    const master = await readMasterKey(connection.kube, controlPlane);
    return { key: master && deriveKey(master, "router-internal") };
  } catch (error) {
    if (error instanceof UserError) return tenantSigner(connection);
    throw error;
  }
}

export function storageRefusal(status: number, body: string, controlPlane: string): UserError {
  return (
    proxyRefusal("storage", status, body, controlPlane) ??
    new UserError(`Storage refused it (${status}). ${body}`)
  );
}

/** Gives an error if it was the API server's proxy that refused, and not the Service behind it. */
export function proxyRefusal(
  what: string,
  status: number,
  body: string,
  controlPlane: string,
): UserError | undefined {
  if (status !== 403 || !body.includes("services/proxy")) return undefined;
  const fix = `kubectl create rolebinding NAME -n ${controlPlane} --role cladding-uploader --user USER`;
  return new UserError(
    `You may not reach ${what} through the API server. An administrator can run "${fix}".`,
  );
}

/** The public listener. With FISSION_ROUTER_URL it takes no kubeconfig. */
export async function reachRouter(session: Session): Promise<HttpClient> {
  if (process.env.FISSION_ROUTER_URL) return direct("router", process.env.FISSION_ROUTER_URL);
  const { kube, namespace } = await session.connect();
  return (await reach(kube, await findControlPlane(kube, namespace), "router")).send;
}

/** With the metrics token, for those who may read it. */
export async function reachController(kube: KubeClient, namespace: string): Promise<HttpClient> {
  const [{ send }, secret] = await Promise.all([
    reach(kube, namespace, CONTROLLER_SERVICE),
    kube.get(Secrets, { namespace, name: METRICS_SECRET }).catch(ignoreStatus(403)),
  ]);
  return withMetricsToken(send, secretValue(secret, METRICS_ENTRY)?.toString() ?? "");
}

/** At a URL that the user or the Service gives, and otherwise through the API server. */
async function reach(
  kube: KubeClient,
  namespace: string,
  name: keyof typeof SERVICES,
  given?: string,
): Promise<Access> {
  const ref = { namespace, name };
  const object = given ? undefined : await kube.get(Services, ref).catch(ignoreStatus(403));
  const url = given || object?.metadata.annotations?.[Annotation.directUrl];
  if (url) return { send: direct(name, url), isProxied: false };
  return accessTo(kube, { ref, object, ...SERVICES[name] });
}

function direct(name: string, url: string): HttpClient {
  const { protocol = "", origin = "", pathname = "" } = URL.parse(url) ?? {};
  if (!/^https?:$/.test(protocol))
    throw new UserError(`The address of ${name}, ${url}, must start with http:// or https://.`);
  const send = protocol === "https:" ? secureEndpoint(origin) : httpClient(origin);
  return (call) =>
    send({ ...call, target: pathname.replace(/\/$/, "") + call.target }).catch((error: unknown) => {
      throw call.signal?.aborted
        ? error
        : new UserError(`Cannot reach ${name} at ${url}: ${messageOf(error)}`);
    });
}

function secureEndpoint(origin: string): HttpClient {
  return async ({ target: path, method = "GET", ...call }) => {
    const { getGlobalDispatcher } = (await import("undici")).default;
    const { statusCode, headers, body } = await getGlobalDispatcher().request({
      origin,
      path,
      method,
      ...call,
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

/** There is none when internal authentication is off. */
async function readKey(kube: KubeClient, secret: Ref, entry: string): Promise<Buffer | undefined> {
  const found = await kube.get(Secrets, secret).catch((error: unknown) => {
    ignoreStatus(403)(error);
    throw new UserError(
      `This command signs its request, which takes the right to read Secret ${keyOf(secret)}.`,
    );
  });
  return secretValue(found, entry);
}
