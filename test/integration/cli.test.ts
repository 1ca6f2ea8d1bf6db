import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import type { Environment, Fn, HttpTrigger, Package } from "../../src/api/kinds.ts";
import { ensurePki } from "../../src/local/pki.ts";
import { functionReturning } from "../support/cluster.ts";
import { CLAD, succeed } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { startBackgroundCli } from "../support/background-cli.ts";
import { largeFunction } from "../support/member.ts";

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
  const code = files.file("flags.js", functionReturning("hi").replace("module.exports", "exports.b"));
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

test("fn test signs its call and forwards the whole request; fn log shows the function's output", async () => {
  await clad("fn create --name echo --env node --code", files.file("echo.js", ECHO));
  const answer = await clad(
    "fn test --name echo --method post --subpath a/ü -q x=1&2 -H Content-Type:text/plain -b",
    "two words",
  );
  expect(JSON.parse(answer)).toEqual({ method: "POST", url: "/a/%C3%BC?x=1%262", body: "two words" });
  expect(await tryClad("fn test --name echo -H X-Status:418")).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/^\nError: .*answered 418/),
  });

  await eventually(async () =>
    expect(await clad("fn log --name echo")).toBe("called /a/%C3%BC?x=1%262\ncalled /\n"),
  );
  expect(await clad("fn log --name echo --recordcount 1 -d")).toMatch(/^\S+Z poolmgr-node-\S+ called \/\n$/);
  expect(await clad("fn pods --name echo")).toMatch(/serving +echo +True/);
});

test.each(["poolmgr", "newdeploy"])(
  "fn log --follow picks up %s pods that start later, and shows each line once",
  async (name) => {
    await clad(
      `fn create --name ${name} --env node --executortype ${name} --code`,
      files.file("followed.js", ECHO),
    );
    const follower = startBackgroundCli(`fn log -n ${namespace} --name ${name} -f`, { env: cluster.env });
    await clad(`fn test --name ${name} --subpath later`);
    await follower.prints("called /later\n");
    await clad(`fn update --name ${name} --code`, files.file("followed.js", `${ECHO}\n`));
    await clad(`fn test --name ${name} --subpath replaced`);
    await follower.prints("called /replaced\n");
    expect(await follower.stop()).toBe(0);
    expect(follower.output()).toBe("called /later\ncalled /replaced\n");
    await clad(`fn delete --name ${name}`);
  },
);

test("fn run-container and update-container run an image, whose log is followed from pod to pod", async () => {
  // --args is split at spaces.
  const server = (word: string) =>
    `--args=-e require("http").createServer((_,r)=>{console.log("${word}");r.end("${word}")}).listen(process.env.PORT,"127.0.0.1")`;
  await clad("fn run-container --name image --image node --command node --port 8080", server("one"));
  const follower = startBackgroundCli(`fn log -n ${namespace} --name image -f`, { env: cluster.env });
  expect(await clad("fn test --name image")).toBe("one");
  await follower.prints("one\n");
  await clad("fn update-container --name image", server("two"));
  await eventually(async () => expect(await clad("fn test --name image")).toBe("two"));
  await follower.prints("two\n");
  expect(await clad("fn pods --name image -o wide")).toMatch(/serving +image +True +container/);
  await clad("fn delete --name image");
});

test("fn update returns when the new code serves, and reports code that does not load", async () => {
  await clad("fn create --name versioned --env node --code", files.file("v.js", functionReturning("one")));
  expect(await clad("fn test --name versioned")).toBe("one");
  await clad("fn update --name versioned --code", files.file("v.js", functionReturning("two")));
  expect(await clad("fn test --name versioned")).toBe("two");

  const throwing = files.file("v.js", "throw new Error('broken');");
  expect((await tryClad(`fn update --name versioned --code ${throwing}`)).stderr).toContain("does not load");
  expect(await clad("fn test --name versioned")).toBe("two");

  const pkg = (await json<Fn>("fn getmeta --name versioned")).spec.package.packageref!.name!;
  expect((await tryClad(`fn create --name sharer --pkg ${pkg}`)).stderr).toContain("does not load");
  expect(
    (await tryClad(`fn update --name versioned --code ${files.file("v.js", functionReturning("three"))}`))
      .stderr,
  ).toContain("--force");
  await clad("fn delete --name versioned");
});

test("an update that is refused leaves the code as it was", async () => {
  await clad("fn create --name safe --env node --code", files.file("safe.js", functionReturning("kept")));
  const other = files.file("other.js", functionReturning("lost"));
  for (const flags of [`--src ${other}`, `--code ${other} --secret fission-internal-auth`]) {
    expect((await tryClad(`fn update --name safe ${flags}`)).status).toBe(1);
  }
  expect(await clad("fn test --name safe")).toBe("kept");
});

test("route creates, weighs, updates and deletes", async () => {
  for (const name of ["blue", "green"])
    await clad(`fn create --name ${name} --env node --code`, files.file(name, functionReturning(name)));
  await clad(
    "route create --name split --url commands/split --function blue --weight 100 --function green --weight 0 --method get,PUT",
  );
  expect((await cluster.call("/commands/split", { method: "PUT" })).text).toBe("blue");
  expect(await clad("ht list")).toMatch(/^split +GET,PUT +\/commands\/split +blue:100,green:0 +none +True$/m);

  await clad("httptrigger update --name split --function green --prefix /commands/all");
  expect((await cluster.call("/commands/all/of/it")).text).toBe("green");
  expect((await json<HttpTrigger>("route get --name split")).spec.methods).toEqual(["GET", "PUT"]);
  await clad("route delete --function green");
  await eventually(async () => expect((await cluster.call("/commands/all")).status).toBe(404));
});

test("fn get, describe, wait and tools", async () => {
  await clad("fn update --name blue --expose-as-mcp --tool-description colours");
  await clad("route create --name blue --function blue --url /commands/blue");
  expect(await clad("fn get --name blue")).toBe(functionReturning("blue"));
  expect(await clad("fn describe --name blue")).toMatch(
    /Executor: +poolmgr[^]*Ready +True[^]*\/commands\/blue[^]*serving/,
  );
  expect(await clad("fn tools")).toMatch(/^NAME.*\nblue +commands-blue +colours +True\n$/);
  expect(await clad("fn wait --name blue --for condition=ready")).toContain("is ready=True");
  expect(await tryClad("route wait --name blue --for condition=Ready=False --timeout 100ms")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("It is True"),
  });
});

test("pkg creates, downloads, updates its functions, and deletes orphans", async () => {
  const [large, saved] = [largeFunction(files, "big", 600_000), join(files.dir, "saved")];
  await cluster.clad(`package create --pkgns ${namespace} --name shared --env node --code ${large}`);
  await clad(`pkg getdeploy --name shared -o ${saved}`);
  expect(readFileSync(saved, "utf8")).toBe(readFileSync(large, "utf8"));
  expect((await tryClad("pkg getsrc --name shared")).stderr).toContain("has no source");
  expect(await clad("pkg info --name shared")).toMatch(/^Status: +none$/m);

  await clad("fn update --name blue --pkg shared");
  await clad("pkg update --name shared --code", files.file("new.js", functionReturning("new")));
  expect((await cluster.call("/commands/blue")).text).toBe("new");
  expect((await tryClad("pkg delete --name shared")).stderr).toContain("is used by blue");

  const count = async (flags: string) => (await json<Package[]>(`pkg list ${flags}`)).length;
  const [all, orphans] = await Promise.all([count(""), count("--orphan")]);
  expect(orphans).toBeGreaterThan(0);
  await clad("pkg delete --orphan");
  expect(await Promise.all([count(""), count("--orphan")])).toEqual([all - orphans, 0]);
});

test("archive uploads, locates, downloads and deletes", async () => {
  const [file, saved] = [files.file("upload.bin", "some bytes"), join(files.dir, "downloaded")];
  const id = /^File successfully uploaded with ID: (.+)\n$/.exec(
    await clad(`archive upload --name ${file}`),
  )![1]!;
  expect(new URL(await clad(`ar get-url --id ${id}`)).searchParams.get("id")).toBe(id);
  await clad(`archive download --id ${id} --output ${saved}`);
  await clad(`archive delete --id ${id}`);
  expect((await tryClad(`archive download --id ${id} --output ${saved}`)).stderr).toContain("404");
  expect(readFileSync(saved, "utf8")).toBe("some bytes");
});

test("--dry prints what the flags of containers, scaling and exposure mean", async () => {
  const dry = async (line: string, ...more: string[]) =>
    (parse(await clad(`${line}`, ...more, "--dry")) as { spec: unknown }).spec;
  expect(
    await dry(
      "fn runc --name web --image web:1 --port 80 --minscale 0 --maxscale 4 --targetcpu 60 --args",
      "-v  2",
    ),
  ).toMatchObject({
    podspec: {
      containers: [{ name: "web", image: "web:1", args: ["-v", "2"], ports: [{ containerPort: 80 }] }],
    },
    InvokeStrategy: {
      ExecutionStrategy: {
        ExecutorType: "container",
        MinScale: 0,
        MaxScale: 4,
        hpaMetrics: [{ resource: { target: { averageUtilization: 60 } } }],
      },
    },
  });
  expect(
    await dry("route create --function web --prefix /web --gateway edge/public --route-host a.test"),
  ).toMatchObject({
    routeConfig: {
      provider: "gateway",
      hostnames: ["a.test"],
      gateway: { parentRefs: [{ namespace: "edge", name: "public" }] },
    },
  });
});

test.each([
  ["fn run-local --code a.js --watch", "clad local up"],
  ["fn log --name echo --dbtype loki", "reads logs only from pods"],
  ["fn log --name echo --trace-id 1", "--trace-id needs a log database"],
  ["fn updatec --name echo --image web", "does not run an image"],
  ["token create --username a --password b", "Authentication is off"],
])("%s is refused with the reason", async (line, reason) => {
  expect(await tryClad(line)).toMatchObject({ status: 1, stderr: expect.stringContaining(reason) });
});

test("version prints both versions, and an install that cannot be reached is only a warning", async () => {
  expect(await clad("version")).toMatch(/^clad (v\S+)\nserver \1\n$/);
  expect(await tryClad("version --kube-context absent")).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/^clad v\S+\n$/),
    stderr: expect.stringContaining("unknown"),
  });
});

test("token create signs in, and version passes its token on", async () => {
  await cluster.kubectl(
    "create secret generic router -n cladding --from-literal username=ada --from-literal password=-very-secret --from-literal jwtSigningKey=0123456789abcdef0123456789abcdef",
  );
  onTestFinished(async () => {
    await cluster.restart(["router"], { CLADDING_JWT: "false" });
    await cluster.kubectl("delete secret router -n cladding");
    await cluster.waitForResponse("/commands/blue", 200);
  });
  await cluster.restart(["router"], { CLADDING_JWT: "true" });
  await cluster.waitForResponse("/commands/blue", 401);

  expect((await tryClad("token create --username ada --password wrong")).stderr).toContain("answered 401");
  const token = (await clad("token create --username ada --password -very-secret")).trim();
  expect(
    (await cluster.call("/commands/blue", { headers: { authorization: `Bearer ${token}` } })).status,
  ).toBe(200);
  expect(await clad("fn test --name green")).toBe("green");
  const env = { FISSION_ROUTER_URL: summary.router, FISSION_AUTH_TOKEN: token, KUBECONFIG: "absent" };
  expect(await succeed([...CLAD, "version"], { env })).toContain("server v");
});

test("a router is reached at an https address too", async () => {
  const pki = await ensurePki(join(files.dir, "pki"));
  const identity = { cert: readFileSync(pki.cert("node")), key: readFileSync(pki.key("node")) };
  const server = createServer(identity, (_, response) => response.end('{"Build":{"Version":"v9"}}'));
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const env = {
    FISSION_ROUTER_URL: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    NODE_EXTRA_CA_CERTS: pki.cert("cluster-ca"),
  };
  expect(await succeed([...CLAD, "version"], { env })).toContain("server v9");
});
