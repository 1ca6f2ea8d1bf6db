/** Tests `--src` on the built-in runtimes on a cluster: when the builder runs, and when dependencies are reused. */

import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { Environments, Functions, Packages } from "../../src/api/kinds.ts";
import { Deployments } from "../../src/kube/kinds.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, withoutPython } from "../support/fixtures.ts";
import { writeWheel } from "../support/wheel.ts";

const { kube } = cluster;
const [namespace, other] = ["projects", "other-projects"];
const REUSED = "The dependencies are unchanged";

const builders = async () =>
  (await kube.list(Deployments, { namespace })).items
    .filter(({ metadata }) => metadata.name.startsWith("builder-"))
    .map(({ metadata }) => metadata);
const packageIn = async (namespace: string) =>
  (await kube.list(Packages, { namespace })).items.find(({ spec }) => spec.source)!;
const logIn = async (namespace: string) => (await packageIn(namespace)).status!.buildlog;

/** Returns a project that has its entry point only after its build script has run. */
function shop(answer: string): string {
  const manifest = {
    type: "module",
    exports: "./dist/index.js",
    scripts: { build: "cp -r src dist" },
    dependencies: { word: "file:word" },
  };
  files.file("shop/package.json", JSON.stringify(manifest));
  files.file("shop/word/package.json", JSON.stringify({ name: "word", version: "1.0.0" }));
  files.file("shop/word/index.js", `module.exports = "${answer}";`);
  files.file(
    "shop/src/index.js",
    `import word from "word"; export default { fetch: () => new Response(word) }`,
  );
  return join(files.dir, "shop/*");
}

beforeAll(async () => {
  for (const each of [namespace, other]) {
    await cluster.tenant(each);
    await cluster.environment(each, "node", { runtime: { name: "node" } });
  }
});

test("the builder starts with the first source, and reuses dependencies until a rebuild is forced", async () => {
  await cluster.waitForResponse(
    await cluster.deploy(namespace, "given", functionReturning("given")),
    "given",
  );
  expect(await builders()).toEqual([]);

  await cluster.clad(
    `fn create -n ${namespace} --name shop --env node --url /projects/shop --src`,
    shop("one"),
  );
  await cluster.waitForResponse("/projects/shop", "one");
  await cluster.clad(`fn update -n ${namespace} --name shop --src`, shop("two"));
  await cluster.waitForResponse("/projects/shop", "two");
  expect(await logIn(namespace)).toContain(REUSED);

  await cluster.clad(`fn create -n ${other} --name shop --env node --src`, shop("two"));
  expect(await logIn(other)).toContain("$ npm install");

  const { name } = (await packageIn(namespace)).metadata;
  await cluster.clad(`pkg rebuild -n ${namespace} --name ${name} --force`);
  expect(await logIn(namespace)).toContain("$ npm install");
});

test("a new build manager keeps the builder, which is deleted with the last source", async () => {
  const [before] = await builders();
  await cluster.restart(["buildermgr"]);
  await cluster.clad(`fn update -n ${namespace} --name shop --src`, shop("three"));
  expect([await logIn(namespace), (await builders())[0]!.uid]).toEqual([
    expect.stringContaining(REUSED),
    before!.uid,
  ]);

  const { name } = (await packageIn(namespace)).metadata;
  await kube.delete(Functions, { namespace, name: "shop" });
  await kube.delete(Packages, { namespace, name });
  await eventually(async () => expect(await builders()).toEqual([]));
});

test.skipIf(withoutPython)(
  "an async function is refused on Fission's image, and is built from pyproject.toml after the switch",
  async () => {
    await cluster.environment(namespace, "python", {
      runtime: { image: "ghcr.io/fission/python-env" },
      builder: { image: "ghcr.io/fission/python-builder" },
    });
    const code = files.file("async.py", "async def main():\n    return 'x'\n");
    const fix = `is an async function, which Fission's python-env cannot run. Use the built-in runtime: clad env update -n ${namespace} --name python --runtime python`;
    for (const type of ["poolmgr", "newdeploy"]) {
      const create = `fn create -n ${namespace} --name ${type} --env python --executortype ${type} --code`;
      expect((await cluster.tryClad(create, code)).stderr).toContain(fix);
      await cluster.clad(`fn delete -n ${namespace} --name ${type}`);
    }

    await writeWheel(files, "wheels", "hiss");
    const variables = `--builder-env PIP_NO_INDEX=1 --builder-env PIP_FIND_LINKS=${files.dir}/wheels`;
    await cluster.clad(`env update -n ${namespace} --name python --runtime python ${variables}`);
    files.file("snake/pyproject.toml", '[project]\nname = "snake"\ndependencies = ["word"]\n');
    files.file("snake/src/snake/main.py", "import word\n\nasync def main():\n    return word.WORD\n");
    await cluster.clad(
      `fn create -n ${namespace} --name snake --env python --entrypoint snake.main.main --url /projects/snake --src`,
      join(files.dir, "snake/*"),
    );
    await cluster.waitForResponse("/projects/snake", "hiss");
    await kube.delete(Environments, { namespace, name: "python" });
  },
);
