/** Tests the built-in runtimes and their builders on a real cluster, in a namespace that enforces `restricted`. */

import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Environments } from "../../src/api/kinds.ts";
import { ofPod } from "../../src/api/workers.ts";
import { ROOT } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { requireWord } from "../support/wheel.ts";
import { callOnceRouted, cluster, files, IMAGE, ownNode, RESTRICTED } from "./fixtures.ts";

const namespace = "modern";
const RUNTIMES = ["node", "python", "binary"];

const clad = (line: string, ...more: string[]) => cluster.clad(`${line} -n ${namespace}`, ...more);

/** Creates a function with a prefix route, and returns that prefix. */
async function deploy(name: string, flags: string): Promise<string> {
  const prefix = `/${namespace}/${name}`;
  await clad(`fn create --name ${name} --prefix ${prefix} --method GET,POST ${flags}`);
  return prefix;
}

/** `/meet` responds only when twenty calls are in the same process at once. */
const HONO_APP = `import { Hono } from "hono";
const waiting: (() => void)[] = [];
const app = new Hono();
app.get("/items/:id", (c) => {
  console.log("reading", c.req.param("id"));
  return c.json({ id: c.req.param("id") });
});
app.get("/meet", async (c) => {
  await new Promise<void>((resolve) => waiting.push(resolve) >= 20 && waiting.forEach((each) => each()));
  return c.text(process.env.HOSTNAME ?? "");
});
export default app;
`;

const ASGI_APP = `import asyncio, json, socket
waiting = []

async def app(scope, receive, send):
    if scope["type"] != "http":
        return
    last = scope["path"].rsplit("/", 1)[1]
    if last == "meet":
        waiting.append(scope)
        while len(waiting) < 20:
            await asyncio.sleep(0.05)
        body = socket.gethostname()
    else:
        print("reading", last)
        body = json.dumps({"id": last})
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": body.encode()})
`;

// Only the test nodes are known to have the Python image.
describe.runIf(ownNode)("the built-in runtimes", () => {
  beforeAll(async () => {
    await cluster.tenant(namespace, RESTRICTED);
    await Promise.all(
      RUNTIMES.map((name) => clad(`env create --name ${name} --runtime ${name} --poolsize 1`)),
    );
    symlinkSync(join(ROOT, "node_modules"), join(files.dir, "node_modules"));
  });
  afterAll(() => clad("tenant disable --force"));

  test("their pods are accepted at the first attempt, and run the install's images", async () => {
    expect(await cluster.kubectl(`get events -n ${namespace}`)).not.toContain("violates PodSecurity");
    const images = [];
    for (const name of RUNTIMES)
      images.push((await cluster.warmPods(namespace, name, 1))[0]!.spec!.containers[0]!.image);
    // An earlier file of the suite upgrades the install to another tag.
    const image = await cluster.kubectl(
      "get deployment executor -n cladding -o jsonpath={.spec.template.spec.containers[0].image}",
    );
    expect(images).toEqual([image, image.replace("/cladding:", "/cladding-python:"), image]);
  });

  test.for([
    ["node", "app.ts", HONO_APP, ""],
    ["python", "app.py", ASGI_APP, "--entrypoint app"],
  ] as const)(
    "a %s app logs request ids, and serves twenty calls on one pod",
    async ([name, file, code, flags]) => {
      const prefix = await deploy(name, `--env ${name} --code ${files.file(file, code)} ${flags}`);
      const { text, headers } = await callOnceRouted(`${prefix}/items/7`);
      expect(JSON.parse(text)).toEqual({ id: "7" });
      const id = String(headers["x-fission-request-id"]);
      await eventually(async () => {
        const log = await clad(`fn log --name ${name} --request-id ${id}`);
        expect(log).toContain(`[${id}] reading 7\n`);
        expect(log).toMatch(/GET \S*\/items\/7 200 \d+ ms/);
      });

      const responses = await Promise.all(Array.from({ length: 20 }, () => cluster.call(`${prefix}/meet`)));
      const pods = await cluster.recordedPods(namespace, name);
      expect(responses.map((each) => each.text)).toEqual(Array(20).fill(ofPod(pods[0]!.metadata.name)));
      expect(pods).toHaveLength(1);
    },
  );

  test.concurrent.for([
    [
      "node",
      "dist/index.mjs",
      {
        "package.json": JSON.stringify({
          dependencies: { word: "file:word" },
          scripts: { build: "mkdir dist && cp source.txt dist/index.mjs" },
        }),
        "word/package.json": JSON.stringify({ name: "word", version: "1.0.0" }),
        "word/index.js": "module.exports = 'built'",
        "source.txt": "import word from 'word'; export default { fetch: () => new Response(word) };",
      },
    ],
    ["python", "main.main", { "main.py": "import word\nasync def main():\n    return word.WORD\n" }],
    ["binary", "run", { "build.sh": "#!/bin/sh\necho 'printf built' > run\n" }],
  ] as const)("a %s source is built and runs", async ([env, entryPoint, content], { expect }) => {
    const name = `${env}-source`;
    if (env === "python") await requireWord(files, name, "built");
    for (const [path, text] of Object.entries(content)) files.file(join(name, path), text);
    const prefix = await deploy(name, `--env ${env} --entrypoint ${entryPoint} --src ${files.dir}/${name}/*`);
    expect((await callOnceRouted(prefix)).text).toBe("built");
  });

  test.for(["node", "python"])(
    "a %s function that is killed at its memory limit leaves its neighbour running",
    async (env) => {
      const code =
        env === "node"
          ? files.file(
              "greedy.js",
              "const kept = []; module.exports = async () => { for (;;) kept.push(Buffer.alloc(1e6, 1)), await new Promise((done) => setTimeout(done, 5)); };",
            )
          : files.file(
              "greedy.py",
              "import time\nkept = []\ndef main():\n    while True:\n        kept.append(b'x' * 10**6)\n        time.sleep(0.005)\n",
            );
      const greedy = await deploy(`${env}-greedy`, `--env ${env} --maxmemory 80 --code ${code}`);
      const neighbour = async () =>
        (await cluster.recordedPods(namespace, env)).map(({ metadata }) => metadata.name);
      await callOnceRouted(`/${namespace}/${env}/items/1`);
      const before = await neighbour();
      await cluster.waitForResponse(greedy, 500);
      await eventually(async () =>
        expect(await clad(`fn log --name ${env}-greedy --since 1h`)).toContain("Out of memory"),
      );
      expect([(await cluster.call(`/${namespace}/${env}/items/1`)).status, await neighbour()]).toEqual([
        200,
        before,
      ]);
    },
  );

  test.for(RUNTIMES)(
    "the %s runtime and builder run under tini, as a user who can write to HOME",
    async (name) => {
      const script = `readlink /proc/1/exe; echo $UID; touch ~/file && echo writing
      [ $(grep -c BEGIN /etc/ssl/certs/ca-certificates.crt) -gt 100 ] && echo trusting`;
      const [runtime] = await cluster.pods(namespace, `environmentName=${name},executorType=poolmgr`);
      const [builder] = await cluster.pods(namespace, `envName=${name}`);
      for (const { metadata, spec } of [runtime!, builder!])
        expect(
          await cluster.kubectl(
            `exec -n ${namespace} ${metadata.name} -c ${spec!.containers[0]!.name} -- bash -c`,
            script,
          ),
        ).toBe("/usr/bin/tini\n10001\nwriting\ntrusting\n");
    },
  );

  test.concurrent.for([
    [
      "node",
      "NODE_OPTIONS=--title=tuned",
      "module.exports = async () => ({ status: 200, body: [process.env.PATH, process.env['db.host'], process.title].join() })",
    ],
    [
      "python",
      "PYTHONPATH=/tuned",
      "import os, sys\ndef main():\n    return ','.join([os.environ['PATH'], os.environ['db.host'], 'tuned' * ('/tuned' in sys.path)])\n",
    ],
  ] as const)(
    "a %s function gets the Environment's PATH and %s",
    async ([runtime, variable, code], { expect }) => {
      const name = `${runtime}-tuned`;
      const variables = ["PATH=/opt/tools", "db.host=db", variable].map((each) => `--runtime-env ${each}`);
      await clad(`env create --name ${name} --runtime ${runtime} --poolsize 1 ${variables.join(" ")}`);
      const path = await cluster.deploy(namespace, name, code, { env: name });
      expect((await callOnceRouted(path)).text).toBe("/opt/tools,db,tuned");
    },
  );

  test("the CLI in the image has its templates and its two installed packages", async () => {
    const [pod] = await cluster.warmPods(namespace, "binary", 1);
    const script = `cd /app && node -e '
      console.log(require("esbuild").transformSync("let a: 1", { loader: "ts" }).code.trim());
      console.log(typeof require("@astral-sh/ruff-wasm-nodejs").Workspace)'
      cd && clad init project --template python-api > /dev/null 2>&1 && ls project/specs > /dev/null && echo initialized`;
    expect(
      await cluster.kubectl(`exec -n ${namespace} ${pod!.metadata.name} -c binary -- sh -c`, script),
    ).toBe("let a;\nfunction\ninitialized\n");
  });

  test("an image without the runtime, and one that cannot be pulled, each get the fix", async () => {
    await cluster.environment(namespace, "wrong", { runtime: { name: "python", image: IMAGE } });
    const container = { name: "absent", image: "localhost/absent:e2e", imagePullPolicy: "Never" };
    await cluster.environment(namespace, "absent", { runtime: { name: "python", container } });

    expect(
      await cluster.waitForReason(Environments, { namespace, name: "absent" }, "ImageUnusable"),
    ).toContain("docker build --target cladding-python");
    await eventually(async () =>
      expect(await cluster.kubectl(`logs -n ${namespace} -l environmentName=wrong -c wrong`)).toContain(
        'This image has no runtime "python"',
      ),
    );
  });
});
