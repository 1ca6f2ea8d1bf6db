/** Tests the kinds of handler that the built-in Node.js runtime serves, against its real process. */

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { listen } from "../../src/base/http-server.ts";
import { stdoutLogger } from "../../src/base/log.ts";
import { MIB } from "../../src/base/streams.ts";
import {
  begin,
  BUILT_IN_NODE,
  bundled,
  NODE_VERSIONS,
  send,
  serveNode,
} from "../support/built-in-runtime.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { startRuntime, type Code } from "../support/runtime-servers.ts";

const files = scratch();
afterAll(() => files.remove());

const POST = { method: "POST" };
const typed = (type: string, more = {}) => ({ ...POST, headers: { "content-type": type, ...more } });

/** Returns a Fetch handler that has one function for each path. */
const routes = (table: string, setup = "") => `${setup}
const table = { ${table} };
export default { fetch: (request, ...rest) => table[new URL(request.url).pathname.slice(1)](request, ...rest) };`;

describe.each(NODE_VERSIONS)("on %s", (_, program) => {
  let node: string;
  beforeAll(async () => void (node = await program()));
  const serve = (code: Code, entryPoint?: string) => serveNode(files, node, code, entryPoint);

  /** Starts a pod that holds many functions. Each load is a new function. */
  async function sharedPod(env: object = BUILT_IN_NODE) {
    const server = await startRuntime(files, "node", env, undefined, node);
    let count = 0;
    return async (code: Code, functionName = "") => {
      const uid = `f${count++}`;
      const loaded = await server.specialize(`${uid}-1`, code, { functionName, FunctionMetadata: { uid } });
      const call = (options: { method?: string; headers?: object } = {}, body?: string) =>
        send(
          server.host,
          "/",
          { ...options, headers: { ...options.headers, "x-fission-function-uid": uid } },
          body,
        );
      return { error: await loaded.text(), call };
    };
  }

  test("a Hono app gets the real request, and sets several cookies", async () => {
    const { host } = await serve(
      await bundled(`
import { Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { setCookie } from "hono/cookie";
export default new Hono()
  .post("/bytes", bodyLimit({ maxSize: 9e6 }), async (c) => c.body(await c.req.arrayBuffer()))
  .post("/form", async (c) => c.text(await (await c.req.parseBody()).file.text()))
  .all("*", (c) => {
    setCookie(c, "a", "1", { expires: new Date(0) });
    setCookie(c, "b", "2");
    return c.json([c.req.method, c.req.url, c.env.CLADDING_RUNTIME]);
  });`),
    );
    const headers = { host: "shop.example", "x-forwarded-proto": "https" };
    const secure = await send(host, "/a%20b?c=1&c=2", { method: "PATCH", headers });
    expect(JSON.parse(secure.text)).toEqual(["PATCH", "https://shop.example/a%20b?c=1&c=2", "node"]);
    expect(secure.headers["set-cookie"]).toEqual([expect.stringMatching(/^a=1;.*Thu, 01/), "b=2; Path=/"]);
    expect((await send(host, "/healthz")).text).toContain(`"http://${host}/healthz"`);
    expect((await send(host, "/", { headers: { host: "a/admin?" } })).status).toBe(400);

    const bytes = randomBytes(3 * MIB);
    for (const more of [{}, { "transfer-encoding": "chunked" }])
      expect((await send(host, "/bytes", typed("application/json", more), bytes)).bytes.equals(bytes)).toBe(
        true,
      );
    const body = new FormData();
    body.set("file", new Blob(["größe"]));
    expect(await (await fetch(`http://${host}/form`, { ...POST, body })).text()).toBe("größe");
  });

  test("a Fetch handler streams in both directions, and learns that the caller has left", async () => {
    const { host, output } = await serve(
      routes(`
echo: (request) => new Response(request.body),
wait: (request) => new Promise((done) => { request.signal.onabort = () => done(new Response(console.log("aborted"))); console.log("waiting") }),
quick: (request) => { request.signal.onabort = () => console.log("wrongly"); return new Response("") },
endless: (request) => new Response(new ReadableStream({
  pull: (stream) => stream.enqueue(new Uint8Array(999)),
  cancel: () => console.log("cancelled", request.method),
}), { headers: { "x-kind": "endless" } }),`),
    );
    await send(host, "/quick");
    const echo = begin(host, "/echo", POST);
    echo.sent.write("one");
    const response = await echo.response;
    expect(String((await once(response, "data"))[0])).toBe("one");
    echo.sent.end("two");
    expect(await text(response)).toBe("two");

    const waiting = begin(host, "/wait").sent.end();
    await eventually(() => expect(output()).toContain("waiting"));
    waiting.destroy();
    const endless = begin(host, "/endless");
    endless.sent.end();
    (await endless.response).destroy();
    expect((await send(host, "/endless", { method: "HEAD" })).headers["x-kind"]).toBe("endless");
    for (const line of ["aborted", "cancelled GET", "cancelled HEAD"])
      await eventually(() => expect(output()).toContain(line));
    expect(output()).not.toContain("wrongly");
  });

  test("a Fetch handler passes on what it has fetched from a server that compresses", async () => {
    const content = "compress me ".repeat(999);
    const upstream = await listen(
      { host: "127.0.0.1", port: 0 },
      ({ url }, response) => {
        if (url === "/plain") return void response.end("short");
        if (url === "/chunked") return void response.writeHead(200).end("short");
        response.setHeader("content-encoding", "gzip").end(gzipSync(content));
      },
      stdoutLogger,
    );
    onTestFinished(() => upstream.close(0));
    const { host } = await serve(
      routes(
        `direct: () => fetch(url),
cloned: async () => (await fetch(url)).clone(),
copied: async () => { const got = await kept(url); return new Response(got.body, got) },
read: async () => { const got = await fetch(url); return new Response(await got.text(), { headers: got.headers }) },
proxied: (request) => fetch(new Request(url, request)),
own: () => new Response(new Response(${JSON.stringify(content)}).body.pipeThrough(new CompressionStream("gzip")), { headers: { "content-encoding": "gzip" } }),
changed: async (request) => { const got = await fetch(url + request.headers.get("from")); return new Response(await got.text() + " and longer", got) },`,
        `const url = "http://127.0.0.1:${upstream.port}/"; const kept = fetch;`,
      ),
    );
    for (const path of ["direct", "cloned", "copied", "read", "proxied", "own"])
      expect(await (await fetch(`http://${host}/${path}`)).text(), path).toBe(content);
    for (const from of ["plain", "chunked"])
      expect((await send(host, "/changed", { headers: { from } })).text).toBe("short and longer");
  });

  test("Request and Response behave as libraries expect", async () => {
    const { host } = await serve(
      routes(
        `copy: async (request) => new Response(await new OwnRequest(request, { method: "PUT" }).text()),
forward: (request) => request.headers.has("again") ? new Response(request.body) : fetch(request, { headers: { again: "1" } }),
subclass: () => new OwnResponse("own"),
cookie: (request) => { const made = new Response("", { headers: shared }); made.headers.append("set-cookie", "a=1"); return made },
classes: async (request) => Response.json([
  request instanceof Request, request.constructor.name, new Response().constructor.name, Response.json(1).constructor.name,
  new Response() instanceof KeptResponse, new KeptResponse() instanceof Response, Response.json(1) instanceof Response,
  await fetch("data:,") instanceof Response, new Response() instanceof class extends Response {},
]),
polyfill: () => { globalThis.Request = Request; globalThis.Response = KeptResponse; return new Response("set") },`,
        `class OwnRequest extends Request {}; class OwnResponse extends Response {};
const KeptResponse = Response, shared = new Headers();`,
      ),
    );
    for (const path of ["/copy", "/forward"])
      expect((await send(host, path, POST, "body")).text).toBe("body");
    expect((await send(host, "/subclass")).text).toBe("own");
    await send(host, "/cookie");
    expect((await send(host, "/cookie")).headers["set-cookie"]).toEqual(["a=1"]);
    expect((await send(host, "/classes")).text).toBe(
      '[true,"Request","Response","Response",true,true,true,true,false]',
    );
    expect((await send(host, "/polyfill")).text).toBe("set");
  });

  test("a Fetch handler that fails gives a 500 without user data, and the log has the cause", async () => {
    const { host, output } = await serve(
      routes(`
throws: () => { throw new Error("private") },
rejects: () => Promise.reject("private text"),
nothing: () => {},
data: () => ({ status: 200, body: "private" }),
error: () => Response.error(),
header: () => new Response("", { headers: { name: "private\\nvalue" } }),
used: async () => { const made = new Response("private"); await made.text(); return made },
objects: () => new Response(ReadableStream.from([{}])),
breaks: () => new Response(ReadableStream.from(async function* () { yield "a"; await new Promise((done) => setTimeout(done, 50)); throw new Error("broken") }())),
later: (request, env, context) => { context.waitUntil(Promise.reject(new Error("later"))); return new Response("fine") },`),
    );
    for (const [path, message] of Object.entries({
      throws: /^Internal server error$/,
      rejects: /^Internal server error$/,
      nothing: /returned undefined\. Return a Response/,
      data: /returned an object\. Return a Response/,
      error: /status is not from 200 to 599/,
      header: /^Internal server error$/,
      used: /^Internal server error$/i,
    }))
      expect(await send(host, `/${path}`), path).toMatchObject({
        status: 500,
        text: expect.stringMatching(message),
      });
    for (const path of ["/objects", "/breaks"]) await expect(send(host, path)).rejects.toThrow();
    expect((await send(host, "/later")).text).toBe("fine");
    for (const line of [
      /private\n +at .*deployarchive:3/,
      /"chunk" argument/,
      /Error: broken/,
      /Error: later/,
    ])
      await eventually(() => expect(output()).toMatch(line));

    const [error] = await once(new WebSocket(`ws://${host}/later`), "error");
    expect(String(error)).toContain("501");
    const http2 = { ...POST, headers: { connection: "upgrade", upgrade: "h2c" } };
    expect((await send(host, "/later", http2, "body")).text).toBe("fine");
  });

  test("one pod serves every kind of export", async () => {
    const load = await sharedPod();
    const app = '{ word: "yes", fetch() { return new Response(this.word) } }';
    const cases: [Code, string?][] = [
      [`export default ${app}`],
      [`export const app = ${app}`, "index.app"],
      [{ "api.js": `exports.app = ${app}` }, "api.app"],
      [`module.exports = ${app}`],
      ...["./dist/a.js", { ".": { types: "./index.js", node: { import: "./dist/a.js" } } }].map(
        (exports): [Code] => [
          {
            "package.json": JSON.stringify({ exports, main: "index.js" }),
            "index.js": "",
            "dist/a.js": `module.exports = ${app}`,
          },
        ],
      ),
      [`exports.__esModule = true; exports.default = ${app}`],
      ['export const fetch = () => new Response("yes")'],
      ['export const GET = () => new Response("yes")'],
      ['exports.GET = () => new Response("yes")'],
      [
        await bundled(
          'import express from "express"; export default express().get("/", (_, res) => res.send("yes"))',
        ),
      ],
      ['export default async (context, unused) => new Response("yes")'],
      // These are Fission-style functions, which keep the native Response.
      ['const Kept = Response; export default () => ({ status: 200, body: Kept === Response && "yes" })'],
      ['module.exports = () => ({ status: 200, body: "yes" }); module.exports.fetch = () => {}'],
      ['export const GET = ({ request }) => ({ status: 200, body: request.query && "yes" })', "index.GET"],
    ];
    const loaded = [];
    for (const [code, entryPoint] of cases) loaded.push(await load(code, entryPoint));
    const answers = await Promise.all(loaded.map(async ({ error, call }) => error || (await call()).text));
    expect(answers).toEqual(cases.map(() => "yes"));

    const { call } = await load(
      "export const GET = () => new Response(); export const POST = (r) => new Response(r.body)",
    );
    expect((await call(POST, "sent")).text).toBe("sent");
    expect((await call({ method: "HEAD" })).status).toBe(200);
    expect(await call({ method: "PUT" })).toMatchObject({
      status: 405,
      headers: { allow: "GET, HEAD, POST" },
    });
  });

  test("code for another platform is told what to export or return", async () => {
    const load = await sharedPod();
    for (const [code, message] of [
      [
        "export const handler = async (event) => ({ statusCode: 200 })",
        /index\.handler\. Export \{ fetch\(request\) \}/,
      ],
      ["export const app = { fetch() {} }", /entry points are index\.app/],
      ['module.exports = require("node:http").createServer()', /no default function\. Export \{ fetch/],
      ["export default class { fetch() {} }", /exports a class\. Export/],
      [await bundled('import { Router } from "express"; export default Router()'), /Export an app instead/],
    ] as const)
      expect((await load(code)).error).toMatch(message);

    const lambda = await load("export default async (event, context) => ({ statusCode: 200, body: 'a' })");
    expect(await lambda.call()).toMatchObject({
      status: 500,
      text: expect.stringContaining("Return { status,"),
    });
    const vercel = await load("export default (req, res) => res.status(200).json({})");
    expect(await vercel.call()).toMatchObject({
      status: 500,
      text: expect.stringContaining("({ request, response })"),
    });
  });

  test("in place of Fission's image, the runtime refuses what that image cannot run", async () => {
    const load = await sharedPod({});
    const express = await bundled('import express from "express"; export default express()');
    for (const code of ["export default { fetch() {} }", "export function GET() {}", express])
      expect((await load(code)).error).toMatch(
        /Fission's Node.js image.*clad env update --name ENV --runtime node$/,
      );
    const { call } = await load(
      "export default ({ request }) => ({ status: 200, body: typeof request.rawBody })",
    );
    expect((await call(typed("text/plain"), "a")).text).toBe("undefined");
  });

  test("a Fission-style function gets request.rawBody, and can still parse or stream the body", async () => {
    const { host, output } = await serve(`
import { buffer } from "node:stream/consumers";
export default async ({ request, response }) => {
  if (request.path === "/echo") return request.pipe(response);
  if (request.path === "/parsed") return { status: 200, body: request.body };
  if (request.path === "/both") return { status: 200, body: Buffer.concat([request.rawBody, await buffer(request)]) };
  return { status: 200, body: request.rawBody };
}`);
    const json = Buffer.from('\uFEFF{ "a" :\r\n"größe" }');
    const bytes = randomBytes(MIB);
    for (const framing of [{}, { "transfer-encoding": "chunked" }]) {
      for (const [options, body] of [
        [typed("application/json", framing), json],
        [typed("application/json", { ...framing, "content-encoding": "gzip" }), gzipSync(json)],
        [typed("application/x-www-form-urlencoded", framing), Buffer.from("a=%41+b")],
        [typed("text/plain; charset=latin1", framing), bytes],
        [typed("application/octet-stream", framing), bytes],
        [typed("application/xml", framing), bytes],
        [{ ...POST, headers: framing }, Buffer.alloc(0)],
      ] as const)
        expect((await send(host, "/", options, body)).bytes.equals(body), JSON.stringify(options)).toBe(true);
      const upload = typed("multipart/form-data; boundary=x", framing);
      expect((await send(host, "/both", upload, bytes)).bytes.equals(Buffer.concat([bytes, bytes]))).toBe(
        true,
      );
      const large = randomBytes(5 * MIB);
      expect((await send(host, "/echo", upload, large)).bytes.equals(large)).toBe(true);
      expect((await send(host, "/", upload, large.subarray(0, MIB + 1))).status).toBe(500);
    }
    await eventually(() =>
      expect(output()).toContain("rawBody is not available, because the body is larger than 1mb"),
    );
    expect((await send(host, "/parsed", typed("application/json"), json)).text).toBe('{"a":"größe"}');

    const echo = begin(host, "/echo", POST);
    echo.sent.write("before the end");
    expect(String((await once(await echo.response, "data"))[0])).toBe("before the end");
    echo.sent.end();
  });

  test("stack traces and load errors point to the source lines of a bundle", async () => {
    const start = 'import { Hono } from "hono";\ninterface Unused {}\n';
    const { host, output } = await serve(
      await bundled(`${start}async function fail(): Promise<never> {
  throw new Error("failed");
}
export default new Hono().get("/", async () => await fail());`),
    );
    await send(host, "/");
    await eventually(() =>
      expect(output()).toMatch(/failed\n +at fail \(src\/app\.ts:4:9\)\n.*src\/app\.ts:6:/),
    );

    const load = await sharedPod();
    const direct = await bundled(`${start}new Hono();\nthrow new Error("no key");`);
    const savedOnWindows = `\uFEFF${direct.replaceAll("\n", "\r\n")}`;
    for (const code of [direct, savedOnWindows, { "größe (1).js": direct }])
      expect((await load(code)).error).toBe("no key (src/app.ts, line 4)");
    const inLibrary = await bundled(`${start}\n\nnew Hono().route("/", undefined);`);
    expect((await load(inLibrary)).error).toMatch(/^TypeError: .* \(src\/app\.ts, line 5\)$/);
    const damaged = 'throw new Error("no key");\n//# sourceMappingURL=data:application/json;base64,AAAA';
    expect((await load(damaged)).error).toBe("no key (line 1)");
    expect((await load({ "index.js": "\nJSON.parse('{')" })).error).toMatch(/\(index\.js, line 2\)$/);
  });
});
