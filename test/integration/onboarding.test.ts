/**
 * Tests onboarding and offboarding by label, by the chart and by the migration from static mode, and
 * suspension.
 */

import { expect, onTestFinished, test } from "vitest";
import { Environments, FissionTenants, Functions } from "../../src/api/kinds.ts";
import { Ledger } from "../../src/api/ledger.ts";
import { TENANT_RECORDS } from "../../src/api/ledger-records.ts";
import { silentLogger } from "../../src/base/log.ts";
import { linkedAbortController } from "../../src/base/time.ts";
import { migrateFromStaticMode } from "../../src/install/tenancy-migration.ts";
import { seedTenants } from "../../src/install/seed-tenants.ts";
import { Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { functionReturning, SLEEPER } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";
import { metricsOf } from "../support/observe.ts";

const { kube } = cluster;
const tenant = (name: string) => kube.get(FissionTenants, clusterRef(name));
const label = (name: string, value: string | null) =>
  kube.patch(Namespaces, clusterRef(name), { metadata: { labels: { "fission.io/enabled": value } } });

async function installer() {
  const stop = linkedAbortController();
  onTestFinished(() => stop.abort());
  const context = {
    kube,
    signal: stop.signal,
    log: silentLogger,
    controlPlane: "cladding",
    createNamespaces: true,
  };
  const records = new Ledger(context, TENANT_RECORDS);
  await records.informer.whenSynced();
  return { ...context, records };
}

test("the label onboards a namespace with its existing objects; removing the label only sets a condition", async () => {
  const [name, ref] = ["by-label", clusterRef("by-label")];
  await kube.create(Namespaces, { metadata: { name } });
  await cluster.environment(name);
  const deployed = cluster.deploy(name, "early", functionReturning("alive"));
  await label(name, "true");
  expect((await cluster.call(await deployed)).text).toBe("alive");
  expect((await tenant(name))?.metadata.annotations).toEqual({ "fission.io/managed-by": "label" });

  await label(name, null);
  expect(await cluster.waitForReason(FissionTenants, ref, "LabelRemoved", "Labelled")).toContain(
    "offboards nothing",
  );
  await cluster.waitForReason(FissionTenants, ref, "Onboarded");
  expect((await cluster.tryClad("tenant list")).stderr).toContain("clad tenant disable -n by-label");
  expect((await cluster.call("/by-label/early")).text).toBe("alive");
  await cluster.dropTenant(name);
});

test("a tenant that was deleted is not brought back by the label that it had, but is by a new one", async () => {
  await cluster.tenant("deleted");
  await cluster.kubectl("delete ftenant deleted");
  // Once the controller has acted on a label that was set later, it has also reconciled the first namespace.
  await kube.create(Namespaces, {
    metadata: { name: "deleted-witness", labels: { "fission.io/enabled": "true" } },
  });
  await cluster.waitForReason(FissionTenants, clusterRef("deleted-witness"), "Onboarded");
  expect(await tenant("deleted")).toBeUndefined();

  const { records } = await installer();
  await label("deleted", null);
  await eventually(() => expect(records.read("deleted")?.offboarded).toEqual({ labelled: false }));
  await label("deleted", "true");
  await cluster.waitForReason(FissionTenants, clusterRef("deleted"), "Onboarded");
});

test("a namespace that is restored while its tenant is being offboarded becomes a tenant again", async () => {
  const [name, ref] = ["restored-early", clusterRef("restored-early")];
  await cluster.tenant(name);
  await cluster.kubectl(`delete namespace ${name}`);
  const { uid } = (await tenant(name))!.metadata;

  await cluster.kubectl("scale -n cladding deployment/tenantcontroller --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=tenantcontroller")).toEqual([]));
  await cluster.dropTenant(name);
  await kube.create(Namespaces, { metadata: { name, labels: { "fission.io/enabled": "true" } } });
  await cluster.kubectl("scale -n cladding deployment/tenantcontroller --replicas 1");

  await cluster.waitForReason(FissionTenants, ref, "Onboarded");
  expect((await tenant(name))!.metadata.uid).not.toBe(uid);
});

test("a tenant created for a label is replaced by one that a user creates under another name", async () => {
  await kube.create(FissionTenants, {
    metadata: { name: "stand-in", annotations: { "fission.io/managed-by": "label" } },
    spec: { namespace: "stand-in" },
  });
  await kube.create(Namespaces, { metadata: { name: "stand-in", labels: { "fission.io/enabled": "true" } } });
  await kube.create(FissionTenants, { metadata: { name: "the-real-one" }, spec: { namespace: "stand-in" } });
  await eventually(async () => expect(await tenant("stand-in")).toBeUndefined());
  await cluster.waitForReason(FissionTenants, clusterRef("the-real-one"), "Onboarded");
});

test("a suspended tenant finishes its requests, keeps its routes and keys, runs nothing, and resumes", async () => {
  const namespace = "paused";
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  const path = await cluster.deploy(namespace, "slow", SLEEPER);
  const slow = cluster.call(`${path}?ms=4000`);
  await eventually(async () =>
    expect(await cluster.clad(`fn log -n ${namespace} --name slow`)).toContain("started"),
  );

  await cluster.clad(`tenant suspend -n ${namespace}`);
  expect(await cluster.waitForResponse(path, 503)).toMatchObject({
    headers: { "retry-after": "60" },
    text: expect.stringContaining("tenant_suspended"),
  });
  expect((await slow).status).toBe(200);
  await cluster.waitForReason(FissionTenants, clusterRef(namespace), "Suspended");
  await cluster.waitForReason(Functions, { namespace, name: "slow" }, "TenantSuspended");
  await cluster.waitForReason(Environments, { namespace, name: "node" }, "TenantSuspended");
  await eventually(async () => expect(await cluster.pods(namespace)).toEqual([]));
  expect(await kube.get(Secrets, { namespace, name: "fission-internal-auth" })).toBeDefined();

  await cluster.clad(`tenant resume -n ${namespace}`);
  expect((await cluster.call(path)).status).toBe(200);
  await cluster.dropTenant(namespace);
});

test("seeding twice writes nothing, and never recreates an offboarded tenant, even after its namespace is gone", async () => {
  const context = await installer();
  const listing = { namespaces: ["seed-kept", "seed-left"], placement: {} };
  const seed = () => seedTenants(context, listing, { always: false, records: context.records });
  expect(await seed()).toEqual(listing.namespaces);
  for (const name of listing.namespaces)
    await cluster.waitForReason(FissionTenants, clusterRef(name), "Onboarded");
  expect(await seed()).toEqual([]);

  await cluster.kubectl("delete ftenant seed-left");
  expect(await seed()).toEqual([]);
  await cluster.kubectl("delete namespace seed-left");
  expect(await seed()).toEqual([]);
  expect(await kube.get(Namespaces, clusterRef("seed-left"))).toBeUndefined();
});

test("the migration from static mode keeps serving a namespace without a FissionTenant, and counts it until it is enabled", async () => {
  await cluster.tenant("flip-paused", {}, { budget: { functionPods: 1 } });
  await cluster.changeTenant("flip-paused", { suspended: true }, "Suspended");
  const served = { namespaces: ["team-a", "flip-kept", "flip-dropped", "flip-paused"], placement: {} };
  const { held, differences } = await migrateFromStaticMode(await installer(), served, "dynamic");

  expect(held).toEqual(["flip-dropped", "flip-kept"]);
  expect(differences.join("\n")).toMatch(
    /flip-kept had no.*flip-paused stops.*budget of flip-paused.*team-b was not/s,
  );
  expect(differences.join("\n")).not.toContain("team-a");
  const holding = (count: number) =>
    eventually(async () =>
      expect((await metricsOf(cluster, "tenantcontroller")).get("cladding_tenants_held")).toBe(count),
    );
  await cluster.waitForReason(FissionTenants, clusterRef("flip-kept"), "Onboarded");
  await cluster.waitForReason(FissionTenants, clusterRef("flip-kept"), "HeldByFlip", "Declared");
  await holding(2);

  await cluster.clad("tenant enable -n flip-kept");
  await cluster.clad("tenant disable -n flip-dropped");
  await holding(0);
  await eventually(async () =>
    expect(JSON.stringify((await tenant("flip-kept"))?.status)).not.toContain("HeldByFlip"),
  );
});
