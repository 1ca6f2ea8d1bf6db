/** Tests the runtime servers without a cluster, with the requests that a fetcher and a router send. */

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { startCommand as startCommand } from "../../runtimes/process.ts";
import { isListening } from "../../src/base/http-client.ts";
import { listen, sendText } from "../../src/base/http-server.ts";
import { stdoutLogger } from "../../src/base/log.ts";
import { functionReturning } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { python, startBuilder, startRuntime, type Code, type Runtime } from "../support/runtime-servers.ts";

const files = scratch();
afterAll(() => files.remove());

const start = (runtime: Runtime, env = {}) => startRuntime(files, runtime, env);

async function load(runtime: "binary" | "node", code: Code, functionName = "") {
  const server = await start(runtime);
  return { ...server, loaded: await server.specialize("deployarchive", code, { functionName }) };
}

test.for([
  ["binary", (word: string) => ({ run: `printf ${word}` })],
  ["node", (word: string) => ({ "index.js": functionReturning(word) })],
  ["python", (word: string) => ({ "main.py": "from lib import main", "lib.py": `main = lambda: "${word}"` })],
] as const)("%s holds one function for good, or many by UID", async ([runtime, saying], { skip }) => {
  if (runtime === "python") await python.system().catch(() => skip("needs Python"));
  const [shared, sole] = [await start(runtime), await start(runtime)];
  const put = async (server: typeof sole, name: string, uid: string, code: Code = saying(name)) =>
    (await server.specialize(name, code, { FunctionMetadata: { uid } })).ok;
  const ask = async (server: typeof sole, uid: string) =>
    (await server.call("/", { headers: { "x-fission-function-uid": uid } })).text();

  for (const name of ["a-1", "b-1", "a-2"]) expect(await put(shared, name, name[0]!)).toBe(true);
  expect(await put(shared, "b-2", "b", { "main.py": "(", "index.js": "(" })).toBe(false);
  expect(await put(shared, "a-2", "b")).toBe(false);
  expect([await ask(shared, "a"), await ask(shared, "b"), await ask(shared, "c")]).toEqual([
    "a-2",
    "b-1",
    expect.stringContaining("does not hold"),
  ]);

  expect([await put(sole, "deployarchive", "a"), await put(sole, "a-1", "a")]).toEqual([true, false]);
  // Repeat the request, as Fission's fetcher does after a restart.
  expect(await put(sole, "deployarchive", "a", saying("not loaded again"))).toBe(true);
  expect(await put(sole, "deployarchive", "b")).toBe(false);
  expect(await ask(sole, "a")).toBe("deployarchive");
});

describe("binary", () => {
  test.each<[string, Code, string?]>([
    ["a script", "#!/bin/sh\ncat"],
    ["a script with no first line", "cat"],
    ["a script saved on Windows", "\uFEFF#!/bin/sh -e\r\nif true; then\r\ncat\r\nfi\r\n"],
    ["a script whose lines end in CR", "#!/bin/sh\rcat\r"],
    ["a script for a shell that is not there", "#!/usr/bin/env absent-shell\ncat"],
    ["a script in another language", `#!${process.execPath}\nprocess.stdin.pipe(process.stdout)`],
    ["a program that has lost its executable bit", readFileSync("/bin/cat")],
    ["an entry point with a neighbour", { "run.sh": ". ./lib.sh", "lib.sh": "cat" }, "run.sh"],
    ["an archive of one file", { anything: "cat" }],
  ])("runs %s", async (_, code, entryPoint) => {
    const { call } = await load("binary", code, entryPoint);
    const answer = await call("/", { method: "POST", body: "größe" });
    expect([answer.status, answer.headers.get("content-type"), await answer.text()]).toEqual([
      200,
      "text/plain; charset=utf-8",
      "größe",
    ]);
  });

  test("passes the request in environment variables, without shell expansion", async () => {
    const { call } = await load("binary", `#!${process.execPath}\nconsole.log(JSON.stringify(process.env))`);
    const headers = { "x-word": "$(echo no)", x_word: "forged", proxy: "http://127.0.0.1:1" };
    const env: unknown = await (await call("/a?b=c", { method: "PUT", headers, body: "four" })).json();
    expect(env).toMatchObject({
      REQUEST_METHOD: "PUT",
      REQUEST_URI: "/a?b=c",
      CONTENT_LENGTH: "4",
      "HTTP_X-WORD": "$(echo no)",
      HTTP_X_WORD: "$(echo no)",
    });
    expect(env).not.toHaveProperty("HTTP_PROXY");
  });

  test("responds with 500 to a failure, logs its output, and need not read the body", async () => {
    const { call, output } = await load("binary", "echo half; echo private detail >&2; exit 3");
    const answer = await call("/", { method: "POST", body: randomBytes(3_000_000) });
    expect([answer.status, await answer.text()]).toEqual([500, "Internal server error\n"]);
    await eventually(() => expect(output()).toMatch(/private detail\n.*status 3/));
  });

  test("streams a large response, and aborts it if the program then fails", async () => {
    const { call } = await load("binary", 'head -c 9000000 /dev/zero; [ "$REQUEST_URI" = / ]');
    expect((await (await call("/")).arrayBuffer()).byteLength).toBe(9_000_000);
    await expect((await call("/fail")).arrayBuffer()).rejects.toThrow();
  });

  test("kills the program when the client disconnects", async () => {
    const pidFile = join(files.dir, "pid");
    const { call } = await load(
      "binary",
      `echo $$ > ${pidFile}.new; mv ${pidFile}.new ${pidFile}; sleep 600`,
    );
    const caller = new AbortController();
    const answer = call("/", { signal: caller.signal }).catch(() => undefined);
    const pid = await eventually(() => readFileSync(pidFile, "utf8").trim());
    caller.abort();
    await answer;
    await eventually(() => expect(existsSync(`/proc/${pid}`)).toBe(false));
  });

  test.each([
    ["c.sh", "no file c.sh. At the archive's top are: a.sh, b.sh"],
    ["", "must name a file"],
    ["../../bin/sh", "must lie in /userfunc"],
  ])("refuses the entry point '%s'", async (entryPoint, message) => {
    const { loaded } = await load("binary", { "a.sh": "", "b.sh": "" }, entryPoint);
    expect([loaded.ok, await loaded.text()]).toEqual([false, expect.stringContaining(message)]);
  });
});

test("output that is still in the pipe when a slow reader resumes is not lost", async () => {
  const options = { cwd: files.dir, env: process.env, signal: new AbortController().signal };
  const { child, ended } = startCommand(["head", "-c", "100000", "/dev/zero"], options);
  child.stdout.on("readable", () => undefined);
  await once(child, "exit");
  await setImmediate();
  let size = 0;
  child.stdout.removeAllListeners("readable").on("data", ({ length }: Buffer) => (size += length));
  await once(child.stdout, "resume");
  // Block the event loop, so that timers fire before the next read.
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1100);
  await ended;
  expect(size).toBe(100_000);
});

test("the builder logs an unterminated line and a command's last output", async () => {
  const script = `printf 'a\\r\\nb\\rc\\n%0100000d' 0; until [ -e open ]; do sleep 0.1; done; printf '\\nlast'`;
  files.file("packages/endless/build.sh", script);
  const agent = await startBuilder("binary", join(files.dir, "packages"));
  const answer = agent.post("/", { srcPkgFilename: "endless", command: "sh build.sh" });
  await eventually(() => expect(agent.output()).toContain("[endless] 0000"));
  files.file("packages/endless/open", "");
  expect(await (await answer).json()).toMatchObject({
    buildLogs: expect.stringMatching(/^a\nb\nc\n[0\n]+\nlast\n$/),
  });
});

test("the Node.js builder gives NPM_TOKEN to NPM_REGISTRY", async () => {
  const logins = new Set<unknown>();
  const registry = await listen(
    { host: "127.0.0.1", port: 0 },
    ({ url, headers }, response) => {
      if (url === "/private") logins.add(headers.authorization);
      sendText(response, 404, "{}");
    },
    stdoutLogger,
  );
  onTestFinished(() => registry.close());
  const NPM_REGISTRY = `127.0.0.1:${registry.port}`;
  files.file("packages/private/package.json", JSON.stringify({ dependencies: { private: "1" } }));
  const env = { NPM_REGISTRY, NPM_TOKEN: "Token", npm_config_registry: `http://${NPM_REGISTRY}` };
  const agent = await startBuilder("node", join(files.dir, "packages"), env);
  await agent.post("/", { srcPkgFilename: "private" });
  expect([...logins]).toEqual(["Bearer Token"]);
});

const connect = async (host: string) => {
  const socket = new WebSocket(`ws://${host}/`);
  await once(socket, "open");
  return socket;
};

describe("Node.js", () => {
  test("gives a function each WebSocket and all that are open, and closes them when it stops", async () => {
    const { host, stop } = await load(
      "node",
      "module.exports = (ws, all) => ws.on('message', (data) => all.forEach((each) => each.send(data)))",
    );
    const [speaker, listener] = [await connect(host), await connect(host)];
    speaker.send("hello");
    expect(String((await once(listener, "message"))[0])).toBe("hello");
    const [closed] = await Promise.all([once(listener, "close"), stop()]);
    expect(closed[0]).toBe(1001);
  });

  test("closes the WebSocket of a function that throws", async () => {
    const { host } = await load("node", "module.exports = async () => { throw new Error('no') }");
    expect((await once(new WebSocket(`ws://${host}/`), "close"))[0]).toBe(1011);
  });
});

test("Python serves a sqlite3 function that was loaded while another function was busy", async ({ skip }) => {
  await python.system().catch(() => skip("needs Python"));
  const server = await startRuntime(files, "python");
  const put = async (uid: string, code: string) =>
    expect((await server.specialize(`${uid}-1`, code, { FunctionMetadata: { uid } })).ok).toBe(true);
  const ask = async (uid: string) =>
    (await server.call("/", { headers: { "x-fission-function-uid": uid } })).text();
  const gate = join(files.dir, "busy.open");

  await put(
    "busy",
    `import os, time\ndef main():\n  print("waiting")\n  while not os.path.exists("${gate}"): time.sleep(0.05)\n  return "done"`,
  );
  const busy = ask("busy");
  await eventually(() => expect(server.output()).toContain("waiting"));
  await put(
    "db",
    `import flask, sqlite3\nflask.current_app.name\ndb = sqlite3.connect(":memory:")\nmain = lambda: db.execute("select 'yes'").fetchone()[0]`,
  );
  await put("plain", "main = lambda: 'plain'");
  files.file("busy.open", "");
  expect(await busy).toBe("done");
  expect(await Promise.all(["db", "db", "db", "plain"].map(ask))).toEqual(["yes", "yes", "yes", "plain"]);
});

test("Python stops on a SIGTERM that does not wake its main thread", async ({ skip }) => {
  await python.system().catch(() => skip("needs Python"));
  const { specialize, host } = await start("python");
  const code = `import signal, threading
threading.Timer(1, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
main = str`;
  expect((await specialize("deployarchive", code, {})).status).toBe(200);
  await eventually(async () => expect(await isListening(`http://${host}`)).toBe(false), 20_000);
});

describe("Python with WSGI_FRAMEWORK=GEVENT", () => {
  const serving = async (code: string) => {
    const server = await start("python", { WSGI_FRAMEWORK: "GEVENT" });
    expect((await server.specialize("deployarchive", code, {})).status).toBe(200);
    return server;
  };

  test("gives a function each WebSocket and all that are open, and closes them when it stops", async () => {
    const { host, stop, call } = await serving(`
def main(ws=None, clients=()):
    while ws and not ws.closed:
        message = ws.receive()
        for each in clients if message else []:
            each.send(message)
    return "plain"
`);
    const [listener, speaker] = [await connect(host), await connect(host)];
    listener.send("here");
    await once(listener, "message");
    speaker.send("hello");
    expect(String((await once(listener, "message"))[0])).toBe("hello");
    expect(await (await call("/")).text()).toBe("plain");
    const [closed] = await Promise.all([once(listener, "close"), stop()]);
    expect(closed[0]).toBe(1001);
  });

  test.each([
    ["returns", "pass", 1000],
    ["raises", "raise ValueError", 1011],
  ])("closes the WebSocket of a function that %s", async (_, body, status) => {
    const { host } = await serving(`def main(ws, clients):\n    ${body}\n`);
    expect((await once(new WebSocket(`ws://${host}/`), "close"))[0]).toBe(status);
  });
});
