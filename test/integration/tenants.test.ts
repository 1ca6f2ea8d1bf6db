/** Tests enabling and disabling tenants, and tenants that cannot be served. */

import { expect, test } from "vitest";
import { FissionTenants, Functions } from "../../src/api/kinds.ts";
import { findCondition } from "../../src/kube/conditions.ts";
import {
  defineKind,
  Deployments,
  Namespaces,
  RoleBindings,
  Secrets,
  ServiceAccounts,
} from "../../src/kube/kinds.ts";
import { clusterRef, type KubeObject } from "../../src/kube/objects.ts";
import { functionReturning, SLEEPER } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";

const { kube } = cluster;
const createTenant = (name: string, namespace = name) =>
  kube.create(FissionTenants, { metadata: { name }, spec: { namespace } });

test("no pod is created before the tenant has its keys", async () => {
  const Quotas = defineKind<KubeObject & { spec: object; status?: { used?: object } }>("v1", "ResourceQuota");
  const quota = { namespace: "gated", name: "no-secrets" };
  await kube.create(Namespaces, { metadata: { name: "gated", labels: { "fission.io/enabled": "true" } } });
  await kube.create(Quotas, { metadata: quota, spec: { hard: { secrets: "0" } } });
  await eventually(async () => expect((await kube.get(Quotas, quota))?.status?.used).toBeDefined());
  await cluster.environment("gated");
  await createTenant("gated");

  expect(await cluster.waitForReason(FissionTenants, clusterRef("gated"), "ProvisioningFailed")).toContain(
    "exceeded quota",
  );
  const tenant = await kube.get(FissionTenants, clusterRef("gated"));
  expect(findCondition(tenant, "RBACProvisioned")?.status).toBe("True");
  expect(findCondition(tenant, "AuthKeyProvisioned")?.status).toBe("False");
  // Once the executor has created a pool that was requested later, it has also reconciled the first.
  await cluster.tenant("ungated").then(() => cluster.environment("ungated"));
  await cluster.warmPods("ungated", "node", 1);
  expect((await kube.list(Deployments, { namespace: "gated" })).items).toEqual([]);

  await kube.delete(Quotas, quota);
  await cluster.warmPods("gated", "node", 1);
});

test("a tenant that cannot be served says why, and is served once the cause is fixed", async () => {
  await createTenant("late");
  expect(await cluster.waitForReason(FissionTenants, clusterRef("late"), "NamespaceNotFound")).toContain(
    "clad tenant enable -n late",
  );
  await kube.create(Namespaces, { metadata: { name: "late" } });
  const message = await cluster.waitForReason(FissionTenants, clusterRef("late"), "NamespaceNotLabelled");
  await cluster.kubectl(/"kubectl (.*)"/.exec(message)![1]!);
  await cluster.waitForReason(FissionTenants, clusterRef("late"), "Onboarded");
});

test.each(["kube-system", "cladding"])("%s cannot be a tenant", async (namespace) => {
  expect((await cluster.tryClad(`tenant enable -n ${namespace}`)).stderr).toContain("cannot be a tenant");
  await createTenant(namespace);
  await cluster.waitForReason(FissionTenants, clusterRef(namespace), "ReservedNamespace");
  await kube.delete(FissionTenants, clusterRef(namespace));
});

test("a second tenant for a namespace is reported, and deleting it deprovisions nothing", async () => {
  await createTenant("another-a", "team-a");
  await cluster.waitForReason(FissionTenants, clusterRef("another-a"), "DuplicateTenant");
  await cluster.kubectl("delete ftenant another-a");
  expect(await kube.get(Secrets, { namespace: "team-a", name: "fission-internal-auth" })).toBeDefined();
  expect((await cluster.call("/team-a/hello")).status).toBe(200);
});

test("disabling drains requests and removes Cladding's objects; enabling brings the functions back", async () => {
  const namespace = "leaver";
  await cluster.clad(`tenant enable -n ${namespace}`);
  await cluster.environment(namespace, "node", { terminationGracePeriod: 360 });
  const path = await cluster.deploy(namespace, "slow", SLEEPER);
  expect((await cluster.tryClad(`tenant disable -n ${namespace}`)).stderr).toContain("--force");

  const slow = cluster.call(`${path}?ms=5000`);
  await eventually(async () =>
    expect(await cluster.clad(`fn log -n ${namespace} --name slow`)).toContain("started"),
  );
  await cluster.clad(`tenant disable -n ${namespace} --force`);
  expect((await slow).status).toBe(200);
  expect((await cluster.call(path)).status).toBe(404);

  await eventually(async () => expect(await cluster.pods(namespace)).toEqual([]));
  for (const kind of [Deployments, RoleBindings, Secrets])
    expect((await kube.list<KubeObject>(kind, { namespace })).items).toEqual([]);
  expect(
    (await kube.list(ServiceAccounts, { namespace })).items.map(({ metadata }) => metadata.name),
  ).toEqual(["default"]);
  expect(await kube.get(Functions, { namespace, name: "slow" })).toBeDefined();

  await cluster.clad(`tenant enable -n ${namespace}`);
  await eventually(async () => expect((await cluster.call(path)).status).toBe(200));
});

test("deleting a tenant's namespace does not wait for the pods' grace period", async () => {
  await cluster.tenant("doomed");
  await cluster.environment("doomed", "node", { terminationGracePeriod: 3600 });
  expect((await cluster.call(await cluster.deploy("doomed", "hello", functionReturning("hi")))).text).toBe(
    "hi",
  );

  await kube.delete(Namespaces, clusterRef("doomed"));
  await eventually(async () => expect(await kube.get(Namespaces, clusterRef("doomed"))).toBeUndefined());
  await cluster.clad("tenant disable -n doomed");
});
