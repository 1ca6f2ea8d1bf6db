/** Tests a function's variables and mount paths on every executor, and that their values stay out of every message. */

import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { Functions, type Fn } from "../../src/api/kinds.ts";
import { ConfigMaps, Secrets } from "../../src/kube/kinds.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, withoutPython } from "../support/fixtures.ts";

const { kube } = cluster;
const namespace = "variables";
const ref = (name: string) => ({ namespace, name });
const clad = (line: string, ...more: string[]) => cluster.clad(line, ...more, "-n", namespace);
const tryClad = (line: string, ...more: string[]) => cluster.tryClad(line, ...more, "-n", namespace);
const secret = (name: string, stringData: Record<string, string>) =>
  kube.create(Secrets, { metadata: ref(name), stringData });
const lines = async (name: string) =>
  (await cluster.waitForResponse(`/${namespace}/${name}`, 200)).text.split("|");

const ODD = "a=b, \"c\" 'd'\n$(PLAIN) $$ $PLAIN \\n żółć 日本 🙂 ";
const NAMES = ["ODD", "EMPTY", "PLAIN", "token", "RENAMED", "LEVEL"];
const FLAGS =
  "-e EMPTY= -e PLAIN=x --env-from-secret db,db/token:RENAMED --env-from-configmap settings/level:LEVEL --secret-mount db=in/db";
const EXPECTED = [ODD, "", "x", "s3cret", "s3cret", "debug", "s3cret"];

/** Each program reads its variables and a Secret's file as it loads, and the JavaScript and Python ones the hour at the epoch. */
const NODE = `[...${JSON.stringify(NAMES)}.map((name) => process.env[name] ?? "unset"),
  require("fs").readFileSync(process.env.SECRETS_DIR + "/in/db/token"), new Date(0).getHours()].join("|")`;
const CODE = {
  node: files.file("echo.js", `const body = ${NODE};\nmodule.exports = async () => ({ status: 200, body });`),
  python: files.file(
    "echo.py",
    `import os, time
values = [os.environ.get(name, "unset") for name in ${JSON.stringify(NAMES)}]
values += [open(os.environ["SECRETS_DIR"] + "/in/db/token").read(), str(time.localtime(0).tm_hour)]
def main():
    return "|".join(values)`,
  ),
  binary: files.file(
    "echo.sh",
    `#!/bin/sh\nprintf '%s|' ${NAMES.map((name) => `"\${${name}-unset}"`).join(" ")} "$(cat $SECRETS_DIR/in/db/token)"; date -d @0 +%-H | tr -d '\\n'`,
  ),
};

beforeAll(async () => {
  await cluster.tenant(namespace);
  await secret("db", { token: "s3cret", PLAIN: "loses to env" });
  await kube.create(ConfigMaps, { metadata: ref("settings"), data: { level: "debug" } });
  const container = { name: "node", env: [{ name: "PLAIN", value: "the Environment's" }] };
  await cluster.environment(namespace, "node", { poolsize: 2, runtime: { name: "node", container } });
  await cluster.environment(namespace, "image");
});

describe("values arrive unchanged", () => {
  test.for([
    ["node", "node", "poolmgr"],
    ["python", "python", "poolmgr"],
    ["binary", "binary", "poolmgr"],
    ["node", "node", "newdeploy"],
    ["image", "node", "newdeploy"],
  ] as const)("in the Environment %s, in %s, with %s", async ([env, language, executor], { skip }) => {
    if (env === "python" && withoutPython) skip();
    if (env === "python" || env === "binary")
      await cluster.environment(namespace, env, { runtime: { name: env } });
    const name = `${env}-${executor}`;
    await clad(
      `fn create --name ${name} --env ${env} --executortype ${executor} --url /${namespace}/${name} ${FLAGS} -e TZ=Asia/Tokyo`,
      ...["--code", CODE[language], "-e", `ODD=${ODD}`],
    );
    expect(await lines(name)).toEqual([...EXPECTED, "9"]);
  });

  test("in a container", async () => {
    const script = files.file(
      "server.js",
      `require("http").createServer((_, response) => response.end(${NODE})).listen(process.env.PORT ?? 3000, process.env.RUNTIME_HOST);`,
    );
    const podspec = {
      containers: [
        {
          name: "web",
          image: "node",
          command: ["node", "-e", readFileSync(script, "utf8")],
          ports: [{ containerPort: 3000 }],
        },
      ],
    };
    await kube.create(Functions, {
      metadata: ref("web"),
      spec: { environment: {}, package: {}, podspec, ...runBy("container") },
    });
    await cluster.route(ref("web"), { relativeurl: `/${namespace}/web` });
    await clad(`fn update-container --name web ${FLAGS} -e TZ=Asia/Tokyo`, "-e", `ODD=${ODD}`);
    expect(await lines("web")).toEqual([...EXPECTED, "9"]);
  });

  test("an update names the variables that it removes, and keeps mount paths", async () => {
    const { status, stderr } = await tryClad(
      "fn update --name node-poolmgr --secret db -e PLAIN=y -e TZ=UTC",
    );
    expect([status, stderr]).toEqual([
      0,
      expect.stringContaining("EMPTY, ODD, LEVEL, RENAMED, the keys of Secret db"),
    ]);
    expect(await lines("node-poolmgr")).toEqual([
      "unset",
      "unset",
      "y",
      "unset",
      "unset",
      "unset",
      "s3cret",
      "0",
    ]);
  });
});

const ECHO = "const body = String(process.env.WORD); module.exports = async () => ({ status: 200, body });";
const deploy = (name: string, spec: Partial<Fn["spec"]>, env = "node") =>
  cluster.deploy(namespace, name, ECHO, { env, spec });
const word = (name: string, key: string, optional = false) => [
  { name: "WORD", valueFrom: { secretKeyRef: { name, key, optional } } },
];

describe("what cannot work is refused", () => {
  test.each<[object, string]>([
    [{ env: [{ name: "FISSION_STATE_URL", value: "x" }] }, "reserved"],
    [{ env: [{ name: "CLADDING_RUNTIME", value: "x" }] }, "reserved"],
    [{ env: [{ name: "https_proxy", value: "x" }] }, "reserved"],
    [{ env: [{ name: "A=B" }] }, "should match"],
    [{ env: [{ name: "A" }, { name: "A" }] }, "Duplicate"],
    [{ env: [{ name: "A", valueFrom: { fieldRef: { fieldPath: "metadata.name" } } }] }, "exactly one"],
    [{ env: [{ ...word("db", "token")[0], value: "x" }] }, "not both"],
    [{ env: word("fission-internal-auth", "secret") }, "own keys"],
    [{ envFrom: [{ secretRef: { name: "fission-internal-auth" } }] }, "own keys"],
    [{ envFrom: [{ prefix: "FISSION_", secretRef: { name: "db" } }] }, "reserved"],
    [{ envFrom: [{ prefix: "A" }] }, "exactly one"],
    ...["/a", "../a", "a/..", "a\\b", ".", "./"].map((mountPath): [object, string] => [
      { secrets: [{ name: "a", mountPath }] },
      "relative path",
    ]),
    [{ configmaps: ["a", "b"].map((name) => ({ name, mountPath: "x" })) }, "its own mountPath"],
  ])("the API server refuses %j", async (spec, message) => {
    const fn = { metadata: ref("checked"), spec: { environment: {}, package: {}, ...spec } };
    await expect(kube.create(Functions, fn, { dryRun: "All" })).rejects.toThrow(message);
  });

  test("an image that cannot take variables: clad writes nothing, and kubectl users get a condition", async () => {
    const { status, stderr } = await tryClad("fn create --name foreign --env image -e A=b --code", CODE.node);
    expect([status, stderr]).toEqual([1, expect.stringMatching(/poolmgr.*--executortype newdeploy/)]);
    expect(await cluster.kubectl(`get functions,packages -n ${namespace} -o name`)).not.toContain("foreign");

    await deploy("foreign", { env: [{ name: "WORD", value: "x" }] }, "image");
    expect(await cluster.waitForReason(Functions, ref("foreign"), "VariablesNotSupported")).toContain(
      "--runtime",
    );
    expect((await cluster.call(`/${namespace}/foreign`)).status).not.toBe(200);
  });

  test.each(["poolmgr", "newdeploy"] as const)("a reserved key in envFrom, with %s", async (executor) => {
    const name = `proxy-${executor}`;
    await secret(name, { HTTPS_PROXY: "http://127.0.0.1:1" });
    expect(
      (await tryClad(`fn create --name ${name} --env node --env-from-secret ${name} --code`, CODE.node))
        .stderr,
    ).toContain("HTTPS_PROXY is reserved");
    const path = await deploy(name, { envFrom: [{ secretRef: { name } }], ...runBy(executor) });
    expect((await cluster.call(path)).status).not.toBe(200);
    expect(await cluster.waitForReason(Functions, ref(name), "ReservedVariable")).toContain("HTTPS_PROXY");
    await kube.delete(Functions, ref(name));
  });

  test("a missing key stops the load, unless it is optional", async () => {
    expect((await cluster.call(await deploy("no-key", { env: word("db", "other") }))).status).not.toBe(200);
    expect(await cluster.waitForReason(Functions, ref("no-key"), "KeyNotFound")).toContain('no key "other"');

    const path = await deploy("optional", {
      env: word("later", "word", true),
      envFrom: [{ configMapRef: { name: "none", optional: true } }],
    });
    await cluster.waitForResponse(path, "undefined");
    await secret("later", { word: "here" });
    await cluster.waitForResponse(path, "here");
  });
});

test("no value appears in a status, an event, a log, a dump or a message", async () => {
  const [literal, stored] = ["MARKER-literal-8f3a1c", "MARKER-stored-77d2be"];
  await secret("marker", { STORED: stored });
  const throwing = {
    node: files.file(
      "throws.js",
      'try { JSON.parse(process.env.STORED); } catch (error) { throw new Error("bad " + process.env.LITERAL + " " + error.message); }',
    ),
    python: files.file(
      "throws.py",
      'import os\nraise ValueError("bad " + os.environ["LITERAL"] + " " + os.environ["STORED"])',
    ),
  };
  const cases = [
    ["node", "node", "poolmgr"],
    ["node", "node", "newdeploy"],
    ...(withoutPython
      ? []
      : [
          ["python", "python", "poolmgr"],
          ["python", "python", "newdeploy"],
        ]),
  ];
  const outputs: string[] = [];
  const variables = `-e LITERAL=${literal} --env-from-secret marker`;
  const run = async (line: string, ...more: string[]) => {
    const { stdout, stderr } = await tryClad(line, ...more);
    outputs.push(stdout, stderr);
    return stdout + stderr;
  };
  for (const [env, language, executor] of cases) {
    const name = `marker-${env}-${executor}`;
    const code = throwing[language as "node"];
    const logs = new Set<string>();
    let isDone = false;
    const created = run(
      `fn create --name ${name} --env ${env} --executortype ${executor} ${variables} --code`,
      code,
    ).finally(() => (isDone = true));
    await eventually(async () => {
      const isLastRead = isDone;
      logs.add(
        await cluster
          .kubectl(`logs -n ${namespace} -l functionName=${name} --all-containers --ignore-errors --tail=-1`)
          .catch(() => ""),
      );
      expect(isLastRead).toBe(true);
    });
    expect(await created).toContain("bad [redacted]");
    // The pod of a pool is deleted right after a failed load.
    if (executor === "newdeploy") expect([...logs].join()).toContain("bad [redacted]");
    outputs.push(...logs);
    await run(`fn publish --name ${name}`);
    await run(`fn describe --name ${name}`);
    await run(`fn versions --name ${name}`);
  }
  await run(`fn update --name node-poolmgr -e ${literal}`);
  await run(`fn update --name node-poolmgr -e LD_PRELOAD=${literal}`);
  await run(`fn update --name node-poolmgr --env A=${literal}`);
  await run("doctor");
  outputs.push(JSON.stringify((await kube.list(Functions, { namespace })).items.map(({ status }) => status)));
  outputs.push(await cluster.kubectl(`get events -n ${namespace} -o yaml`));

  const dir = join(files.dir, "dump");
  await clad("support dump --nozip --output", dir);
  const paths = readdirSync(dir, { recursive: true, encoding: "utf8" }).map((each) => join(dir, each));
  const dump = paths.flatMap((path) =>
    statSync(path).isFile() ? `${path}\n${readFileSync(path, "utf8")}` : [],
  );
  for (const kind of ["functions", "functionversions", "deployments"])
    expect(dump.find((file) => file.includes(`${namespace}/${kind}.yaml\n`))).toContain("LITERAL");
  expect([...outputs, ...dump].flatMap((text) => text.match(/.*MARKER-.*/g) ?? [])).toEqual([]);
});
