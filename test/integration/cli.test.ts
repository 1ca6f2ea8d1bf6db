import { spawn } from "node:child_process";
import { once } from "node:events";
import { beforeAll, expect, test } from "vitest";
import { parse } from "yaml";
import type { Environment, Fn, HttpTrigger } from "../../src/api/kinds.ts";
import { answering } from "../support/cluster.ts";
import { CLAD, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";

const namespace = "commands";
const clad = (line: string, ...more: string[]) => cluster.clad(`-n ${namespace} ${line}`, ...more);
const tryClad = (line: string) => cluster.tryClad(`-n ${namespace} ${line}`);
const json = async <T>(line: string) => JSON.parse(await clad(`${line} -o json`)) as T;

const ECHO = `module.exports = async ({ request: { method, url, body, headers } }) => {
  console.log("called", url);
  return { status: Number(headers["x-status"] ?? 200), body: { method, url, body } };
};`;

beforeAll(async () => {
  expect(await clad("tenant enable")).toBe(
    `Namespace "${namespace}" created\nTenant "${namespace}" is ready\n`,
  );
  await clad("env create --name node --image fission/node-env:1.32 --poolsize 1");
});

test("tenant enable can be repeated, and list and status show the tenant", async () => {
  expect(await clad("tenant enable")).toBe(`Tenant "${namespace}" is ready\n`);
  expect(await clad("tenant list")).toMatch(/^commands +commands +True$/m);
  expect(await clad("tenant status")).toMatch(/^AuthKeyProvisioned +True +KeysDerived/m);
});

test("env takes Fission's flags, and update changes only those given", async () => {
  await clad(
    "env create --name tuned --image node-env --poolsize 0 --period 5 --mincpu 100 --keeparchive --runtime-env A=b=c --labels x=yes,y=2",
  );
  await clad("env update --name tuned --maxmemory 256 --keeparchive=false --runtime-env B=1");
  const env = parse(await clad("env get --name tuned -o yaml"), { version: "1.1" }) as Environment;

  expect(env.metadata?.labels).toEqual({ x: "yes", y: "2" });
  expect(env.spec).toEqual({
    version: 3,
    poolsize: 0,
    terminationGracePeriod: 5,
    keeparchive: false,
    resources: { requests: { cpu: "100m" }, limits: { cpu: "100m", memory: "256Mi" } },
    runtime: {
      image: "node-env",
      container: {
        name: "tuned",
        env: [
          { name: "A", value: "b=c" },
          { name: "B", value: "1" },
        ],
      },
    },
  });
  expect(await clad("env delete --name tuned")).toBe('Environment "tuned" deleted\n');
  expect((await tryClad("env delete --name tuned")).status).toBe(1);
  expect(await clad("env delete --name tuned --ignorenotfound")).toBe("");
});

test("fn takes Fission's flags and their short names", async () => {
  const code = files.file("flags.js", answering("hi"));
  await cluster.clad(
    `function create --fns ${namespace} --name flags --env node --code ${code} --entry a.b --con 7 --rpp 3 --ft 9 --st 200 --idletimeout 0`,
  );
  expect((await json<Fn>("fn getmeta --name flags")).spec).toMatchObject({
    package: { functionName: "a.b" },
    concurrency: 7,
    requestsPerPod: 3,
    functionTimeout: 9,
    idletimeout: 0,
    InvokeStrategy: { ExecutionStrategy: { ExecutorType: "poolmgr", SpecializationTimeout: 200 } },
  });
  expect((await tryClad(`fn create --name flags --env node --code ${code}`)).stderr).toContain(
    "already exists",
  );
  expect((await tryClad("env delete --name node")).stderr).toContain("is used by flags");
  await clad("fn delete --name flags");
  expect(await json("fn list")).toEqual([]);
});

test("fn test signs its call and passes everything on; fn log shows what came of it", async () => {
  await clad("fn create --name echo --env node --code", files.file("echo.js", ECHO));
  const answer = await clad(
    "fn test --name echo --method post --subpath a/ü -q x=1&2 -H Content-Type:text/plain -b",
    "two words",
  );
  expect(JSON.parse(answer)).toEqual({ method: "POST", url: "/a/%C3%BC?x=1%262", body: "two words" });
  expect(await tryClad("fn test --name echo -H X-Status:418")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("answered 418"),
  });

  await eventually(async () =>
    expect(await clad("fn log --name echo")).toBe("called /a/%C3%BC?x=1%262\ncalled /\n"),
  );
  expect(await clad("fn log --name echo --recordcount 1 -d")).toMatch(/^\S+Z poolmgr-node-\S+ called \/\n$/);
  expect(await clad("fn pods --name echo")).toMatch(/serving +echo +True/);
});

test("fn log --follow picks up a pod that starts later", async () => {
  await clad("fn create --name followed --env node --code", files.file("followed.js", ECHO));
  const [node = "", ...args] = [...CLAD, ...words(`fn log -n ${namespace} --name followed -f`)];
  const follower = spawn(node, args, { env: cluster.env });
  let output = "";
  follower.stdout.on("data", (chunk: Buffer) => (output += chunk.toString()));
  try {
    await clad("fn test --name followed --subpath later");
    await eventually(() => expect(output).toBe("called /later\n"));
  } finally {
    follower.kill("SIGINT");
  }
  expect(await once(follower, "exit")).toEqual([0, null]);
});

test("fn update returns when the new code serves, and reports code that does not load", async () => {
  await clad("fn create --name versioned --env node --code", files.file("v.js", answering("one")));
  expect(await clad("fn test --name versioned")).toBe("one");
  await clad("fn update --name versioned --code", files.file("v.js", answering("two")));
  expect(await clad("fn test --name versioned")).toBe("two");

  expect((await tryClad(`fn update --name versioned --code ${files.file("v.js", "(")}`)).stderr).toContain(
    "does not load",
  );
  expect(await clad("fn test --name versioned")).toBe("two");

  const pkg = (await json<Fn>("fn getmeta --name versioned")).spec.package.packageref!.name!;
  await clad(`fn create --name sharer --pkg ${pkg}`);
  expect(
    (await tryClad(`fn update --name versioned --code ${files.file("v.js", answering("three"))}`)).stderr,
  ).toContain("--force");
  await clad("fn delete --name versioned");
});

test("an update that is refused leaves the code as it was", async () => {
  await clad("fn create --name safe --env node --code", files.file("safe.js", answering("kept")));
  const other = files.file("other.js", answering("lost"));
  for (const flags of [
    `--src ${other}`,
    "--oci example.test/code",
    `--code ${other} --secret fission-internal-auth`,
  ]) {
    expect((await tryClad(`fn update --name safe ${flags}`)).status).toBe(1);
  }
  expect(await clad("fn test --name safe")).toBe("kept");
});

test("route creates, weighs, updates and deletes", async () => {
  for (const name of ["blue", "green"])
    await clad(`fn create --name ${name} --env node --code`, files.file(name, answering(name)));
  await clad(
    "route create --name split --url commands/split --function blue --weight 100 --function green --weight 0 --method get,PUT",
  );
  expect((await cluster.call("/commands/split", { method: "PUT" })).text).toBe("blue");
  expect(await clad("ht list")).toMatch(/^split +GET,PUT +\/commands\/split +blue:100,green:0 +True$/m);

  await clad("httptrigger update --name split --function green --prefix /commands/all");
  expect((await cluster.call("/commands/all/of/it")).text).toBe("green");
  expect((await json<HttpTrigger>("route get --name split")).spec.methods).toEqual(["GET", "PUT"]);
  await clad("route delete --function green");
  await eventually(async () => expect((await cluster.call("/commands/all")).status).toBe(404));
});
