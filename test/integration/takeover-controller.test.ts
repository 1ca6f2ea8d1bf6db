/**
 * Tests the tenant controller's part in a takeover, and kills the controller at each step. Fission's pods are
 * fakes that never run. The tests run in order and share a cluster of their own.
 */

import { join } from "node:path";
import type { PodTemplateSpec } from "kubernetes-types/core/v1.js";
import { afterAll, beforeAll, expect, test } from "vitest";
import { isReady } from "../../src/api/function-pods.ts";
import { FissionTenants } from "../../src/api/kinds.ts";
import { Ledger, GLOBAL_SHARD } from "../../src/api/ledger.ts";
import {
  TAKEOVER_RECORDS,
  MIGRATION_WINDOW_RECORDS,
  type TakeoverRecord,
  type MigrationWindowRecord,
} from "../../src/api/fission-compat.ts";
import { PROTECTED_ROUTES_SERVICE } from "../../src/api/route-auth.ts";
import { masterKeyId } from "../../src/auth/key-id.ts";
import { silentLogger } from "../../src/base/log.ts";
import { linkedAbortController, SECOND, sleepOrAbort } from "../../src/base/time.ts";
import type { UpgradeStatus } from "../../src/cli/commands/upgrade/status.ts";
import {
  ClusterRoles,
  Deployments,
  Leases,
  Namespaces,
  Pods,
  ReplicaSets,
  Secrets,
  Services,
} from "../../src/kube/kinds.ts";
import { clusterRef, refOf, secretValue } from "../../src/kube/objects.ts";
import { CHROMIUM, openPage, startConsole } from "../support/browser.ts";
import { startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { startBackgroundCli } from "../support/background-cli.ts";
import { auditLog, metricsOf } from "../support/observe.ts";

const files = scratch();
const dir = join(files.dir, "cluster");
const lifetime = linkedAbortController();
const { signal } = lifetime;
const inControlPlane = (name: string) => ({ namespace: "cladding", name });
let cluster: TestCluster;
let takeovers: Ledger<TakeoverRecord>;
let windows: Ledger<MigrationWindowRecord>;
let master: Buffer;

const secretIn = (namespace: string) =>
  cluster.kube.get(Secrets, { namespace, name: "fission-internal-auth" });
const masterIn = async (namespace: string) => secretValue(await secretIn(namespace), "secret");
const status = async () => JSON.parse(await cluster.clad("upgrade status -o json")) as UpgradeStatus;
const closed = () => Object.fromEntries(windows.tenants().map((name) => [name, windows.read(name)?.closed]));
const metric = async (series: string) => (await metricsOf(cluster, "tenantcontroller")).get(series);
const podsIn = (namespace: string, tenant = namespace) =>
  metric(`cladding_pre_upgrade_pods{tenant="${tenant}",namespace="${namespace}"}`);

/** Returns a pod template that no node matches, so its pods stay pending and count as starting. */
const template = (labels: Record<string, string>, command = "/fetcher") =>
  ({
    metadata: { labels },
    spec: {
      nodeSelector: { nowhere: "true" },
      containers: [{ name: "main", image: "fission", command: [command] }],
    },
  }) satisfies PodTemplateSpec;

const POOL = { executorType: "poolmgr", environmentName: "node", managed: "true" };
const BUILDER = { owner: "buildermgr", envName: "node" };

function createFissionWorkload(
  kind: "Deployment" | "ReplicaSet",
  namespace: string,
  labels: Record<string, string>,
  replicas = 1,
) {
  const spec = { replicas, selector: { matchLabels: labels }, template: template(labels) };
  const object = { metadata: { namespace, name: "old", labels }, spec };
  return kind === "Deployment"
    ? cluster.kube.create(Deployments, object)
    : cluster.kube.create(ReplicaSets, object);
}

function startFissionPod(svc: string) {
  const { metadata, spec } = template({ svc }, "/fission-bundle");
  return cluster.kube.create(Pods, { metadata: { ...metadata, ...inControlPlane(`fission-${svc}`) }, spec });
}

const deleteFissionPod = (svc: string) => cluster.kube.delete(Pods, inControlPlane(`fission-${svc}`));

async function killController() {
  const [old] = await cluster.pods("cladding", "svc=tenantcontroller");
  await cluster.kube.delete(Pods, refOf(old!), { gracePeriodSeconds: 0 });
  await eventually(async () =>
    expect((await cluster.pods("cladding", "svc=tenantcontroller")).map(isReady)).toEqual([true]),
  );
  // Deleting the Lease avoids the wait for it to expire.
  const lease = await cluster.kube.get(Leases, inControlPlane("fission-tenant-controller"));
  if (lease?.spec?.holderIdentity === old!.metadata.name)
    await cluster.kube.delete(Leases, refOf(lease), { resourceVersion: lease.metadata.resourceVersion });
}

/**
 * Waits until the controller has polled a namespace twice more, which shows that it has acted on the first
 * result.
 */
async function waitForTwoPolls(namespace: string) {
  const since = new Date();
  const isSearch = (uri: string) => uri.includes(`/namespaces/${namespace}/deployments?labelSelector=owner`);
  await eventually(() => {
    const searches = auditLog(dir, since).filter(
      ({ user, verb, requestURI }) =>
        user.username.endsWith("controller") && verb === "list" && isSearch(requestURI),
    );
    expect(searches.length).toBeGreaterThan(1);
  });
}

function expectCutOver(expected: string[]) {
  return eventually(async () => {
    const { items } = await cluster.kube.list(Services, { namespace: "cladding" });
    const cutOver = items.filter(({ spec }) => spec?.selector?.["app.kubernetes.io/name"] === "cladding");
    expect(cutOver.map(({ metadata }) => metadata.name)).toEqual(expected);
  });
}

beforeAll(async () => {
  cluster = await TestCluster.connect(await startLocal(dir, "--empty --audit"));
  const options = { kube: cluster.kube, log: silentLogger, signal, controlPlane: "cladding" };
  [takeovers, windows] = [
    new Ledger(options, TAKEOVER_RECORDS),
    new Ledger(options, MIGRATION_WINDOW_RECORDS),
  ];
  master = (await masterIn("cladding"))!;
});

afterAll(async () => {
  lifetime.abort();
  cluster?.kube.close();
  await stopLocal(dir);
  files.remove();
});

test("without a takeover, the controller lists no workloads, and there is nothing to do", async () => {
  await cluster.tenant("fresh");
  expect(await cluster.clad("upgrade status")).toMatch(/fresh +fresh +0\n\nNothing is left to do/);
  expect((await cluster.tryClad("upgrade finish")).stderr).toContain("has not taken over from Fission");
  expect((await cluster.tryClad("upgrade cycle -n nobody")).stderr).toContain("nobody is not a tenant");
  // The controller reads one Service of its own by name, whether or not there is a takeover.
  const requests = auditLog(dir).filter(
    ({ user, objectRef }) =>
      user.username.endsWith("controller") && objectRef?.name !== PROTECTED_ROUTES_SERVICE,
  );
  const resources = new Set(requests.map(({ objectRef }) => objectRef?.resource));
  expect(resources).toContain("fissiontenants");
  expect(["services", "deployments", "replicasets"].filter((each) => resources.has(each))).toEqual([]);
});

test("components may be replaced once every existing tenant has been provisioned", async () => {
  const { kube } = cluster;
  for (const svc of ["executor", "buildermgr"]) await startFissionPod(svc);
  const at = new Date().toISOString();
  for (const name of ["drains", "holds", "leaves", "placed", "gone", "going"])
    await windows.write(name, { at, openedAt: at, master: masterKeyId(master) }, signal);
  await kube.create(Namespaces, { metadata: { name: "going", finalizers: ["example.com/slow"] } });
  await kube.delete(Namespaces, clusterRef("going"));
  await kube.create(Namespaces, { metadata: { name: "placed" } });
  for (const namespace of ["drains", "holds", "leaves"]) {
    await cluster.tenant(namespace);
    const data = { secret: master.toString("base64") };
    await kube.patch(Secrets, { namespace, name: "fission-internal-auth" }, { data });
  }
  await takeovers.write(GLOBAL_SHARD, { at, from: { version: "v1.27.0", mode: "static" } }, signal);

  await killController();
  await sleepOrAbort(2 * SECOND);
  expect(await status()).toMatchObject({
    unprovisioned: ["placed"],
    components: expect.arrayContaining([
      { name: "executor", fission: 1, ours: 1, waitsFor: expect.stringContaining("not every tenant") },
    ]),
    next: expect.stringContaining("clad tenant status -n placed"),
  });
  expect(takeovers.read(GLOBAL_SHARD)?.tenantsReadyAt).toBeUndefined();

  await cluster.clad("tenant enable -n placed --builder-namespace builders");
  await eventually(() => expect(takeovers.read(GLOBAL_SHARD)?.tenantsReadyAt).toBeDefined());
});

test("a Service selects only Cladding's pods while they are ready, Fission's pods run, and no rollback has begun", async () => {
  const router = ["router", "router-internal"];
  await startFissionPod("router");
  await startFissionPod("storagesvc");
  await expectCutOver([...router, "storagesvc"]);

  // The rollout is paused so that Cladding's pod stays, as it does in a rollback until Fission's first pod is
  // ready.
  const command = (value: string[]) =>
    JSON.stringify([{ op: "replace", path: "/spec/template/spec/containers/0/command", value }]);
  const setCommand = (...value: string[]) =>
    cluster.kubectl("patch -n cladding deployment router --type json -p", command(value));
  await cluster.kube.patch(Deployments, inControlPlane("router"), { spec: { paused: true } });
  await setCommand("/fission-bundle");
  await expectCutOver(["storagesvc"]);
  await setCommand("clad", "serve", "router");
  await expectCutOver([...router, "storagesvc"]);

  await cluster.kube.patch(Deployments, inControlPlane("storagesvc"), { spec: { replicas: 0 } });
  await expectCutOver(router);
  await cluster.kube.patch(Deployments, inControlPlane("storagesvc"), { spec: { replicas: 1 } });
  await deleteFissionPod("storagesvc");

  // The new controller finds the Services cut over and no Fission pod, and must still restore the selectors.
  await Promise.all([killController(), deleteFissionPod("router")]);
  await expectCutOver([]);
});

test("no migration window closes while Fission's executor runs, and Fission's pods are counted by namespace", async () => {
  await createFissionWorkload("Deployment", "drains", POOL, 2);
  await createFissionWorkload("ReplicaSet", "holds", POOL, 0);
  await createFissionWorkload("ReplicaSet", "builders", BUILDER);
  await createFissionWorkload("ReplicaSet", "leaves", BUILDER, 0);
  await eventually(async () =>
    expect([await podsIn("drains"), await podsIn("holds"), await podsIn("builders", "placed")]).toEqual([
      2, 0, 1,
    ]),
  );
  expect(await metric("cladding_open_windows")).toBe(6);
  expect(
    (await status()).namespaces.filter(({ namespace }) => /drains|builders/.test(namespace)),
  ).toMatchObject([
    {
      window: "open",
      preUpgradePods: { waiting: 2 },
      oldTemplates: { deployments: 1, replicaSets: 1 },
      hasMaster: true,
    },
    {
      tenant: "placed",
      preUpgradePods: { builder: 1 },
      heldBy: "Fission's executor is still running",
      hasMaster: false,
    },
  ]);
  if (CHROMIUM) {
    const page = await openPage(await startConsole(cluster)());
    await page.getByRole("link", { name: "Upgrade" }).click();
    await page.getByText("0 of 6 migration windows have closed").waitFor();
    expect(await page.getByRole("row", { name: "drains" }).textContent()).toMatch(/^drains2present.*open/);
  }
  for (const command of ["cycle", "finish --force"])
    expect((await cluster.tryClad(`upgrade ${command}`)).stderr).toContain(
      "Fission's executor is still running",
    );
});

test("a migration window closes when its namespace is deleted, but not if a list fails or a ReplicaSet is left", async () => {
  const { kube } = cluster;
  const role = (await kube.get(ClusterRoles, clusterRef("cladding-tenant-tenantcontroller")))!;
  const withoutReplicaSets = role.rules!.filter(({ resources }) => !resources?.includes("replicasets"));
  await kube.patch(ClusterRoles, refOf(role), { rules: withoutReplicaSets });
  await kube.delete(Deployments, { namespace: "drains", name: "old" });
  for (const svc of ["executor", "buildermgr"]) await deleteFissionPod(svc);
  await eventually(() => expect(closed()).toMatchObject({ gone: "drained", going: "drained" }));
  await waitForTwoPolls("drains");
  expect(closed()).toEqual({ gone: "drained", going: "drained" });
  expect(await masterIn("drains")).toEqual(master);

  await kube.patch(ClusterRoles, refOf(role), { rules: role.rules });
  await killController();
  await eventually(async () => expect(await masterIn("drains")).toBeUndefined());
  await waitForTwoPolls("holds");
  expect(closed()).toMatchObject({
    drains: "drained",
    holds: undefined,
    leaves: undefined,
    placed: undefined,
  });
  expect(await masterIn("holds")).toEqual(master);
  await cluster.waitForReason(FissionTenants, clusterRef("holds"), "WindowOpen", "Isolated");
});

test("offboarding a tenant closes its migration window", async () => {
  await cluster.clad("tenant disable -n leaves");
  await eventually(() => expect(closed()).toMatchObject({ leaves: "drained" }));
  expect(await secretIn("leaves")).toBeUndefined();
});

test("finish names what keeps a migration window open, and changes nothing", async () => {
  const { stderr } = await cluster.tryClad("upgrade finish");
  expect(stderr).toContain("holds: the tenant still has 1 ReplicaSet that Fission created");
  expect(stderr).toMatch(/placed: the tenant still has (1 pod, )?1 ReplicaSet that Fission created/);
  expect(await masterIn("cladding")).toEqual(master);
  expect(closed()).toMatchObject({ holds: undefined, placed: undefined });
});

test("an interrupted finish --force can be repeated, and rotates the master key once", async () => {
  const first = startBackgroundCli("upgrade finish --force", { env: cluster.env });
  await first.prints("for the executor to replace the workloads that Fission created");
  await Promise.all([first.stop(), killController()]);
  expect(closed()).toMatchObject({ holds: "forced", placed: "forced" });
  expect((await cluster.tryClad("upgrade finish")).stderr).toContain(
    "holds: the tenant still has 1 ReplicaSet",
  );

  const second = startBackgroundCli("upgrade finish --force --timeout 1s", { env: cluster.env });
  await second.prints("Deleted ReplicaSet holds/old");
  await eventually(async () => expect((await secretIn("cladding"))?.data).toHaveProperty("oldSecret"));
  await Promise.all([second.stop(), killController()]);
  const entries = Object.values((await secretIn("cladding"))!.data!);
  const next = entries.find((entry) => entry !== master.toString("base64"));

  for (let run = 0; run < 2; run++) {
    expect(await cluster.clad("upgrade finish")).toContain("The takeover was finished at");
    expect((await secretIn("cladding"))?.data).toEqual({ secret: next });
  }
  expect(JSON.stringify(await cluster.kube.list(Secrets))).not.toContain(master.toString("base64"));
  expect(await cluster.pods("builders")).toEqual([]);
  expect(await metric("cladding_open_windows")).toBe(0);
  expect(await status()).toMatchObject({
    takeover: { finishedAt: expect.any(String) },
    next: "Nothing is left to do.",
  });
});
