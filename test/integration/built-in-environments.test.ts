/** Tests Environments with a built-in runtime: their validation, their commands, and moving functions onto and off them. */

import { mkdirSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { Environments, type Environment } from "../../src/api/kinds.ts";
import { Label } from "../../src/api/names.ts";
import { ROOT, succeed, words } from "../support/commands.ts";
import { NODE_IMAGE } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary, withoutPython } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";

type Runtime = Environment["spec"]["runtime"];

const { kube } = cluster;
const namespace = "built-in";
const clad = (line: string) => cluster.clad(`${line} -n ${namespace}`);
const specOf = async (name: string) => (await kube.get(Environments, { namespace, name }))!.spec;

beforeAll(() => cluster.tenant(namespace, { "pod-security.kubernetes.io/enforce": "restricted" }));

describe("validation", () => {
  // This namespace is not a tenant, so the Environments get no pods.
  const metadata = { namespace: "kube-public", name: "checked" };
  const create = (runtime: Runtime, version = 3) =>
    kube.create(Environments, { metadata, spec: { version, runtime } }, { dryRun: "All" });

  async function replace(before: Runtime, after: Runtime) {
    const stored = await kube.create(Environments, { metadata, spec: { version: 3, runtime: before } });
    onTestFinished(() => kube.delete(Environments, metadata).then(() => undefined));
    const path = files.file("env.json", JSON.stringify({ ...stored, spec: { version: 3, runtime: after } }));
    return cluster.kubectl("replace -f", path);
  }

  test.each<[string, Runtime]>([
    ["a name", { name: "node" }],
    ["a name and an image that extends it", { name: "python", image: "registry.example/shop/python:1" }],
    ["a name and the fetcher's resources", { name: "node", podspec: { containers: [{ name: "fetcher" }] } }],
    ["a name and a sidecar", { name: "node", podspec: { containers: [{ name: "proxy", image: "proxy" }] } }],
    ["an empty image, which 0.1.0 accepted", { image: "", container: { name: "checked", image: "x" } }],
  ])("%s is accepted", async (_, runtime) => {
    expect((await create(runtime)).spec.runtime).toEqual(runtime);
  });

  test.each<[string, object, number?]>([
    ["set name to node, python or binary, or set image", {}],
    ['supported values: "node", "python", "binary"', { name: "go" }],
    ["runtime.name needs version 2 or 3", { name: "node" }, 1],
    ["Fission's images have no built-in runtime", { name: "node", image: NODE_IMAGE }],
    [
      "must be named after the Environment",
      { name: "node", image: "x", podspec: { containers: [{ name: "other", image: "x" }] } },
    ],
  ])("an invalid runtime is rejected with: %s", async (message, runtime, version) => {
    await expect(create(runtime, version)).rejects.toThrow(message);
  });

  test.each<[Runtime, Runtime]>([
    [{ image: "" }, { image: "", container: { name: "checked", image: "x" } }],
    [{ image: NODE_IMAGE }, { name: "node" }],
    [{ name: "node" }, { image: NODE_IMAGE }],
    [{ name: "node", image: "mine" }, { name: "node" }],
  ])("%j can become %j", async (before, after) => {
    expect(await replace(before, after)).toContain("replaced");
  });

  test.each<[Runtime, Runtime]>([
    [{ name: "node" }, { image: "" }],
    [{ name: "node", image: "mine:1" }, { image: "mine:1" }],
    [{ name: "node", image: "mine:1" }, { image: "mine:2" }],
  ])("%j cannot become %j, as in an update by Fission's CLI", async (before, after) => {
    await expect(replace(before, after)).rejects.toThrow("Fission's CLI drops name");
  });
});

test("create needs a runtime or an image", async () => {
  const { stderr } = await cluster.tryClad(`env create -n ${namespace} --name none`);
  expect(stderr).toContain("Give --runtime node, python or binary, or give --image.");
});

test("--spec writes the name, and no image", async () => {
  const cwd = join(files.dir, "project");
  mkdirSync(cwd);
  for (const line of ["spec init", "env create --spec --name py --runtime python"])
    await succeed([process.execPath, join(ROOT, "dist/clad.js"), ...words(line)], { cwd });
  const file = readdirSync(join(cwd, "specs")).find((name) => name.startsWith("env"))!;
  const env = parse(readFileSync(join(cwd, "specs", file), "utf8")) as Environment;
  expect(env.spec.runtime).toEqual({ name: "python" });
});

test("the pods pass the restricted level at once, and the commands show the runtime", async () => {
  await clad("env create --name node --runtime node --poolsize 1 --buildcmd build");
  expect(await cluster.kubectl(`get events -n ${namespace}`)).not.toContain("violates PodSecurity");
  expect(await clad("env list -o wide")).toMatch(/RUNTIME[^]*\nnode +node .* built-in /);
  const env = parse(await clad("env get --name node -o yaml")) as Environment;
  expect(env.spec.runtime).toEqual({ name: "node" });
  expect(JSON.stringify(env.status)).not.toContain("Ignored");
});

test("--image alone replaces an image that extends the runtime, and --runtime alone removes it", async () => {
  await clad("env create --name extended --runtime node --image mine:1 --poolsize 0 --nowait");
  await clad("env update --name extended --image mine:2 --nowait");
  expect((await specOf("extended")).runtime).toEqual({ name: "node", image: "mine:2" });
  await clad("env update --name extended --runtime node --nowait");
  expect((await specOf("extended")).runtime).toEqual({ name: "node" });
});

test("functions move from an image to the built-in runtime and back, and no request fails", async () => {
  const code = `module.exports = async () => ({ status: 200, body: process.env.CLADDING_RUNTIME ?? "image" });`;
  await clad(
    `env create --name moved --image ${NODE_IMAGE} --builder ghcr.io/fission/node-builder --poolsize 1`,
  );
  const paths = [
    await cluster.deploy(namespace, "pooled", code, { env: "moved", spec: { requestsPerPod: 10 } }),
    await cluster.deploy(namespace, "deployed", code, { env: "moved", spec: runBy("newdeploy") }),
  ];
  const waitFor = (body: string) => Promise.all(paths.map((path) => cluster.waitForResponse(path, body)));
  await waitFor("image");

  const load = await underLoad(summary.router, paths, async () => {
    await clad("env update --name moved --runtime node");
    await waitFor("node");
    expect((await specOf("moved")).builder?.image).toBeUndefined();
    const { stderr } = await cluster.tryClad(`env update -n ${namespace} --name moved --image ${NODE_IMAGE}`);
    expect(stderr).toContain("also give --builder");
    await waitFor("image");
  });
  expect(load.failures).toEqual([]);
});

test("with allowedFunctionsPerContainer: infinite, Fetch handlers share a pod", async () => {
  await cluster.environment(namespace, "shared", {
    runtime: { name: "node" },
    allowedFunctionsPerContainer: "infinite",
  });
  const responses = [];
  for (const name of ["first", "second"]) {
    const code = `module.exports = { fetch: (request) => Response.json(["${name}", new URL(request.url).pathname, process.env.HOSTNAME]) };`;
    const path = await cluster.deploy(namespace, name, code, { env: "shared" });
    await cluster.waitForResponse(path, 200);
    responses.push(JSON.parse((await cluster.call(path)).text) as unknown[]);
  }
  const pod = (await cluster.pods(namespace, `environmentName=shared,${Label.shared}`))[0]!.metadata.name;
  expect(responses).toEqual([
    ["first", "/", pod],
    ["second", "/", pod],
  ]);
});

test.skipIf(withoutPython)(
  "a new Python image restarts no serving pod, until the pods are cycled",
  async () => {
    await cluster.environment(namespace, "python", { runtime: { name: "python" } });
    const code = "def main():\n    return 'ok'\n";
    const specs = { "py-pooled": { idletimeout: 3600 }, "py-deployed": runBy("newdeploy") };
    for (const [name, spec] of Object.entries(specs))
      await cluster.waitForResponse(
        await cluster.deploy(namespace, name, code, { env: "python", spec }),
        "ok",
      );
    const images = async () =>
      (await Promise.all(Object.keys(specs).map((name) => cluster.recordedPods(namespace, name))))
        .flat()
        .map(({ spec }) => spec!.containers[0]!.image);

    onTestFinished(() => cluster.restart(["executor"], { CLADDING_PYTHON_IMAGE: "cladding-python" }));
    await cluster.restart(["executor"], { CLADDING_PYTHON_IMAGE: "cladding-python:next" });
    await eventually(async () => {
      const [warm] = await cluster.warmPods(namespace, "python", 1);
      expect(warm!.spec!.containers[0]!.image).toBe("cladding-python:next");
    });
    expect(await images()).toEqual(["cladding-python", "cladding-python"]);
    expect(await clad("upgrade status")).toMatch(/built-in +2\n/);

    expect(await clad("upgrade cycle --pause 100ms")).toContain("Replaced all 2.");
    await eventually(async () =>
      expect(await images()).toEqual(["cladding-python:next", "cladding-python:next"]),
    );
  },
);
