/** Tests the ways in which clusters expose their API server, each in front of a real API server. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer as createHttpServer } from "node:http";
import { createServer, request } from "node:https";
import { Readable } from "node:stream";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { textOf } from "../../src/base/http-client.ts";
import { silentLogger as log } from "../../src/base/log.ts";
import { Informer } from "../../src/kube/informer.ts";
import { ConfigMaps } from "../../src/kube/kinds.ts";
import { loadKubeconfig } from "../../src/kube/kubeconfig.ts";
import { startApiServer } from "../support/api-server.ts";
import { serverCertificate } from "../support/certificates.ts";
import { attempt, CLAD, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { inParallel } from "../support/load.ts";
import { connectProxy, listening, LOGIN, socksProxy } from "../support/proxies.ts";

// This is the highest GOAWAY probability that the API server accepts.
const server = await startApiServer({ "goaway-chance": 0.02 });
const { cluster, files } = server;
const { kube } = cluster;
const admin = await loadKubeconfig([cluster.access.kubeconfig]);
const { cert = "", key = "" } = await admin.credentials();
const { port } = new URL(admin.server);
const { root, ca, ...identity } = await serverCertificate("127.0.0.1");
afterAll(() => server.stop());

beforeAll(async () => {
  await cluster.kubectl("apply --server-side -f crds/environments.yaml");
  const spec = { version: 3, runtime: { image: "listed-image" } };
  const object = { apiVersion: "fission.io/v1", kind: "Environment", metadata: { name: "e" }, spec };
  await eventually(() => cluster.kubectl("apply -f", files.file("env.json", JSON.stringify(object))));
});

test("with GOAWAY, no request fails, none runs twice, and a watch misses nothing", async () => {
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const scope = { labelSelector: "test" };
  const informer = new Informer({ kube, log, signal: stop.signal, kind: ConfigMaps, scope }).open("default");
  const objectNamed = (name: string) => ({ metadata: { namespace: "default", name, labels: { test: "" } } });
  const numbers = Array.from({ length: 1000 }, (_, i) => i);
  // A create that ran twice would fail with 409.
  await inParallel(numbers, 20, async (i) => {
    if (i % 10 > 0) return void (await kube.create(ConfigMaps, objectNamed(`n${i}`)));
    const body = Readable.from([JSON.stringify(objectNamed(`n${i}`))]);
    const headers = { "content-type": "application/json" };
    const answer = await kube.send({
      method: "POST",
      target: "/api/v1/namespaces/default/configmaps",
      headers,
      body,
    });
    expect(answer.status, await textOf(answer)).toBe(201);
  });
  await eventually(() => expect(informer.all()).toHaveLength(numbers.length));
});

function listWith(settings: object, env: NodeJS.ProcessEnv = {}) {
  const config = {
    "current-context": "c",
    contexts: [{ name: "c", context: { cluster: "c", user: "c" } }],
    clusters: [{ name: "c", cluster: settings }],
    users: [
      {
        name: "c",
        user: { "client-certificate-data": btoa(cert), "client-key-data": btoa(key), token: "sesame" },
      },
    ],
  };
  const KUBECONFIG = files.file("access.json", JSON.stringify(config));
  return attempt([...CLAD, ...words("env list -o json")], {
    env: { KUBECONFIG, NO_PROXY: "", no_proxy: "", ...env },
  });
}
const LISTED = { status: 0, stdout: expect.stringContaining("listed-image"), stderr: "" };

/** The API server has a host name that only a proxy can resolve. */
const HIDDEN = {
  server: `https://api.invalid:${port}`,
  "tls-server-name": "127.0.0.1",
  "certificate-authority-data": btoa(`${admin.tls.ca!}\n${ca}`),
};

test("clad works behind a front end that speaks only HTTP/1.1, under a path prefix", async () => {
  const frontEnd = createServer(identity, (incoming, response) => {
    const path = /^\/k8s\/clusters\/c(\/.*)/.exec(incoming.url!)?.[1];
    if (!path || incoming.headers.authorization !== "Bearer sesame")
      return void response.writeHead(400).end();
    const options = { method: incoming.method, path, ca: admin.tls.ca, cert, key };
    incoming.pipe(
      request(admin.server, options, (answer) => answer.pipe(response.writeHead(answer.statusCode!))),
    );
  });
  const server = `https://127.0.0.1:${await listening(frontEnd)}/k8s/clusters/c/`;
  expect(await listWith({ server, "certificate-authority-data": btoa(ca) })).toEqual(LISTED);
  expect(await listWith({ server }, { NODE_EXTRA_CA_CERTS: files.file("root.crt", root) })).toEqual(LISTED);
});

test("clad works through kubectl proxy", async () => {
  const proxy = spawn(
    cluster.access.kubectl,
    words(`proxy --port 0 --kubeconfig ${cluster.access.kubeconfig}`),
  );
  onTestFinished(() => void proxy.kill());
  const [address] = /127\.0\.0\.1:\d+/.exec(String(await once(proxy.stdout, "data")))!;
  expect(await listWith({ server: `http://${address}` })).toEqual(LISTED);
});

test("no token goes over plain HTTP", async () => {
  const seen: unknown[] = [];
  const plain = createHttpServer(({ headers }, response) =>
    response.writeHead(500).end(String(seen.push(headers.authorization))),
  );
  await listWith({ server: `http://127.0.0.1:${await listening(plain)}` });
  expect(new Set(seen)).toEqual(new Set([undefined]));
});

test.each([
  ["http", () => connectProxy(createHttpServer())],
  ["https", () => connectProxy(createServer(identity))],
  ["socks5", socksProxy],
])(
  "clad works through a proxy-url or HTTPS_PROXY with %s, and a wrong password is not shown",
  async (scheme, start) => {
    const address = `127.0.0.1:${await start()}`;
    const url = `${scheme}://${LOGIN}@${address}`;
    expect(await listWith({ ...HIDDEN, "proxy-url": url })).toEqual(LISTED);
    expect(await listWith(HIDDEN, { HTTPS_PROXY: url })).toEqual(LISTED);

    const { stderr } = await listWith(HIDDEN, {
      HTTPS_PROXY: `${scheme}://me:mistaken@${address}`,
    });
    expect(stderr).toMatch(
      new RegExp(`through the proxy ${address}: (the proxy answered 407|Authentication failed)`),
    );
    expect(stderr).not.toContain("mistaken");
  },
);
