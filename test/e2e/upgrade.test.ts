/** Tests `helm upgrade` from the last release to this checkout. */

import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { stateOf } from "../../src/api/function-pods.ts";
import { FissionTenants } from "../../src/api/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { functionReturning, TestCluster } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { buildRelease } from "../support/release.ts";
import { SERVED_PATHS, storeWithRelease } from "../support/upgrade-state.ts";
import { CHART, cluster, files, helm, IMAGE, installChart, underLoad } from "./fixtures.ts";

const RELEASED_IMAGE = "localhost/cladding:released";

/** The namespaces of the tenants' pods. */
const NAMESPACES = ["zeta", "alpha-pods"];

const { dir, clad } = await buildRelease();
const released = await TestCluster.connect({
  ...cluster.access,
  clad,
  nodeImage: "localhost/node-env:released",
});
let expectWhole: Awaited<ReturnType<typeof storeWithRelease>>;

/** Returns the Cladding images that the pods in these namespaces run. */
async function imagesOf(namespaces: string[], state?: string): Promise<string[]> {
  const pods = (await Promise.all(namespaces.map((namespace) => cluster.pods(namespace)))).flat();
  const images = pods
    .filter((pod) => !state || stateOf(pod) === state)
    .flatMap(({ spec }) => spec!.containers.map(({ image }) => image!));
  return [...new Set(images.filter((image) => image.startsWith("localhost/cladding:")))];
}

async function functionContainers(): Promise<string[]> {
  return (
    await Promise.all(NAMESPACES.map((each) => cluster.podAndContainerIds(each, "functionName")))
  ).flat();
}

beforeAll(async () => {
  const chart = join(dir, CHART);
  const values = `-f ${chart}/values-recommended.yaml --set imageTag=released,propagation.namespaces={platform}`;
  await installChart(`${values} --create-namespace`, chart);
  expectWhole = await storeWithRelease(released, files);
});
afterAll(() => released.kube.close());

test("the upgrade fails no request and restarts no serving pod", async () => {
  expect(await imagesOf(["cladding", ...NAMESPACES])).toEqual([RELEASED_IMAGE]);
  let before: string[] = [];
  const load = await underLoad(SERVED_PATHS, async () => {
    before = await functionContainers();
    await installChart("--reset-then-reuse-values");
    await eventually(async () => expect(await imagesOf(NAMESPACES, "warm")).toEqual([IMAGE]));
  });

  expect(load.failures).toEqual([]);
  expect(await imagesOf(["cladding"])).toEqual([IMAGE]);
  expect(before.length).toBeGreaterThanOrEqual(14);
  expect(await functionContainers()).toEqual(expect.arrayContaining(before));
});

test("everything that the release stored is intact", () => expectWhole(cluster));

test("a tenant with low usage gets the new budgets, because the release reported its usage", async () => {
  expect(await cluster.clad("tenant status -n zeta")).toMatch(/^functionPods +\d+ +200 /m);
});

test.each(["static", "dynamic"])(
  "from the release's own defaults to %s mode, a catch-all route fails no request",
  async (mode) => {
    await helm("uninstall cladding --wait");
    await cluster.kubectl("delete configmap -n cladding cladding-upgrade-grants");
    const namespace = `listed-${mode}`;
    const listed = `--set defaultNamespace=${namespace},router.lingerSeconds=2`;
    await installChart(`${listed} --set imageTag=released`, join(dir, CHART));
    await released.environment(namespace);
    await released.deploy(namespace, "any", functionReturning(mode), {
      spec: { requestsPerPod: 10 },
      route: { relativeurl: `/{any}/${mode}` },
    });
    const values = mode === "static" ? `${listed},tenancy.mode=static` : listed;
    const load = await underLoad(`/some/${mode}`, () => installChart(values));
    expect(load).toMatchObject({ failures: [], bodies: [mode] });
    expect(await helm("get notes cladding")).toContain("cladding-upgrade-grants");
    await cluster.waitForReason(
      FissionTenants,
      clusterRef(namespace),
      "PolicyApplied",
      "NetworkPolicyApplied",
    );
  },
);
