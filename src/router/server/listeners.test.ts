import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { eventually } from "../../../test/support/eventually.ts";
import { keys, startListeners } from "../../../test/support/listeners.ts";
import { USAGE_REPORT_PATH } from "../../api/usage-report.ts";
import { POD_USAGE_PATH } from "../../api/protocol.ts";
import { signed } from "../../auth/sign.ts";
import { Backend } from "../balancer/backend.ts";

const TRACE = "4bf92f3577b34da6a3ce929d0e0e4736";
const traceparent = `00-${TRACE}-00f067aa0ba902b7-01`;
const bodyOf = async (answer: Promise<{ text: string }>) =>
  JSON.parse((await answer).text) as { url?: string; reason?: string; headers: Record<string, string> };

test("trace and authorization headers are forwarded, and are not added if they are absent", async () => {
  const { router, pod } = await startListeners();
  const passed = { traceparent, tracestate: "a=1", baggage: "b=2", authorization: "Basic eA==" };
  const given = {
    ...passed,
    host: "[::1]:80",
    "x-forwarded-for": "192.0.2.1",
    "proxy-authorization": "x",
    te: "gzip",
  };
  const { headers } = await bodyOf(router.call("/f", { headers: given }));
  expect(headers).toMatchObject({
    ...passed,
    host: new URL(pod.origin).host,
    forwarded: 'host="[::1]:80";',
    "x-forwarded-host": "[::1]:80",
    "x-forwarded-for": "192.0.2.1, 127.0.0.1",
  });
  for (const name of ["proxy-authorization", "te", "user-agent"]) expect(headers).not.toHaveProperty(name);
});

test("trigger headers are dropped on the public listener in any spelling, and are forwarded on the internal listener", async () => {
  const { router, internal } = await startListeners();
  const names = [
    "X-Fission-Timer-Name",
    "X-Cladding-Scheduled-Time",
    ...["Topic", "RespTopic", "ErrorTopic"].map((field) => `X-Fission-MQTrigger-${field}`),
    ...["Event", "Object"].map((field) => `X-Kubernetes-${field}-Type`),
    ...["Topic", "Response-Topic", "Error-Topic", "Source-Name"].map((field) => `KEDA-${field}`),
    "X-Fission-Invocation-Id",
    "X-Fission-Workflow-Run",
  ].flatMap((name) => [name, name.replaceAll("-", "_"), name.replaceAll("-", ".")]);
  const allowed = ["X-Fission-Debug", "X-Kubernetes-Cluster", "X-Timer-Name"];
  const headers = Object.fromEntries([...names, ...allowed].map((name) => [name, "posed"]));
  const arrived = async (answer: Promise<{ text: string }>) => {
    const seen = (await bodyOf(answer)).headers;
    return Object.keys(headers).filter((name) => name.toLowerCase() in seen);
  };
  expect(await arrived(router.call("/f", { headers }))).toEqual(allowed);
  const call = signed({ key: keys("router-internal")[0] }, { target: "/fission-function/ns/f", headers });
  expect(await arrived(internal.call(call.target, call))).toEqual([...names, ...allowed]);
});

test("a tenant's key gets only that tenant's usage report, and an unsigned request gets none", async () => {
  const { internal } = await startListeners();
  const ask = async (signer: Parameters<typeof signed>[0], query: string) => {
    const { target, ...call } = signed(signer, { target: USAGE_REPORT_PATH + query });
    const { status, text } = await internal.call(target, call);
    return status === 200 ? (JSON.parse(text) as { of: string }).of : status;
  };
  const [master, own] = [
    { key: keys("router-internal")[0] },
    { key: keys("storagesvc", "ns")[0], namespace: "ns" },
  ];
  expect([await ask(master, ""), await ask(master, "?tenant=other")]).toEqual(["all", "other"]);
  expect([await ask(own, ""), await ask(own, "?tenant=other")]).toEqual(["ns", "ns"]);
  expect([await ask({ key: undefined }, ""), await ask({ ...own, namespace: "other" }, "")]).toEqual([
    401, 401,
  ]);
});

test("a request id is kept only if it is short and printable", async () => {
  const { router } = await startListeners();
  const idFor = async (id: string) =>
    (await router.call("/f", { headers: { "x-fission-request-id": id } })).headers["x-fission-request-id"];
  expect(await idFor("x".repeat(192))).toBe("x".repeat(192));
  for (const id of ["x".repeat(193), "a b"]) expect(await idFor(id)).toMatch(/^[0-9a-f-]{36}$/);
});

test("an error names the trace, or is plain text with the same status", async () => {
  const { router } = await startListeners();
  expect(await bodyOf(router.call("/no", { headers: { traceparent } }))).toMatchObject({ traceId: TRACE });
  expect(await bodyOf(router.call("/no", { headers: { traceparent: "00-x" } }))).not.toHaveProperty(
    "traceId",
  );

  const plain = await startListeners({ settings: { structuredErrors: false } });
  expect(await plain.router.call("/no")).toMatchObject({
    status: 404,
    headers: { "content-type": "text/plain; charset=utf-8" },
    text: expect.stringMatching(/^No route/),
  });
});

test("a request that a pod has seen is never sent again, and its cause is shown only on request", async () => {
  let seen = 0;
  const { router } = await startListeners({
    settings: { showCauses: "on-request" },
    pod: ({ socket }) => socket.destroy() && seen++,
  });
  const quiet = await bodyOf(router.call("/f"));
  expect([quiet.reason, "message" in quiet, seen]).toEqual(["function_error", false, 1]);
  expect(await bodyOf(router.call("/f", { headers: { "x-fission-debug": "True" } }))).toHaveProperty(
    "message",
  );
});

test("a request that no pod has seen goes to the next one, with all of its body", async () => {
  const { router, pod, balancer } = await startListeners({
    routes: { a: { prefix: "/f", methods: ["POST"] } },
  });
  balancer.add(new Backend("next", (await startListeners()).pod.origin));
  await once(pod.server.close(), "close");
  expect(await bodyOf(router.call("/f", { method: "POST", body: "whole" }))).toMatchObject({ body: "whole" });
});

test("with encoded paths, an escaped slash stays within its segment", async () => {
  const routes = { one: { relativeurl: "/one/{x}" }, spaced: { prefix: "/a%20b" } };
  const [decoded, encoded] = [
    await startListeners({ routes }),
    await startListeners({ routes, settings: { useEncodedPath: true } }),
  ];
  expect((await decoded.router.call("/one/a%2Fb")).status).toBe(404);
  expect((await bodyOf(encoded.router.call("/one/a%2Fb"))).headers["x-fission-params-x"]).toBe("a%2Fb");
  expect((await bodyOf(encoded.router.call("/a%20b/c%2Fd"))).url).toBe("/c%2Fd");
});

test("a request for /specialize reaches a container function", async () => {
  const { router } = await startListeners({
    spec: { InvokeStrategy: { ExecutionStrategy: { ExecutorType: "container" } } },
  });
  expect((await bodyOf(router.call("/f/specialize"))).url).toBe("/specialize");
});

test("the access log has a line for each request but the probes, without its query", async () => {
  const { router, logged, inFlight } = await startListeners({
    pod: ({ url }, response) => url === "/hang" || response.end(),
  });
  for (const path of ["/readyz", "/f?key=hush", "/no"]) await router.call(path, { headers: { traceparent } });
  const leaving = new AbortController();
  const left = fetch(`http://127.0.0.1:${router.port}/f/hang`, { signal: leaving.signal }).catch(
    () => undefined,
  );
  await eventually(() => expect(inFlight().pod).toBe(1));
  leaving.abort();
  await left;
  await eventually(() =>
    expect(logged).toMatchObject([
      { method: "GET", path: "/f", status: 200, namespace: "ns", function: "f", traceId: TRACE },
      { path: "/no", status: 404, reason: "no_route" },
      { path: "/f/hang", status: 499, reason: "client_disconnect" },
    ]),
  );
  expect(JSON.stringify(logged)).not.toContain("hush");
});

describe("on the internal listener, a tenant's storage key", () => {
  const own = "/fission-function/ns/f";
  test.each([
    ["calls the tenant's own function", "ns", "ns", own, 200],
    ["finds no other tenant's", "other", "other", own, 404],
    ["cannot speak for another tenant", "other", "ns", own, 401],
    ["needs the fifth field", "ns", undefined, own, 401],
    ["cannot retire pods", "ns", "ns", POD_USAGE_PATH, 401],
  ])("%s", async (_, owner, namespace, target, status) => {
    const { internal } = await startListeners();
    const call = { method: "POST", target, body: '{"retire":[],"windowMs":0}' };
    expect(
      (await internal.call(target, signed({ key: keys("storagesvc", owner)[0], namespace }, call))).status,
    ).toBe(status);
  });
});

test("a variable with an underscore also comes with a hyphen, unless another variable has that name", async () => {
  const routes = { a: { relativeurl: "/a/{order_id}" }, b: { relativeurl: "/b/{order_id}/{order-id}" } };
  const { router } = await startListeners({ routes });
  const paramsOf = async (path: string) => {
    const { headers } = await bodyOf(router.call(path));
    return [headers["x-fission-params-order_id"], headers["x-fission-params-order-id"]];
  };
  expect([await paramsOf("/a/1"), await paramsOf("/b/1/2")]).toEqual([
    ["1", "1"],
    ["1", "2"],
  ]);
});
