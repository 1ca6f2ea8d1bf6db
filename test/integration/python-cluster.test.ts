/** Deploys a FastAPI app to the built-in Python runtime, and calls it through the router. */

import { beforeAll, describe, expect, test } from "vitest";
import { Functions } from "../../src/api/kinds.ts";
import { REQUEST_ID_HEADER } from "../../src/api/protocol.ts";
import { PYTHON_IMAGE } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, withoutPython } from "../support/fixtures.ts";
import { fastApi, FRAMEWORKS } from "../support/python-runtime.ts";

const namespace = "python-apps";

describe.skipIf(withoutPython)("Python", () => {
  beforeAll(() => cluster.tenant(namespace));

  test("builds a FastAPI app, and serves twenty calls at once below a prefix", async () => {
    const project = fastApi(`
everyone = threading.Barrier(20)
@app.get("/together/")
def together():
    print("waiting")
    everyone.wait(30)`);
    files.file("shop/main.py", project["main.py"]);
    files.file("shop/requirements.txt", FRAMEWORKS[0]!);
    await cluster.clad(`env create -n ${namespace} --name python --runtime python --poolsize 1`);
    await cluster.clad(
      `fn create -n ${namespace} --name shop --env python --prefix /python-shop --src`,
      `${files.dir}/shop/*`,
    );
    const docs = await cluster.waitForResponse("/python-shop/docs", 200);
    expect(docs.text).toContain("/python-shop/openapi.json");
    const redirect = await cluster.call("/python-shop/together", { headers: { host: "shop.example" } });
    expect(redirect.headers.location).toBe("http://shop.example/python-shop/together/");

    const answers = await Promise.all(
      Array.from({ length: 20 }, () => cluster.call("/python-shop/together/")),
    );
    expect(answers.map(({ status }) => status)).toEqual(Array(20).fill(200));
    const id = String(answers[0]!.headers[REQUEST_ID_HEADER]);
    await eventually(async () =>
      expect(await cluster.clad(`fn log -n ${namespace} --name shop --request-id ${id}`)).toMatch(
        /^.*waiting\n.*GET \/together\/ 200 \d+ ms\s*$/,
      ),
    );
  });

  test("tells the author of a Flask app on Fission's image to use the built-in runtime", async () => {
    await cluster.environment(namespace, "stock", { runtime: { image: PYTHON_IMAGE } });
    const code = "import flask\napp = flask.Flask(__name__)";
    await cluster.call(await cluster.deploy(namespace, "stock", code, { env: "stock" }));
    const message = await cluster.waitForReason(Functions, { namespace, name: "stock" }, "LoadFailed");
    expect(message).toMatch(/clad env update .*--runtime python/);
  });
});
