import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Environments, Functions, HttpTriggers, Packages } from "../../src/api/kinds.ts";
import { findCondition } from "../../src/kube/conditions.ts";
import { Namespaces } from "../../src/kube/kinds.ts";
import { functionReturning } from "../support/cluster.ts";
import { attempt, CLAD, words, type CommandResult } from "../support/commands.ts";
import { cluster, files, summary } from "../support/fixtures.ts";

const { kube } = cluster;
const namespace = "mistakes";
const ref = (name: string) => ({ namespace, name });
const good = files.file("good.js", functionReturning("fine"));
const create = (flags: string) => cluster.tryClad(`fn create -n ${namespace} ${flags}`);

/** Expects a single error message with no stack trace. */
function expectError({ status, stderr }: CommandResult, ...parts: string[]) {
  expect(status).toBe(1);
  expect(stderr.match(/^Error: /gm)).toHaveLength(1);
  expect(stderr).not.toMatch(/^\s+at /m);
  for (const part of parts) expect(stderr).toContain(part);
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
});

test("a namespace that is not a tenant", async () => {
  await kube.create(Namespaces, { metadata: { name: "outsider" } });
  expectError(
    await cluster.tryClad(`fn create -n outsider --name f --env node --code ${good}`),
    "clad tenant enable -n outsider",
  );
  expect((await kube.list(Packages, { namespace: "outsider" })).items).toEqual([]);

  const metadata = { namespace: "outsider", name: "applied" };
  const fn = await kube.create(Functions, { metadata, spec: { environment: { name: "node" }, package: {} } });
  for (const object of [fn, await cluster.route(metadata, { relativeurl: "/outsider/applied" })]) {
    expect(findCondition(object, "Ready")).toMatchObject({
      reason: "NotServed",
      message: expect.stringContaining("clad tenant enable"),
    });
  }
  expect((await cluster.call("/outsider/applied")).text).toContain("clad route list -A");
  expect((await cluster.tryClad("route list -A")).stderr).toMatch(/outsider\/applied: .*clad tenant enable/);
});

test("a missing Environment, fixed by the command in the message", async () => {
  expectError(
    await create(`--name homeless --env later --code ${good} --url /mistakes/homeless`),
    'Environment "later" does not exist',
  );
  const message = await cluster.waitForReason(Functions, ref("homeless"), "EnvironmentNotFound");
  expect(await cluster.call("/mistakes/homeless")).toMatchObject({
    status: 500,
    text: expect.stringContaining("clad env create"),
  });

  await cluster.clad(`${/"clad (.*)"/.exec(message)![1]!.replace("RUNTIME", "node")} --poolsize 1`);
  expect((await cluster.call("/mistakes/homeless")).text).toBe("fine");
});

test("a missing Secret, fixed by the command in the message", async () => {
  expectError(
    await create(`--name secretive --env node --code ${good} --secret absent`),
    'Secret "absent" does not exist',
  );
  await cluster.kubectl(
    /"kubectl (.*)"/.exec(await cluster.waitForReason(Functions, ref("secretive"), "SecretNotFound"))![1]!,
  );
  expect(await cluster.clad(`fn test -n ${namespace} --name secretive`)).toBe("fine");
});

test("a missing Package, fixed by the command in the message", async () => {
  expectError(await create("--name bare --pkg absent"), 'Package "absent" does not exist', "--code");
  await kube.create(Functions, {
    metadata: ref("bare"),
    spec: { environment: { name: "node" }, package: { packageref: { name: "absent" } } },
  });
  const message = await cluster.waitForReason(Functions, ref("bare"), "PackageNotFound");
  expectError(await cluster.tryClad(`fn test -n ${namespace} --name bare`), message);

  await cluster.clad(/"clad (.*)"/.exec(message)![1]!.replace("FILE", good));
  expect(await cluster.clad(`fn test -n ${namespace} --name bare`)).toBe("fine");
});

test.each([
  ["syntax", "\nmodule.exports = (;", "SyntaxError: Unexpected token ';' (line 2)"],
  ["import", "require('absent')", "Cannot find module 'absent'"],
  ["export", "exports.other = () => 1", "Its entry points are index.other"],
  ["exit", "process.exit(3)", "the runtime stopped"],
])("code that does not load: %s", async (name, code, cause) => {
  await cluster.deploy(namespace, name, code);
  expectError(await cluster.tryClad(`fn test -n ${namespace} --name ${name}`), cause, "update the function");
  expect(await cluster.waitForReason(Functions, ref(name), "LoadFailed")).toContain(cause);
});

test("an archive behind a URL: unreachable, then changed, then right", async () => {
  let content: string | undefined = functionReturning("remote");
  const server = createServer((request, response) => {
    expect(Object.keys(request.headers).join()).not.toContain("x-fission-auth");
    response.writeHead(content ? 200 : 403).end(content);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/v1/archive?token=private`;
  const call = () => cluster.tryClad(`fn test -n ${namespace} --name remote`);
  await cluster.clad(`fn create -n ${namespace} --name remote --env node --code ${url}`);

  content = undefined;
  expectError(await call(), "answered 403");
  expect(await cluster.waitForReason(Functions, ref("remote"), "ArchiveUnavailable")).not.toContain(
    "private",
  );

  content = functionReturning("changed");
  const mismatch = `fn update -n ${namespace} --name remote --code ${url} --deploychecksum ${"0".repeat(64)}`;
  expectError(await cluster.tryClad(mismatch), "update the checksum");
  expectError(await call(), "update the checksum");
  await cluster.clad(`fn update -n ${namespace} --name remote --code ${url}`);
  expect((await call()).stdout).toBe("changed");
});

test("an image that the embedded cluster cannot run", async () => {
  expectError(
    await cluster.tryClad(`env create -n ${namespace} --name go --poolsize 1 --image example.test/go-env`),
    "no container runtime",
  );
  await cluster.waitForReason(Environments, ref("go"), "ImageUnusable");
  await cluster.deploy(namespace, "gopher", "x", { env: "go" });
  expectError(
    await cluster.tryClad(`fn test -n ${namespace} --name gopher`),
    'Environment "go" is not ready',
    "node-env",
  );
});

test("routes that cannot be served", async () => {
  const route = (flags: string) => cluster.tryClad(`route create -n ${namespace} ${flags}`);
  await cluster.deploy(namespace, "routed", functionReturning("fine"));
  expectError(await route("--function absent --url /mistakes/a"), 'Function "absent" does not exist');
  expectError(await route("--function routed --url /mistakes/{id:[}"), "is not a valid template");
  expectError(await route("--function routed --url /readyz"), "belongs to the router");
  expectError(
    await route("--name thief --function routed --url /team-a/hello"),
    "Another tenant already serves",
  );
  expect(await kube.get(HttpTriggers, ref("thief"))).toBeUndefined();
});

test.each([
  ["--env node --code absent.js", "absent.js does not exist"],
  [`--env node --code ${files.dir}`, "is a folder"],
  [`--env node --code ${files.file("empty.js", "")}`, "is empty"],
  ["--env node --deploy nothing/*.js", "Nothing matches"],
  ["--env node", "Give the code"],
  [`--code ${good}`, "Give --env"],
  [`--env node --code ${good} --url /a/../b`, ".. segment"],
  [`--env node --code ${good} --secret fission-internal-auth`, "Cladding's own keys"],
  [`--env node --code ${good} --concurrency many`, "whole number"],
  [`--env node --code ${good} --minscale 2`, "newdeploy"],
])("fn create %s creates nothing", async (flags, message) => {
  expectError(await create(`--name refused ${flags}`), message);
  expect(await cluster.kubectl(`get functions,packages,httptriggers -n ${namespace} -o name`)).not.toContain(
    "refused",
  );
});

describe("clad local up", () => {
  const up = (flags: string, env?: NodeJS.ProcessEnv) =>
    attempt([...CLAD, ...words(`local up --dir ${join(files.dir, "cluster")} ${flags}`)], { env });

  test.each(["", "--detach"])("with a port in use %s", async (flag) => {
    const { port } = new URL(summary.router);
    expectError(await up(`--port ${port} ${flag}`), `Port ${port} is in use`, "--port");
  });

  test("with a binary missing", async () => {
    expectError(await up("", { CLADDING_BIN_DIR: files.dir }), "has no etcd", "unset CLADDING_BIN_DIR");
  });

  test("with a binary that does not run", async () => {
    for (const name of words("etcd kube-apiserver kube-controller-manager kube-scheduler kubectl")) {
      files.file(
        `broken/${name}`,
        name === "etcd" ? "#!/bin/sh\necho no disk; exit 3" : "#!/bin/sh\nexec sleep 60",
        0o755,
      );
    }
    expectError(
      await up("--empty", { CLADDING_BIN_DIR: join(files.dir, "broken") }),
      "etcd ended with status 3",
      "no disk",
    );
  });

  test("in a folder with other files, which down --purge leaves alone too", async () => {
    expectError(await cluster.tryClad("local up --dir", files.dir), "holds other files");
    expect(await cluster.clad("local down --purge --dir", files.dir)).toContain("There is no cluster");
  });
});

test("an unreachable cluster", async () => {
  const list = (KUBECONFIG: string) => attempt([...CLAD, "fn", "list"], { env: { KUBECONFIG } });
  expectError(await list(join(files.dir, "absent")), "no kubeconfig", "clad local up");
  const config = (await cluster.kubectl("config view --raw")).replace(
    /127\.0\.0\.1:\d+/,
    `127.0.0.1:${await closedPort()}`,
  );
  expectError(
    await list(files.file("stopped", config)),
    "Cannot reach the Kubernetes API server",
    "clad local up",
  );
});

async function closedPort(): Promise<number> {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

test("an Environment nested too deeply to read harms only its own functions", async () => {
  const executor = await cluster.podAndContainerIds("cladding", "svc=executor");
  const spec = `{"version":3,"poolsize":1,"runtime":{"image":"x","podspec":{"deep":${"[".repeat(9000)}${"]".repeat(9000)}}}}`;
  const body = `{"apiVersion":"fission.io/v1","kind":"Environment","metadata":{"name":"deep"},"spec":${spec}}`;
  const target = `/apis/fission.io/v1/namespaces/${namespace}/environments`;
  await kube.json({ method: "POST", target, headers: { "content-type": "application/json" }, body });
  onTestFinished(async () => void (await kube.delete(Environments, ref("deep"))));

  await cluster.deploy(namespace, "deep", functionReturning("fine"), { env: "deep" });
  await cluster.waitForReason(Functions, ref("deep"), "Unreadable");
  expect(await cluster.podAndContainerIds("cladding", "svc=executor")).toEqual(executor);
});
