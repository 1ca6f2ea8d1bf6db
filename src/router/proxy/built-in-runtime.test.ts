/** Tests what the router does differently for a pod of a built-in runtime. */

import type { ServerResponse } from "node:http";
import { setTimeout } from "node:timers/promises";
import { afterEach, describe, expect, test, vi } from "vitest";
import { eventually } from "../../../test/support/eventually.ts";
import { keys, rawCall, startListeners } from "../../../test/support/listeners.ts";
import { range } from "../../../test/support/load.ts";
import type { Spec } from "../../../test/support/routes.ts";
import { Annotation } from "../../api/names.ts";
import { signed } from "../../auth/sign.ts";

const FORGED = { host: "shop.example:8443", "X-Forwarded-Prefix": "/evil", X_Forwarded_Prefix: "/evil" };
const GET = "GET /f HTTP/1.1\r\nHost: a\r\n\r\n";

const echoed = ({ text }: { text: string }) =>
  JSON.parse(text) as { url: string; headers: Record<string, string> };

afterEach(() => void vi.restoreAllMocks());

describe("headers", () => {
  test.each<[Spec, string, string | undefined, string]>([
    [{ prefix: "/shop" }, "/shop/a/b?c=d", "/shop", "/a/b?c=d"],
    [{ prefix: "/shop" }, "/shop", "/shop", "/"],
    [{ prefix: "/shop/" }, "/shop/a", "/shop", "/a"],
    [{ prefix: "/café" }, "/c%61f%C3%a9/%2F", "/c%61f%C3%a9", "/%2F"],
    [{ prefix: "/shop", keepPrefix: true }, "/shop/a", undefined, "/shop/a"],
    [{ prefix: "/" }, "/a", undefined, "/a"],
    [{ relativeurl: "/hook" }, "/hook?a=b", "/hook", "/?a=b"],
    [{ relativeurl: "/users/{id}" }, "/users/a%20b", "/users/a%20b", "/"],
    [{ relativeurl: "/{rest:.*}" }, "//evil.example", "/evil.example", "/"],
    [{ relativeurl: "/{rest:.*}" }, "/\\evil.example", "/evil.example", "/"],
  ])("the route %j gives %s the prefix %s and the path %s", async (route, target, prefix, url) => {
    const { router } = await startListeners({ routes: { route }, hasBuiltInRuntime: true });
    const got = echoed(await router.call(target, { headers: FORGED }));
    expect([got.headers["x-forwarded-prefix"], got.url, got.headers.host]).toEqual([
      prefix,
      url,
      FORGED.host,
    ]);
    expect(got.headers).not.toHaveProperty("x_forwarded_prefix");
  });

  test("a call on the internal listener has no prefix", async () => {
    const { internal } = await startListeners({ hasBuiltInRuntime: true });
    const call = signed(
      { key: keys("router-internal")[0] },
      { target: "/fission-function/ns/f/a", headers: FORGED },
    );
    const { url, headers } = echoed(await internal.call(call.target, call));
    expect([url, headers.host, headers["x-forwarded-prefix"]]).toEqual(["/a", FORGED.host, undefined]);
  });

  test("a pod of an image gets its own address as the host, and the caller's prefix", async () => {
    const { router, pod } = await startListeners();
    expect(echoed(await router.call("/f/a", { headers: FORGED })).headers).toMatchObject({
      host: new URL(pod.origin).host,
      "x-forwarded-host": FORGED.host,
      "x-forwarded-prefix": "/evil",
    });
  });

  test.each([
    ["[::1]:80", true],
    ["my_host", true],
    ["[", false],
    ["a/admin?", false],
    ["user@a", false],
    ["", false],
  ])("the host %j is passed on: %s", async (host, isValid) => {
    const { router, pod, backend } = await startListeners({ hasBuiltInRuntime: true });
    const call = rawCall(router.port, `GET /f HTTP/1.1\r\nHost: ${host}\r\n\r\n`);
    await eventually(() =>
      expect(call.received).toContain(`"host":"${isValid ? host : new URL(pod.origin).host}"`),
    );
    expect(backend.isEjected).toBe(false);
  });
});

async function startSilentPod(setup: Parameters<typeof startListeners>[0] = {}) {
  const answers: ServerResponse[] = [];
  const listeners = await startListeners({
    hasBuiltInRuntime: true,
    pod: (_, response) => answers.push(response),
    ...setup,
  });
  /** Sends a request, and disconnects once the pod has it. */
  const abandon = async () => {
    const count = answers.length + 1;
    const call = rawCall(listeners.router.port, GET);
    await eventually(() => expect(answers).toHaveLength(count));
    call.socket.destroy();
    await eventually(() => expect(listeners.logged).toHaveLength(count));
  };
  return { ...listeners, answers, abandon };
}

describe("when the client disconnects", () => {
  test.each([{}, { requestsPerPod: 2 }])("a function with %j has its connection closed", async (spec) => {
    const { abandon, inFlight, answers } = await startSilentPod({ spec });
    await abandon();
    await eventually(() =>
      expect([answers[0]!.destroyed, inFlight()]).toEqual([true, { pod: 0, budget: 0 }]),
    );
  });

  test.each([
    ["one request at a time", { spec: { requestsPerPod: 1 } }],
    ["a pod of an image", { spec: { requestsPerPod: 2 }, hasBuiltInRuntime: false }],
  ])("the request still counts with %s", async (_, setup) => {
    const { abandon, inFlight, answers } = await startSilentPod(setup);
    await abandon();
    expect([answers[0]!.destroyed, inFlight()]).toEqual([false, { pod: 1, budget: 1 }]);
  });

  test.each([
    [{ onceOnly: true }, undefined],
    [{}, { [Annotation.concurrencyEnforcement]: "strict" }],
  ])("the request keeps its permit with %j %j", async (spec, annotations) => {
    const { abandon, inFlight, answers, balancer, backend } = await startSilentPod({ spec, annotations });
    vi.spyOn(balancer.executor, "requestPermit").mockResolvedValue({ ok: true, value: backend });
    await abandon();
    expect([answers[0]!.destroyed, inFlight()]).toEqual([false, { pod: 1, budget: 1 }]);
  });
});

describe("a pod is stuck", () => {
  test("not because callers have left, even if nothing calls it afterwards", async () => {
    const { abandon, backend } = await startSilentPod({ spec: { functionTimeout: 2 } });
    for (const _ of range(0, 3)) await abandon();
    await setTimeout(2500);
    expect(backend.isStuck).toBe(false);
  });

  test("when three callers have left and its server does nothing, until it responds again", async () => {
    const { backend, router, pod, answers } = await startSilentPod({ spec: { functionTimeout: 2 } });
    const [serve] = pod.server.listeners("connection") as (() => void)[];
    let received = 0;
    pod.server.off("connection", serve!).on("connection", (socket) => {
      if (pod.server.listenerCount("connection") === 1) socket.once("data", () => received++);
    });
    for (const count of [1, 2, 3]) {
      const call = rawCall(router.port, GET);
      await eventually(() => expect(received).toBe(count));
      call.socket.destroy();
    }
    await eventually(() => expect(backend.isStuck).toBe(true));

    pod.server.on("connection", serve!);
    const call = router.call("/f");
    await eventually(() => expect(answers).toHaveLength(1));
    answers[0]!.end();
    await call;
    expect(backend.isStuck).toBe(false);
  });

  test("not after timeouts between which it has responded to a caller that had left", async () => {
    const { abandon, backend, answers, inFlight } = await startSilentPod({ hasBuiltInRuntime: false });
    for (const _ of range(0, 2)) backend.recordTimeout();
    await abandon();
    answers[0]!.end();
    await eventually(() => expect(inFlight().pod).toBe(0));
    backend.recordTimeout();
    expect(backend.isStuck).toBe(false);
  });

  test.each([
    ["after three timeouts at once", false],
    ["not after three timeouts during which it has responded to another request", true],
  ])("%s", async (_, responds) => {
    const { router, backend, answers } = await startSilentPod({ spec: { functionTimeout: 3 } });
    const calls = range(0, 4).map(() => router.call("/f"));
    await eventually(() => expect(answers).toHaveLength(4));
    if (responds) answers[3]!.end();
    const timeouts = (await Promise.all(calls)).filter(({ status }) => status === 504);
    expect([timeouts.length, backend.isStuck]).toEqual([responds ? 3 : 4, !responds]);
  });
});
