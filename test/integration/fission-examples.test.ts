/**
 * Runs the examples of the fission/examples repository, unmodified. FISSION_EXAMPLES_DIR must name a
 * checkout.
 */

import { once } from "node:events";
import { cpSync } from "node:fs";
import { dirname, join } from "node:path";
import { globSync } from "tinyglobby";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { zipFiles } from "../../src/base/zip.ts";
import { PYTHON_IMAGE } from "../support/cluster.ts";
import { attempt, CLAD, succeed, words } from "../support/commands.ts";
import { cluster, files, summary } from "../support/fixtures.ts";

const checkout = process.env.FISSION_EXAMPLES_DIR ?? "";
const namespace = "upstream";
const command = (line: string) => [...CLAD, ...words(`-n ${namespace} ${line}`)];
const clad = (cwd: string, line: string) => succeed(command(line), { env: cluster.env, cwd });
const POST = { method: "POST", headers: { "content-type": "application/json" }, body: '{"sent":"along"}' };

const SPEC_DIRECTORIES = checkout
  ? globSync("**/fission-deployment-config.yaml", { cwd: checkout }).map(dirname).sort()
  : [];

/** The spec directories that have a real mistake, each with a part of the expected error message. */
const REJECTED_OFFLINE: Record<string, string> = {
  "miscellaneous/spec-example/multinamespace-spec-example/specs":
    "spec.environment.namespace: It must be test",
  "python/urlshortener/specs": 'The specs have no Function "backend" in fission',
};
const REJECTED_BY_THE_CLUSTER: Record<string, string> = {
  "miscellaneous/falco/specs": "the service account cannot be chosen",
};

const FOLDERS: Record<string, string> = { binary: "miscellaneous/binary" };

async function echoOf(path: string): Promise<string> {
  const socket = new WebSocket(summary.router.replace("http", "ws") + path);
  onTestFinished(() => socket.terminate());
  await once(socket, "open");
  socket.send("ping");
  return String((await once(socket, "message"))[0]);
}

describe.skipIf(!checkout)("fission/examples, unmodified (needs FISSION_EXAMPLES_DIR)", () => {
  beforeAll(() => cluster.tenant(namespace));
  afterAll(() => cluster.dropTenant(namespace));

  describe.each([
    ["--offline", REJECTED_OFFLINE],
    ["--force-namespace", REJECTED_BY_THE_CLUSTER],
  ])("validate %s", (flag, rejected) => {
    test.each(SPEC_DIRECTORIES)("%s", async (dir) => {
      const { status, stderr } = await attempt(command(`spec validate ${flag} --specdir ${dir}`), {
        env: cluster.env,
        cwd: checkout,
      });
      expect(status, stderr).toBe(dir in rejected ? 1 : 0);
      if (rejected[dir]) expect(stderr).toContain(rejected[dir]);
    });
  });

  describe("apply", () => {
    /**
     * Applies a copy of the example. `zip` names the archive that its README tells the reader to create, and
     * then its files.
     */
    async function applyExample(example: string, zip: string[] = []): Promise<void> {
      const cwd = join(files.dir, example);
      cpSync(join(checkout, example), cwd, { recursive: true });
      const [archive, ...content] = zip.map((name) => join(cwd, name));
      if (archive) await zipFiles(content, archive);
      onTestFinished(async () => void (await clad(cwd, "spec destroy --force-namespace")));
      await clad(cwd, "spec apply --wait --force-namespace");
      expect(await clad(cwd, "spec apply --force-namespace")).toBe("Everything up to date.\n");
    }
    const call = (flags: string) => clad(checkout, `fn test --name ${flags}`);

    test.each([
      ["hello-spec-exmaple", "hello, world!!"],
      ["nodejs-bodyParser-limit-example", "100mb"],
    ])("%s", async (example, expected) => {
      await applyExample(`miscellaneous/spec-example/${example}`);
      expect(await call("hello")).toContain(expected);
    });

    test("websocket", async () => {
      await applyExample("miscellaneous/websocket");
      expect((await cluster.call("/chat/app.html")).text).toContain("<html");
      expect(await echoOf("/broadcast")).toBe("ping");
    });

    test("python/websocket", async () => {
      await applyExample("python/websocket");
      expect(await echoOf("/socktest")).toBe("ping");
    });

    test("SinglevsMonolith", async () => {
      await applyExample("python/SinglevsMonolith/SingleFunction", ["main.zip", "app.py", "templates"]);
      const stock = 'getstock --method POST -H Content-Type:application/json -b {"sku":"none"}';
      expect(JSON.parse(await call(stock))).toEqual({ currentStock: 0 });
      expect(
        await call('reorder --method POST -H Content-Type:application/json -b {"reorderquant":"5"}'),
      ).toContain("deldate");
      expect((await cluster.call("/main")).text).toContain("<html");
      // This example uses the Environment of the previous one.
      await applyExample("python/SinglevsMonolith/Monolith", ["monolith.zip", "app.py", "templates"]);
      expect((await cluster.call("/monolith")).text).toContain("<html");
    });
  });

  describe("fn create", () => {
    beforeAll(async () => {
      await cluster.environment(namespace, "nodejs");
      await cluster.environment(namespace, "binary", { runtime: { image: "ghcr.io/fission/binary-env" } });
      const builder = { image: "ghcr.io/fission/python-builder", command: "build" };
      await cluster.environment(namespace, "python", { runtime: { image: PYTHON_IMAGE }, builder });
    });

    let count = 0;
    async function createFunction(env: string, flags: string): Promise<string> {
      const [cwd, name] = [join(checkout, FOLDERS[env] ?? env), `example-${count++}`];
      await clad(cwd, `fn create --name ${name} --env ${env} --url /${name} --method GET,POST ${flags}`);
      onTestFinished(async () => void (await clad(cwd, `fn delete --name ${name}`)));
      return `/${name}`;
    }

    test.each([
      ["nodejs", "--code hello.js", 200, /hello/],
      ["nodejs", "--code hello-callback.js", 200, /callback/],
      ["nodejs", "--code hello-esm.js", 200, /ESM/],
      ["nodejs", "--code multi-entry.js --entrypoint multi-entry.entry1", 200, /entry 1/],
      ["nodejs", "--deploy multi-entry.js --entrypoint multi-entry.entry2", 200, /entry 2/],
      ["nodejs", "--deploy multi-entry-esm.js --entrypoint multi-entry-esm.entry1", 200, /Ada/],
      ["nodejs", "--code multi-entry-esm.js --entrypoint multi-entry-esm.entry2", 200, /"sent": "along"/],
      ["nodejs", "--deploy index.js --deploy hello.js --deploy package.json", 200, /hello/],
      ["python", "--code hello.py", 200, /Hello/],
      ["python", "--code requestdata.py", 200, /X-Fission-Function-Name[^]*along/],
      ["python", "--code statuscode.py", 404, /Not Found/],
      ["python", "--deploy multifile/*.py --deploy multifile/*.txt --entrypoint main.main", 200, /Hello/],
      ["python", "--src sourcepkg/* --buildcmd ./build.sh --entrypoint user.main", 200, /c: 3/],
      [
        "python",
        "--code ../miscellaneous/long-running-functions/hello.py --executortype newdeploy",
        200,
        /Hello/,
      ],
      ["python", "--code ../miscellaneous/long-running-compute/hello-1-15.py", 200, /Success/],
      ["binary", "--code hello.sh", 200, /Hello World!/],
      ["binary", "--code echo.sh", 200, /^\.\.\. {"sent":"along"}/],
      ["binary", "--code headers.sh", 200, /^HTTP_X.FISSION.FUNCTION.NAME=/m],
    ])("%s %s", async (env, flags, status, body) => {
      const path = await createFunction(env, flags);
      expect(await cluster.call(`${path}?name=Ada`, POST)).toMatchObject({
        status,
        text: expect.stringMatching(body),
      });
    });

    test.each(["echo.js", "broadcast.js"])("nodejs --code %s", async (file) => {
      expect(await echoOf(await createFunction("nodejs", `--code ${file}`))).toBe("ping");
    });
  });
});
