/**
 * Backs up a whole install once, and restores it into new clusters. A seed chooses the order and the subset
 * of kinds. docs/guides/operators/backup.md has the variables that change the tool, the seed and the number
 * of runs.
 */

import { cpSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll, beforeAll, expect, test } from "vitest";
import { stateOf } from "../../src/api/function-pods.ts";
import { Environments, FissionTenants, Functions, Packages } from "../../src/api/kinds.ts";
import { isCopy } from "../../src/api/packages.ts";
import { isOwnedCopy, listVersions, packageRefOfVersion } from "../../src/api/versions/store.ts";
import { SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { ConfigMaps, Deployments, Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, refOf, type KubeObject } from "../../src/kube/objects.ts";
import {
  EXPECTED_RESPONSES,
  responsesOf,
  NAMESPACES,
  populate,
  SOURCE,
  specsAndReasonsOf,
} from "../support/sample-install.ts";
import { restored, FakeVelero, type BackupTool } from "../support/backup/fake-velero.ts";
import { Velero } from "../support/backup/velero.ts";
import { startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { auditLog, writesIn } from "../support/observe.ts";
import { namesOn } from "../support/reused-name.ts";
import { asking, SECRET_MARK, secretsOn } from "../support/secrets.ts";
import { storageClient } from "../support/storage/service.ts";

const { VELERO_BIN_DIR, RESTORE_SEED = "1", RESTORE_RUNS = "1", RESTORE_PAUSE_SECONDS = "0" } = process.env;
const LONG = { timeout: 600_000 + 40 * Number(RESTORE_PAUSE_SECONDS) * SECOND };

const READERS = ["/zeta/db", "/alpha/db", "/zeta/deployed", "/alpha/deployed"];

/** A Secret in a namespace whose name has been reused by a second tenant. */
const REUSED = { namespace: "reused", name: "db" };

const files = scratch();
const dir = join(files.dir, "cluster");
const fakeVelero = new FakeVelero();
const tool: BackupTool = VELERO_BIN_DIR ? new Velero(VELERO_BIN_DIR, files) : fakeVelero;
let cluster: TestCluster;
let storage: ReturnType<typeof storageClient>;
let routeKey: string;
let queuedCall: string;
let reusedName: { first: string; second: string; status: string };
let before: { responses: object; states: object; archives: string[] };

const archivesIn = (root: string) =>
  readdirSync(join(root, "archives"), { recursive: true, encoding: "utf8" }).sort();
const restoreArchives = () =>
  cpSync(join(files.dir, "saved", "archives"), join(dir, "archives"), { recursive: true });
/** Velero fills a volume before its pod starts, so the store does not run meanwhile. */
async function restoreStore() {
  const scale = (replicas: number) =>
    cluster.kubectl(`scale -n cladding deployment/statestore --replicas ${replicas}`);
  await scale(0);
  await eventually(async () => expect(await cluster.pods("cladding", "svc=statestore")).toEqual([]));
  rmSync(join(dir, "store"), { recursive: true });
  cpSync(join(files.dir, "saved", "store"), join(dir, "store"), { recursive: true });
  await scale(1);
}

/** Queues a call that is not due before the test ends, and returns its id. */
async function queueCall(): Promise<string> {
  const { status, headers } = await cluster.call("/zeta/db", { headers: { "x-cladding-run-after": "24h" } });
  expect(status).toBe(202);
  return String(headers["x-fission-invocation-id"]);
}

const largePackage = async (namespace: string) => ({
  namespace,
  name: (await cluster.kube.get(Functions, { namespace, name: "large" }))!.spec.package.packageref!.name!,
});

/** Replaces the cluster with a new install, which has new UIDs, a new master key and an empty volume. */
async function wipe() {
  cluster?.kube.close();
  await stopLocal(dir, "--purge");
  const summary = await startLocal(dir, "--empty --audit --propagation-namespace platform");
  cluster = await TestCluster.connect(summary);
  storage = storageClient(summary.storage);
  for (const each of new Set([fakeVelero, tool])) await each.attach(cluster);
}

async function reuseName() {
  const { signerOf, deleteNamespace, identified } = namesOn(cluster);
  const { namespace } = REUSED;
  await cluster.tenant(namespace, {}, { routes: [{ pathPrefix: "/reused" }] });
  const first = await storage.upload(await signerOf(namespace));
  await deleteNamespace(namespace);
  await cluster.clad(`tenant enable -n ${namespace}`);
  await cluster.clad(`secret share -n platform db --to ${namespace}`);
  await secretsOn(cluster.kube).create(REUSED, asking(SOURCE));
  const second = await storage.upload(await signerOf(namespace));
  reusedName = { first, second, status: await identified(namespace, "NameReused") };
}

/** Adds a function with three versions, of which the last is rolled back, and a route to each kind of target. */
async function addVersions() {
  const named = "-n zeta --name released";
  const code = (word: string) =>
    files.file(
      `${word}.js`,
      `module.exports = async () => ({ status: 200, body: "${word} " + process.env.WORD });`,
    );
  await cluster.clad(`env create -n zeta --name built-in --runtime node --poolsize 1`);
  await cluster.clad(`fn create ${named} --env built-in -e WORD=a --url /zeta/released --code`, code("one"));
  await cluster.clad(`fn update ${named} -e WORD=b --code`, code("two"));
  await cluster.clad(`fn update ${named} -e WORD=c --code`, code("three"));
  await cluster.clad("alias create -n zeta --name prod --function released --version released-v1");
  await cluster.clad(`fn rollback ${named}`);
  const route = (name: string) =>
    `route create -n zeta --name ${name} --url /zeta/${name} --function released`;
  await cluster.clad(`${route("aliased")} --function-alias prod`);
  await cluster.clad(`${route("pinned")} --function-version released-v3 --auth key`);
  routeKey = (await cluster.clad("route key create -n zeta --name pinned")).trim();
  await expectVersions();
}

async function expectVersions() {
  await cluster.waitForResponse("/zeta/released", "two b");
  await cluster.waitForResponse("/zeta/aliased", "one a");
  await cluster.waitForResponse("/zeta/pinned", "three c", {
    headers: { authorization: `Bearer ${routeKey}` },
  });
  expect((await cluster.call("/zeta/pinned")).status).toBe(401);
  await eventually(async () => {
    const fn = (await cluster.kube.get(Functions, { namespace: "zeta", name: "released" }))!;
    const versions = await listVersions(cluster.kube, refOf(fn));
    expect(fn.status?.version).toBe("released-v2");
    expect(versions.map(({ spec, metadata }) => [spec.sequence, metadata.ownerReferences?.[0]?.uid])).toEqual(
      [3, 2, 1].map((sequence) => [sequence, fn.metadata.uid]),
    );
    for (const version of versions)
      expect(isOwnedCopy((await cluster.kube.get(Packages, packageRefOfVersion(version)))!, version)).toBe(
        true,
      );
  });
}

async function expectRestored() {
  await expectVersions();
  await eventually(async () => expect(await specsAndReasonsOf(cluster)).toEqual(before.states));
  await eventually(async () => expect(await responsesOf(cluster)).toEqual(before.responses));
  // A restored pod has a function's labels but has not loaded the function, so it must be replaced.
  await eventually(async () => {
    const pods = await cluster.pods("", "functionName");
    expect(pods.filter((pod) => stateOf(pod) !== "serving").map(({ metadata }) => metadata.name)).toEqual([]);
  });
  expect(archivesIn(dir)).toEqual(before.archives);

  await eventually(async () => {
    const { signerOf, identified } = namesOn(cluster);
    expect(await identified(REUSED.namespace, "NameReused")).toBe(reusedName.status);
    const signer = await signerOf(REUSED.namespace);
    expect(await storage.list(signer)).toEqual([reusedName.second]);
    expect((await storage.get(signer, reusedName.first)).status).toBe(404);
  });

  await eventually(async () => {
    const copies = ["zeta", "alpha", "alpha-pods", "paused"].map((namespace) =>
      cluster.kube.get(ConfigMaps, { namespace, name: "ca" }),
    );
    expect((await Promise.all(copies)).map((each) => each?.data?.ca)).toEqual([
      "shared",
      "own",
      "shared",
      undefined,
    ]);
  });

  await secretsOn(cluster.kube).rotate(SOURCE, "second");
  await secretsOn(cluster.kube).arrives(REUSED, "second");
  for (const path of READERS) await cluster.waitForResponse(path, `${SECRET_MARK}second`);
  await secretsOn(cluster.kube).rotate(SOURCE, "first");
  for (const path of READERS) await cluster.waitForResponse(path, `${SECRET_MARK}first`);
}

async function shareWithTenants() {
  const { kube } = cluster;
  // The tenant alpha has its own ConfigMap under the name of the copies.
  await kube.create(ConfigMaps, { metadata: { namespace: "alpha", name: "ca" }, data: { ca: "own" } });
  await kube.create(ConfigMaps, { metadata: { namespace: "platform", name: "ca" }, data: { ca: "shared" } });
  await cluster.kubectl("label ftenant zeta alpha tier=gold");
  await cluster.clad("configmap share -n platform ca --to-tenants tier=gold --on-revoke Clear");
}

beforeAll(async () => {
  await wipe();
  await populate(cluster, files);
  await shareWithTenants();
  await addVersions();
  await reuseName();
  const responses = await responsesOf(cluster);
  expect(responses).toEqual(EXPECTED_RESPONSES);
  for (const namespace of ["zeta", "alpha-pods"]) await cluster.warmPods(namespace, "node", 1);
  for (const namespace of ["zeta", "alpha"])
    await cluster.waitForReason(Functions, { namespace, name: "deployed" }, "Available");
  before = { responses, states: await specsAndReasonsOf(cluster), archives: archivesIn(dir) };
  queuedCall = await queueCall();
  await cluster.clad("store snapshot");
  // This call is later than the snapshot, so a restore loses it.
  await queueCall();
  for (const each of new Set([fakeVelero, tool])) await each.backup();
  cpSync(join(dir, "store"), join(files.dir, "saved", "store"), { recursive: true });
  cpSync(join(dir, "archives"), join(files.dir, "saved", "archives"), { recursive: true });
});

afterAll(async () => {
  await tool.stop();
  cluster.kube.close();
  await stopLocal(dir);
  files.remove();
});

interface Scenario {
  /** The rank of each kind. If it is absent, one restore brings all kinds in Velero's order. */
  order?: number[];
  /** Kinds to leave out, which Cladding creates again. */
  without: string[];
  controllers: "running" | "restored last";
  archives: "first" | "last";
  /**
   * Whether to restore the namespaces first, and wait until Cladding has created FissionTenants for their
   * labels.
   */
  lateTenants: boolean;
}

const DERIVED = [
  "pods",
  "replicasets.apps",
  "deployments.apps",
  "rolebindings.rbac.authorization.k8s.io",
  "networkpolicies.networking.k8s.io",
];

const scenarios = fc.record<Scenario>({
  order: fc.uniqueArray(fc.noBias(fc.nat()), { minLength: 60, maxLength: 60 }),
  without: fc.subarray(DERIVED),
  controllers: fc.constantFrom("running", "running", "restored last"),
  archives: fc.constantFrom("first", "last"),
  lateTenants: fc.boolean(),
});

const SCENARIOS: [string, Scenario][] = [
  [
    "with Cladding's controllers last",
    { without: [], controllers: "restored last", archives: "first", lateTenants: false },
  ],
  [
    "in reverse order, with the namespaces first",
    {
      order: Array.from({ length: 60 }, (_, i) => -i),
      without: [],
      controllers: "running",
      archives: "last",
      lateTenants: true,
    },
  ],
  ...fc
    .sample(scenarios, { seed: Number(RESTORE_SEED), numRuns: Number(RESTORE_RUNS) })
    .map((scenario, i): [string, Scenario] => [`by seed ${RESTORE_SEED}, run ${i}`, scenario]),
];

async function removeControllers() {
  await cluster.kubectl("delete -n cladding deployments --all --cascade=foreground");
  await cluster.kubectl("delete -n cladding secret/fission-internal-auth");
}

test.for(SCENARIOS)(
  "an install that is restored %s recovers with no manual step",
  LONG,
  async ([, { order, without, controllers, archives, lateTenants }]) => {
    await wipe();
    await restoreStore();
    if (archives === "first") restoreArchives();
    if (controllers === "restored last") await removeControllers();
    const scope =
      controllers === "running" ? {} : { namespaces: [...NAMESPACES, REUSED.namespace], clusterScoped: true };
    const rank = (kind: string) => order![fakeVelero.kinds.indexOf(kind)]!;
    const kinds = fakeVelero.kinds.filter((kind) => !without.includes(kind));

    if (lateTenants) await tool.restore({ ...scope, kinds: ["namespaces"] });
    if (lateTenants && controllers === "running")
      await cluster.waitForReason(FissionTenants, clusterRef("alpha"), "Onboarded");
    for (const step of order ? kinds.sort((a, b) => rank(a) - rank(b)).map((kind) => [kind]) : [undefined]) {
      await tool.restore({ ...scope, kinds: step });
      await sleepOrAbort(Number(RESTORE_PAUSE_SECONDS) * SECOND);
    }
    if (controllers === "restored last") await tool.restore({ namespaces: ["cladding"] });

    if (archives === "last") {
      // The missing archive is reported before any function has been called.
      expect(await cluster.waitForReason(Packages, await largePackage("zeta"), "ArchiveMissing")).toContain(
        "Restore the volume",
      );
      await cluster.waitForReason(Functions, { namespace: "zeta", name: "large" }, "PackageNotReady");
      restoreArchives();
    }
    await expectRestored();
    expect(JSON.parse(await cluster.clad("fn invocations list -n zeta -o json"))).toMatchObject([
      { id: queuedCall, state: "queued" },
    ]);

    const ofUsers = /\/fission\.io\/v1\/namespaces\/[^/]+\/\w+\/[^/?]+(\?|$)|^delete .*\/secrets\/db/;
    // Cladding gives these their owners again.
    const owned =
      /\/packages\/last-loaded-|^patch .*\/(packages\/\S+-v\d+-pkg|(functionversions|functionaliases|httptriggerkeys)\/)/;
    expect(writesIn(auditLog(dir)).filter((write) => ofUsers.test(write) && !owned.test(write))).toEqual([]);
  },
);

test("a single tenant is restored into an install that has changed since its deletion", LONG, async () => {
  await cluster.kube.delete(Namespaces, clusterRef("zeta"));
  await eventually(async () =>
    expect(await cluster.kube.get(Namespaces, clusterRef("zeta"))).toBeUndefined(),
  );
  await cluster.dropTenant("zeta");
  await cluster.waitForResponse("/clash", 404);
  // This simulates the end of the ten minutes for which the deleted tenant's paths stay reserved.
  await cluster.restart(["router"], { CLADDING_ROUTE_HOLD: "1s" });
  await cluster.waitForResponse("/clash", "alpha");
  await cluster.route(
    { namespace: "alpha", name: "who-else" },
    { prefix: "/wide/new", functionref: { type: "name", name: "who" } },
  );
  await cluster.waitForResponse("/wide/new", "alpha");

  await tool.restore({ namespaces: ["zeta"] });
  await cluster.waitForResponse("/zeta/large", "large");
  await secretsOn(cluster.kube).rotate(SOURCE, "second");
  await cluster.waitForResponse("/zeta/db", `${SECRET_MARK}second`);
  // The tenant gets back the paths that it had, but takes no path from a route that was created since.
  await cluster.waitForResponse("/clash", "large");
  expect((await cluster.call("/wide/new")).text).toBe("alpha");
});

test("the fake Velero produces the same objects as the backup tool in use", async () => {
  for (const name of [
    "functions.fission.io",
    "httptriggers.fission.io",
    "packages.fission.io",
    "environments.fission.io",
  ]) {
    const { kind, items } = fakeVelero.saved.get(name)!;
    // The executor may have created its copy of a function's code before the restore reached that copy.
    const ofUsers = items.filter((each) => !isCopy(each));
    for (const saved of ofUsers.filter(({ metadata }) => metadata.namespace === "zeta")) {
      const { metadata, ...body } = restored(name, saved);
      const labels = { ...metadata!.labels, "velero.io/restore-name": expect.stringMatching(/^restore/) };
      const live = (await cluster.kube.get<KubeObject>(kind, refOf(saved)))!;
      expect(live).toMatchObject({ ...body, metadata: { labels, generation: 1 } });
      expect([live.metadata.uid === saved.metadata.uid, live.metadata.annotations]).toEqual([
        false,
        metadata!.annotations,
      ]);
    }
  }
});

test("a restored pool that selects on an old UID is replaced, whatever its Deployment is named", async () => {
  const { kind, items } = fakeVelero.saved.get("deployments.apps")!;
  const saved = (await cluster.kube.get(
    Deployments,
    refOf(items.find(({ metadata }) => metadata.namespace === "zeta" && metadata.name === "poolmgr-node")!),
  ))!;
  const selector = { matchLabels: { ...saved.spec!.selector.matchLabels, environmentUid: "gone" } };
  const template = {
    ...saved.spec!.template,
    metadata: { ...saved.spec!.template.metadata, labels: selector.matchLabels },
  };
  await cluster.kubectl("scale -n cladding deployment/executor --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=executor")).toEqual([]));
  await cluster.kube.delete(kind, refOf(saved));
  for (const name of ["poolmgr-node", "poolmgr-node-zeta-123"])
    await cluster.kube.create(Deployments, {
      metadata: { namespace: "zeta", name, labels: selector.matchLabels },
      spec: { ...saved.spec, selector, template },
    });
  await cluster.kubectl("scale -n cladding deployment/executor --replicas 1");

  await eventually(async () => {
    const { items: pools } = await cluster.kube.list(Deployments, {
      namespace: "zeta",
      labelSelector: "executorType=poolmgr,environmentName=node",
    });
    expect(pools.map(({ spec }) => spec!.selector)).toEqual([saved.spec!.selector]);
  });
  await cluster.warmPods("zeta", "node", 1);
  await cluster.waitForReason(Environments, { namespace: "zeta", name: "node" }, "PoolReady");
});

test(
  "a restore under another name needs only clad tenant remap and the sharing commands that it prints",
  LONG,
  async () => {
    await secretsOn(cluster.kube).create({ namespace: "zeta", name: "ungranted" }, asking(SOURCE));
    const { stdout: modifiers, stderr } = await cluster.tryClad("tenant remap zeta 2027");
    await tool.restore({ namespaces: ["zeta"], mapping: { zeta: "2027" }, modifiers });
    const call = (name: string) => eventually(() => cluster.clad(`fn test -n 2027 --name ${name}`));
    expect([await call("large"), await call("db")]).toEqual(["large", `${SECRET_MARK}first`]);
    expect(await call("released --alias prod")).toBe("one a");
    expect(await call("deployed")).toBe(`${SECRET_MARK}first`);
    await cluster.warmPods("2027", "node", 1);
    const keysOf = async (namespace: string) =>
      (await cluster.kube.get(Secrets, { namespace, name: "fission-internal-auth" }))!.data;
    expect(await keysOf("2027")).not.toEqual(await keysOf("zeta"));
    expect((await cluster.call("/zeta/db")).text).toBe(`${SECRET_MARK}second`);

    const shareCommands = [...stderr.matchAll(/clad (secret .*)/g)].map(([, command]) => command!);
    expect(shareCommands).toEqual(["secret share -n platform --name db --to 2027/db"]);
    await cluster.clad(shareCommands[0]!);
    await eventually(async () => expect(await call("db")).toBe(`${SECRET_MARK}second`));
    expect((await cluster.tryClad("tenant remap zeta 2027")).stderr).not.toContain("clad secret share");
  },
);
