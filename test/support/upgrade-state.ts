/** What users have stored with the last release, and the checks that all of it is whole after an upgrade. */
import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { TimeTriggers, type FissionTenant } from "../../src/api/kinds.ts";
import { AUTH_SECRET, UPGRADE_GRANTS } from "../../src/api/names.ts";
import type { RequiredGrants } from "../../src/install/required-grants.ts";
import { ConfigMaps, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, keyOf } from "../../src/kube/objects.ts";
import { answering, type TestCluster } from "./cluster.ts";
import type { Scratch } from "./commands.ts";
import { eventually } from "./eventually.ts";
import { largeFunction } from "./member.ts";
import { ANSWERS, answersOf, populate, SOURCE, standingOf } from "./sample-install.ts";
import { SECRET_MARK, secretsOn } from "./secrets.ts";

/** The tenants that run pods. */
const TENANTS = ["zeta", "alpha"];

/** A path of a catch-all route, which the release served with no grant. */
const CAUGHT = "/anyone/caught";

/** The routes that a function answers. */
export const SERVED_PATHS = Object.entries({ ...ANSWERS, [CAUGHT]: "caught" }).flatMap(([path, answer]) =>
  typeof answer === "string" ? [path] : [],
);

/** Answers with the number of times that its timer has called this pod. */
const TICK_COUNTER = `let ticks = 0;
module.exports = async ({ request }) => ({ status: 200, body: String(request.method === "POST" ? ++ticks : ticks) });`;

async function timerTicks(cluster: TestCluster): Promise<void> {
  const ticks = async () => Number((await cluster.answers("/alpha/ticks", 200)).text);
  const before = await ticks();
  await eventually(async () => expect(await ticks()).toBeGreaterThan(before));
}

async function storedIn(cluster: TestCluster) {
  const keys = JSON.parse(await cluster.clad("keys status -o json")) as {
    master: { fingerprint: string };
    tenants: { name: string; epoch: number }[];
  };
  const keySecret = async (namespace: string) =>
    (await cluster.kube.get(Secrets, { namespace, name: AUTH_SECRET }))!.data;
  return {
    objects: await standingOf(cluster),
    timers: (await cluster.kube.list(TimeTriggers)).items.map(({ spec }) => spec),
    // Once upgraded, the executor's copy of a Package names its archive too.
    archives: (await cluster.clad("archive list -n zeta")).replace(/,last-loaded-\S+/g, ""),
    master: keys.master.fingerprint,
    epochs: Object.fromEntries(keys.tenants.map(({ name, epoch }) => [name, epoch])),
    keys: await Promise.all(["cladding", ...TENANTS].map(keySecret)),
  };
}

/** Fills an install of the last release, through its own CLI. Gives the check to run after the upgrade. */
export async function storeWithRelease(released: TestCluster, files: Scratch) {
  await populate(released, files);
  await released.deploy("alpha", "ticks", TICK_COUNTER, { spec: { concurrency: 1, requestsPerPod: 50 } });
  await released.clad("tt create -n alpha --name beat --function ticks --cron", "@every 1s");
  await released.deploy("zeta", "caught", answering("caught"), { route: { relativeurl: "/{org}/caught" } });
  // Never called before the upgrade, so no pod has its archive.
  const dormant = largeFunction(files, "dormant", 300_000);
  await released.clad("fn create -n zeta --name dormant --env node --url /zeta/dormant --code", dormant);
  await released.clad("keys rotate --master");
  await released.clad("keys rotate -n zeta");

  await eventually(async () => expect(await answersOf(released)).toEqual(ANSWERS));
  await timerTicks(released);
  const before = await eventually(async () => {
    const stored = await storedIn(released);
    expect(JSON.stringify(stored.objects)).not.toMatch(/"reason":"(Updating|Starting|PoolStarting)"/);
    return stored;
  });
  expect(before.epochs).toMatchObject({ zeta: 1, alpha: 0 });
  expect(before.archives.match(/_tenant_\/zeta\//g)).toHaveLength(2);

  return async function expectWhole(upgraded: TestCluster): Promise<void> {
    const { data } = (await upgraded.kube.get(ConfigMaps, { namespace: "cladding", name: UPGRADE_GRANTS }))!;
    const grants = JSON.parse(data!.grants!) as Record<string, RequiredGrants>;
    expect([grants.zeta!.allow, grants.alpha!.allow]).toEqual([
      { metadataService: true, catchAllRoutes: true },
      { metadataService: true },
    ]);
    // The tenant's own stays.
    expect(grants.alpha!.budget).not.toHaveProperty("functionPods");
    for (const [name, { allow, budget }] of Object.entries(grants)) {
      const { spec } = before.objects[`FissionTenant ${keyOf(clusterRef(name))}`] as FissionTenant;
      Object.assign(spec, { allow, budget: { ...spec.budget, ...budget } });
    }

    await eventually(async () => expect(await storedIn(upgraded)).toEqual(before));
    await upgraded.answers(CAUGHT, "caught");
    expect(await answersOf(upgraded)).toEqual(ANSWERS);
    await timerTicks(upgraded);

    expect(await upgraded.call("/zeta/dormant")).toMatchObject({ status: 200, text: "dormant" });
    expect(await upgraded.clad("fn get -n zeta --name dormant")).toBe(readFileSync(dormant, "utf8"));

    await secretsOn(upgraded.kube).rotate(SOURCE, "second");
    for (const tenant of TENANTS) await upgraded.answers(`/${tenant}/db`, `${SECRET_MARK}second`);

    await upgraded.clad("keys rotate -n zeta");
    expect((await storedIn(upgraded)).epochs).toEqual({ ...before.epochs, zeta: 2 });
  };
}
