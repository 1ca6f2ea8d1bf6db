import { execSync } from "node:child_process";
import { once } from "node:events";
import type { ServerResponse } from "node:http";
import { connect, type Socket } from "node:net";
import { expect, onTestFinished, test, vi } from "vitest";
import { eventually } from "../../../test/support/eventually.ts";
import { keys, startListeners } from "../../../test/support/listeners.ts";
import { range } from "../../../test/support/load.ts";
import { limiterWith } from "../../../test/support/routes.ts";
import { signed } from "../../auth/sign.ts";
import { KIB } from "../../base/streams.ts";
import { LOOPBACK } from "../../kube/address-resolver.ts";
import { affordableConnections } from "./connection-limiter.ts";
import { FairShare } from "../../base/fair-share.ts";

async function client(port: number, sends: string): Promise<Socket> {
  const socket = connect(port, LOOPBACK).on("error", () => undefined);
  onTestFinished(() => void socket.destroy());
  await once(socket, "connect");
  socket.write(sends);
  return socket;
}

/** Starts listeners whose function responds to `/hold` only when the test releases it. */
async function start(setup: Parameters<typeof startListeners>[0]) {
  const holding: ServerResponse[] = [];
  const listeners = await startListeners({
    spec: { requestsPerPod: 1000 },
    pod: (request, response) =>
      request.resume().url === "/hold" ? holding.push(response) : response.end("ok"),
    ...setup,
  });
  const holds = (count: number) => eventually(() => expect(holding).toHaveLength(count));
  return { ...listeners, holds, letGo: () => holding.splice(0).forEach((each) => each.end("late")) };
}

test.each([
  ["say nothing", ""],
  ["never end their headers", "GET /f HTTP/1.1\r\nHost: a\r\nX-Slow: "],
  ["never end a body that nobody wants", "POST /none HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n1"],
])("clients that %s are disconnected to make room, and no request in flight fails", async (_, sends) => {
  const { router, holds, letGo } = await start({ maxConnections: 20 });
  const slow = router.call("/f/hold");
  await holds(1);

  const idlers: Socket[] = [];
  for (const _ of range(0, 100)) idlers.push((await client(router.port, sends)).resume());
  await eventually(() => expect(idlers.filter(({ destroyed }) => !destroyed)).toHaveLength(19));
  expect(router.connections?.size).toBe(20);

  expect(await router.call("/f")).toMatchObject({ text: "ok" });
  letGo();
  expect(await slow).toMatchObject({ text: "late" });
});

test("the connections fit into the process's limit on open files", () => {
  expect(affordableConnections(execSync("ulimit -n 1024; cat /proc/self/limits").toString())).toBe(256);
});

test("a tenant's slow function uses at most half of the router's capacity, and releases all of it", async () => {
  const { router, holds, letGo, inFlight } = await start({ maxConnections: 20 });
  for (const _ of range(0, 2)) {
    const slow = range(0, 10).map(() => router.call("/f/hold"));
    await holds(10);
    const refused = await router.call("/f");
    expect([refused.status, JSON.parse(refused.text)]).toMatchObject([429, { reason: "router_busy" }]);
    letGo();
    await Promise.all(slow);
    await eventually(() => expect(inFlight().budget).toBe(0));
  }
});

test("tenants that use their whole share leave room for a new tenant, and the shares even out", () => {
  const share = new FairShare(1200);
  const held = { a: 0, b: 0, c: 0 };
  const grab = (name: keyof typeof held) => {
    while (share.acquire(name)) held[name]++;
  };
  const names = ["a", "b", "c"] as const;
  names.forEach(grab);
  expect(held).toEqual({ a: 600, b: 300, c: 18 });

  for (const _ of range(0, 1000))
    for (const name of names) {
      share.release(name);
      held[name]--;
      grab(name);
    }
  for (const name of names) expect(Math.abs(held[name] - 300)).toBeLessThanOrEqual(1);
  expect(share.acquire("newcomer", 15)).toBe(true);
});

test.each([
  ["the default budget", { concurrentRequests: 2000 }],
  ["no budget", {}],
])("with %s, tenants that use their whole share leave room for the rest", (_, budget) => {
  const gate = limiterWith(budget, 20_000);
  const hoard = (tenant: string) => {
    let held = 0;
    while (typeof gate.admit(tenant) === "function") held++;
    return held;
  };
  const held = range(0, 51).map((i) => hoard(`tenant-${i}`));
  expect(held[12]).toBeGreaterThanOrEqual(150);
  expect(held[50]).toBeGreaterThanOrEqual(15);
});

test("WebSockets count against the budget until they close", async () => {
  const { router, inFlight } = await start({ budget: { concurrentRequests: 2 } });
  const [first] = [await router.connect("/f"), await router.connect("/f")];
  await expect(router.connect("/f")).rejects.toThrow("429");
  expect(JSON.parse((await router.call("/f")).text)).toMatchObject({ budget: "concurrentRequests" });
  first.socket.close();
  await eventually(() => expect(inFlight().budget).toBe(1));
  expect((await router.call("/f")).text).toBe("ok");
});

test("a dozen tenants with many WebSockets and no budget do not lock out another tenant", async () => {
  const tenants = range(0, 13).map((i) => `t${i}`);
  const routes = Object.fromEntries(tenants.map((name) => [`${name}/all`, { prefix: `/${name}` }]));
  const { router } = await start({ routes, tenants, maxConnections: 100 });
  for (const name of tenants.slice(1))
    await expect(async () => {
      for (const _ of range(0, 100)) await router.connect(`/${name}`);
    }).rejects.toThrow("429");
  expect((await router.call("/t0")).text).toBe("ok");
  await router.connect("/t0");
});

test("a client that stops reading at the end of the response is disconnected, and its capacity is released", async () => {
  const { router, inFlight } = await start({ pod: (_, response) => response.end("the end") });
  // A corked socket accepts no more data, like one whose reader has let the kernel's buffers fill.
  const connections = router.connections!;
  const keep = connections.markActive.bind(connections);
  const kept = new Promise<Socket>((resolve) =>
    vi.spyOn(connections, "markActive").mockImplementation((response) => {
      keep(response);
      resolve(Object.assign(response.req.socket, { uncork: () => undefined }));
      response.req.socket.cork();
    }),
  );
  await client(router.port, "GET /f HTTP/1.1\r\nHost: a\r\n\r\n");
  const socket = await kept;
  await eventually(() => expect([socket.timeout, inFlight()]).toEqual([60_000, { pod: 0, budget: 1 }]));
  socket.setTimeout(1);
  await eventually(() => expect(inFlight().budget).toBe(0));
});

test("the internal listener limits the total size of bodies, before and after it verifies their signatures", async () => {
  const { internal, holds, letGo } = await start({ bodyBytes: 1000 * KIB });
  const signer = { key: keys("storagesvc", "ns")[0], namespace: "ns" };
  const post = async (path: string, kib: number) => {
    const body = Buffer.alloc(kib * KIB);
    const call = signed(signer, { method: "POST", target: `/fission-function/ns/f${path}`, body });
    return (await internal.call(call.target, call)).status;
  };
  const head = [
    "POST /fission-function/ns/f HTTP/1.1",
    "Host: a",
    `Content-Length: ${500 * KIB}`,
    `X-Fission-Auth-Timestamp: ${Math.floor(Date.now() / 1000)}`,
    "X-Fission-Auth-Signature: none",
  ].join("\r\n");
  const unfinished: Socket[] = [];
  for (const _ of range(0, 20))
    unfinished.push((await client(internal.port, `${head}\r\n\r\n${"x".repeat(100 * KIB)}`)).resume());
  await eventually(() =>
    expect(unfinished.filter(({ destroyed }) => !destroyed).length).toBeLessThanOrEqual(10),
  );

  const slow = post("/hold", 400);
  await holds(1);
  expect([await post("", 200), await post("", 10)]).toEqual([429, 200]);
  letGo();
  expect([await slow, await post("", 400)]).toEqual([200, 200]);
});
