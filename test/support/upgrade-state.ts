/** Stores data with the last release, and checks that none of it is lost or changed by an upgrade. */

import { readFileSync } from "node:fs";
import { expect } from "vitest";
import { TimeTriggers, type FissionTenant } from "../../src/api/kinds.ts";
import { AUTH_SECRET, UPGRADE_GRANTS } from "../../src/api/names.ts";
import type { RequiredGrants } from "../../src/install/required-grants.ts";
import { ConfigMaps, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, keyOf } from "../../src/kube/objects.ts";
import { functionReturning, type TestCluster } from "./cluster.ts";
import type { Scratch } from "./commands.ts";
import { eventually } from "./eventually.ts";
import { largeFunction } from "./member.ts";
import { EXPECTED_RESPONSES, responsesOf, populate, SOURCE, specsAndReasonsOf } from "./sample-install.ts";
import { SECRET_MARK, secretsOn } from "./secrets.ts";

/** The tenants that run pods. */
const TENANTS = ["zeta", "alpha"];

/** A path that matches a catch-all route, which the release served without a grant. */
const CATCH_ALL_PATH = "/anyone/caught";

/** The paths that a function serves. */
export const SERVED_PATHS = Object.entries({ ...EXPECTED_RESPONSES, [CATCH_ALL_PATH]: "caught" }).flatMap(
  ([path, expected]) => (typeof expected === "string" ? [path] : []),
);

/** A function that responds with the number of times that its timer has called this pod. */
const TICK_COUNTER = `let ticks = 0;
module.exports = async ({ request }) => ({ status: 200, body: String(request.method === "POST" ? ++ticks : ticks) });`;

async function waitForTimerTick(cluster: TestCluster): Promise<void> {
  const ticks = async () => Number((await cluster.waitForResponse("/alpha/ticks", 200)).text);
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
    objects: await specsAndReasonsOf(cluster),
    timers: (await cluster.kube.list(TimeTriggers)).items.map(({ spec }) => spec),
    // After the upgrade, the executor's copy of a Package also refers to the archive.
    archives: (await cluster.clad("archive list -n zeta")).replace(/,last-loaded-\S+/g, ""),
    master: keys.master.fingerprint,
    epochs: Object.fromEntries(keys.tenants.map(({ name, epoch }) => [name, epoch])),
    keys: await Promise.all(["cladding", ...TENANTS].map(keySecret)),
  };
}

/**
 * Fills an install of the last release, using that release's CLI. Returns the check to run after the upgrade.
 */
export async function storeWithRelease(released: TestCluster, files: Scratch) {
  await populate(released, files);
  await released.deploy("alpha", "ticks", TICK_COUNTER, { spec: { concurrency: 1, requestsPerPod: 50 } });
  await released.clad("tt create -n alpha --name beat --function ticks --cron", "@every 1s");
  await released.deploy("zeta", "caught", functionReturning("caught"), {
    route: { relativeurl: "/{org}/caught" },
  });
  // This function is not called before the upgrade, so no pod has its archive.
  const dormant = largeFunction(files, "dormant", 300_000);
  await released.clad("fn create -n zeta --name dormant --env node --url /zeta/dormant --code", dormant);
  await released.clad("keys rotate --master");
  await released.clad("keys rotate -n zeta");

  await eventually(async () => expect(await responsesOf(released)).toEqual(EXPECTED_RESPONSES));
  await waitForTimerTick(released);
  const before = await eventually(async () => {
    const stored = await storedIn(released);
    expect(JSON.stringify(stored.objects)).not.toMatch(/"reason":"(Updating|Starting|PoolStarting)"/);
    return stored;
  });
  expect(before.epochs).toMatchObject({ zeta: 1, alpha: 0 });
  expect(before.archives.match(/_tenant_\/zeta\//g)).toHaveLength(2);

  return async function expectNothingLost(upgraded: TestCluster): Promise<void> {
    const { data } = (await upgraded.kube.get(ConfigMaps, { namespace: "cladding", name: UPGRADE_GRANTS }))!;
    const grants = JSON.parse(data!.grants!) as Record<string, RequiredGrants>;
    expect([grants.zeta!.allow, grants.alpha!.allow]).toEqual([
      { metadataService: true, catchAllRoutes: true },
      { metadataService: true },
    ]);
    // A budget that the tenant had already set is not replaced.
    expect(grants.alpha!.budget).not.toHaveProperty("functionPods");
    for (const [name, { allow, budget }] of Object.entries(grants)) {
      const { spec } = before.objects[`FissionTenant ${keyOf(clusterRef(name))}`] as FissionTenant;
      Object.assign(spec, { allow, budget: { ...spec.budget, ...budget } });
    }

    await eventually(async () => expect(await storedIn(upgraded)).toEqual(before));
    await upgraded.waitForResponse(CATCH_ALL_PATH, "caught");
    expect(await responsesOf(upgraded)).toEqual(EXPECTED_RESPONSES);
    await waitForTimerTick(upgraded);

    expect(await upgraded.call("/zeta/dormant")).toMatchObject({ status: 200, text: "dormant" });
    expect(await upgraded.clad("fn get -n zeta --name dormant")).toBe(readFileSync(dormant, "utf8"));

    await secretsOn(upgraded.kube).rotate(SOURCE, "second");
    for (const tenant of TENANTS) await upgraded.waitForResponse(`/${tenant}/db`, `${SECRET_MARK}second`);

    await upgraded.clad("keys rotate -n zeta");
    expect((await storedIn(upgraded)).epochs).toEqual({ ...before.epochs, zeta: 2 });
  };
}
