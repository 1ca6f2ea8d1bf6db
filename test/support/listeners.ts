/** Runs the router's two listeners on loopback, with one function behind them and no cluster. */

import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import { createConnection, type AddressInfo } from "node:net";
import { onTestFinished } from "vitest";
import { WebSocket, WebSocketServer, type ClientOptions } from "ws";
import type { Fn } from "../../src/api/kinds.ts";
import { UNRECORDED } from "../../src/api/identities.ts";
import type { Amounts } from "../../src/api/tenants.ts";
import type { MasterKeyring } from "../../src/auth/keyring.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import { listen, type Handler } from "../../src/base/http-server.ts";
import { jsonLogger, silentLogger } from "../../src/base/log.ts";
import { Metrics } from "../../src/base/metrics.ts";
import { Cache } from "../../src/kube/cache.ts";
import { LOOPBACK } from "../../src/kube/address-resolver.ts";
import { refOf, type Ref } from "../../src/kube/objects.ts";
import type { AuthChecks } from "../../src/router/auth/check.ts";
import { ProtectedPaths } from "../../src/router/auth/protected-paths.ts";
import { Backend } from "../../src/router/balancer/backend.ts";
import { FunctionMetrics } from "../../src/router/telemetry/metrics.ts";
import { ConnectionLimiter } from "../../src/router/limits/connection-limiter.ts";
import { LoadBalancer } from "../../src/router/balancer/load-balancer.ts";
import { BodyBuffer } from "../../src/router/limits/body-buffer.ts";
import { functionCallHandler } from "../../src/router/server/function-calls.ts";
import { internalListener } from "../../src/router/server/internal.ts";
import { publicListener, type PublicSettings } from "../../src/router/server/public.ts";
import type { Tenant } from "../../src/tenancy/tenant-set.ts";
import { request } from "./load.ts";
import { limiterWith, routeTable, triggerWith, type Spec } from "./routes.ts";

interface Setup {
  routes?: Record<string, Spec>;
  /** Triggers that exist, but have no route in the table. */
  unserved?: Record<string, Spec>;
  authChecks?: AuthChecks;
  /** The spec of the Function `ns/f`. */
  spec?: Partial<Fn["spec"]>;
  annotations?: Record<string, string>;
  hasBuiltInRuntime?: boolean;
  /** Further tenants, each with a Function `f` in the same pod. */
  tenants?: string[];
  budget?: Amounts;
  settings?: Partial<PublicSettings>;
  pod?: RequestListener;
  maxConnections?: number;
  bodyBytes?: number;
  /** Whether functions have tokens, as they do while internal authentication is on. */
  hasKeys?: boolean;
}

export const keys: MasterKeyring = (service, namespace) => [
  deriveKey(Buffer.from("master"), service, namespace),
];

/** The tenants whose functions can call: every name except `gone`, which has left. One is `suspended`. */
const callers = {
  get: (name: string) =>
    name === "gone" ? undefined : ({ phase: name === "suspended" ? name : "active" } as Tenant),
  identities: { of: () => UNRECORDED },
};

const neverResolves = () => new Promise<never>(() => undefined);

const usageReportOf = (tenant: string | undefined) => Promise.resolve({ of: tenant ?? "all" });

const echo: RequestListener = (incoming, response) => {
  const { method, url, headers } = incoming;
  void incoming
    .toArray()
    .then((chunks) => response.end(JSON.stringify({ method, url, headers, body: chunks.join("") })));
};

/**
 * Starts a function pod. It greets each WebSocket, echoes its messages, and rejects a WebSocket at `/refuse`.
 */
async function startPod(handler: RequestListener) {
  const server = createServer(handler);
  const sockets = new WebSocketServer({
    server,
    verifyClient: ({ req }: { req: { url?: string } }) => req.url !== "/refuse",
  });
  sockets.on("connection", (socket, { url }) => {
    socket.send(`hello ${url}`);
    socket.on("message", (data) => socket.send(data));
  });
  await once(server.listen(0, LOOPBACK), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { server, sockets, origin: `http://${LOOPBACK}:${(server.address() as AddressInfo).port}` };
}

async function open(handler: Handler, connections?: ConnectionLimiter) {
  const listener = await listen({ host: LOOPBACK, port: 0 }, handler, silentLogger, {
    upgrades: true,
    onConnection: connections?.accept,
  });
  onTestFinished(() => listener.close(0));
  const origin = `http://${LOOPBACK}:${listener.port}`;
  return {
    ...listener,
    connections,
    call: (target: string, call?: Parameters<typeof request>[2]) => request(origin, target, call),
    connect: (target: string, options?: ClientOptions) => connect(origin + target, options),
  };
}

export async function connect(url: string, options?: ClientOptions) {
  const socket = new WebSocket(url.replace("http", "ws"), options);
  const messages: string[] = [];
  const closed = new Promise((resolve) => socket.once("close", resolve));
  socket.on("message", (data: Buffer) => messages.push(data.toString()));
  onTestFinished(() => socket.terminate());
  await once(socket, "open");
  return { socket, messages, closed };
}

export function rawCall(port: number, text: string) {
  const call = { socket: createConnection(port, LOOPBACK), received: "" };
  call.socket.on("data", (chunk) => (call.received += chunk.toString())).on("error", () => undefined);
  call.socket.write(text);
  onTestFinished(() => void call.socket.destroy());
  return call;
}

export async function startListeners({
  routes = { all: { prefix: "/f" } },
  unserved,
  authChecks = {},
  spec,
  annotations,
  hasBuiltInRuntime,
  tenants = [],
  budget = {},
  settings,
  pod = echo,
  maxConnections = 1000,
  bodyBytes,
  hasKeys = true,
}: Setup = {}) {
  const metadata = { namespace: "ns", name: "f", uid: "f", resourceVersion: "1", annotations };
  const fn = { metadata, spec: { environment: {}, package: {}, concurrency: 1, ...spec } };
  const executor = { requestPods: neverResolves, requestPermit: neverResolves };
  const balancer = new LoadBalancer(refOf(fn), fn, executor);
  const started = await startPod(pod);
  const backend = new Backend("pod", started.origin, { hasBuiltInRuntime });
  balancer.add(backend);

  const balancers = new Map([["ns", balancer]]);
  for (const namespace of tenants) {
    const tenantBalancer = new LoadBalancer(
      { namespace, name: "f" },
      { ...fn, metadata: { ...metadata, namespace } },
      executor,
    );
    tenantBalancer.add(new Backend("pod", started.origin));
    balancers.set(namespace, tenantBalancer);
  }

  const tenantLimiter = limiterWith(budget, maxConnections);
  const registry = {
    balancerFor: ({ namespace, name }: Ref) => (name === "f" ? balancers.get(namespace) : undefined),
    aliases: { get: () => undefined, named: () => undefined },
    wake: () => Promise.resolve(),
    retireAndReportUsage: () => ({ inFlight: [], used: [], stuck: [] }),
  };
  const logged: unknown[] = [];
  const accessLog = jsonLogger((line) => logged.push(JSON.parse(line)));
  const all = {
    showCauses: "never" as const,
    structuredErrors: true,
    useEncodedPath: false,
    accessLog,
    ...settings,
  };
  const table = routeTable(routes);
  const protectedPaths = new ProtectedPaths();
  for (const [name, each] of Object.entries({ ...routes, ...unserved }))
    protectedPaths.update(triggerWith(name, each), false);
  const [functions, metrics] = [new Cache<Fn>(), new Metrics()];
  functions.applyWatchEvent(fn, false);
  const requestMetrics = new FunctionMetrics(metrics, functions);
  const shared = { registry, tenantLimiter, requestMetrics };
  const [outer, inner] = [new ConnectionLimiter(maxConnections), new ConnectionLimiter(maxConnections)];
  const internal = { ...shared, connections: inner, bodies: new BodyBuffer(bodyBytes), table };
  const serveRoute = publicListener(table, { ...internal, authChecks, protectedPaths }, all);
  const serveCall = functionCallHandler(
    { ...internal, tenants: callers, serveRoute },
    hasKeys ? keys : undefined,
    all,
  );
  return {
    router: await open(
      publicListener(table, { ...shared, connections: outer, authChecks, protectedPaths }, all),
      outer,
    ),
    internal: await open(
      internalListener({ ...internal, grantsOf: () => [], usageReportOf, serveCall }, keys, all),
      inner,
    ),
    pod: started,
    balancer,
    backend,
    logged,
    metrics: await open((_, response) => metrics.send(response, "all")),
    deleteFunction: () => functions.applyWatchEvent(fn, true),
    inFlight: () => ({ pod: backend.inFlight, budget: tenantLimiter.usageOf("ns").concurrentRequests }),
  };
}
