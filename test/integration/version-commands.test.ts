/** Tests the commands for versions, rollbacks and aliases, as a member of a tenant. */

import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { DEV_ANNOTATION } from "../../src/api/code-origin.ts";
import { packageNameOf } from "../../src/api/defaults.ts";
import { FunctionAliases, Functions, HttpTriggers, Packages } from "../../src/api/kinds.ts";
import { Annotation } from "../../src/api/names.ts";
import { listVersions } from "../../src/api/versions/store.ts";
import { Secrets } from "../../src/kube/kinds.ts";
import { startBackgroundCli } from "../support/background-cli.ts";
import { succeed } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { asMember } from "../support/member.ts";

const { kube } = cluster;
const namespace = "version-commands";
const ref = (name: string) => ({ namespace, name });
let member: Awaited<ReturnType<typeof asMember>>;

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 3, runtime: { name: "node" } });
  member = await asMember(cluster, files, namespace, "admin");
});
afterAll(() => cluster.dropTenant(namespace));

const source = (answer: string) =>
  `module.exports = async () => (console.log("from ${answer}"), { status: 200, body: "${answer}" + (process.env.K ?? "") });`;
const code = (answer: string) => files.file(`${answer}.js`, source(answer));
const clad = (line: string, ...more: string[]) => member.clad(`-n ${namespace} ${line}`, ...more);
const tryClad = (line: string, ...more: string[]) => member.tryClad(`-n ${namespace} ${line}`, ...more);
const create = (name: string, answer: string, more = "") =>
  clad(`fn create --name ${name} --env node --url /${namespace}/${name} ${more} --code`, code(answer));
const update = (name: string, answer: string, more = "") =>
  clad(`fn update --name ${name} ${more} --code`, code(answer));
const answerOf = async (name: string) => (await cluster.call(`/${namespace}/${name}`)).text;
const versionsOf = async (name: string) => (await listVersions(kube, ref(name))).toReversed();
const namesOf = async (name: string) => (await versionsOf(name)).map(({ metadata }) => metadata.name);
const annotationsOf = async (name: string) =>
  (await kube.get(Functions, ref(name)))!.metadata.annotations ?? {};
const packageOf = async (name: string) => packageNameOf((await kube.get(Functions, ref(name)))!);

test("each deploy is one version, and each rollback goes one further back", async () => {
  expect(await create("cart", "one")).toContain("runs version cart-v1");
  expect(await update("cart", "two", "-e K=a")).toContain("runs version cart-v2");
  expect(await clad("fn update --name cart -e K=b")).toContain("runs version cart-v3");
  expect(await answerOf("cart")).toBe("twob");
  expect(await clad("fn pods --name cart")).toMatch(/serving +cart +True +cart-v3/);
  expect((await tryClad("fn log --name cart --version 3 -d")).stderr).toContain("==> cart-v3 <==");

  expect(await clad("fn rollback --name cart")).toContain("rolled back from cart-v3 to cart-v2");
  expect(await answerOf("cart")).toBe("twoa");
  await clad("fn rollback --name cart");
  expect(await answerOf("cart")).toBe("one");
  expect((await tryClad("fn rollback --name cart")).stderr).toContain("has no earlier version");
  expect(await clad("fn versions --name cart")).toMatch(
    /cart-v1 .* loaded +live\ncart-v2 .* rolled back +-\n/,
  );

  await clad("fn rollback --name cart --to 3");
  expect(await answerOf("cart")).toBe("twob");
  expect(await namesOf("cart")).toEqual(["cart-v1", "cart-v2", "cart-v3"]);
  expect(await annotationsOf("cart")).not.toHaveProperty([Annotation.updatingSince]);
  expect(await clad("fn get --name cart --version v1")).toContain(source("one"));

  expect(await clad("pkg list")).not.toContain("cart-v1-pkg");
  await clad("pkg delete --orphan");
  expect((await tryClad("pkg update --name cart-v1-pkg --code", code("two"))).stderr).toContain(
    "version cart-v1",
  );
  expect(await clad("fn test --name cart --version 1")).toBe("one");
  expect(await clad("fn gc-versions --name cart --keep 1")).toContain("deleted 2, retained 1");
  expect((await tryClad("fn delete --name cart")).stderr).toContain("deleted with it: cart-v3");
});

test("a rollback undoes a deploy that failed to load, and skips that version later", async () => {
  await create("fragile", "one");
  const broken = files.file("broken.js", 'throw new Error("cannot start");');
  expect((await tryClad("fn update --name fragile --code", broken)).status).toBe(1);
  await eventually(async () =>
    expect(await clad("fn versions --name fragile")).toMatch(
      /-v1 .* live \(until.*\n.*-v2 .* failed to load +-/,
    ),
  );
  await update("fragile", "three");
  expect(await clad("fn rollback --name fragile")).toContain("to fragile-v1");

  expect((await tryClad("fn update --name fragile --code", broken)).status).toBe(1);
  expect(await clad("fn rollback --name fragile")).toContain("to fragile-v1");
  expect(await answerOf("fragile")).toBe("one");
});

test("a rollback changes nothing if a Secret is gone, and leaves a shared Package alone", async () => {
  const secret = { metadata: ref("token"), stringData: { K: "secret" } };
  await kube.create(Secrets, secret);
  await create("first", "one", "--env-from-secret token");
  await update("first", "two", "--clear-variables");
  const shared = await packageOf("first");
  await clad(`fn create --name second --pkgname ${shared} --url /${namespace}/second`);
  await kube.delete(Secrets, ref("token"));

  expect((await tryClad("fn rollback --name first")).stderr).toMatch(/Nothing was changed.*Secret "token"/);
  expect(await answerOf("first")).toBe("two");
  await kube.create(Secrets, { ...secret, stringData: { K: "present" } });
  await clad("fn rollback --name first");
  expect([await answerOf("first"), await answerOf("second")]).toEqual(["onepresent", "two"]);
  expect(await packageOf("first")).not.toBe(shared);
});

test("a rollback builds nothing, and Ctrl-C during a build leaves the change whole", async () => {
  const project = (answer: string, build: string) => {
    files.file("built/package.json", JSON.stringify({ main: "index.js", scripts: { build } }));
    files.file("built/index.js", source(answer));
    return join(files.dir, "built/*");
  };
  const builds = files.file("builds.log", "");
  const count = `echo build >> ${builds}`;
  await clad(`fn create --name built --env node --url /${namespace}/built --src`, project("one", count));
  await clad("fn update --name built --src", project("two", count));

  expect((await tryClad("fn update --name built -e K=a --src", project("never", "exit 1"))).status).toBe(1);
  expect(await annotationsOf("built")).not.toHaveProperty([Annotation.updatingSince]);
  expect(await clad("fn rollback --name built")).toContain("rolled back to built-v2");
  expect(await answerOf("built")).toBe("two");
  await clad("fn rollback --name built");
  expect(await answerOf("built")).toBe("one");
  expect(readFileSync(builds, "utf8")).toBe("build\nbuild\n");

  const gate = join(files.dir, "gate");
  const pattern = project("three", `while [ ! -e ${gate} ]; do sleep 0.1; done`);
  const command = startBackgroundCli(`fn update -n ${namespace} --name built -e K=b --src ${pattern}`, {
    env: member.env,
  });
  await command.prints("updated");
  expect(await annotationsOf("built")).toHaveProperty([Annotation.updatingSince]);
  expect(await command.stop()).toBe(1);
  expect(await annotationsOf("built")).not.toHaveProperty([Annotation.updatingSince]);
  files.file("gate", "");
  await cluster.waitForResponse(`/${namespace}/built`, "threeb");
  await eventually(async () => expect(await namesOf("built")).toEqual(["built-v1", "built-v2", "built-v3"]));
});

test("a container function is rolled back", async () => {
  const server = (word: string) =>
    `--args=-e require("http").createServer((_,r)=>r.end("${word}")).listen(process.env.PORT,"127.0.0.1")`;
  await clad("fn run-container --name image --image node --command node --port 8080", server("one"));
  expect(await clad("fn update-container --name image", server("two"))).toContain("runs version image-v2");
  await clad("fn rollback --name image");
  expect(await clad("fn test --name image")).toBe("one");
});

test("a function without versions keeps its present code when it gets them", async () => {
  await create("plain", "one", "--versioning off");
  expect((await tryClad("fn rollback --name plain")).stderr).toContain("--versioning auto");
  await update("plain", "two", "--versioning auto");
  await clad("fn rollback --name plain");
  expect(await answerOf("plain")).toBe("one");

  await update("plain", "three", "--versioning manual");
  expect(await clad("fn rollback --name plain")).toContain("from plain-v3 to plain-v1");
  await clad("fn rollback --name plain --to plain-v3");
  expect(await answerOf("plain")).toBe("three");
  expect(await clad("fn publish --name plain --description Checked")).toContain("unchanged plain-v3");
  expect(await clad("fn describe --name plain --version 3")).toMatch(/Description: +Checked/);
});

test("an alias holds a route on its version until it is moved or rolled back", async () => {
  await clad("fn create --name shop --env node --code", code("one"));
  await clad("alias create --name stable --function shop");
  await clad(`route create --name shop --function shop --function-alias stable --url /${namespace}/shop`);
  await update("shop", "two");
  expect(await answerOf("shop")).toBe("one");
  expect(await clad("fn log --name shop --alias stable")).toContain("from one");

  await clad("alias update --name stable --weight 90 --secondary-version 2");
  expect(await clad("fn versions --name shop")).toMatch(/alias stable \(90%\)\n.*live, alias stable \(10%\)/);
  await clad("alias update --name stable --version 2");
  expect(await answerOf("shop")).toBe("two");
  expect(await clad("env impact --name node")).toMatch(/shop +stable +shop-v2 +1 +1 +False/);

  expect((await tryClad("fn rollback --name shop")).stderr).toContain("--alias stable");
  expect(await answerOf("shop")).toBe("two");
  await clad("fn rollback --name shop --alias stable");
  expect(await answerOf("shop")).toBe("one");
  expect((await tryClad("alias delete --name stable")).stderr).toContain("is used by shop");
  expect((await tryClad("alias update --name stable --version 9")).stderr).toContain('"shop-v9"');

  await kube.patch(FunctionAliases, ref("stable"), {
    spec: { version: null, packageDigest: `sha256:${"0".repeat(64)}` },
  });
  await eventually(async () => expect((await tryClad("doctor shop")).stdout).toMatch(/aliases +broken/));
});

test("specs make one version with its commit, hold aliases, and are named as what undoes a rollback", async () => {
  const cwd = join(files.dir, "my repository");
  const save = (answer: string) => files.file("my repository/app.js", source(answer));
  const git = (...args: string[]) =>
    succeed(["git", "-c", "user.name=a", "-c", "user.email=a@example.com", ...args], { cwd });
  const specs = ["--specdir", join(cwd, "specs")];
  await clad("spec init --name app", ...specs);
  await clad(
    `fn create --spec --name app --env node --url /${namespace}/app`,
    ...specs,
    "--code",
    save("one"),
  );
  await clad("alias create --spec --name app-stable --function app --version 1", ...specs);
  await git("init");
  await git("add", ".");
  await git("commit", "-m", "First");
  const commit = (await git("rev-parse", "HEAD")).trim();
  await clad("spec apply --wait", ...specs);

  save("two");
  await clad("fn update --spec --name app -e K=a", ...specs);
  expect(await clad("spec apply --wait", ...specs)).toContain("runs version app-v2");
  expect(await clad("spec apply", ...specs)).toContain("Everything up to date");
  await kube.patch(Packages, ref(await packageOf("app")), {
    spec: { deployment: { literal: btoa(source("three")) } },
  });
  await eventually(async () =>
    expect(
      (await versionsOf("app")).map(({ metadata }) => metadata.annotations?.[Annotation.commit]),
    ).toEqual([commit, `${commit}-dirty`, undefined]),
  );

  expect((await tryClad("fn rollback --name app --to 1")).stderr).toMatch(
    /"clad spec apply" of the application "app" will undo/,
  );
  expect((await tryClad("fn rollback --name app --alias app-stable --to 2")).stderr).toContain("--detach");
  expect(await clad("spec list", ...specs)).toMatch(/FunctionAlias .* app-stable +True/);
  await clad("fn rollback --name app --alias app-stable --to 2 --detach");
  expect(await clad("spec list", ...specs)).not.toContain("FunctionAlias");
});

test("an apply warns before it undoes a canary", async () => {
  const specs = ["--specdir", join(files.dir, "canary-specs")];
  await clad("spec init --name split", ...specs);
  for (const name of ["old", "new"])
    await clad(`fn create --spec --name ${name} --env node`, ...specs, "--code", code(name));
  await clad(
    `route create --spec --name split --url /${namespace}/split --function old --weight 100 --function new --weight 0`,
    ...specs,
  );
  await clad("spec apply", ...specs);
  await clad("canary create --name trial --httptrigger split --oldfunction old --newfunction new --nowait");
  await kube.patch(HttpTriggers, ref("split"), {
    spec: { functionref: { functionweights: { old: 0, new: 100 } } },
  });
  expect((await tryClad("spec apply", ...specs)).stderr).toMatch(/undoes CanaryConfig "trial".*new: 100/);
});

test("the saves of clad dev do not push releases out", async () => {
  await create("draft", "one", "--retain-versions 2");
  await update("draft", "two");
  const file = files.file("draft.js", source("save0"));
  const dev = startBackgroundCli(`dev -n ${namespace} --name draft --code draft.js`, {
    cwd: files.dir,
    env: member.env,
  });
  for (const answer of ["save0", "save1", "save2"]) {
    files.file("draft.js", source(answer));
    await cluster.waitForResponse(`/${namespace}/draft`, answer);
  }
  await eventually(async () => expect(await namesOf("draft")).toEqual(["draft-v1", "draft-v2", "draft-v5"]));
  await dev.stop();
  expect(await annotationsOf("draft")).not.toHaveProperty([DEV_ANNOTATION]);

  await clad("fn update --name draft --code", file);
  expect((await versionsOf("draft")).at(-1)!.metadata.annotations).not.toHaveProperty([DEV_ANNOTATION]);
});
