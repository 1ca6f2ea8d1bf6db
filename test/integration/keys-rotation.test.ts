/**
 * Tests key rotation under load. It uses its own cluster, because it turns authentication on and changes the
 * master key.
 */

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { EPOCH_RECORDS, KeyAnnotation, type KeyStatus } from "../../src/api/key-rotation.ts";
import { Functions, Packages } from "../../src/api/kinds.ts";
import { Ledger } from "../../src/api/ledger.ts";
import { KEYED_COMPONENTS } from "../../src/api/names.ts";
import { MIGRATION_WINDOW_RECORDS } from "../../src/api/fission-compat.ts";
import { masterKeyId } from "../../src/auth/key-id.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import { signed, type Signer } from "../../src/auth/sign.ts";
import { httpClient } from "../../src/base/http-client.ts";
import { silentLogger } from "../../src/base/log.ts";
import { linkedAbortController, MINUTE } from "../../src/base/time.ts";
import { zipFiles } from "../../src/base/zip.ts";
import { Informer } from "../../src/kube/informer.ts";
import { Leases, Pods, Secrets, Services } from "../../src/kube/kinds.ts";
import { loopbackResolver } from "../../src/kube/address-resolver.ts";
import { keyOf, refOf, secretValue } from "../../src/kube/objects.ts";
import type { Summary } from "../../src/local/state.ts";
import { functionReturning, startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { request, underLoad } from "../support/load.ts";
import { metricsOf } from "../support/observe.ts";

const files = scratch();
const dir = join(files.dir, "cluster");
const lifetime = linkedAbortController();
const { signal } = lifetime;
const namespace = "shop";
const MASTER = { namespace: "cladding", name: "fission-internal-auth" };
let summary: Summary;
let cluster: TestCluster;
let made = 0;

const home = () => ({ kube: cluster.kube, log: silentLogger, signal, controlPlane: "cladding" });
const master = async () => secretValue(await cluster.kube.get(Secrets, MASTER), "secret")!;
const status = async () => JSON.parse(await cluster.clad("keys status -o json")) as KeyStatus;
const servers = () =>
  cluster
    .recordedPods(namespace, "warm")
    .then(() => cluster.podAndContainerIds(namespace, "functionName=warm"));

/** Builds a source package, whose result goes through storage, and calls its function with a cold start. */
async function buildAndCall(before = "true"): Promise<void> {
  const name = `built-${made++}`;
  const [metadata, environment, zip] = [
    { namespace, name },
    { name: "node" },
    join(files.dir, `${name}.zip`),
  ];
  const script = `echo >> ${files.dir}/${name}.runs; ${before}; cp -r "$SRC_PKG" "$DEPLOY_PKG"`;
  await zipFiles(
    [files.file(`${name}/build.sh`, script), files.file(`${name}/index.js`, functionReturning(name))],
    zip,
  );
  const source = { literal: readFileSync(zip, "base64") };
  await cluster.kube.create(Packages, { metadata, spec: { environment, source, buildcmd: "sh build.sh" } });
  const pkg = { packageref: { name }, functionName: "index" };
  await cluster.kube.create(Functions, { metadata, spec: { environment, package: pkg } });
  await cluster.waitForReason(Packages, metadata, "BuildSucceeded", "BuildSucceeded");
  await cluster.waitForReason(Functions, metadata, "Available");
  expect(await cluster.clad(`fn test -n ${namespace} --name ${name}`)).toBe(name);
  expect(readFileSync(join(files.dir, `${name}.runs`), "utf8"), "a build ran again").toBe("\n");
  await cluster.kube.delete(Functions, metadata);
}

/** Starts a worker in the packed pod that is already running. */
async function startWorker(): Promise<void> {
  const name = `worker-${made++}`;
  const path = await cluster.deploy(namespace, name, functionReturning(name), { env: "packed" });
  expect((await cluster.call(path)).text).toBe(name);
  await cluster.kube.delete(Functions, { namespace, name });
}

/** Runs warm requests, builds and cold starts throughout. None may fail, or be rejected and retried. */
async function unharmedBy(change: () => Promise<unknown>): Promise<void> {
  const [pods, refused] = [await servers(), await refusals()];
  const load = await underLoad(
    summary.router,
    ["/shop/warm", "/shop/packed"],
    async () => {
      const state = { isOver: false };
      const work = async () => {
        while (!state.isOver) await buildAndCall().then(startWorker);
      };
      await Promise.all([work(), change().finally(() => (state.isOver = true))]);
      await buildAndCall().then(startWorker);
    },
    1,
  );
  expect(load).toMatchObject({ failures: [], bodies: ["warm"] });
  expect([await servers(), await refusals()]).toEqual([pods, refused]);
}

async function counted(metric: string): Promise<Record<string, number>> {
  const all = await Promise.all(
    ["router", "executor", "buildermgr", "storagesvc"].map((component) => metricsOf(cluster, component)),
  );
  return Object.fromEntries(
    all.flatMap((samples) =>
      [...samples].filter(([series, count]) => series.startsWith(metric) && count > 0),
    ),
  );
}
const refusals = () => counted("cladding_auth_failures_total");

async function storageAnswers(signer: Signer): Promise<number> {
  return (await request(summary.storage, "/v1/archive", signed(signer, { target: "/v1/archive" }))).status;
}

/**
 * Returns how storage, the serving pod's fetcher and the builder respond to a signed request with no content.
 */
async function answersTo(master: Buffer, epoch: number): Promise<number[]> {
  const post = async (selector: string, service: "fetcher" | "builder", port: number, target: string) => {
    const pod = (await cluster.pods(namespace, selector)).find(({ metadata }) => !metadata.deletionTimestamp);
    const call = signed({ key: deriveKey(master, service, namespace, epoch) }, { method: "POST", target });
    return (await request(loopbackResolver({}).pod(pod!, port)!, target, call)).status;
  };
  return [
    await storageAnswers({ key: deriveKey(master, "storagesvc", namespace, epoch), namespace }),
    await post("functionName=warm", "fetcher", 8000, "/specialize"),
    await post("envName=node", "builder", 8001, "/"),
  ];
}
const [ACCEPTED, REFUSED] = [
  [200, 400, 400],
  [401, 401, 401],
];

async function killController(): Promise<void> {
  for (const pod of await cluster.pods("cladding", "svc=tenantcontroller"))
    await cluster.kube.delete(Pods, refOf(pod), { gracePeriodSeconds: 0 });
  // This spares the next leader the wait for the Lease to expire.
  await cluster.kube.delete(Leases, { namespace: "cladding", name: "fission-tenant-controller" });
}

async function stopController(): Promise<void> {
  await cluster.kubectl("scale -n cladding deployment/tenantcontroller --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=tenantcontroller")).toEqual([]));
}

/**
 * Kills the controller as each step begins. A build that started earlier may finish only after the new key
 * signs.
 */
async function rotateWithCrashes(flags: string, onStep: (listener: (step?: string) => void) => void) {
  const gate = join(files.dir, `gate-${made}`);
  const longBuild = buildAndCall(`touch ${gate}.started; until [ -e ${gate} ]; do sleep 0.1; done`);
  await eventually(() => expect(existsSync(`${gate}.started`)).toBe(true));
  const steps: string[] = [];
  let kills = Promise.resolve();
  onStep((step) => {
    if (!step || step === "requested" || steps.includes(step)) return;
    steps.push(step);
    kills = kills.then(killController);
  });

  expect((await cluster.tryClad(`keys rotate ${flags} --timeout 1ms`)).stderr).toContain("goes on by itself");
  await eventually(async () =>
    expect((await status()).holdouts).toEqual([
      expect.objectContaining({ tenant: namespace, kind: "build" }),
    ]),
  );
  const resumed = cluster.clad(`keys rotate ${flags}`);
  files.file(gate.slice(files.dir.length + 1), "");
  const [said] = await Promise.all([resumed, longBuild]);
  await kills;
  expect(steps).toEqual(["accept", "sign", "retire"]);
  return said;
}

beforeAll(async () => {
  summary = await startLocal(dir, "--empty");
  cluster = await TestCluster.connect(summary);
  await cluster.restart(KEYED_COMPONENTS, { CLADDING_INTERNAL_AUTH: "false" });
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { builder: { image: "ghcr.io/fission/node-builder" } });
  await cluster.deploy(namespace, "warm", functionReturning("warm"), {
    spec: { idletimeout: 3600, requestsPerPod: 9 },
  });
  await cluster.waitForResponse("/shop/warm", "warm");
});

afterAll(async () => {
  lifetime.abort();
  cluster.kube.close();
  await stopLocal(dir);
  files.remove();
});

test("with authentication off, unsigned requests are accepted and counted", async () => {
  await buildAndCall();
  expect(await storageAnswers({ key: undefined })).toBe(200);
  expect(Object.keys(await counted("cladding_auth_unverified_total"))).toEqual(
    ["router-internal", "executor", "storagesvc"].map(
      (service) => `cladding_auth_unverified_total{service="${service}",reason="auth_off"}`,
    ),
  );
  await eventually(async () => {
    const { authentication, tenants } = await status();
    const pods = (await cluster.pods(namespace)).map(({ metadata }) => `${namespace}/${metadata.name}`);
    expect([authentication, pods.length, tenants[0]!.unsigned.sort()]).toEqual(["off", 3, pods]);
    const metrics = await metricsOf(cluster, "tenantcontroller");
    expect(metrics.get('cladding_pods_accepting_unsigned{tenant="shop"}')).toBe(3);
  });
  expect((await cluster.tryClad("keys rotate --master")).stderr).toContain("internalAuth.enabled is false");
});

test("authentication is turned on under load, and no request between components is rejected", async () => {
  const until = new Date(Date.now() + 60 * MINUTE).toISOString();
  const turningOn = { CLADDING_INTERNAL_AUTH: "true", CLADDING_ACCEPT_UNSIGNED_UNTIL: until };
  const ExecutionStrategy = { ExecutorType: "newdeploy", MinScale: 1, MaxScale: 1 } as const;
  const deployed = await cluster.deploy(namespace, "deployed", functionReturning("warm"), {
    spec: { InvokeStrategy: { StrategyType: "execution", ExecutionStrategy } },
  });
  await cluster.waitForResponse(deployed, "warm");
  const before = await servers();

  const load = await underLoad(
    summary.router,
    ["/shop/warm", deployed],
    async () => {
      // Each verifier restarts before its callers, which is the order that could cause rejections.
      await cluster.restart(["storagesvc", "statestore"], turningOn);
      await buildAndCall();
      await cluster.restart(["executor", "buildermgr", "tenantcontroller", "triggers"], turningOn);
      await buildAndCall();
      // The Deployment gets keys with no action by the user, because its next pod would be rejected.
      const [warm] = await cluster.recordedPods(namespace, "warm");
      await eventually(async () =>
        expect((await status()).tenants[0]!.keyless).toEqual([keyOf(refOf(warm!))]),
      );
    },
    1,
  );
  expect(load).toMatchObject({ failures: [], bodies: ["warm"] });
  await cluster.kube.delete(Functions, { namespace, name: "deployed" });
  await cluster.restart(["router"], turningOn);
  expect([await servers(), await refusals()]).toEqual([before, {}]);
  expect(await storageAnswers({ key: Buffer.from("wrong") })).toBe(401);
  expect((await metricsOf(cluster, "router")).get("cladding_accepting_unsigned")).toBe(1);

  const cycling = await underLoad(summary.router, "/shop/warm", () => cluster.clad("upgrade cycle"), 1);
  expect(cycling.failures).toEqual([]);
  await eventually(async () =>
    expect((await cluster.tryClad("keys status")).stderr).toContain("Set internalAuth.acceptUnsigned=false"),
  );

  await cluster.restart(KEYED_COMPONENTS, { CLADDING_ACCEPT_UNSIGNED_UNTIL: new Date().toISOString() });
  await buildAndCall();
  expect(await storageAnswers({ key: undefined })).toBe(401);
  expect(await refusals()).toEqual({
    'cladding_auth_failures_total{service="storagesvc",reason="unsigned"}': 1,
  });
  await eventually(async () =>
    expect(await status()).toMatchObject({ authentication: "on", tenants: [{ unsigned: [], keyless: [] }] }),
  );
});

test("a tenant's keys are rotated under load, though the command and the controller die in each step", async () => {
  const epochs = new Ledger(home(), EPOCH_RECORDS);
  const key = await master();
  await cluster.environment(namespace, "packed", { runtime: { name: "node" } });
  const packed = await cluster.deploy(namespace, "packed", functionReturning("warm"), { env: "packed" });
  await cluster.waitForResponse(packed, "warm");
  await unharmedBy(async () => {
    const said = await rotateWithCrashes(`-n ${namespace}`, (listener) =>
      epochs.onChange(() => listener(epochs.read(namespace)?.[masterKeyId(key)]?.step)),
    );
    expect(said).toContain("at epoch 1");
  });
  expect([await answersTo(key, 0), await answersTo(key, 1)]).toEqual([REFUSED, ACCEPTED]);
});

test("the master key is rotated under load, after which the tenant is at epoch 0 and has no old key", async () => {
  const scope = { fieldSelector: `metadata.name=${MASTER.name}` };
  const secrets = new Informer({ ...home(), kind: Secrets, scope }).open(MASTER.namespace);
  const old = await master();
  await unharmedBy(() =>
    rotateWithCrashes("--master", (listener) =>
      secrets.onChange(({ object }) => listener(object.metadata.annotations?.[KeyAnnotation.rotation])),
    ),
  );
  const key = await master();
  expect([await answersTo(old, 1), await answersTo(key, 0)]).toEqual([REFUSED, ACCEPTED]);
  expect(await storageAnswers({ key: deriveKey(old, "storagesvc") })).toBe(401);
  expect(Object.keys(secrets.get(MASTER)!.data!)).toEqual(["secret"]);
  const { data } = (await cluster.kube.get(Secrets, { ...MASTER, namespace }))!;
  expect(Object.keys(data!)).toEqual(["builderKey", expect.any(String), "fetcherKey", "storageKey"]);
});

test("a master that Helm writes is not rotated, and the error says how to change it", async () => {
  const storage = { namespace: "cladding", name: "storagesvc" };
  const source = (value: string | null) =>
    cluster.kube.patch(Services, storage, {
      metadata: { annotations: { [KeyAnnotation.masterSource]: value } },
    });
  await source("values");
  expect((await cluster.tryClad("keys rotate --master")).stderr).toContain(
    "2. Swap internalAuth.secret and internalAuth.oldSecret.",
  );
  await source(null);
});

test("a fetcher's rejection is counted by the executor", async () => {
  // The tenant controller would repair the Secret.
  await stopController();
  await cluster.kube.patch(Secrets, { ...MASTER, namespace }, { stringData: { fetcherKey: "00" } });
  await cluster.environment(namespace, "estranged");
  const path = await cluster.deploy(namespace, "estranged", functionReturning(""), { env: "estranged" });
  const impatience = linkedAbortController();
  const call = httpClient(summary.router)({ target: path, signal: impatience.signal }).catch(() => undefined);
  await eventually(async () =>
    expect(Object.keys(await refusals())).toContain(
      'cladding_auth_failures_total{service="fetcher",reason="refused"}',
    ),
  );
  impatience.abort();
  await call;
});

test("nothing is rotated while Fission's pods may serve", async () => {
  const at = new Date().toISOString();
  const window = { at, openedAt: at, master: masterKeyId(await master()) };
  // The tenant controller is stopped, so that it does not close the migration window.
  await stopController();
  await new Ledger(home(), MIGRATION_WINDOW_RECORDS).write(namespace, window, signal);
  for (const flags of ["--master", `-n ${namespace}`])
    expect((await cluster.tryClad(`keys rotate ${flags}`)).stderr).toContain(
      "Fission's pods may still serve shop",
    );
});
