/** Certificates and faults that the real API server of the integration tests does not have. */
import { constants, createSecureServer, type Http2ServerRequest, type Http2ServerResponse } from "node:http2";
import { createServer } from "node:https";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { serverCertificate } from "../../test/support/certificates.ts";
import { eventually } from "../../test/support/eventually.ts";
import { listening } from "../../test/support/proxies.ts";
import { silentLogger as log } from "../base/log.ts";
import { MINUTE } from "../base/time.ts";
import { CliTransport } from "./cli-transport.ts";
import { KubeClient } from "./client.ts";
import { bearer, type RestConfig } from "./rest-config.ts";
import { Http2Transport } from "./http2-transport.ts";
import { Informer } from "./informer.ts";
import { ConfigMaps } from "./kinds.ts";
import type { Transport } from "./transport.ts";

const { ca, ...identity } = await serverCertificate("127.0.0.1", "10.0.0.1", "fd00::1", "api.test");

function clusterAt(port: number, more: Partial<RestConfig> = {}): RestConfig {
  const credentials = () => Promise.resolve({});
  return { server: `https://127.0.0.1:${port}`, tls: { ca }, namespace: "default", credentials, ...more };
}

function clientOn(transport: Transport): KubeClient {
  onTestFinished(() => transport.close());
  return new KubeClient(transport);
}

const serve = (handler: (request: Http2ServerRequest, response: Http2ServerResponse) => void) =>
  listening(createSecureServer(identity, handler));

describe.each([
  ["HTTP/2", () => serve((_, response) => response.end("{}"))],
  ["HTTP/1.1", () => listening(createServer(identity, (_, response) => response.end("{}")))],
])("over %s", (_, start) => {
  const ask = async (tls: RestConfig["tls"]) =>
    clientOn(new CliTransport(clusterAt(await start(), { tls }))).json({ target: "/" });

  test.each([undefined, "api.test", "10.0.0.1"])(
    "an intermediate certificate serves as the CA, with the server name %s",
    async (servername) => expect(await ask({ ca, servername })).toEqual({}),
  );

  test.each(["other.test", "10.0.0.2"])("a certificate that is not for %s is refused", (servername) =>
    expect(ask({ ca, servername })).rejects.toThrow("does not match"),
  );

  test("a certificate of another CA is refused", async () => {
    await expect(ask({ ca: (await serverCertificate("127.0.0.1")).ca })).rejects.toThrow("certificate");
  });
});

test("a component says that a server does not speak HTTP/2", async () => {
  const kube = clientOn(new Http2Transport(clusterAt(await listening(createServer(identity)))));
  await expect(kube.json({ target: "/" })).rejects.toThrow("does not speak HTTP/2");
});

test.each([
  ["refused", constants.NGHTTP2_REFUSED_STREAM, "done", 2],
  ["failed", constants.NGHTTP2_INTERNAL_ERROR, "failed", 1],
])("a POST whose stream is %s is sent again only if it has not run", async (_, code, outcome, times) => {
  let seen = 0;
  const port = await serve(({ stream }, response) => (seen++ ? response.end('"done"') : stream.close(code)));
  const kube = clientOn(new Http2Transport(clusterAt(port)));
  const answer = await kube.json({ method: "POST", target: "/", body: "{}" }).catch(() => "failed");
  expect([answer, seen]).toEqual([outcome, times]);
});

test("a watch leaves a connection that has had a GOAWAY, with no error and no new list", async () => {
  const calls: string[] = [];
  const port = await serve(({ url, stream }, response) => {
    const isWatch = url.includes("watch=true");
    calls.push(isWatch ? "watch" : "list");
    if (!isWatch) return void response.end('{"metadata":{"resourceVersion":"1"},"items":[]}');
    response.writeHead(200);
    if (calls.length === 2) stream.session?.goaway();
  });
  const kube = clientOn(new Http2Transport(clusterAt(port), { pingEveryMs: 50, deadlineMs: MINUTE }));
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const informer = new Informer({ kube, log, signal: stop.signal, kind: ConfigMaps }).open("ns");
  const errors: unknown[] = [];
  informer.onSyncChange(() => errors.push(informer.errorIn("ns")));
  await eventually(() => expect(calls).toEqual(["list", "watch", "watch"]));
  expect(errors).toEqual([undefined]);
});

test("a request's deadline starts after a sign-in, also after the one that a 401 leads to", async () => {
  const port = await serve(({ headers }, response) =>
    response.writeHead(headers.authorization === "Bearer 2" ? 200 : 401).end("{}"),
  );
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  let signIns = 0;
  const credentials = async () => {
    await vi.advanceTimersByTimeAsync(2 * MINUTE);
    return { headers: bearer(String(++signIns)) };
  };
  const kube = clientOn(new Http2Transport(clusterAt(port, { credentials })));
  expect([await kube.json({ target: "/" }), signIns]).toEqual([{}, 2]);
});

test("a function that answers 401 through the service proxy is called once", async () => {
  let calls = 0;
  const port = await serve((_, response) => response.writeHead(401).end(String(++calls)));
  const target = "/api/v1/namespaces/cladding/services/router-internal:8889/proxy/fission-function/a/f";
  const { status } = await clientOn(new Http2Transport(clusterAt(port))).send({ target });
  expect([status, calls]).toEqual([401, 1]);
});
