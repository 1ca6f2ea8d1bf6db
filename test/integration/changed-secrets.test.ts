/** Tests that a changed or withdrawn Secret or ConfigMap reaches a function, whichever way it is referenced. */

import type { Container } from "kubernetes-types/core/v1.js";
import { beforeAll, expect, test } from "vitest";
import { Functions, type Fn } from "../../src/api/kinds.ts";
import { CHANGED_SECRET_SINCE } from "../../src/executor/pod/secret-versions.ts";
import { REFERENCE_VERSIONS } from "../../src/executor/pod/changed-references.ts";
import { ConfigMaps, Deployments, Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { runBy, wordServer } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";

const { kube } = cluster;
const namespace = "changing";
const ref = (name: string) => ({ namespace, name });
const secret = (name: string, WORD = "old", where = namespace) =>
  kube.create(Secrets, { metadata: { namespace: where, name }, stringData: { WORD } });
const word = (name: string) => [{ name: "WORD", valueFrom: { secretKeyRef: { name, key: "WORD" } } }];
const ECHO = `const body = process.env.WORD; if (!body) throw new Error("no word");
module.exports = async () => ({ status: 200, body });`;

async function deployIn(name: string, container: Partial<Container>, spec: Partial<Fn["spec"]> = {}) {
  await cluster.environment(namespace, name, {
    runtime: { name: "node", container: { name, ...container } },
  });
  return cluster.deploy(namespace, name, ECHO, { env: name, spec });
}

async function deployWithVolume(name: string) {
  const container = { name, volumeMounts: [{ name: "own", mountPath: "/mounted-secret" }] };
  const podspec = { containers: [container], volumes: [{ name: "own", secret: { secretName: name } }] };
  await cluster.environment(namespace, name, { runtime: { name: "node", podspec } });
  const value =
    'require("fs").readFileSync(require("path").join(process.env.SECRETS_DIR, "../mounted-secret/WORD"), "utf8")';
  return cluster.deploy(namespace, name, ECHO.replace("process.env.WORD", value), { env: name });
}

async function deployContainer(
  name: string,
  container: Partial<Container>,
  spec: Partial<Fn["spec"]> = {},
  where = namespace,
) {
  const [metadata, podspec] = [{ namespace: where, name }, wordServer("node", container)];
  await kube.create(Functions, {
    metadata,
    spec: { environment: {}, package: {}, podspec, functionTimeout: 2, ...runBy("container"), ...spec },
  });
  await cluster.route(metadata, { relativeurl: `/${where}/${name}` });
  return `/${where}/${name}`;
}

const answers = (path: string, expected: string) =>
  eventually(async () => expect((await cluster.call(path)).text.split(" ")[0]).toBe(expected));

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 2, runtime: { name: "node" } });
});

test.each<[string, string, (name: string) => Promise<string>]>([
  [
    "a pooled function's variable",
    "own-pool",
    (name) => cluster.deploy(namespace, name, ECHO, { spec: { env: word(name) } }),
  ],
  [
    "a newdeploy function's envFrom",
    "own-deployment",
    (name) =>
      cluster.deploy(namespace, name, ECHO, {
        spec: { envFrom: [{ secretRef: { name } }], ...runBy("newdeploy") },
      }),
  ],
  ["a pool's secretKeyRef", "env-pool", (name) => deployIn(name, { env: word(name) })],
  [
    "an Environment's optional envFrom, with newdeploy",
    "env-deployment",
    (name) => deployIn(name, { envFrom: [{ configMapRef: { name, optional: true } }] }, runBy("newdeploy")),
  ],
  ["an Environment's volume", "env-volume", deployWithVolume],
  ["a container's podspec", "podspec", (name) => deployContainer(name, { env: word(name) })],
])("a change reaches %s with no failed request", async (_, name, deploy) => {
  await Promise.all([secret(name), kube.create(ConfigMaps, { metadata: ref(name), data: { WORD: "old" } })]);
  const path = await deploy(name);
  await answers(path, "old");
  const before = (await cluster.recordedPods(namespace, name)).map(({ metadata }) => metadata.uid);
  const load = await underLoad(summary.router, path, async () => {
    await kube.patch(Secrets, ref(name), { stringData: { WORD: "new" } });
    await kube.patch(ConfigMaps, ref(name), { data: { WORD: "new" } });
    await eventually(async () =>
      expect(
        (await cluster.servingPods(namespace, name)).filter(({ metadata }) => before.includes(metadata.uid)),
      ).toEqual([]),
    );
  });
  expect(load.failures).toEqual([]);
  expect(load.bodies.map((body) => body.split(" ")[0])).toEqual(["old", "new"]);
});

test.each([
  ["an upgrade", null],
  ["a restore", JSON.stringify({ uid: "earlier", "Secret/env-pool": "1", "Secret/podspec": "1" })],
])("the record that %s leaves is replaced, and no pod template is", async (_, record) => {
  for (const name of ["poolmgr-env-pool", "container-podspec"]) {
    const before = await kube.patch(Deployments, ref(name), {
      metadata: { annotations: { [REFERENCE_VERSIONS]: record } },
    });
    const after = await eventually(async () => {
      const deployment = (await kube.get(Deployments, ref(name)))!;
      expect(deployment.metadata.annotations![REFERENCE_VERSIONS]).toContain(deployment.metadata.uid);
      return deployment;
    });
    const changedAt = (deployment: typeof after) =>
      deployment.metadata.annotations!["cladding.dev/references-changed-at"];
    expect([after.spec!.template, changedAt(after)]).toEqual([before.spec!.template, changedAt(before)]);
  }
});

test.each(["poolmgr", "newdeploy"] as const)(
  "with %s, a pod keeps an emptied Secret for ten minutes at most",
  async (executor) => {
    const name = `emptied-${executor}`;
    await secret(name);
    const path = await cluster.deploy(namespace, name, ECHO, {
      spec: { env: word(name), retainPods: 1, ...runBy(executor) },
    });
    await answers(path, "old");
    const [pod] = await cluster.recordedPods(namespace, name);
    const annotations = async () =>
      Object.keys((await cluster.recordedPods(namespace, name))[0]!.metadata.annotations!);
    await eventually(async () => expect(await annotations()).toContain("cladding.dev/secret-versions"));

    await kube.patch(Secrets, ref(name), { stringData: { WORD: "" } });
    await eventually(async () => expect(await annotations()).toContain(CHANGED_SECRET_SINCE));
    expect((await cluster.call(path)).text).toBe("old");
    const since = new Date(Date.now() - 598_000).toISOString();
    await cluster.annotatePod(pod!, { [CHANGED_SECRET_SINCE]: since });
    await eventually(async () => expect(await cluster.servingPods(namespace, name)).toEqual([]));

    await kube.patch(Secrets, ref(name), { stringData: { WORD: "new" } });
    await answers(path, "new");
  },
);

test("a deleted Secret stops the pod that holds it as a variable", async () => {
  await secret("deleted");
  const path = await cluster.deploy(namespace, "deleted", ECHO, {
    spec: { env: word("deleted"), functionTimeout: 2, retainPods: 1 },
  });
  await answers(path, "old");
  await kube.delete(Secrets, ref("deleted"));
  await eventually(async () => expect(await cluster.servingPods(namespace, "deleted")).toEqual([]));
  await cluster.waitForReason(Functions, ref("deleted"), "SecretNotFound");
});

test("in another namespace, a built-in runtime gets the tenant's Secret, and a container is told where to put it", async () => {
  const [home, away] = ["placed-variables", "placed-variables-pods"];
  await kube.create(Namespaces, { metadata: { name: away, labels: { "cladding.dev/tenant": home } } });
  await cluster.tenant(home, { [`runs-in.cladding.dev/${away}`]: "true" }, { functionNamespace: away });
  await cluster.environment(home, "node", { runtime: { name: "node" } });
  await secret("db", "tenant", home);
  for (const executor of ["poolmgr", "newdeploy"] as const)
    await answers(
      await cluster.deploy(home, executor, ECHO, { spec: { env: word("db"), ...runBy(executor) } }),
      "tenant",
    );

  const path = await deployContainer("web", {}, { env: word("db") }, home);
  expect(
    await cluster.waitForReason(Functions, { namespace: home, name: "web" }, "SecretNotFound"),
  ).toContain(`Create it in ${away}`);
  await secret("db", "copy", away);
  await answers(path, "copy");
  await kube.patch(Secrets, { namespace: away, name: "db" }, { stringData: { WORD: "changed" } });
  await answers(path, "changed");
});
