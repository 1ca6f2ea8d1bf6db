/** Tests a takeover, a rollback, and a second takeover that is finished, in that order and all under load. */

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { isReady } from "../../src/api/function-pods.ts";
import { KeyAnnotation } from "../../src/api/key-rotation.ts";
import { Functions, Packages } from "../../src/api/kinds.ts";
import { AUTH_SECRET, Label } from "../../src/api/names.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import { signed } from "../../src/auth/sign.ts";
import { Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { eventually } from "../support/eventually.ts";
import { request } from "../support/load.ts";
import { scrape } from "../support/observe.ts";
import { cluster } from "./fixtures.ts";
import { waitForServices } from "./node/services.ts";
import * as install from "./takeover/install.ts";
import { Load, printCounts } from "./takeover/load.ts";
import { pathOf } from "./takeover/objects.ts";
import { CONTROL_PLANE, FISSION } from "./takeover/fission-install.ts";
import { unexplained } from "./takeover/slow-calls.ts";
import * as steps from "./takeover/steps.ts";
import { hasFissionFetcher, isCladdingPod, InvariantWatcher } from "./takeover/invariant-watcher.ts";

const { callRouter, CHART_NAMESPACE, DOOMED, DORMANT, TENANTS, TICKED } = install;
const { kube } = cluster;

let watcher: InvariantWatcher;
let load: Load;
let fissionMasterKey: Buffer;
let isStuck = false;

beforeAll(() => void (watcher = new InvariantWatcher()));
afterAll(async () => {
  watcher.stop();
  // The first step may have failed before the load started.
  if (!load) return;
  await load.pause();
  printCounts(await load.report());
});

/** Defines a step. Later steps still run after a failed request, but are skipped after a step that throws. */
function step(name: string, take: () => Promise<void>): void {
  test(name, { timeout: 900_000 }, async ({ skip }) => {
    skip(isStuck, "an earlier step has failed");
    isStuck = true;
    await take();
    isStuck = false;
  });
}

/**
 * Runs `work` under load. No request may fail, be slow or get a 401, either during the work or just after it.
 */
async function underLoad(phase: string, work: () => Promise<unknown>) {
  await load.enter(phase);
  await work();
  const results = await load.progress(2);
  expect.soft(results.failures).toEqual([]);
  expect.soft(unexplained(results.slow, watcher)).toEqual([]);
  expect.soft(await watcher.unauthorizedResponses()).toEqual([]);
  expect.soft(watcher.takeViolations()).toEqual([]);
  return results;
}

/** Returns the UID, containers and restart counts of each pod that has served a warm request. */
async function incarnationsOf(pods: Record<string, string[]>) {
  const all = (await Promise.all(TENANTS.map((namespace) => cluster.podAndContainerIds(namespace)))).flat();
  const names = Object.values(pods).flat();
  return all.filter((line) => names.includes(line.split(" ")[0]!)).sort();
}

/** Returns the objects, in any tenant's namespace, that hold this key as text, base64 or hex. */
async function holdersOf(key: Buffer): Promise<string[]> {
  const spellings = [String(key), key.toString("base64"), key.toString("hex")];
  const holders = [];
  for (const namespace of [...TENANTS, CHART_NAMESPACE]) {
    const kinds = "secrets,configmaps,pods,deployments,replicasets,serviceaccounts";
    const { items } = JSON.parse(await cluster.kubectl(`get ${kinds} -n ${namespace} -o json`)) as {
      items: { kind: string; metadata: { name: string } }[];
    };
    const found = items.filter((item) => spellings.some((each) => JSON.stringify(item).includes(each)));
    holders.push(...found.map(({ kind, metadata }) => `${kind} ${namespace}/${metadata.name}`));
  }
  return holders;
}

async function timerTicks(): Promise<void> {
  const ticks = async () => parseInt((await callRouter(pathOf(TICKED))).text);
  const before = await eventually(async () => {
    const count = await ticks();
    expect(count).not.toBeNaN();
    return count;
  });
  await eventually(async () => expect(await ticks()).toBeGreaterThan(before));
}

async function takeOver(phase: string): Promise<void> {
  const before = await underLoad(`before ${phase}`, () => Promise.resolve());
  const serving = await incarnationsOf(before.pods);
  const { command } = await steps.check();
  const after = await underLoad(phase, async () => {
    const claddingPods = async (svc: string) =>
      (await cluster.pods(CONTROL_PLANE, `svc=${svc}`)).filter(isCladdingPod);
    const storageIsThere = async () => expect(await claddingPods("storagesvc")).not.toEqual([]);
    // This is the worst moment for a kill: the controller has not yet removed Fission's pod from the router's
    // Services.
    const routerIsReady = async () => expect((await claddingPods("router")).some(isReady)).toBe(true);
    await steps.killingController(steps.runPrinted(command), storageIsThere, routerIsReady);
    await steps.waitForFissionToStop();
  });
  expect.soft(await incarnationsOf(before.pods)).toEqual(serving);
  expect(Object.keys(after.pods).sort()).toEqual(Object.keys(before.pods).sort());
  await timerTicks();
}

describe(`${FISSION.isReal ? "Fission" : "a fake Fission"} ${FISSION.version}, ${FISSION.mode}`, () => {
  step("serves the load by itself", async () => {
    await install.installFission();
    fissionMasterKey = await install.currentMaster();
    load = await Load.start(await install.populate());
    await underLoad("Fission alone", timerTicks);
  });

  step("the check changes nothing, and warns of the values that name Fission's images", async () => {
    const versions = () =>
      cluster.kubectl(
        `get -n ${CONTROL_PLANE} deployments,services,secrets,configmaps,crds,clusterroles,validatingwebhookconfigurations -o`,
        "jsonpath={range .items[*]}{.metadata.uid} {.metadata.resourceVersion};{end}",
      );
    const before = await versions();
    const { tenants, findings } = await steps.check();
    expect(await versions()).toBe(before);
    expect(tenants).toEqual(TENANTS);
    expect(findings.map(({ code }) => code)).toContain("ignored-value");
    expect(findings.some(({ code }) => code === "watches-replayed")).toBe(FISSION.mode === "dynamic");
  });

  step(
    "the printed Helm command takes over with no failed request, and the same pods keep serving",
    async () => {
      watcher.guardEnvironments();
      await takeOver("first takeover");
      await install.createWatched("after");
      // Cladding delivers no event twice. In dynamic mode, Fission does so on every write to the FissionTenant.
      const expectedEvents = FISSION.mode === "dynamic" ? /\[(before\*,)+after\]/ : /\[before\*,after\]/;
      await eventually(async () => expect((await callRouter(pathOf(TICKED))).text).toMatch(expectedEvents));
      expect(await install.currentMaster()).toEqual(fissionMasterKey);
      expect((await kube.get(Namespaces, clusterRef(CHART_NAMESPACE)))!.status!.phase).toBe("Active");
    },
  );

  step("a rollback restores a working Fission", async () => {
    watcher.stopGuardingEnvironments();
    await load.pause();
    await load.enter("rollback", { warmOnly: true });
    for (const line of await steps.prepareRollback()) await steps.runPrinted(line);
    expect(await cluster.clad("upgrade rollback")).toContain(`Fission ${FISSION.version} is in charge`);
    await eventually(async () => {
      const pods = await Promise.all([CONTROL_PLANE, ...TENANTS].map((name) => cluster.pods(name)));
      expect(
        pods
          .flat()
          .filter(isCladdingPod)
          .map(({ metadata }) => metadata.name),
      ).toEqual([]);
    });
    expect((await kube.list(Packages, { labelSelector: Label.lastLoadedOf })).items).toEqual([]);
    await waitForServices(kube, CONTROL_PLANE);
    await load.pause();
    // The fake Fission's executor adopts no pod, so its functions start cold.
    if (FISSION.isReal) {
      const { failures, slow } = await load.results();
      expect.soft([...failures, ...unexplained(slow, watcher, { isRollback: true })]).toEqual([]);
    }
    await underLoad("after the rollback", timerTicks);
  });

  step("it can be taken over again", async () => {
    watcher.guardEnvironments();
    await takeOver("second takeover");
  });

  step("while the migration windows are open, Fission's archives and finalizers keep working", async () => {
    await underLoad("window", async () => {
      await steps.killController();
      expect(await callRouter(pathOf(DORMANT))).toMatchObject({ status: 200 });
      await kube.delete(Functions, DOOMED);
      await eventually(async () => {
        expect(await kube.get(Functions, DOOMED)).toBeUndefined();
        expect(await cluster.pods(DOOMED.namespace, `${Label.functionName}=${DOOMED.name}`)).toEqual([]);
      });
    });

    const tenantNamespaces = (await steps.status()).namespaces.filter(({ namespace }) =>
      TENANTS.includes(namespace),
    );
    expect(tenantNamespaces.map(({ window }) => window)).toEqual(TENANTS.map(() => "open"));
    for (const { namespace, preUpgradePods, hasMaster } of tenantNamespaces) {
      expect(preUpgradePods.serving, namespace).toBeGreaterThan(0);
      // In dynamic mode, Fission's chart gives the master key to no tenant, and Cladding never adds it.
      expect(hasMaster, namespace).toBe(FISSION.mode === "static");
      expect((await kube.get(Secrets, { namespace, name: AUTH_SECRET }))!.data).toHaveProperty("fetcherKey");
    }
    await eventually(async () => {
      const text = await scrape(kube, await install.originOf("tenantcontroller"), CONTROL_PLANE);
      expect(text).toMatch(/^cladding_pre_upgrade_pods\{.*namespace="team-a".*\} [1-9]/m);
    });
    if (FISSION.mode === "static") expect(await holdersOf(fissionMasterKey)).not.toEqual([]);
    expect((await cluster.tryClad("upgrade finish")).stderr).toContain(
      "The takeover cannot finish because of these tenants",
    );
  });

  step(
    "cycling replaces Fission's pods with no failed request, and the migration windows close by themselves",
    async () => {
      await underLoad("cycle", async () => {
        const oneHasClosed = async () =>
          expect((await steps.status()).namespaces.map(({ window }) => window)).toContain("drained");
        await cluster.clad(`upgrade cycle -n ${TENANTS[0]!}`);
        await steps.killingController(cluster.clad("upgrade cycle --pause 1s"), oneHasClosed);
        await eventually(async () => expect(await holdersOf(fissionMasterKey)).toEqual([]));
        await eventually(async () => {
          const { namespaces } = await steps.status();
          expect(namespaces.filter(({ window }) => window !== "drained")).toEqual([]);
        });
      });
      await timerTicks();
    },
  );

  step("finishing rotates the master key with no failed request and no restart", async () => {
    const { pods } = await underLoad("before the finish", () => Promise.resolve());
    const serving = await incarnationsOf(pods);
    await underLoad("finish", async () => {
      const isRotating = async () => {
        const master = await kube.get(Secrets, { namespace: CONTROL_PLANE, name: AUTH_SECRET });
        expect(master!.metadata.annotations?.[KeyAnnotation.rotation]).toBe("sign");
      };
      await steps.killingController(cluster.clad("upgrade finish"), isRotating);
      await timerTicks();
    });
    await underLoad("tenant's rotation", () => cluster.clad("keys rotate -n team-a"));
    expect.soft(await incarnationsOf(pods)).toEqual(serving);
  });

  step("at the end no tenant has a master key, and the old key is rejected", async () => {
    await load.pause();
    const master = await install.currentMaster();
    expect(master).not.toEqual(fissionMasterKey);
    expect([...(await holdersOf(fissionMasterKey)), ...(await holdersOf(master))]).toEqual([]);
    for (const namespace of [...TENANTS, CHART_NAMESPACE])
      expect((await cluster.pods(namespace)).filter(hasFissionFetcher)).toEqual([]);
    expect((await steps.status()).next).toBe("Nothing is left to do.");

    const callWith = async (key: Buffer) => {
      const call = signed(
        { key: deriveKey(key, "router-internal") },
        { target: `/fission-function${pathOf(DORMANT)}` },
      );
      return (await request(await install.originOf("router-internal"), call.target, call)).status;
    };
    expect([await callWith(master), await callWith(fissionMasterKey)]).toEqual([200, 401]);
    // This shows that the watcher would have noticed an earlier 401.
    expect(await watcher.unauthorizedResponses()).toHaveLength(1);
  });
});
