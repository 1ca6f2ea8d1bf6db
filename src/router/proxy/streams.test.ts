import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { afterEach, describe, expect, test, vi } from "vitest";
import { eventually } from "../../../test/support/eventually.ts";
import { keys, rawCall, startListeners } from "../../../test/support/listeners.ts";
import { authHeaders } from "../../auth/sign.ts";
import { sha256 } from "../../base/data.ts";
import { LOOPBACK } from "../../kube/address-resolver.ts";

const NOTHING = { pod: 0, budget: 0 };
const UPGRADE = "GET /f HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

/** Uses a fake clock. Sockets and the pauses of `eventually` still use real time. */
const holdTheClock = () => vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
afterEach(() => void vi.useRealTimers());

describe("a streaming function", () => {
  async function start(maxDurationSeconds = 0) {
    const answers: ServerResponse[] = [];
    const spec = { functionTimeout: 1, streaming: { idleTimeoutSeconds: 10, maxDurationSeconds } };
    const listeners = await startListeners({ spec, pod: (_, response) => answers.push(response) });
    holdTheClock();
    const call = rawCall(listeners.router.port, "GET /f HTTP/1.1\r\nHost: a\r\n\r\n");
    await eventually(() => expect(answers).toHaveLength(1));
    const receives = (text: string) => eventually(() => expect(call.received).toContain(text));
    const sendsAfter = async (seconds: number, chunk: string) => {
      vi.advanceTimersByTime(seconds * 1000);
      answers[0]!.write(chunk);
      await receives(chunk);
    };
    const isCutFor = async (reason: string) => {
      await eventually(() =>
        expect([listeners.logged, listeners.inFlight()]).toMatchObject([[{ status: 200, reason }], NOTHING]),
      );
      expect(call.received).not.toContain("\r\n0\r\n");
    };
    return { answer: answers[0]!, receives, sendsAfter, isCutFor };
  }

  test("has its headers and each chunk passed on at once, for as long as they keep coming", async () => {
    const { answer, receives, sendsAfter } = await start();
    answer.flushHeaders();
    await receives("200 OK");
    for (const chunk of ["one", "two", "three"]) await sendsAfter(9, chunk);
    answer.end();
    await receives("\r\n0\r\n");
  });

  test("that never responds gets a 504", async () => {
    const { receives } = await start();
    vi.advanceTimersByTime(10_000);
    await receives("504");
    await receives("stream_idle");
  });

  test("that stops sending is disconnected", async () => {
    const { sendsAfter, isCutFor } = await start();
    await sendsAfter(9, "one");
    vi.advanceTimersByTime(10_000);
    await isCutFor("stream_idle");
  });

  test("that exceeds its maximum duration is disconnected", async () => {
    const { sendsAfter, isCutFor } = await start(20);
    for (const chunk of ["one", "two"]) await sendsAfter(9, chunk);
    vi.advanceTimersByTime(2000);
    await isCutFor("stream_max_duration");
  });
});

describe("a WebSocket", () => {
  test.each([undefined, {}])(
    "outlives the timeouts, and counts against its pod and budget until it closes: streaming %j",
    async (streaming) => {
      const { router, inFlight, logged } = await startListeners({ spec: { streaming } });
      holdTheClock();
      const { socket, messages } = await router.connect("/f/chat?room=1");
      vi.advanceTimersByTime(3_600_000);
      const large = "x".repeat(4_000_000);
      socket.send(large);
      await eventually(() => expect(messages.map(sha256)).toEqual(["hello /chat?room=1", large].map(sha256)));
      expect(inFlight()).toEqual({ pod: 1, budget: 1 });
      socket.close();
      await eventually(() => expect([inFlight(), logged]).toMatchObject([NOTHING, [{ status: 101 }]]));
    },
  );

  test("ends at a stream's maximum duration", async () => {
    const { router, inFlight, pod } = await startListeners({
      spec: { streaming: { maxDurationSeconds: 100 } },
    });
    holdTheClock();
    const { closed } = await router.connect("/f");
    vi.advanceTimersByTime(100_000);
    await closed;
    await eventually(() => expect([inFlight(), pod.sockets.clients.size]).toEqual([NOTHING, 0]));
  });

  test("waits for a pod, and releases everything when either side disconnects, even while it waits", async () => {
    const { router, inFlight, pod } = await startListeners();
    const first = await router.connect("/f");
    const impatient = rawCall(router.port, UPGRADE);
    await eventually(() => expect(inFlight()).toEqual({ pod: 1, budget: 2 }));
    impatient.socket.destroy();
    await eventually(() => expect(inFlight()).toEqual({ pod: 1, budget: 1 }));

    const waiting = router.connect("/f");
    first.socket.terminate();
    const second = await waiting;
    for (const socket of pod.sockets.clients) socket.terminate();
    await second.closed;
    await eventually(() => expect(inFlight()).toEqual(NOTHING));
  });

  test("is rejected with the function's own response, or with the router's", async () => {
    const { router, inFlight } = await startListeners();
    await expect(router.connect("/f/refuse")).rejects.toThrow("401");
    await expect(router.connect("/f/specialize")).rejects.toThrow("404");
    await expect(router.connect("/nowhere")).rejects.toThrow("404");
    await eventually(() => expect(inFlight()).toEqual(NOTHING));
  });

  test("opens on a route with CORS only for its origins, for its own site and for programs", async () => {
    const routes = { a: { prefix: "/f", corsConfig: { allowOrigins: ["https://shop.example"] } } };
    const { router } = await startListeners({ routes, spec: { requestsPerPod: 3 } });
    await expect(router.connect("/f", { origin: "https://other.example" })).rejects.toThrow("403");
    for (const origin of ["https://shop.example", `http://${LOOPBACK}:${router.port}`, undefined])
      await router.connect("/f", { origin });
  });

  test("opens on the internal listener only if it is signed", async () => {
    const { internal } = await startListeners();
    const target = "/fission-function/ns/f";
    await expect(internal.connect(target)).rejects.toThrow("401");
    const headers = authHeaders(
      { key: keys("router-internal")[0] },
      { method: "GET", target, bodySha256: sha256("") },
    );
    const { messages } = await internal.connect(target, { headers });
    await eventually(() => expect(messages).toEqual(["hello /"]));
  });

  test("keeps working while its router drains, and is closed at the deadline", async () => {
    const { router } = await startListeners();
    const { socket, messages, closed } = await router.connect("/f");
    holdTheClock();
    const drained = router.close(30_000);
    vi.advanceTimersByTime(29_000);
    socket.send("still here");
    await eventually(() => expect(messages).toContain("still here"));
    vi.advanceTimersByTime(1000);
    await Promise.all([closed, drained]);
  });

  test("that is pipelined behind an unanswered request closes only its own connection", async () => {
    const { router, inFlight } = await startListeners({ pod: () => undefined });
    await once(rawCall(router.port, `GET /f HTTP/1.1\r\nHost: a\r\n\r\n${UPGRADE}`).socket, "close");
    await eventually(() => expect(inFlight()).toEqual(NOTHING));
  });
});

test("requests that offer HTTP/2 or have a body stay plain requests on a keep-alive connection", async () => {
  const { router } = await startListeners({ routes: { a: { prefix: "/f", methods: ["GET", "POST"] } } });
  const offering = (method: string, protocol: string, body: string) =>
    `${method} /f HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: ${protocol}\r\nContent-Length: ${body.length}\r\n\r\n${body}`;
  const call = rawCall(router.port, "");
  for (const [method, protocol, body] of [
    ["POST", "h2c", "first"],
    ["GET", "h2c", ""],
    ["POST", "websocket", "last"],
  ] as const) {
    call.socket.write(offering(method, protocol, body));
    await eventually(() => expect(call.received).toContain(`"body":"${body}"`));
  }
  expect(call.received).not.toContain("upgrade");
});
