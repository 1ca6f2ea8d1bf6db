import { beforeAll, describe, expect, test } from "vitest";
import { Functions } from "../../src/api/kinds.ts";
import { Pods, Secrets } from "../../src/kube/kinds.ts";
import { refOf } from "../../src/kube/objects.ts";
import { ABRUPT_SLEEPER, NODE_IMAGE, PYTHON_IMAGE } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary, withoutPython } from "../support/fixtures.ts";
import { finderZipOf } from "../support/zips.ts";

const namespace = "runtimes";
const JSON_BODY = { method: "POST", headers: { "content-type": "application/json" }, body: '{"n":2}' };

/** Deletes the function's pod during a request, and expects the request to succeed. */
async function evictDuring(name: string, path: string) {
  const answer = cluster.call(path);
  await eventually(async () =>
    expect(await cluster.clad(`fn log -n ${namespace} --name ${name}`)).toContain("started"),
  );
  await cluster.kube.delete(Pods, refOf((await cluster.recordedPods(namespace, name))[0]!));
  expect((await answer).status).toBe(200);
}

beforeAll(() => cluster.tenant(namespace));

describe("Node.js", () => {
  beforeAll(() => cluster.environment(namespace, "node", { poolsize: 2 }));

  test.each([
    ["async", "module.exports = async ({ request }) => ({ status: 200, body: `n=${request.body.n}` })", ""],
    [
      "callback",
      "module.exports = ({ request }, done) => setTimeout(() => done(200, `n=${request.body.n}`))",
      "",
    ],
    ["response", "module.exports = ({ request, response }) => void response.send(`n=${request.body.n}`)", ""],
    [
      "esm",
      "import os from 'node:os'; export default async ({ request }) => ({ status: 200, body: `n=${request.body.n}` })",
      "",
    ],
    ["named-cjs", "module.exports = { b: async () => ({ status: 200, body: 'n=2' }) }", "file.b"],
    [
      "named-esm",
      "export const a = 1; export const b = async () => ({ status: 200, body: 'n=2' })",
      "file.b",
    ],
    [
      "windows",
      "\uFEFF// saved by Notepad\r\nmodule.exports = async () => ({ status: 200, body: 'n=2' });\r\n",
      "",
    ],
  ])("takes the %s style", async (name, code, entryPoint) => {
    const path = await cluster.deploy(namespace, name, code, { entryPoint });
    expect(await cluster.call(path, JSON_BODY)).toMatchObject({ status: 200, text: "n=2" });
  });

  test("responds with 500 to an exception, logs it, and keeps serving", async () => {
    const path = await cluster.deploy(
      namespace,
      "thrower",
      "module.exports = () => { throw new Error('private detail') }",
    );
    expect(await cluster.call(path)).toMatchObject({ status: 500, text: "Internal server error" });
    expect((await cluster.call(path, { ...JSON_BODY, body: "{" })).status).toBe(400);
    await eventually(async () =>
      expect(await cluster.clad(`fn log -n ${namespace} --name thrower`)).toContain("private detail"),
    );
  });

  test("runs a zip of several files, with its entry point in a folder", async () => {
    files.file(
      "app/lib/main.js",
      "exports.run = async () => ({ status: 200, body: require('../größe.json').text })",
    );
    files.file("app/größe.json", '{"text":"from a neighbour"}');
    await cluster.clad(
      `fn create -n ${namespace} --name zipped --env node --entrypoint lib/main.run --deploy`,
      `${files.dir}/app/*`,
    );
    expect(await cluster.clad(`fn test -n ${namespace} --name zipped`)).toBe("from a neighbour");
  });

  test("loads through version 1 of the runtime interface, with variables from a Secret", async () => {
    await cluster.kube.create(Secrets, {
      metadata: { namespace, name: "vars" },
      stringData: { WORD: "old" },
    });
    const container = { name: "first", envFrom: [{ secretRef: { name: "vars" } }] };
    await cluster.environment(namespace, "first", { version: 1, runtime: { image: NODE_IMAGE, container } });
    const code = "module.exports = async () => ({ status: 200, body: process.env.WORD })";
    expect((await cluster.call(await cluster.deploy(namespace, "first", code, { env: "first" }))).text).toBe(
      "old",
    );
  });

  test("finishes its request when its pod is deleted, even if it would not wait by itself", async () => {
    await evictDuring("evicted", `${await cluster.deploy(namespace, "evicted", ABRUPT_SLEEPER)}?ms=4000`);
  });

  test.skipIf(summary.notes.some((note) => note.includes("bubblewrap")))(
    "sees the real paths, and no keys",
    async () => {
      const code = `const fs = require("fs");
      module.exports = async () => ({ status: 200, body: [__filename, fs.readdirSync("/secrets"), fs.existsSync("/etc/cladding")] })`;
      const { text } = await cluster.call(await cluster.deploy(namespace, "paths", code));
      expect(JSON.parse(text)).toEqual(["/userfunc/deployarchive", [], false]);
    },
  );
});

describe.skipIf(withoutPython)("Python", () => {
  const deploy = (name: string, code: string, entryPoint?: string) =>
    cluster.deploy(namespace, name, code, { env: "python", entryPoint });
  beforeAll(() => cluster.environment(namespace, "python", { runtime: { image: PYTHON_IMAGE } }));

  test("runs in Flask's request context, and returns what a view may return", async () => {
    const code = `\uFEFFfrom flask import request\r\ndef handle():\r\n    return {"n": request.json["n"], "q": request.args["q"], "from": request.headers["X-Forwarded-For"]}, 202, {"X-Mine": "yes"}\r\n`;
    const answer = await cluster.call(`${await deploy("flask", code, "main.handle")}?q=1`, JSON_BODY);
    expect(answer).toMatchObject({ status: 202, headers: { "x-mine": "yes" } });
    expect(JSON.parse(answer.text)).toEqual({ n: 2, q: "1", from: "127.0.0.1" });
  });

  test("gets a path variable with an underscore, and 36 calls at once in one pod", async () => {
    const code = `import threading\nfrom flask import request\neveryone = threading.Barrier(36)\ndef main():
    if request.args: everyone.wait(50)
    return request.headers["X-Fission-Params-Order_id"]\n`;
    await cluster.clad(
      `fn create -n ${namespace} --name orders --env python --requestsperpod 40 --concurrency 1 --url /runtimes/orders/{order_id} --code`,
      files.file("orders.py", code),
    );
    await cluster.waitForResponse("/runtimes/orders/42", "42");
    const ids = Array.from({ length: 36 }, (_, id) => String(id));
    const answers = await Promise.all(ids.map((id) => cluster.call(`/runtimes/orders/${id}?together=1`)));
    expect(answers.map(({ text }) => text)).toEqual(ids);
  });

  test("runs a zip from Finder", async () => {
    const zip = await finderZipOf("hello", {
      "hello.py": "from word import main",
      "word.py": "main = lambda: 'found'",
    });
    await cluster.clad(
      `fn create -n ${namespace} --name finder --env python --entrypoint hello.main --deploy`,
      files.file("hello.zip", zip),
    );
    expect(await cluster.clad(`fn test -n ${namespace} --name finder`)).toBe("found");
  });

  test("imports a zip's modules", async () => {
    files.file("py/main.py", "import server\ndef main():\n    return server.TEXT\n");
    files.file("py/server.py", "TEXT = 'from a neighbour'\n");
    await cluster.clad(
      `fn create -n ${namespace} --name modules --env python --deploy`,
      `${files.dir}/py/*.py`,
    );
    expect(await cluster.clad(`fn test -n ${namespace} --name modules`)).toBe("from a neighbour");
  });

  test("says on which line the code fails to load", async () => {
    expect((await cluster.call(await deploy("unloadable", "x = 1\nimport absent\n"))).status).toBe(500);
    const message = await cluster.waitForReason(Functions, { namespace, name: "unloadable" }, "LoadFailed");
    expect(message).toContain("No module named 'absent' (line 2)");
  });

  test("finishes its request when its pod is deleted", async () => {
    await evictDuring(
      "drained",
      await deploy(
        "drained",
        "import time\ndef main():\n    print('started')\n    time.sleep(4)\n    return 'done'\n",
      ),
    );
  });
});
