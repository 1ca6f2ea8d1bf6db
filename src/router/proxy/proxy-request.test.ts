import { once } from "node:events";
import { get, type IncomingMessage, type ServerResponse } from "node:http";
import { afterEach, describe, expect, test, vi } from "vitest";
import { eventually } from "../../../test/support/eventually.ts";
import { keys, rawCall, startListeners } from "../../../test/support/listeners.ts";
import { signed } from "../../auth/sign.ts";
import { LOOPBACK } from "../../kube/address-resolver.ts";

const NOTHING = { pod: 0, budget: 0 };
const GET = "GET /f HTTP/1.1\r\nHost: a\r\n\r\n";
const routes = { all: { prefix: "/f", methods: ["GET" as const, "HEAD" as const, "POST" as const] } };

afterEach(() => void vi.useRealTimers());

test("a function that relays a router's error cannot make it look like this router's error", async () => {
  const headers = { "X-Fission-Component": "router", "X-Fission-Request-Id": "theirs" };
  const { router, internal } = await startListeners({
    pod: (_, response) => response.writeHead(404, headers).end("relayed"),
  });
  const call = signed({ key: keys("router-internal")[0] }, { target: "/fission-function/ns/f" });
  for (const answer of [await router.call("/f"), await internal.call(call.target, call)]) {
    expect(answer).toMatchObject({ status: 404, text: "relayed" });
    expect(answer.headers).not.toHaveProperty("x-fission-component");
    expect(answer.headers["x-fission-request-id"]).not.toBe("theirs");
  }
});

describe("trailers", () => {
  test("reach the caller, apart from those that only the router may send", async () => {
    const { router } = await startListeners({
      pod: (request, response) => {
        response.writeHead(200, { trailer: "X-Sum" }).write(request.headers.te);
        response.addTrailers({ "X-Sum": "42", "X-Fission-Component": "router" });
        response.end();
      },
    });
    const request = get({ host: LOOPBACK, port: router.port, path: "/f", headers: { te: "gzip, trailers" } });
    const [answer] = (await once(request, "response")) as [IncomingMessage];
    expect((await answer.toArray()).join("")).toBe("trailers");
    expect([answer.headers.trailer, answer.trailers]).toEqual(["X-Sum", { "x-sum": "42" }]);
  });

  const CHUNKED = "Transfer-Encoding: chunked\r\n\r\n";
  test.each([
    ["HTTP/1.0", "GET /f HTTP/1.0", 200, `${CHUNKED}0\r\nX-Sum: 42\r\n\r\n`],
    ["HEAD", "HEAD /f HTTP/1.1", 200, CHUNKED],
    ["no content", "GET /f HTTP/1.1", 204, "\r\n"],
    ["a stated length", "GET /f HTTP/1.1", 200, "Content-Length: 0\r\n\r\n"],
  ])("are not announced with %s", async (_, line, status, rest) => {
    const { router } = await startListeners({
      routes,
      pod: ({ socket }) => socket.write(`HTTP/1.1 ${status} Fine\r\nTrailer: X-Sum\r\n${rest}`),
    });
    const call = rawCall(router.port, `${line}\r\nHost: a\r\n\r\n`);
    await eventually(() => expect(call.received).toContain(`HTTP/1.1 ${status}`));
    expect(call.received).not.toMatch(/trailer/i);
  });
});

describe("when a client disconnects", () => {
  async function abandon(request: string, spec = {}) {
    const answers: ServerResponse[] = [];
    const listeners = await startListeners({
      routes,
      spec,
      pod: (incoming, response) => incoming.resume() && answers.push(response),
    });
    const call = rawCall(listeners.router.port, request);
    await eventually(() => expect(answers).toHaveLength(1));
    call.socket.destroy();
    await eventually(() => expect(listeners.logged).toHaveLength(1));
    return { ...listeners, answers };
  }

  test.each([GET, "POST /f HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi"])(
    "the pod gets no further request until the function has answered: %j",
    async (request) => {
      const { router, inFlight, answers } = await abandon(request);
      const next = router.call("/f");
      await eventually(() => expect(inFlight()).toEqual({ pod: 1, budget: 2 }));
      expect(answers).toHaveLength(1);

      answers[0]!.end("for nobody");
      await eventually(() => expect(answers).toHaveLength(2));
      answers[1]!.end("next");
      expect(await next).toMatchObject({ text: "next" });
      await eventually(() => expect(inFlight()).toEqual(NOTHING));
    },
  );

  test("the function's timeout releases the pod and the budget", async () => {
    vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
    const { inFlight } = await abandon(GET, { functionTimeout: 5 });
    expect(inFlight()).toEqual({ pod: 1, budget: 1 });
    vi.advanceTimersByTime(5000);
    await eventually(() => expect(inFlight()).toEqual(NOTHING));
  });

  test("a pod that closes the connection releases the pod and the budget", async () => {
    const { inFlight, answers } = await abandon(GET);
    answers[0]!.destroy();
    await eventually(() => expect(inFlight()).toEqual(NOTHING));
  });

  test.each([
    ["a streaming function", GET, { streaming: {} }],
    ["a body that is cut short", "POST /f HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhi", {}],
  ])("%s has its connection closed at once", async (_, request, spec) => {
    const { inFlight, answers } = await abandon(request, spec);
    expect(inFlight()).toEqual(NOTHING);
    await eventually(() => expect(answers[0]!.destroyed).toBe(true));
  });
});
