/** Tests `clad upgrade cycle` after a change of Cladding's own pod template. */

import { afterAll, beforeAll, expect, test } from "vitest";
import { ResourceQuotas } from "../../src/kube/kinds.ts";
import { SLEEPER } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";

const { kube } = cluster;
const namespace = "cycled";
const FUNCTIONS = ["pooled", "deployed"];
const paths = FUNCTIONS.map((name) => `/${namespace}/${name}?ms=20`);
const serving = async () =>
  (await Promise.all(FUNCTIONS.map((name) => cluster.recordedPods(namespace, name)))).map(
    (pods) => pods[0]?.metadata.name,
  );

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "pooled", SLEEPER, { spec: { requestsPerPod: 10, idletimeout: 3600 } });
  await cluster.deploy(namespace, "deployed", SLEEPER, { spec: runBy("newdeploy") });
  for (const path of paths) await cluster.waitForResponse(path, 200);
});

afterAll(async () => {
  await cluster.dropTenant(namespace);
  await cluster.restart(["executor"], { FETCHER_IMAGE: "cladding" });
});

test("pods with an outdated template keep serving until they are cycled, and no request fails", async () => {
  expect(await cluster.clad(`upgrade cycle -n ${namespace}`)).toContain(
    "No function pod has an outdated template",
  );
  const before = await serving();
  await cluster.restart(["executor"], { FETCHER_IMAGE: "cladding:next" });
  await eventually(async () => {
    const [warm] = await cluster.warmPods(namespace, "node", 1);
    expect(warm?.spec?.containers[1]?.image).toBe("cladding:next");
  });
  expect(await cluster.clad(`upgrade status -n ${namespace}`)).toMatch(/cycled +2\n[^]*clad upgrade cycle/);
  expect(await cluster.clad(`upgrade cycle -n ${namespace} --dry-run`)).toBe(
    `Would replace Pod cycled/${before[0]} of function pooled\n` +
      "Would replace Deployment cycled/newdeploy-deployed of function deployed\n",
  );
  expect(await serving()).toEqual(before);

  const load = await underLoad(summary.router, paths, async () =>
    expect(await cluster.clad(`upgrade cycle -n ${namespace} --pause 100ms`)).toContain("Replaced all 2."),
  );
  expect(load.failures).toEqual([]);
  expect((await serving()).filter((name) => !name || before.includes(name))).toEqual([]);
  expect(await cluster.clad(`upgrade status -n ${namespace}`)).toContain("Nothing is left to do.");
});

test("a pod that cannot be replaced is reported, and keeps serving", async () => {
  const full = { namespace, name: "full" };
  await kube.create(ResourceQuotas, { metadata: full, spec: { hard: { pods: "0" } } });
  await eventually(async () => expect((await kube.get(ResourceQuotas, full))?.status?.used).toBeDefined());
  await cluster.kubectl(`delete pod -n ${namespace} -l managed=true`);
  const [pooled] = await serving();

  const { status, stderr } = await cluster.tryClad(
    `upgrade cycle -n ${namespace} --all --parallel 2 --timeout 3s`,
  );
  expect(stderr).toContain(`Not replaced in 3 s: Pod cycled/${pooled} of function pooled`);
  expect(status).toBe(1);
  await cluster.waitForResponse(paths[0]!, pooled!);
});
