/** Tests that the packages in a function's archive take precedence over those of the built-in Python runtime. */

import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { WebSocket } from "ws";
import { fastApi, hasPython, serving, startPython } from "../support/python-runtime.ts";

/** Old versions of what the runtime has, and of a FastAPI that reads `root_path` in the old way. */
const OLD = {
  flask: "2.2.5",
  werkzeug: "2.2.3",
  jinja2: "3.0.3",
  markupsafe: "2.1.5",
  click: "8.1.3",
  h11: "0.12.0",
  uvicorn: "0.20.0",
  anyio: "3.7.1",
  typing_extensions: "4.7.1",
  fastapi: "0.99.1",
};
const packages = Object.entries(OLD).map((pair) => pair.join("=="));

const NOT_FOUND = `
from flask import request
from werkzeug.exceptions import NotFound
def main():
    if request.path == "/missing": raise NotFound
    return request.path
`;

describe.runIf(hasPython)("Python", () => {
  test.each(["def", "async def"])("%s main gets every pinned package, and Flask's request", async (def) => {
    const code = `
import flask, importlib, os
${def} main():
    files = {name: importlib.import_module(name).__file__ for name in flask.request.json}
    return [flask.__version__, *(name for name, file in files.items() if not file.startswith(os.path.dirname(__file__)))]`;
    const { post } = await serving({ "main.py": code }, { packages });
    expect(await (await post("/", Object.keys(OLD))).json()).toEqual([OLD.flask]);
  });

  test("an old FastAPI finds its routes behind a prefix, and accepts a WebSocket", async () => {
    const code = `
import h11
@app.get("/a")
def a(request: Request): return [str(request.url), h11.__version__]
@app.websocket("/")
async def socket(socket: WebSocket):
    await socket.accept()
    await socket.send_text("open")`;
    const { text, host } = await serving(fastApi(code), { packages });
    const headers = { host: "shop.example", "x-forwarded-prefix": "/shop" };
    expect(JSON.parse(await text("/a", { headers }))).toEqual(["http://shop.example/shop/a", OLD.h11]);
    expect(String((await once(new WebSocket(`ws://${host}/`), "message"))[0])).toBe("open");
  });

  test.each(["werkzeug==3.0.6", "click==7.1.2"])(
    "the runtime's Flask works beside %s",
    async (requirement) => {
      const { text, send } = await serving({ "main.py": NOT_FOUND }, { packages: [requirement] });
      expect([await text("/a"), (await send("/missing")).status]).toEqual(["/a", 404]);
    },
  );

  test("a Werkzeug that is too old for the runtime's Flask is still the one that the code imports", async () => {
    const code = "import flask, werkzeug\nmain = lambda: werkzeug.__version__ + flask.request.path";
    const { text } = await serving({ "main.py": code }, { packages: ["werkzeug==1.0.1"] });
    expect(await text("/a")).toBe("1.0.1/a");
  });

  test("functions that share a pod each keep their own Flask", async () => {
    const { load, text } = await startPython();
    const code = {
      "main.py":
        "import flask\nmain = lambda: vars(flask).get('__version__', 'runtime') + flask.request.path",
    };
    expect(await load(code, { uid: "before" })).toBe("");
    expect(await load(code, { uid: "pinned", packages })).toBe("");
    expect(await load(code, { uid: "after" })).toBe("");
    const ask = (uid: string) => text("/a", { headers: { "x-fission-function-uid": uid } });
    expect(await Promise.all(["before", "pinned", "after"].map(ask))).toEqual([
      "runtime/a",
      `${OLD.flask}/a`,
      "runtime/a",
    ]);
  });
});
