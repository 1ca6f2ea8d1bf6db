/** Tests tenants whose pods run in a workload namespace. */

import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { Environments, FissionTenants } from "../../src/api/kinds.ts";
import {
  Autoscalers,
  Deployments,
  Namespaces,
  NetworkPolicies,
  RoleBindings,
  Secrets,
  Services,
} from "../../src/kube/kinds.ts";
import { clusterRef, type KubeObject } from "../../src/kube/objects.ts";
import { accountOf, isAuthorized, tryBinding } from "../support/access.ts";
import { functionReturning, NODE_IMAGE, functionReading } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { underLoad } from "../support/load.ts";

const { kube } = cluster;
const [home, first, second, builds] = ["placed", "placed-one", "placed-two", "placed-builds"];
const tenant = clusterRef(home);

const isEmptied = (namespace: string) =>
  eventually(async () => {
    expect(await cluster.pods(namespace)).toEqual([]);
    for (const kind of [Deployments, Services, Autoscalers, RoleBindings, Secrets, NetworkPolicies])
      expect((await kube.list<KubeObject>(kind, { namespace })).items).toEqual([]);
  });

test("pods run in the function namespace, with the tenant's own Secrets, archives and keys, and no owner", async () => {
  await cluster.clad(`tenant enable -n ${home} --function-namespace ${first} --builder-namespace ${builds}`);
  for (const namespace of [home, first])
    await kube.create(Secrets, { metadata: { namespace, name: "db" }, stringData: { password: namespace } });
  await cluster.environment(home);
  const code = `console.log("loaded"); ${functionReading(`${home}/db/password`)} // ${randomBytes(200_000).toString("hex")}`;
  await cluster.clad(
    `fn create -n ${home} --name large --env node --secret db --requestsperpod 10 --url /placed/large --code`,
    files.file("large.js", code),
  );

  expect((await cluster.call("/placed/large")).text).toBe(home);
  expect(await cluster.pods(home)).toEqual([]);
  const [pod] = await cluster.recordedPods(first, "large");
  const { items: pools } = await kube.list(Deployments, { namespace: first });
  expect([pod!, ...pools].map(({ metadata }) => metadata.ownerReferences)).toEqual([undefined, undefined]);
  expect(await cluster.clad(`fn pods -n ${home} --name large`)).toContain(pod!.metadata.name);
  expect(await cluster.clad(`fn log -n ${home} --name large`)).toContain("loaded");

  const keysIn = async (namespace: string) =>
    (await kube.get(Secrets, { namespace, name: "fission-internal-auth" }))!.data;
  expect([await keysIn(first), await keysIn(builds)]).toEqual([await keysIn(home), await keysIn(home)]);
  const packages = { verb: "get", group: "fission.io", resource: "packages", namespace: home };
  expect(await isAuthorized(kube, accountOf("fission-builder", builds), packages)).toBe(true);
  await kube.delete(Secrets, { namespace: first, name: "db" });
});

test("a Secret that the kubelet needs where the pods run is a condition until it is there", async () => {
  const env = [{ name: "TOKEN", valueFrom: { secretKeyRef: { name: "token", key: "value" } } }];
  const [ref, stringData] = [{ namespace: home, name: "needy" }, { value: "x" }];
  await kube.create(Secrets, { metadata: { namespace: home, name: "token" }, stringData });
  await cluster.environment(home, "needy", { runtime: { image: NODE_IMAGE, container: { name: "", env } } });
  expect(await cluster.waitForReason(Environments, ref, "SecretNotFound")).toContain(`Create it in ${first}`);

  await kube.create(Secrets, { metadata: { namespace: first, name: "token" }, stringData });
  await cluster.waitForReason(Environments, ref, "PoolReady");
  await kube.delete(Environments, ref);
  await eventually(async () => expect(await cluster.pods(first, "environmentName=needy")).toEqual([]));
  await kube.delete(Secrets, { namespace: first, name: "token" });
});

test.each([
  ["team-a", "NamespaceInUse"],
  ["kube-system", "NamespaceInUse"],
  ["nowhere", "NamespaceNotFound"],
  ["default", "NamespaceNotLabelled"],
])("%s is rejected with %s, and the pods stay where they are", async (functionNamespace, reason) => {
  await cluster.changeTenant(home, { functionNamespace }, reason);
  expect((await kube.get(FissionTenants, tenant))?.status?.functionNamespace).toBe(first);
  expect((await cluster.call("/placed/large")).text).toBe(home);
});

test("no other tenant can use the workload namespace", async () => {
  expect((await cluster.tryClad(`tenant enable -n ${first}`)).stderr).toContain(
    `cladding.dev/tenant=${home}`,
  );
  await kube.create(FissionTenants, { metadata: { name: first }, spec: { namespace: first } });
  await cluster.waitForReason(FissionTenants, clusterRef(first), "NamespaceInUse");
  await cluster.kubectl(`delete ftenant ${first}`);

  await cluster.tenant("envious");
  await cluster.changeTenant("envious", { functionNamespace: first }, "NamespaceInUse");
  await cluster.kubectl("delete ftenant envious");
  const subject = { kind: "ServiceAccount", name: "fission-fetcher", namespace: "team-a" };
  const binding = { namespace: home, role: "cladding-tenant-fetcher", subject };
  expect(await tryBinding(kube, accountOf("fission-tenant-controller", "cladding"), binding)).toContain(
    "that it is meant for",
  );
  expect(await kube.get(Secrets, { namespace: first, name: "fission-internal-auth" })).toBeDefined();
});

test("a move that fails and is reverted leaves no keys or rights there", async () => {
  const namespace = "placed-full";
  await kube.create(Namespaces, { metadata: { name: namespace } });
  await cluster.kubectl(`create quota none -n ${namespace} --hard count/networkpolicies.networking.k8s.io=0`);
  await cluster.clad(`tenant enable -n ${home} --function-namespace ${namespace} --nowait`);
  await cluster.waitForReason(FissionTenants, tenant, "ProvisioningFailed");
  expect(await kube.get(Secrets, { namespace, name: "fission-internal-auth" })).toBeDefined();
  expect((await cluster.call("/placed/large")).text).toBe(home);
  await cluster.changeTenant(home, { functionNamespace: first });
  await isEmptied(namespace);
});

test("moving to another namespace and then back to the tenant's own fails no request and leaves nothing behind", async () => {
  await kube.create(Namespaces, { metadata: { name: second } });
  const deployed = await cluster.deploy(home, "deployed", functionReturning(home), {
    spec: runBy("newdeploy"),
  });
  const load = await underLoad(summary.router, ["/placed/large", deployed], async () => {
    await cluster.waitForResponse(deployed, home);
    const message = await cluster.changeTenant(home, { functionNamespace: second }, "NamespaceNotLabelled");
    for (const [, command] of message.matchAll(/"kubectl ([^"]*)"/g)) await cluster.kubectl(command!);
    expect((await cluster.call(await cluster.deploy(home, "cold", functionReturning("cold")))).text).toBe(
      "cold",
    );
    await isEmptied(first);
    expect(await cluster.servingPods(second, "large")).toHaveLength(1);

    await cluster.changeTenant(home, { functionNamespace: null });
    await isEmptied(second);
    expect(await cluster.servingPods(home, "large")).toHaveLength(1);
  });
  expect(load).toMatchObject({ failures: [], bodies: [home] });
  const reads = { verb: "get", resource: "secrets", namespace: home };
  await eventually(async () =>
    expect(await isAuthorized(kube, accountOf("fission-fetcher", second), reads)).toBe(false),
  );

  // Without this RoleBinding, the controller cannot list or delete anything in the namespace.
  await kube.delete(RoleBindings, { namespace: builds, name: "cladding-tenant-tenantcontroller" });
  await cluster.dropTenant(home);
  await isEmptied(builds);
});
