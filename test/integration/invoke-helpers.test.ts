/** Tests each runtime's `invoke` with no cluster. A local server stands where the router would. */

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { afterAll, describe, expect, test } from "vitest";
import { CALL_PATH } from "../../src/api/function-calls.ts";
import { NODE_VERSIONS } from "../support/built-in-runtime.ts";
import { attempt, ROOT } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { files, hasPython } from "../support/python-runtime.ts";
import { startRuntime, type Runtime } from "../support/runtime-servers.ts";

/** What the local server has received. */
interface Call {
  headers: Record<string, string>;
  port: number;
}

const endless: IncomingMessage[] = [];
const router = createServer((request, response) => {
  const { method, headers, socket } = request;
  const name = request.url!.slice(CALL_PATH.length);
  if (name === "moved")
    return void response.writeHead(302, { location: "/elsewhere", "set-cookie": ["a=1", "b=2"] }).end();
  if (name === "empty") return void response.writeHead(204).end();
  if (name === "refused") return void response.writeHead(401).end("no");
  if (name === "silent") return;
  if (name === "duplex") return void request.pipe(response);
  if (name === "endless") return void (endless.push(request), response.write("first\n"));
  void text(request).then((body) =>
    response.end(JSON.stringify({ name, method, headers, body, port: socket.remotePort })),
  );
});
await once(router.listen(0, "127.0.0.1"), "listening");
afterAll(() => router.close().closeAllConnections());

function giveToken(dir: string, name: string) {
  const url = `http://127.0.0.1:${(router.address() as AddressInfo).port}${CALL_PATH}`;
  files.file(join(dir, `.token-${name}`), JSON.stringify({ url, token: `of-${name}` }));
}

/** Starts a shared pod, and returns a function that loads code into it and calls that code. */
async function startPod(runtime: Runtime, node?: string) {
  const dir = randomUUID();
  // A proxy would get the token.
  const env = { CLADDING_RUNTIME: runtime, http_proxy: "http://127.0.0.1:1", NO_PROXY: "" };
  const server = await startRuntime(files, runtime, env, dir, node);
  giveToken(dir, "neighbour");
  return async <T = Call[]>(code: string, { hasToken = true } = {}) => {
    const name = randomUUID();
    if (hasToken) giveToken(dir, name);
    const loaded = await server.specialize(`${name}-code`, code, { FunctionMetadata: { name, uid: name } });
    expect(await loaded.text()).toBe("");
    const headers = {
      "x-fission-function-uid": name,
      "x-fission-function-name": name,
      "x-fission-request-id": "id",
      "x-fission-auth-call-chain": "chain",
    };
    return { token: `of-${name}`, result: (await (await server.call("/", { headers })).json()) as T };
  };
}

const tokenIn = ({ headers }: Call) => headers["x-fission-auth-function-token"];

describe.each(NODE_VERSIONS)("on %s", (_, nodePath) => {
  const handler = (body: string, top = "") => `${top}
    const json = async (...args) => (await Cladding.invoke(...args)).json();
    const failure = (...args) => Cladding.invoke(...args).catch((error) => error.name + ": " + error.message);
    export default { fetch: async () => Response.json(await (async () => { ${body} })()) };`;

  test("sends what fetch would, on one connection", async () => {
    const run = await startPod("node", await nodePath());
    const { token, result } = await run(
      handler(`const form = new FormData(); form.set("a", "b");
        return [
          await json("f/é x?q=%41#part"),
          await json("f", { method: "POST", body: "é", headers: { "content-length": "9", connection: "close" } }),
          await json("f", { method: "PUT", body: form }),
          await json("f", new Request("http://other/ignored", { method: "DELETE", body: "streamed" })),
        ];`),
    );
    expect(result).toMatchObject([
      {
        name: "f/%C3%A9%20x?q=%41",
        method: "GET",
        headers: { "x-fission-request-id": "id", "x-fission-auth-call-chain": "chain" },
      },
      { body: "é", headers: { "content-length": "2", "content-type": "text/plain;charset=UTF-8" } },
      { method: "PUT", headers: { "content-type": expect.stringContaining("boundary") } },
      { name: "f", method: "DELETE", body: "streamed" },
    ]);
    expect(result.map(tokenIn)).toEqual(Array(4).fill(token));
    expect(new Set(result.map(({ port }) => port)).size).toBe(1);
  });

  test("returns every status, and streams in both directions", async () => {
    const run = await startPod("node", await nodePath());
    const { result } = await run(
      handler(`const [moved, empty] = [await Cladding.invoke("moved"), await Cladding.invoke("empty")];
        const { readable, writable } = new TransformStream();
        void writable.getWriter().write(Buffer.from("ping"));
        const echoed = await (await Cladding.invoke("duplex", { method: "POST", body: readable })).body.getReader().read();
        await (await Cladding.invoke("endless")).body.cancel();
        return [moved.status, moved.headers.getSetCookie(), empty.status, Buffer.from(echoed.value).toString()];`),
    );
    expect(result).toEqual([302, ["a=1", "b=2"], 204, "ping"]);
    await eventually(() => expect(endless.at(-1)!.socket.destroyed).toBe(true));
  });

  test("explains mistakes, and uses no other function's token", async () => {
    const run = await startPod("node", await nodePath());
    const mistakes = `return [await failure(), await failure("f", { body: "x" }), await failure("silent", { signal: AbortSignal.timeout(50) })];`;
    expect((await run<string[]>(handler(mistakes))).result.join("\n")).toMatch(
      /invoke\("orders"\).*\n.*GET.*\nTimeoutError/,
    );
    expect((await run(handler(`return failure("f");`), { hasToken: false })).result).toContain(
      "internalAuth.enabled",
    );
  });

  test.each([
    [
      "a module",
      handler(
        "return [early, await later];",
        `const early = await (await Cladding.invoke("f")).json(); LATER`,
      ),
    ],
    [
      "CommonJS",
      `const early = Cladding.invoke("f").then((response) => response.json()); LATER
      module.exports = async () => ({ status: 200, body: [await early, await later] });`,
    ],
  ])("knows the function while %s loads, and in its timers", async (_, code) => {
    const later = `const later = new Promise((resolve) => setTimeout(() => resolve(Cladding.invoke("f")), 300)).then((response) => response.json());`;
    const { token, result } = await (await startPod("node", await nodePath()))(code.replace("LATER", later));
    expect(result.map(tokenIn)).toEqual([token, token]);
    expect(result[0]!.headers["x-fission-auth-loading"]).toBe("true");
  });
});

describe.skipIf(!hasPython)("in Python", () => {
  test("calls from the module, its threads, a plain function and a thread pool", async () => {
    const run = await startPod("python");
    const { token, result } = await run<{ calls: Call[]; others: unknown }>(`
import threading
from concurrent.futures import ThreadPoolExecutor
from cladding import invoke
calls, go = [invoke("f").json()], threading.Event()
thread = threading.Thread(target=lambda: go.wait() and calls.append(invoke("f").json()))
thread.start()
def main():
    go.set()
    thread.join()
    moved = invoke("moved")
    calls.append(invoke("f/é", json={"a": 1}, params={"q": "x y"}).json())
    calls.append(ThreadPoolExecutor().submit(invoke, "f", data=iter([b"a", b"b"])).result().json())
    first = next(invoke("endless", stream=True).iter_lines()).decode()
    return {"calls": calls, "others": [moved.status_code, first, "of-" in str(moved.request.headers)]}`);
    const { calls, others } = result;
    expect(calls.map(tokenIn)).toEqual(Array(4).fill(token));
    expect(calls.map(({ headers }) => headers["x-fission-auth-loading"])).toEqual([
      "true",
      undefined,
      undefined,
      undefined,
    ]);
    expect(calls.slice(2)).toMatchObject([
      { name: "f/%C3%A9?q=x+y", method: "POST", body: '{"a": 1}', headers: { "x-fission-request-id": "id" } },
      { body: "ab", headers: { "x-fission-auth-call-chain": "chain" } },
    ]);
    expect(calls[2]!.headers.cookie).toBeUndefined();
    expect(new Set(calls.map(({ port }) => port)).size).toBe(1);
    expect(others).toEqual([302, "first", false]);
  });

  test("does not advise installing a package when the runtime is not built in", async () => {
    const server = await startRuntime(files, "python");
    const response = await server.specialize("code", "from cladding import invoke", {});
    expect(await response.text()).toMatch(/^The module cladding needs .*--runtime python/);
  });

  test("calls from async code, and explains mistakes", async () => {
    const run = await startPod("python");
    const code = `
import asyncio
from cladding import invoke, invoke_async
async def blocking():
    invoke("f")
async def main():
    calls = [invoke_async("f"), blocking(), invoke_async("f/%2e%2E/admin"), invoke_async("f", body="x")]
    results = await asyncio.gather(*calls, return_exceptions=True)
    return {"all": [str(each) if isinstance(each, Exception) else each.json() for each in results]}`;
    const { token, result } = await run<{ all: [Call, ...string[]] }>(code);
    expect(result.all[0].headers).toMatchObject({
      "x-fission-auth-function-token": token,
      "x-fission-request-id": "id",
    });
    expect((result.all.slice(1) as string[]).join("\n")).toMatch(/await invoke_async.*\n.*"\.\.".*\n.*body/);
    expect((await run<{ all: string[] }>(code, { hasToken: false })).result.all[0]).toContain(
      "internalAuth.enabled",
    );
  });
});

test("clad-invoke sends a file, and fails on an error status or wrong arguments", async () => {
  giveToken("script", "script");
  const env = {
    USERFUNC_DIR: join(files.dir, "script"),
    CLADDING_NODE: process.execPath,
    HTTP_X_FISSION_REQUEST_ID: "id",
  };
  const run = (...args: string[]) =>
    attempt([join(ROOT, "runtimes/binary/bin/clad-invoke"), ...args], { env });
  const { stdout } = await run(
    "f",
    "-X",
    "PUT",
    "-H",
    "Accept: a:b",
    "-d",
    `@${files.file("a b.txt", "\uFEFFa\r\n")}`,
  );
  const headers = {
    accept: "a:b",
    "x-fission-request-id": "id",
    "x-fission-auth-function-token": "of-script",
  };
  expect(JSON.parse(stdout)).toMatchObject({
    method: "PUT",
    body: expect.stringContaining("a\r\n"),
    headers,
  });
  for (const [args, message] of [
    [["refused"], "refused responded with 401: no"],
    [[], "Usage"],
    [["f", "-d", "@absent"], "absent"],
  ] as const)
    expect(await run(...args)).toMatchObject({
      status: 1,
      stdout: "",
      stderr: expect.stringContaining(message),
    });
});
