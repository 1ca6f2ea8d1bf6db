/** Tests builds, Cladding's runtime images and OCI packages on a real cluster. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Packages } from "../../src/api/kinds.ts";
import { zipFiles } from "../../src/base/zip.ts";
import { eventually } from "../support/eventually.ts";
import { loginRequiredConfig, LOGIN, pusher, REGISTRY_PROGRAM, startRegistry } from "../support/registry.ts";
import { requireWord } from "../support/wheel.ts";
import { cluster, files, ownNode, RESTRICTED } from "./fixtures.ts";
import { NODE_1 } from "./node/config.ts";

const { kube } = cluster;
const namespace = "makers";

const environment = (name: string, builder = name) =>
  cluster.environment(namespace, builder, {
    runtime: { image: `localhost/${name}-env:e2e` },
    builder: { image: `localhost/${builder}-builder:e2e` },
  });
const call = (name: string, flags = "") => cluster.clad(`fn test -n ${namespace} --name ${name} ${flags}`);

async function sourceOf(name: string, content: Record<string, string>): Promise<string> {
  for (const [path, text] of Object.entries(content)) files.file(join(name, path), text);
  await zipFiles([`${files.dir}/${name}/.`], join(files.dir, `${name}.zip`));
  return join(files.dir, `${name}.zip`);
}

describe.runIf(ownNode)("Cladding's images, for a new tenant with restricted pods", () => {
  beforeAll(async () => {
    await cluster.tenant(namespace, RESTRICTED);
    for (const name of ["node", "python", "binary"]) await environment(name);
  });
  afterAll(() => cluster.clad(`tenant disable -n ${namespace} --force`));

  test.concurrent.for([
    [
      "node",
      "index",
      {
        "package.json": JSON.stringify({
          dependencies: { word: "file:word" },
          scripts: { install: "echo built > word/text" },
        }),
        "word/package.json": JSON.stringify({ name: "word", version: "1.0.0" }),
        "word/index.js": "module.exports = require('fs').readFileSync(__dirname + '/text', 'utf8')",
        "index.js": "module.exports = async () => ({ status: 200, body: require('word') })",
      },
    ],
    [
      "python",
      "main.main",
      {
        "main.py": "import requests, word\ndef main():\n    return word.WORD\n",
      },
    ],
    ["binary", "run", { "build.sh": "#!/bin/sh\ncp /bin/cat run\n" }],
  ] as const)("a %s source is built and runs", async ([name, entryPoint, content], { expect }) => {
    if (name === "python") await requireWord(files, name, "built");
    const source = await sourceOf(name, content);
    await cluster.clad(
      `fn create -n ${namespace} --name ${name} --env ${name} --entrypoint ${entryPoint} --src`,
      source,
    );
    expect((await call(name, name === "binary" ? "--method POST -b built" : "")).trim()).toBe("built");
  });

  test.for(["node", "python", "binary"])(
    "the %s images reap orphans, have CA certificates, and can write",
    async (name) => {
      // An orphaned process stays in /proc until PID 1 reaps it.
      const script = `orphan=$(sleep 0.2 > /dev/null & echo $!)
      for _ in $(seq 100); do [ -e /proc/$orphan ] && sleep 0.2; done
      [ -e /proc/$orphan ] || echo reaped
      [ $(grep -c BEGIN /etc/ssl/certs/ca-certificates.crt) -gt 100 ] && echo trusting
      touch here ~/home && echo writing`;
      const pods = await cluster.pods(namespace, `environmentName=${name}`);
      const running = pods.find(
        ({ metadata, status }) => status?.phase === "Running" && !metadata.deletionTimestamp,
      )!;
      for (const [pod, container] of [
        [running.metadata.name, name],
        [await builderOf(name), "builder"],
      ])
        expect(await cluster.kubectl(`exec -n ${namespace} ${pod} -c ${container} -- sh -c`, script)).toBe(
          "reaped\ntrusting\nwriting\n",
        );
    },
  );

  test.runIf(REGISTRY_PROGRAM)("a Package is pulled from a registry (needs REGISTRY_PROGRAM)", async () => {
    const registry = await startRegistry(files, loginRequiredConfig(files), NODE_1.ip);
    onTestFinished(registry.stop);
    const { digest } = await pusher(registry.host, "shop").image("v1", {
      "app/run.sh": "echo $REQUEST_METHOD",
    });
    const login = `--docker-username ${LOGIN.username} --docker-password ${LOGIN.password}`;
    await cluster.kubectl(
      `create secret docker-registry login -n ${namespace} --docker-server ${registry.host} ${login}`,
    );
    const oci = {
      image: `${registry.host}/shop`,
      digest,
      subPath: "app",
      imagePullSecrets: [{ name: "login" }],
    };
    await kube.create(Packages, {
      metadata: { namespace, name: "shipped" },
      spec: { environment: { name: "binary" }, deployment: { oci } },
    });
    await cluster.clad(
      `fn create -n ${namespace} --name shipped --env binary --pkg shipped --entrypoint run.sh`,
    );
    expect((await call("shipped")).trim()).toBe("GET");
  });

  /**
   * Waits for a build's first output, deletes its Package, and waits until the builder has removed its files.
   */
  async function cancelBuild(env: string) {
    const ref = { namespace, name: `endless-${env}` };
    const zip = await sourceOf(ref.name, { "build.sh": 'echo begun; mkdir "$DEPLOY_PKG"; sleep 600' });
    await kube.create(Packages, {
      metadata: ref,
      spec: {
        environment: { name: env },
        source: { literal: readFileSync(zip, "base64") },
        buildcmd: "sh build.sh",
      },
    });
    await eventually(async () => expect((await kube.get(Packages, ref))!.status?.buildlog).toBe("begun\n"));
    const before = await builderOf(env);
    await kube.delete(Packages, ref);
    await eventually(async () =>
      expect(
        await cluster.kubectl(`exec -n ${namespace} ${await builderOf(env)} -c builder -- ls /packages`),
      ).toBe(""),
    );
    return { isReplaced: before !== (await builderOf(env)) };
  }
  const builderOf = async (env: string) =>
    (await cluster.pods(namespace, `envName=${env}`))[0]!.metadata.name;

  test("the builder streams its output, and cleans up after a cancelled build", async () => {
    expect(await cancelBuild("binary")).toEqual({ isReplaced: false });
  });

  test.runIf(process.env.E2E_STOCK_IMAGES)(
    "so does that of Fission's, which is replaced (needs E2E_STOCK_IMAGES)",
    async () => {
      await cluster.kubectl(`label namespace ${namespace} ${Object.keys(RESTRICTED).join()}-`);
      await environment("node", "stock-node");
      expect(await cancelBuild("stock-node")).toEqual({ isReplaced: true });
    },
  );
});
