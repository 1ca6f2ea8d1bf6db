/** Tests the request logs and the graceful exit of the built-in Node.js and binary runtimes. */

import { once } from "node:events";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { WebSocket } from "ws";
import { begin, NODE_VERSIONS, send, serveNode, withId } from "../support/built-in-runtime.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { startRuntime } from "../support/runtime-servers.ts";

const files = scratch();
afterAll(() => files.remove());

const IDS = Array.from({ length: 20 }, (_, index) => `id${index}`);
const SLEEP = 'import { setTimeout as sleep } from "node:timers/promises";';

/** Returns the lines, without durations. They are sorted, because stdout and stderr are separate pipes. */
const linesOf = (output: string) =>
  output
    .replace(/ \d+ ms$/gm, "")
    .split("\n")
    .slice(0, -1)
    .sort();

describe.each(NODE_VERSIONS)("on %s", (_, program) => {
  let node: string;
  beforeAll(async () => void (node = await program()));
  const serve = (code: string) => serveNode(files, node, code);

  const PRINT = `${SLEEP}
console.log("loaded");
async function print(id) {
  const bytes = Buffer.from("größe " + id + "\\n");
  process.stdout.write(bytes.subarray(0, 3));
  await sleep(Math.random() * 20);
  await new Promise((done) => process.stdout.write(bytes.subarray(3), done));
  console.error("first %s\\nsecond %s", id, id);
  console.log(JSON.stringify({ id }));
  setTimeout(() => console.log("later", id), 30);
  process.stderr.write("unfinished " + id);
}`;

  test.each([
    [
      "a Fetch handler",
      "export default { async fetch(request) { await print(await request.text()); return new Response() } }",
    ],
    [
      "a Fission-style function",
      `export default ({ request }, done) => {
        request.on("data", (id) => print(String(id)).then(() => done(200, "")));
      }`,
    ],
  ])("each line of %s has the id of its own request", async (_, handler) => {
    const { host, output } = await serve(`${PRINT}\n${handler}`);
    await Promise.all(IDS.map((id) => send(host, "/a?token=secret", { method: "POST", ...withId(id) }, id)));
    const expected = IDS.flatMap((id) => [
      ...["größe", "first", "second", "later", "unfinished"].map((word) => `[${id}] ${word} ${id}`),
      `{"requestId":"${id}","id":"${id}"}`,
      `[${id}] POST /a 200`,
    ]);
    await eventually(() => expect(linesOf(output())).toEqual(["loaded", ...expected].sort()));
  });

  test("an uncaught error has the id of its request, and a request without an id logs no summary", async () => {
    const { host, output } = await serve(`export default { fetch(request) {
  if (request.url.endsWith("/probe")) return new Response(process.stdout.write("open"));
  setTimeout(() => { throw "uncaught" });
  Promise.reject(new Error("unhandled"));
  return new Response();
} }`);
    await send(host, "/probe");
    await send(host, "/", withId("a"));
    for (const line of [/^open\n\[a\] GET \/ 200 \d+ ms$/m, /^\[a\] uncaught$/m, /\[a\] Error: unhandled$/m])
      await eventually(() => expect(output()).toMatch(line));
    expect(output()).not.toContain("/probe");
  });

  test("the lines of an abort listener and of a response's stream have the id", async () => {
    const { host, output } = await serve(`export default { fetch(request) {
  request.signal.onabort = () => console.log("aborted");
  let count = 0;
  return new Response(new ReadableStream({
    pull: (stream) => ++count < 9 ? stream.enqueue(new Uint8Array(99999)) : console.log("pulled"),
    cancel: () => console.log("cancelled"),
  }));
} }`);
    const { sent, response } = begin(host, "/", withId("a"));
    sent.end();
    (await response).on("error", () => undefined).resume();
    await eventually(() => expect(output()).toContain("pulled"));
    sent.destroy();
    await eventually(() =>
      expect([...new Set(linesOf(output()))]).toEqual([
        "[a] GET / 200",
        "[a] aborted",
        "[a] cancelled",
        "[a] pulled",
      ]),
    );
  });

  test("the lines of a WebSocket have its id", async () => {
    const { host, output } = await serve(
      'export default (socket) => socket.on("message", (text) => { console.log(String(text)); socket.close() })',
    );
    const socket = new WebSocket(`ws://${host}/chat`, withId("a"));
    await once(socket, "open");
    socket.send("hello");
    await eventually(() => expect(linesOf(output())).toEqual(["[a] GET /chat 101", "[a] hello"]));
  });

  test("no line is lost when a function exits the process", async () => {
    const { host, output } = await serve(`export default () => {
  for (let i = 0; i < 2000; i++) console.log("x".repeat(999));
  process.stdout.write("last");
  process.exit(1);
}`);
    await expect(send(host, "/", withId("a"))).rejects.toThrow();
    await eventually(() => expect(output().slice(-20)).toMatch(/\n\[a\] last\n$/));
    expect(linesOf(output())).toHaveLength(2001);
  });

  test.each([
    ["a Fetch handler", "export default { fetch: () => work().then(() => new Response()) }"],
    [
      "waitUntil",
      `export default { async fetch(request, env, { waitUntil }) {
        waitUntil(sleep(50).then(() => waitUntil(work())));
        await new Promise((done) => (request.signal.onabort = done));
        return new Response();
      } }`,
    ],
    ["a Fission-style function", "export default () => work().then(() => ({ status: 200 }))"],
    ["a callback", "export default (context, done) => { work().then(() => done(200, 'late')) }"],
  ])("SIGTERM waits for %s whose caller has left, and then exits", async (_, handler) => {
    const { host, output, stop } = await serve(`${SLEEP}
process.on("exit", (status) => console.log("exit", status));
async function work() {
  console.log("started");
  await new Promise((done) => process.once("SIGTERM", done));
  await sleep(200);
  console.log("finished");
}
${handler}`);
    const sent = begin(host, "/", withId("a")).sent.end();
    await eventually(() => expect(output()).toContain("started"));
    sent.destroy();
    await eventually(() => expect(output()).toContain("499"));
    await stop();
    await eventually(() =>
      expect(output()).toMatch(/^\[a\] started\n\[a\] GET \/ 499 \d+ ms\n\[a\] finished\nexit 0\n$/),
    );
  });
});

describe("the binary runtime", () => {
  const SCRIPT = `id=$(cat); printf "one $id\\ntwo " >&2; sleep 0.05; printf "$id\\nlast $id" >&2; echo ran; [ "$id" != id0 ]`;

  async function serve(env: object) {
    const server = await startRuntime(files, "binary", env);
    await server.specialize("deployarchive", SCRIPT, {});
    return server;
  }

  test("gives each line of stderr the id of its own request, and passes a caller's /healthz on", async () => {
    const { host, output } = await serve({ CLADDING_RUNTIME: "binary" });
    expect(await send(host, "/healthz")).toMatchObject({ status: 200, text: "" });
    await Promise.all(IDS.map((id) => send(host, "/healthz", { method: "POST", ...withId(id) }, id)));
    const expected = IDS.flatMap((id) => [
      ...["one", "two", "last"].map((word) => `[${id}] ${word} ${id}`),
      `[${id}] POST /healthz ${id === "id0" ? 500 : 200}`,
    ]);
    await eventually(() =>
      expect(linesOf(output())).toEqual([...expected, "[id0] /bin/bash ended with status 1"].sort()),
    );
  });

  test("changes no line in place of Fission's image", async () => {
    const { host, output, stop } = await serve({});
    await send(host, "/", { method: "POST", ...withId("a") }, "a");
    await stop();
    await eventually(() => expect(output()).toBe("one a\ntwo a\nlast a"));
  });
});
