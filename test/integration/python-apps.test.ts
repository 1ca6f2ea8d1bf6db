/** Tests ASGI apps, WSGI apps and `async def main` on the built-in Python runtime, with no cluster. */

import { once } from "node:events";
import { request as httpRequest, type IncomingMessage } from "node:http";
import { beforeAll, describe, expect, test } from "vitest";
import { WebSocket } from "ws";
import { RUNTIME_VARIABLE } from "../../src/api/runtimes.ts";
import { isListening } from "../../src/base/http-client.ts";
import { eventually } from "../support/eventually.ts";
import {
  fastApi,
  FRAMEWORKS as packages,
  gate,
  hasPython,
  pipInstall,
  serving,
  startPython,
} from "../support/python-runtime.ts";
import type { Code } from "../support/runtime-servers.ts";

const BEHIND_PREFIX = {
  headers: { host: "shop.example", "x-forwarded-prefix": "/caf%C3%A9", "x-forwarded-proto": "https" },
};
const BASE = "https://shop.example/caf%C3%A9";

const flask = (code: string) => `import flask, os, threading, time\napp = flask.Flask(__name__)\n${code}`;
const FLASK = flask(`app.get("/")(lambda: "app")`);
const asgi = (body = "") => `import asyncio, os
async def app(scope, receive, send):
    assert scope["type"] == "http"
    ${body}
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"app"})
`;

/** Begins a request whose body and connection the test controls. */
function begin(host: string, path: string, method = "GET") {
  const request = httpRequest(`http://${host}${path}`, { method, headers: { "x-fission-request-id": "id" } });
  return request.on("error", () => undefined);
}

describe.runIf(hasPython)("Python", () => {
  beforeAll(() => pipInstall(packages).then(() => undefined));

  describe("entry points", () => {
    test.each<[string, Code, string, string?]>([
      ["main before app", `${FLASK}\nmain = lambda: "main"`, "main"],
      ["app, if main is its endpoint", `${FLASK}\n@app.get("/other")\ndef main(): return "main"`, "app"],
      ["an ASGI app with no lifespan in one file", asgi(), "app"],
      ["app in app.py", { "main.py": "", "app.py": FLASK }, "app"],
      ["app in app/main.py", { "app/__init__.py": "", "app/main.py": FLASK }, "app"],
      ["module:name", { "api/v1.py": FLASK }, "app", "api.v1:app"],
      [
        "a WSGI function",
        `def application(e, start_response):\n  start_response("200 OK", [])(b"a")\n  return [b"pp"]`,
        "app",
      ],
    ])("finds %s", async (_, code, body, entryPoint) => {
      expect(await (await serving(code, { entryPoint })).text("/")).toBe(body);
    });

    test("explains what does not load, and can load other code afterwards", async () => {
      const { load, text } = await startPython({ RUNTIME_THREADS: "1" });
      const failing = `@contextlib.asynccontextmanager\nasync def lifespan(app):\n    os.environ["DATABASE"]\n    yield`;
      const wrongModel = `class Item: pass\n@app.get("/")\ndef read() -> Item: pass`;
      expect(await load("x = 1")).toMatch(/no function named "main" and no app named "app".*--entrypoint/);
      expect(await load("def main(event, context): pass")).toMatch(/^main\(event, context\) has parameters/);
      expect(await load("\nnext(iter([]))")).toMatch(/StopIteration \(line 2\)$/);
      expect(await load({ "main.py": "import absent" })).toMatch(
        /\(main\.py, line 1\)\. List its package in requirements\.txt or pyproject\.toml/,
      );
      expect(await load(fastApi("", failing), { packages })).toBe("KeyError: 'DATABASE' (main.py, line 6)");
      expect(await load(fastApi(wrongModel), { packages })).toMatch(
        /^FastAPIError: .*\(main\.py, line [78]\)$/s,
      );
      expect(await load(FLASK)).toBe("");
      expect(await text("/")).toBe("app");
    });

    test("in place of Fission's image, refuses what that image cannot run", async () => {
      const { load, text, output } = await startPython({ [RUNTIME_VARIABLE]: "" });
      const refusals = [
        await load(asgi()),
        await load(FLASK, { entryPoint: "main.app" }),
        await load("async def main(): pass"),
        await load({ "app.py": "main = str" }),
        await load({ "main.py": "main = str" }, { entryPoint: "main:main" }),
      ];
      expect(refusals.map((each) => each.split(" needs ")[0])).toEqual([
        "An ASGI app",
        "A WSGI app",
        "An `async def` function",
        "The entry point app:main",
        "The entry point main:main",
      ]);
      for (const each of refusals) expect(each).toContain("`clad env update --name ENV --runtime python`");

      expect(await load(`import flask\nmain = lambda: print("plain") or flask.request.script_root`)).toBe("");
      expect(await text("/", BEHIND_PREFIX)).toBe("");
      await eventually(() => expect(output()).toMatch(/\nplain\n$/));
    });
  });

  test.each<[string, Code, string[]?]>([
    ["def main", `import threading\nall = threading.Barrier(50)\nmain = lambda: str(all.wait(30))`],
    [
      "async def main with asyncio.to_thread",
      `import asyncio, threading\nall = threading.Barrier(50)\nasync def main(): return str(await asyncio.to_thread(all.wait, 30))`,
    ],
    ["Flask", flask(`all = threading.Barrier(50)\napp.get("/")(lambda: str(all.wait(30)))`)],
    ["FastAPI's def", fastApi(`all = threading.Barrier(50)\napp.get("/")(lambda: all.wait(30))`), packages],
  ])("runs 50 requests at once with %s", async (_, code, packages) => {
    const { text } = await serving(code, { packages });
    const positions = await Promise.all(Array.from({ length: 50 }, () => text("/")));
    expect(positions.map(Number).sort((a, b) => a - b)).toEqual([...positions.keys()]);
  });

  test("async def main has Flask's request, one event loop, and the thread that loaded it", async () => {
    const { text, send } = await serving(`
import asyncio, sqlite3
from flask import abort, request
db = sqlite3.connect(":memory:")
loops, arrived = set(), []
async def main():
    if request.path == "/exit": raise SystemExit
    if request.path == "/abort": abort(418)
    loops.add(asyncio.get_running_loop())
    arrived.append(1)
    while len(arrived) < 20: await asyncio.sleep(0.01)
    return f"{request.get_data(as_text=True)} {len(loops)} {db.execute('select 7').fetchone()[0]}"
`);
    expect([(await send("/exit")).status, (await send("/abort")).status]).toEqual([500, 418]);
    const bodies = Array.from({ length: 20 }, (_, i) => `body${i}`);
    expect(await Promise.all(bodies.map((body) => text("/", { method: "POST", body })))).toEqual(
      bodies.map((body) => `${body} 1 7`),
    );
  });

  describe("FastAPI", () => {
    test("builds its URLs from the caller's host, scheme and prefix, and has every path", async () => {
      const code = `
@app.get("/items/")
def items(request: Request): return str(request.url_for("items"))
@app.get("/healthz")
def main(): return "own"
app.post("/v2/specialize")(lambda: "own")`;
      const { text, send, call } = await serving(fastApi(code), { packages });
      expect(await text("/items/", BEHIND_PREFIX)).toBe(`"https://shop.example/café/items/"`);
      expect((await send("/items", BEHIND_PREFIX)).headers.location).toBe(`${BASE}/items/`);
      expect(await text("/docs", BEHIND_PREFIX)).toContain("/café/openapi.json");
      expect(await text("/healthz")).toBe('"own"');
      expect(await text("/v2/specialize", { method: "POST" })).toBe('"own"');
      expect(await (await call("/healthz")).text()).toBe("");
    });

    test("streams in both directions, and notices that the caller has left", async () => {
      const code = `
class Echo:
    async def __call__(self, scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        while (message := await receive())["type"] == "http.request":
            await send({"type": "http.response.body", "body": message["body"], "more_body": True})
        print("left")
app.add_route("/", Echo(), ["POST"])`;
      const { host, output } = await serving(fastApi(code), { packages });
      const request = begin(host, "/", "POST");
      request.write("one");
      const [response] = (await once(request, "response")) as [IncomingMessage];
      expect(String(await once(response, "data"))).toBe("one");
      request.write("two");
      expect(String(await once(response, "data"))).toBe("two");
      request.destroy();
      await eventually(() => expect(output()).toMatch(/\[id\] left\n\[id\] POST \/ 200 /));
    });

    test("on SIGTERM, closes WebSockets, finishes its work, and then runs the shutdown", async () => {
      const { path, open } = gate();
      const lifespan = `
@contextlib.asynccontextmanager
async def lifespan(app):
    yield {"word": "state"}
    print("shutdown")`;
      const code = `
def work(name):
    print("began", name)
    while not os.path.exists(${path}): time.sleep(0.01)
    print("finished", name)
@app.get("/background")
def background(request: Request, tasks: BackgroundTasks):
    tasks.add_task(work, "task")
    return request.state.word
app.get("/slow")(lambda: work("request"))
@app.websocket("/socket")
async def socket(socket: WebSocket):
    await socket.accept()
    async for text in socket.iter_text(): await socket.send_text(f"{text} {socket.url}")`;
      const { text, host, output, stop } = await serving(fastApi(code, lifespan), { packages });
      const headers = { ...BEHIND_PREFIX.headers, "x-fission-request-id": "ws" };
      const socket = new WebSocket(`ws://${host}/socket?token=secret`, { headers });
      await once(socket, "open");
      socket.send("at");
      expect(String((await once(socket, "message"))[0])).toBe(
        "at wss://shop.example/café/socket?token=secret",
      );
      expect(await text("/background")).toBe('"state"');
      const abandoned = begin(host, "/slow").end();
      await eventually(() => expect(output()).toContain("began request"));
      abandoned.destroy();

      const stopped = stop();
      expect((await once(socket, "close"))[0]).toBe(1012);
      await eventually(async () => expect(await isListening(`http://${host}`)).toBe(false));
      open();
      await stopped;
      for (const line of ["finished task", "finished request", "[id] GET /slow 499", "[ws] GET /socket 101"])
        expect(output()).toContain(line);
      expect(output()).toMatch(/\nshutdown\n$/);
      expect(output()).not.toContain("secret");
    });
  });

  describe("WSGI", () => {
    test("Flask builds its URLs from the caller's host, scheme and prefix, and sets several cookies", async () => {
      const { text, send } = await serving(
        flask(`
@app.get("/items/<name>/")
def item(name): return flask.url_for("item", name=name, _external=True), [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")]
app.get("/healthz")(lambda: "own")`),
      );
      expect(await send("/items/%C3%B6/", BEHIND_PREFIX)).toMatchObject({
        text: "https://shop.example/café/items/%C3%B6/",
        headers: { "set-cookie": ["a=1", "b=2"] },
      });
      expect((await send("/items/a", BEHIND_PREFIX)).headers.location).toBe(`${BASE}/items/a/`);
      expect(await text("/healthz")).toBe("own");
    });

    test("ends a stream whose caller has left, and responds before a slow clean-up", async () => {
      const { path, open } = gate();
      const { host, output, text } = await serving(
        flask(`
@app.get("/endless")
def endless():
    try:
        while True:
            yield "tick"
            time.sleep(0.01)
    finally: print("closed")
@app.get("/")
def quick():
    response = flask.Response("answer")
    @response.call_on_close
    def clean_up():
        while not os.path.exists(${path}): time.sleep(0.01)
    return response`),
      );
      const request = begin(host, "/endless").end();
      await once(request, "response");
      request.destroy();
      await eventually(() => expect(output()).toContain("[id] closed"));
      expect([await text("/"), await text("/")]).toEqual(["answer", "answer"]);
      open();
    });

    test("refuses a body of more than 1 GiB before it arrives, and answers a WebSocket over HTTP", async () => {
      const { host } = await serving(`application = lambda environ, start: start("426 No", []) and [b"no"]`);
      const request = begin(host, "/", "POST").setHeader("content-length", 2 ** 30 + 1);
      request.flushHeaders();
      expect(await once(request, "response")).toMatchObject([{ statusCode: 413 }]);
      request.destroy();
      expect(String(await once(new WebSocket(`ws://${host}/`), "error"))).toContain("426");
    });

    test("does not call the app if the upload is cut off, and cuts off a stream that fails", async () => {
      const { host, output, text } = await serving(
        flask(
          `app.post("/", endpoint="a")(lambda: print("called") or "")\napp.get("/")(lambda: (str(1 / n) for n in (1, 0)))`,
        ),
      );
      const request = begin(host, "/", "POST");
      request.write("half", () => request.destroy());
      await eventually(() => expect(output()).toContain("[id] POST / 499"));
      expect(output()).not.toContain("called");
      await expect(text("/")).rejects.toThrow();
    });
  });

  test.each(["wsgi", "asgi"])("serves Django through %s, with a chunked upload", async (kind) => {
    const code = {
      [`shop/${kind}.py`]: `
import os
os.environ["DJANGO_SETTINGS_MODULE"] = "shop.settings"
from django.core.${kind} import get_${kind}_application
application = get_${kind}_application()`,
      "shop/settings.py": `SECRET_KEY = "test"\nROOT_URLCONF = "shop.urls"\nALLOWED_HOSTS = ["shop.example"]`,
      "shop/urls.py": `
from django.http import HttpResponse
from django.urls import path, reverse
urlpatterns = [path("a", lambda request: HttpResponse([request.build_absolute_uri(reverse("a")), request.body]), name="a")]`,
    };
    const { text } = await serving(code, { packages, entryPoint: `shop.${kind}:application` });
    const headers = { ...BEHIND_PREFIX.headers, "transfer-encoding": "chunked" };
    expect(await text("/a", { method: "POST", headers, body: " body" })).toBe(`${BASE}/a body`);
  });

  test("one pod holds every kind, and shuts a replaced app down after its last request", async () => {
    const { path, open } = gate();
    const { load, text, output } = await startPython();
    const ask = (uid: string) => text("/", { headers: { "x-fission-function-uid": uid } });
    const old = fastApi(
      `@app.get("/")\nasync def slow():\n  print("began")\n  while not os.path.exists(${path}): await asyncio.sleep(0.01)\n  return "old"`,
      `@contextlib.asynccontextmanager\nasync def lifespan(app):\n  yield\n  print("shutdown")`,
    );
    expect(await load(old, { uid: "asgi", packages })).toBe("");
    const slow = ask("asgi");
    await eventually(() => expect(output()).toContain("began"));
    const kinds = {
      asgi: asgi(),
      wsgi: FLASK,
      async: `async def main(): return "async"`,
      plain: `import threading\nmain = lambda: threading.current_thread().name`,
    };
    for (const [uid, code] of Object.entries(kinds)) expect(await load(code, { uid })).toBe("");
    const answers = [await ask("asgi"), await ask("wsgi"), await ask("async"), await ask("plain")];
    expect(answers).toEqual(["app", "app", "async", "MainThread"]);
    expect(output()).not.toContain("shutdown");
    open();
    expect(await slow).toBe('"old"');
    await eventually(() => expect(output()).toContain("shutdown"));
  });
});
