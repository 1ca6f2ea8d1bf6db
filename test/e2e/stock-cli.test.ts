/** Runs every command of Fission's CLI that uses a cluster against Cladding. */

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, describe, expect, test } from "vitest";
import { CanaryConfigs, Functions, HttpTriggers, Packages } from "../../src/api/kinds.ts";
import { sha256 } from "../../src/base/data.ts";
import { Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { secretValue } from "../../src/kube/objects.ts";
import { functionReturning, functionReading } from "../support/cluster.ts";
import { attempt, succeed, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { largeFunction } from "../support/member.ts";
import { cluster, files, installChart, ownNode, RECOMMENDED, RUNTIMES } from "./fixtures.ts";
import { originOf } from "./node/services.ts";

const program = process.env.FISSION_CLI ?? "";
const namespace = "stock-cli";
const { kube } = cluster;

const command = (line: string, more: string[]) => [program, ...words(line, more)];
const options = (env = {}) => ({
  cwd: files.dir,
  env: {
    ...cluster.env,
    FISSION_NAMESPACE: "cladding",
    FISSION_DEFAULT_NAMESPACE: namespace,
    NO_COLOR: "1",
    ...env,
  },
});
const fission = (line: string, ...more: string[]) => succeed(command(line, more), options());
const tryFission = (line: string, env = {}) => attempt(command(line, []), options(env));

const prints = (line: string, text: string | RegExp) =>
  eventually(async () => expect(await fission(line)).toMatch(text));
const waitFor = (group: string, name: string, condition = "Ready") =>
  fission(`${group} wait --name ${name} --for condition=${condition}`);
const digestOf = (name: string) => sha256(readFileSync(join(files.dir, name)));

async function deletes(group: string, name: string): Promise<void> {
  expect(await fission(`${group} list`)).toContain(name);
  await fission(`${group} delete --name ${name}`);
  await eventually(async () => expect(await fission(`${group} list`)).not.toContain(name));
}

describe.runIf(program && ownNode)("the stock CLI (needs FISSION_CLI)", () => {
  beforeAll(async () => {
    await installChart(`${RECOMMENDED} --create-namespace --set tenancy.requireNamespaceLabel=false`);
    await kube.create(Namespaces, { metadata: { name: namespace } });
  });

  test("tenant enable, status and list", async () => {
    await fission(`tenant enable -n ${namespace}`);
    await prints(`tenant status -n ${namespace}`, /^\s*Ready\s+True/m);
    await prints("tenant list", new RegExp(`${namespace}.*True`));
  });

  test("version and check, which fails only for the webhook and the CLI's own version", async () => {
    expect(await fission("version")).toMatch(/server:.*Version: v\d/s);
    expect(await fission("check --pre")).toContain("√ kubernetes");
    const report = await fission("check -n cladding");
    for (const name of ["executor", "router", "storagesvc"]) expect(report).toContain(`√ ${name}`);
    expect(report.match(/^×.*/gm)).toEqual([
      expect.stringContaining("webhook"),
      expect.stringContaining("client version"),
    ]);
  });

  test("env create, update, get, list and pods", async () => {
    await fission(`env create --name node --image ${RUNTIMES.node} --poolsize 2 --graceperiod 1`);
    await cluster.warmPods(namespace, "node", 2);
    await fission("env update --name node --poolsize 1 --builder localhost/node-builder:e2e");
    const [pod] = await cluster.warmPods(namespace, "node", 1);
    expect(await fission("env get --name node")).toContain(RUNTIMES.node);
    expect(await fission("env list")).toContain("localhost/node-builder:e2e");
    expect(await fission("env pods --name node")).toContain(pod!.metadata.name);
  });

  test("fn create, wait, update, and the commands that show a function", async () => {
    await cluster.kubectl(`create secret generic db -n ${namespace} --from-literal password=sesame`);
    const code = `console.log("loaded"); ${functionReading(`${namespace}/db/password`)}`;
    await fission(
      "fn create --name hello --env node --secret db --url /hello --code",
      files.file("hello.js", code),
    );
    await waitFor("fn", "hello");
    await cluster.waitForResponse("/hello", "sesame");

    const [pod] = await cluster.recordedPods(namespace, "hello");
    expect(await fission("fn get --name hello")).toContain(code);
    expect(await fission("fn getmeta --name hello")).toMatch(/hello.*node/s);
    expect(await fission("fn list")).toMatch(/hello\s+node\s+poolmgr/);
    for (const verb of ["pods", "describe"])
      expect(await fission(`fn ${verb} --name hello`)).toContain(pod!.metadata.name);
    await prints("fn log --name hello", "loaded");

    await fission(
      "fn update --name hello --expose-as-mcp --tool-description Greets --code",
      files.file("hello.js", functionReturning("second")),
    );
    await cluster.waitForResponse("/hello", "second");
    expect(await fission("fn tools")).toContain("Greets");
  });

  test("a 100 MB function is stored, runs as newdeploy, and downloads unchanged", async () => {
    largeFunction(files, "ballast", 100e6);
    files.file(
      "app.js",
      `exports.run = async () => ({ status: 200, body: "size " + require("fs").statSync(__dirname + "/ballast.js").size });`,
    );
    await fission("pkg create --name large --env node --deploy ballast.js --deploy app.js");
    await fission(
      "fn create --name large --pkg large --entrypoint app.run --executortype newdeploy --url /large",
    );
    await cluster.waitForResponse("/large", `size ${readFileSync(join(files.dir, "ballast.js")).length}`);

    const { deployment } = (await kube.get(Packages, { namespace, name: "large" }))!.spec;
    expect(decodeURIComponent(deployment!.url!)).toContain(`/_tenant_/${namespace}/`);
    await fission("pkg getdeploy --name large --output large.zip");
    expect(digestOf("large.zip")).toBe(deployment!.checksum!.sum);
    await deletes("fn", "large");
    await fission("pkg delete --orphan");
    expect(await kube.get(Packages, { namespace, name: "large" })).toBeUndefined();
  });

  test("pkg create, info, rebuild, update, wait, getsrc and delete, with a build", async () => {
    const source = (answer: string) =>
      files.file("source/app.js", functionReturning(answer).replace("module.exports", "exports.run"));
    files.file("source/package.json", "{}");
    files.file("source/fail.sh", "#!/bin/sh\necho attempt $$\nexit 1\n", 0o755);
    source("one");
    await fission("pkg create --name built --env node --src source/* --buildcmd ./fail.sh");
    await prints("pkg list --status failed", "built");
    const attemptOf = async () => /attempt \d+/.exec(await fission("pkg info --name built"))![0];
    const first = await attemptOf();
    await fission("pkg rebuild --name built");
    await eventually(async () => expect(await attemptOf()).not.toBe(first));

    await fission("pkg update --name built --buildcmd build");
    await waitFor("pkg", "built");
    await fission("fn create --name built --pkg built --entrypoint app.run --url /built");
    await cluster.waitForResponse("/built", "one");
    source("two");
    await fission("pkg update --name built --src source/*");
    await cluster.waitForResponse("/built", "two");
    await fission("pkg getsrc --name built --output source.zip");
    const { spec } = (await kube.get(Packages, { namespace, name: "built" }))!;
    expect(readFileSync(join(files.dir, "source.zip"), "base64")).toBe(spec.source!.literal);

    await deletes("fn", "built");
    await deletes("pkg", "built");
  });

  test("fn run-container and update-container", async () => {
    const serving = (answer: string) =>
      `-e require("http").createServer((_,r)=>r.end("${answer}")).listen(8888)`;
    await fission(
      `fn run-container --name boxed --image ${RUNTIMES.node} --graceperiod 1 --command node --args`,
      serving("one"),
    );
    await fission("route create --name boxed --function boxed --url /boxed");
    await cluster.waitForResponse("/boxed", "one");
    await fission("fn update-container --name boxed --args", serving("two"));
    await cluster.waitForResponse("/boxed", "two");
    await deletes("fn", "boxed");
  });

  test("route create, wait, get, update and delete", async () => {
    await fission("route create --name greeting --function hello --url /greeting --createingress");
    await waitFor("route", "greeting");
    await cluster.waitForResponse("/greeting", "second");
    expect(await fission("route get --name greeting")).toContain("/greeting");
    await fission("route update --name greeting --url /salute");
    await cluster.waitForResponse("/salute", "second");
    await deletes("route", "greeting");
    await cluster.waitForResponse("/salute", 404);
  });

  test("timetrigger and watch call their function", async () => {
    const code = `module.exports = async ({ request }) => {
      console.log("called by", request.headers["x-fission-timer-name"] ?? request.body?.metadata?.name);
      return { status: 200 };
    };`;
    await fission(
      "fn create --name listener --env node --requestsperpod 10 --code",
      files.file("listener.js", code),
    );
    const expectReceives = (name: string) => prints("fn log --name listener --all-pods", `called by ${name}`);

    await fission("timetrigger create --name tick --function listener --cron @yearly");
    await waitFor("timetrigger", "tick");
    await fission("timetrigger update --name tick --cron", "@every 1s");
    await expectReceives("tick");
    await deletes("timetrigger", "tick");

    await fission("watch create --name services --function listener --type service");
    await waitFor("watch", "services");
    await cluster.kubectl(`create service clusterip newcomer -n ${namespace} --clusterip None`);
    await expectReceives("newcomer");
    await deletes("watch", "services");
  });

  test("mqtrigger create, update, wait and delete, where there is no KEDA to serve it", async () => {
    await fission("mqtrigger create --name queue --function hello --topic orders");
    await fission("mqtrigger update --name queue --topic invoices");
    expect(await fission("mqtrigger list")).toContain("invoices");
    await waitFor("mqtrigger", "queue", "Ready=False");
    await deletes("mqtrigger", "queue");
  });

  test("canary create, update, get, wait and delete", async () => {
    await fission(
      "fn create --name next --env node --code",
      files.file("next.js", functionReturning("next")),
    );
    await fission(
      "route create --name split --url /split --function hello --weight 100 --function next --weight 0",
    );
    await fission(
      "canary create --name trial --httptrigger split --oldfunction hello --newfunction next --increment-step 50 --increment-interval 1h",
    );
    // Wait for the first status write, because Fission's CLI does not retry an update after a conflict.
    await cluster.waitForReason(CanaryConfigs, { namespace, name: "trial" }, "InProgress");
    await fission("canary update --name trial --increment-interval 2s");
    await eventually(async () => {
      await cluster.call("/split");
      const route = await kube.get(HttpTriggers, { namespace, name: "split" });
      expect(route!.spec.functionref.functionweights).toEqual({ hello: 0, next: 100 });
    });
    await waitFor("canary", "trial");
    await prints("canary get --name trial", "succeeded");
    await deletes("canary", "trial");
  });

  test("archive upload, list, get-url, download and delete", async () => {
    const [id = ""] = /\S+$/.exec((await fission("archive upload --name large.zip")).trim()) ?? [];
    expect(await fission("archive list")).toContain(id);
    expect(await fission(`archive get-url --id ${id}`)).toContain(`/v1/archive?id=${encodeURIComponent(id)}`);
    await fission(`archive download --id ${id} --output again.zip`);
    expect(digestOf("again.zip")).toBe(digestOf("large.zip"));
    await fission(`archive delete --id ${id}`);
    expect(await fission("archive list")).not.toContain(id);
  });

  test("spec init, validate, apply, list and destroy, with a large archive", async () => {
    largeFunction(files, "declared", 2e6);
    await fission("spec init");
    await fission(`env create --spec --name declared --image ${RUNTIMES.node} --poolsize 1 --graceperiod 1`);
    await fission("fn create --spec --name declared --env declared --code declared.js");
    await fission("route create --spec --name declared --function declared --url /declared");
    await fission("spec validate");
    await fission("spec apply --wait");
    await cluster.waitForResponse("/declared", "declared");
    expect(await fission("spec list")).toContain("/declared");

    // The Function refers to its Package's resourceVersion, which Cladding's first status write has changed.
    await cluster.recordedPods(namespace, "declared");
    const pods = await cluster.podAndContainerIds(namespace, "functionName=declared");
    await fission("spec apply");
    expect(await fission("spec apply")).toContain("Everything up to date.");
    await cluster.waitForResponse("/declared", "declared");
    expect(await cluster.podAndContainerIds(namespace, "functionName=declared")).toEqual(pods);

    await fission("spec destroy");
    await cluster.waitForResponse("/declared", 404);
    expect(await kube.get(Functions, { namespace, name: "declared" })).toBeUndefined();
  });

  test("support dump contains the components' logs", async () => {
    await fission("support dump --nozip --output dump");
    const dumped = readdirSync(join(files.dir, "dump"), { recursive: true, encoding: "utf8" });
    for (const name of ["router", "executor", "buildermgr", "storagesvc"])
      expect(dumped).toContainEqual(expect.stringMatching(`components-pod-log/.*${name}`));
  });

  test("fn test, which cannot sign, works only on the internal listener with internal authentication off", async () => {
    const internal = {
      FISSION_ROUTER_URL: await originOf(kube, { namespace: "cladding", name: "router-internal" }),
    };
    expect((await tryFission("fn test --name hello")).stderr).toContain("404");
    expect((await tryFission("fn test --name hello", internal)).stderr).toContain("401");
    await installChart("--reuse-values --set internalAuth.enabled=false,authentication.enabled=true");
    await eventually(async () =>
      expect((await tryFission("fn test --name hello", internal)).stdout).toBe("second"),
    );
  });

  test("token create returns a token that the router accepts", async () => {
    const password = secretValue(
      await kube.get(Secrets, { namespace: "cladding", name: "router" }),
      "password",
    )!.toString();
    const token = (await fission("token create --username admin --password", password)).trim();
    expect((await tryFission("version")).stdout).not.toMatch(/server:.*Version: v\d/s);
    expect((await tryFission("version", { FISSION_AUTH_TOKEN: token })).stdout).toMatch(
      /server:.*Version: v\d/s,
    );
  });

  test("env delete and tenant disable leave no pod", async () => {
    await fission("env delete --name node --force");
    await fission(`tenant disable -n ${namespace} --force`);
    await eventually(async () => expect(await fission("tenant list")).not.toContain(namespace));
    await eventually(async () => expect(await cluster.pods(namespace)).toEqual([]));
  });
});
