/**
 * Tests that a tenant gets its settings back when it is enabled again, and that no other tenant gets them.
 */

import { expect, test } from "vitest";
import { FissionTenants } from "../../src/api/kinds.ts";
import { ConfigMaps, Pods } from "../../src/kube/kinds.ts";
import { clusterRef, refOf } from "../../src/kube/objects.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";
import { namesOn } from "../support/reused-name.ts";

const { kube } = cluster;
const { deleteNamespace } = namesOn(cluster);
const read = async (name: string) => (await kube.get(FissionTenants, clusterRef(name)))!;

async function recordsOf(name: string) {
  const labelSelector = `cladding.dev/ledger=disabled,cladding.dev/tenant=${name}`;
  return (await kube.list(ConfigMaps, { namespace: "cladding", labelSelector })).items;
}

async function withSettings(name: string, flags = "") {
  await cluster.clad(
    `tenant enable -n ${name} --function-pods 3 --objects 50 --own /${name} ${flags}`.trim(),
  );
  await cluster.kubectl(`label ftenant ${name} team=shop`);
  return (await read(name)).spec;
}

async function disabled(name: string, flags = "") {
  const spec = await withSettings(name, flags);
  await cluster.clad(`tenant disable -n ${name}`);
  return spec;
}

test("enable restores all settings, and its flags override them", async () => {
  await withSettings("back", "--allow-catch-all-routes --function-namespace back-pods");
  const more = {
    metadata: { annotations: { owner: "a" } },
    spec: { resourceQuota: { hard: { pods: "9" } } },
  };
  const { spec } = await kube.patch(FissionTenants, clusterRef("back"), more);
  await cluster.clad("tenant disable -n back");

  expect(await cluster.clad("tenant enable -n back --objects 60")).toBe(
    'Restored from before it was disabled: allow, budget, functionNamespace, resourceQuota, routes, labels, annotations\nTenant "back" is ready\n',
  );
  const tenant = await read("back");
  expect(tenant.spec).toEqual({ ...spec, budget: { functionPods: 3, objects: 60 } });
  expect(tenant).toMatchObject({
    metadata: { labels: { team: "shop" }, annotations: { owner: "a" } },
    status: { functionNamespace: "back-pods" },
  });
  expect(await recordsOf("back")).toEqual([]);
});

test("the label restores the settings too", async () => {
  const spec = await disabled("back-by-label");
  await cluster.kubectl("label namespace back-by-label fission.io/enabled=true --overwrite");
  await eventually(async () => expect((await read("back-by-label")).spec).toEqual(spec));
});

test("a tenant that is enabled again while its pods drain gets its settings back", async () => {
  const namespace = "back-draining";
  const spec = await withSettings(namespace);
  await cluster.environment(namespace);
  const pod = await eventually(async () => refOf((await cluster.pods(namespace, "managed=true"))[0]!));
  await kube.patch(Pods, pod, { metadata: { finalizers: ["example.com/hold"] } });
  const { uid } = (await read(namespace)).metadata;

  await cluster.kubectl(`label namespace ${namespace} fission.io/enabled=false --overwrite`);
  await cluster.kubectl(`delete ftenant ${namespace} --wait=false`);
  await cluster.waitForReason(FissionTenants, clusterRef(namespace), "Offboarding");
  await cluster.kubectl(`label namespace ${namespace} fission.io/enabled=true --overwrite`);
  await kube.patch(Pods, pod, { metadata: { finalizers: null } });
  await eventually(async () => expect((await read(namespace))?.metadata.uid).not.toBe(uid));

  await cluster.clad(`tenant enable -n ${namespace}`);
  expect((await read(namespace)).spec).toEqual(spec);
});

test("a suspended tenant comes back suspended", async () => {
  await cluster.clad("tenant enable -n back-suspended");
  await cluster.clad("tenant suspend -n back-suspended");
  await cluster.clad("tenant disable -n back-suspended");
  expect(await cluster.clad("tenant enable -n back-suspended")).toContain("stays suspended");
});

test("an applied manifest gets no saved settings", async () => {
  const name = "back-declared";
  await disabled(name);
  await kube.create(FissionTenants, { metadata: { name }, spec: { namespace: name } });
  await cluster.kubectl(`label namespace ${name} fission.io/enabled=true --overwrite`);
  await eventually(async () => expect(await recordsOf(name)).toEqual([]));
  expect((await read(name)).spec).toEqual({ namespace: name });
});

test("deleting the FissionTenant deletes its settings", async () => {
  await withSettings("back-deleted");
  await cluster.kubectl("delete ftenant back-deleted");
  await cluster.clad("tenant enable -n back-deleted");
  expect((await read("back-deleted")).spec).toEqual({ namespace: "back-deleted" });
});

test("a recreated namespace gets nothing, not even with a copy of the record, until it is reclaimed", async () => {
  const namespace = "back-afresh";
  const spec = await disabled(namespace, "--allow-metadata-service");
  const [{ metadata, data }] = (await recordsOf(namespace)) as [Awaited<ReturnType<typeof recordsOf>>[0]];
  await deleteNamespace(namespace);
  await cluster.kubectl(`create namespace ${namespace}`);
  await kube.create(ConfigMaps, {
    metadata: { namespace, name: metadata.name, labels: metadata.labels },
    data,
  });

  await cluster.clad(`tenant enable -n ${namespace}`);
  const fresh = await read(namespace);
  expect([fresh.spec, fresh.metadata.labels]).toEqual([{ namespace }, undefined]);

  await cluster.clad(`tenant enable -n ${namespace} --reclaim`);
  expect((await read(namespace)).spec).toEqual(spec);
});

test("purge deletes the saved settings", async () => {
  await disabled("back-purged");
  expect(await recordsOf("back-purged")).toHaveLength(1);
  await cluster.clad("tenant purge -n back-purged --force");
  expect(await recordsOf("back-purged")).toEqual([]);
});
