import { randomBytes } from "node:crypto";
import { cpSync, readFileSync, renameSync, rmSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { Functions } from "../../src/api/kinds.ts";
import { toYaml } from "../../src/base/yaml.ts";
import { OwnerAnnotation } from "../../src/cli/spec/ownership.ts";
import { functionReturning, type TestCluster } from "../support/cluster.ts";
import { attempt, CLAD, ROOT, succeed, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { asMember } from "../support/member.ts";
import { startBackgroundCli } from "../support/background-cli.ts";

const [namespace, neighbour] = ["specs", "specs-next-door"];
const KINDS =
  "environments,packages,functions,httptriggers,timetriggers,kuberneteswatchtriggers,messagequeuetriggers";
let member: TestCluster;

/** Creates an application's folder, with helpers that run `clad` there as a user with rights in one namespace. */
function application(name: string) {
  const cwd = join(files.dir, name);
  const command = (line: string) => [...CLAD, ...words(line)];
  files.file(`${name}/.keep`, "");
  return {
    cwd,
    file: (path: string, content: string | Buffer, mode?: number) =>
      files.file(`${name}/${path}`, content, mode),
    /** Runs `clad` without a cluster. */
    draft: (line: string) => succeed(command(line), { cwd, env: { KUBECONFIG: join(cwd, "absent") } }),
    clad: (line: string) => succeed(command(`-n ${namespace} ${line}`), { cwd, env: member.env }),
    tryClad: (line: string) => attempt(command(`-n ${namespace} ${line}`), { cwd, env: member.env }),
  };
}

const manifests = (...objects: [kind: string, name: string, spec: object][]) =>
  objects
    .map(([kind, name, spec]) => toYaml({ apiVersion: "fission.io/v1", kind, metadata: { name }, spec }))
    .join("---\n");

const names = async (where = namespace) =>
  (await cluster.kubectl(`get ${KINDS} -n ${where} -o name`))
    .replace(/\.fission\.io/g, "")
    .split("\n")
    .filter(Boolean);

/** Returns a value that changes with every write, except a write to a status. */
const written = () =>
  cluster.kubectl(
    `get ${KINDS} -n ${namespace} -o`,
    "jsonpath={range .items[*]}{.metadata.uid} {.metadata.generation} {.metadata.labels} {.metadata.annotations}{end}",
  );

beforeAll(async () => {
  await Promise.all([cluster.tenant(namespace), cluster.tenant(neighbour)]);
  member = await asMember(cluster, files, namespace, "admin");
});

const shop = application("shop");

test("specs that --spec wrote are applied by a member, and a second apply writes nothing", async () => {
  shop.file("cart.js", functionReturning("cart"));
  shop.file("large/index.js", functionReturning("large"));
  shop.file("large/ballast", randomBytes(400_000));
  shop.file(
    "built/index.js",
    'module.exports = async () => ({ status: 200, body: require("./made.json") });',
  );
  shop.file(
    "built/build.sh",
    '#!/bin/sh\necho making it\ncp -r "$SRC_PKG" "$DEPLOY_PKG"\necho \'"built"\' > "$DEPLOY_PKG/made.json"\n',
    0o755,
  );
  await shop.draft("spec init");
  await shop.draft(
    "env create --spec --name node --image fission/node-env:latest --builder fission/node-builder --poolsize 1",
  );
  await shop.draft("fn create --spec --name cart --env node --code cart.js --url /specs/cart");
  await shop.draft("fn create --spec --name large --env node --deploy large/* --url /specs/large");
  await shop.draft("pkg create --spec --name built --env node --src built/* --buildcmd ./build.sh");
  await shop.draft("fn create --spec --name built --pkg built");
  await shop.draft("route create --spec --name built --function built --url /specs/built");
  const functionref = { type: "name", name: "cart" };
  shop.file(
    "specs/events.yaml",
    manifests(
      ["TimeTrigger", "nightly", { cron: "@daily", functionref }],
      ["KubernetesWatchTrigger", "pods", { type: "pod", functionref }],
      ["MessageQueueTrigger", "orders", { messageQueueType: "kafka", topic: "orders", functionref }],
    ),
  );

  expect(await shop.clad("spec validate")).toContain("3 Functions");
  expect(await shop.clad("spec apply --dry-run")).toContain("Function specs/cart would be created");
  expect(await names()).toEqual([]);

  const first = await shop.tryClad("spec apply --wait");
  expect(first).toMatchObject({
    status: 0,
    stdout: expect.stringContaining("built | making it"),
    stderr: expect.stringContaining("(100%)"),
  });
  for (const name of ["cart", "large", "built"])
    expect((await cluster.call(`/specs/${name}`)).text).toBe(name);
  expect(JSON.parse(await shop.clad("spec list -o json"))).toHaveLength(13);

  const before = await written();
  const checkout = application("another-checkout");
  cpSync(shop.cwd, checkout.cwd, { recursive: true });
  utimesSync(join(checkout.cwd, "large/index.js"), 1e9, 1e9);
  expect(await shop.clad("spec apply --wait")).toBe("Everything up to date.\nEverything is ready.\n");
  expect(await checkout.clad("spec apply --delete")).toBe("Everything up to date.\n");
  expect(await written()).toBe(before);
  expect(JSON.parse(await shop.clad("archive list -o json"))).toHaveLength(2);
});

test("an error that only the cluster can detect is reported with its line, and nothing is applied", async () => {
  const before = await written();
  shop.file("cart.js", functionReturning("must not be seen"));
  const file = shop.file(
    "specs/late.yaml",
    manifests(
      [
        "HTTPTrigger",
        "late",
        { functionref: { type: "name", name: "cart" }, methods: ["GET"], relativeurl: "/readyz" },
      ],
      ["MessageQueueTrigger", "late", { messageQueueType: "pigeon", topic: "orders" }],
    ),
  );
  const { status, stderr } = await shop.tryClad("spec apply");
  expect(status).toBe(1);
  expect(stderr).toMatch(/^specs\/late.yaml:11: spec.relativeurl: .*belongs to the router/m);
  expect(stderr).toMatch(/^specs\/late.yaml:1\d: spec\S*: messageQueueType must be/m);
  expect(await written()).toBe(before);
  rmSync(file);
  shop.file("cart.js", functionReturning("cart"));
});

test("fn update --spec changes one field, and keeps the file's comments and spelling", async () => {
  const path = join(shop.cwd, "specs/function-cart.yaml");
  const untidy =
    `# Ours.\n${readFileSync(path, "utf8").replace("concurrency: 500", "Concurrency: 500 # plenty")}`.replaceAll(
      "\n",
      "\r\n",
    );
  shop.file("specs/function-cart.yaml", untidy);
  await shop.draft("fn update --spec --name cart --concurrency 7");
  expect(readFileSync(path, "utf8")).toBe(untidy.replace("500", "7"));
  expect(await shop.clad("spec apply")).toBe("Function specs/cart updated\n");
});

test("--watch applies each edit, and keeps running after an error", async () => {
  const watcher = startBackgroundCli(`spec apply -n ${namespace} --watch --wait`, {
    cwd: shop.cwd,
    env: member.env,
  });
  await watcher.prints("Watching for changes");
  const broken = shop.file("specs/broken.yaml", "kind: [");
  await watcher.prints("broken.yaml:1: This is not valid YAML");
  shop.file("cart.js", functionReturning("edited"));
  // If this edit were noticed only after the next one, it would cut the wait of that apply short.
  await eventually(() => expect(watcher.output().match(/not valid YAML/g)?.length).toBeGreaterThan(1));
  rmSync(broken);
  await watcher.prints("updated\nEverything is ready.");
  expect((await cluster.call("/specs/cart")).text).toBe("edited");
  shop.file("cart.js", functionReturning("again"));
  await cluster.waitForResponse("/specs/cart", "again");
  expect(await watcher.stop()).toBe(0);
});

test("--wait streams a build's log and fails with it, while the last successful build keeps serving", async () => {
  shop.file("built/build.sh", "#!/bin/sh\necho half way\nsleep 600\n", 0o755);
  const applying = startBackgroundCli(`spec apply -n ${namespace} --wait`, {
    cwd: shop.cwd,
    env: member.env,
  });
  await applying.prints("built | half way");
  const info = startBackgroundCli(`pkg info -n ${namespace} --name built --follow`, { env: member.env });
  await info.prints("half way");

  shop.file("built/build.sh", "#!/bin/sh\necho gave up at $(date +%s.%N)\nexit 3\n", 0o755);
  await shop.clad("spec apply");
  await Promise.all([applying.prints("built | gave up"), info.prints("gave up")]);
  expect([await applying.ended, await info.ended]).toEqual([1, 1]);
  expect((await cluster.call("/specs/built")).text).toBe("built");
  expect(await shop.clad("spec apply")).toBe("Everything up to date.\n");
  const { status, stderr } = await shop.tryClad("pkg rebuild --name built");
  expect(status).toBe(1);
  expect(info.output()).not.toContain(/^gave up at .+/m.exec(stderr)![0]);
});

test("--delete keeps an Environment that the specs still use", async () => {
  const path = join(shop.cwd, "specs/env-node.yaml");
  renameSync(path, `${path}.away`);
  const { stdout, stderr } = await shop.tryClad("spec apply --delete");
  renameSync(`${path}.away`, path);
  expect(stdout).toBe("Everything up to date.\n");
  expect(stderr).toContain("Environment specs/node is kept, because the specs still refer to it.");
});

test("objects that Fission applied get only an origin annotation, which protects them from copies of the specs", async () => {
  const before = await written();
  await cluster.kubectl(
    `annotate functions,packages,httptriggers --all -n ${namespace} ${OwnerAnnotation.origin}-`,
  );
  expect(await written()).not.toBe(before);
  expect(await shop.clad("spec apply")).toBe("Everything up to date.\n");
  expect(await written()).toBe(before);
});

test("--delete and destroy keep the objects of other owners, of copies of the DeploymentConfig, and in other namespaces", async () => {
  const config = readFileSync(join(shop.cwd, "specs/fission-deployment-config.yaml"), "utf8");
  const others = { renamed: config.replace("name: shop", "name: blog"), copied: config };
  for (const [name, text] of Object.entries(others)) {
    const other = application(name);
    other.file("specs/config.yaml", text);
    other.file("code.js", functionReturning(name));
    await other.draft(`fn create --spec --name ${name} --env node --code code.js`);
    expect(await other.clad("spec apply --delete")).not.toContain("deleted");
  }
  await cluster.clad(`spec apply -n ${neighbour} --specdir ${files.dir}/copied/specs`);
  await cluster.deploy(namespace, "by-hand", functionReturning("mine"));

  const claim = shop.file(
    "specs/claim.yaml",
    manifests(["Package", "by-hand", { environment: { name: "node" }, deployment: { literal: "eA==" } }]),
  );
  expect((await shop.tryClad("spec apply")).stderr).toContain(
    "claim.yaml:4: metadata.name: Package specs/by-hand exists, and belongs to no specs",
  );
  expect((await shop.tryClad("spec destroy --dry-run")).stderr).toContain("Package specs/by-hand is kept");
  rmSync(claim);

  rmSync(join(shop.cwd, "specs/events.yaml"));
  expect((await shop.clad("spec apply --delete --allowconflicts")).trim().split("\n")).toEqual([
    "MessageQueueTrigger specs/orders deleted",
    "TimeTrigger specs/nightly deleted",
    "KubernetesWatchTrigger specs/pods deleted",
  ]);

  await cluster.clad(`spec destroy --force -n ${namespace} --specdir ${shop.cwd}/specs`);
  const left = async (where: string) =>
    (await cluster.kube.list(Functions, { namespace: where })).items.map(({ metadata }) => metadata.name);
  await eventually(async () => expect(await left(namespace)).toEqual(["by-hand", "copied", "renamed"]));
  expect(await left(neighbour)).toEqual(["copied"]);
  const copies = ["package/copied-v1-pkg", "package/renamed-v1-pkg"];
  await eventually(async () =>
    expect((await names()).filter((name) => /-v\d+-pkg$/.test(name))).toEqual(copies),
  );
  expect(await names()).toHaveLength(7 + copies.length);
});

test("the example application works, and leaves out what it excludes", async () => {
  const greeter = application("greeter");
  cpSync(join(ROOT, "examples/greeter"), greeter.cwd, { recursive: true });
  await greeter.clad("spec apply --wait");
  expect((await cluster.call("/greeter?name=Ada")).text).toBe("Hello, Ada!");
  greeter.file("code/greet.test.mjs", "");
  expect(await greeter.clad("spec apply")).toBe("Everything up to date.\n");
});
