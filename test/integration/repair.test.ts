/** Tests that the tenant controller repairs the objects that it has provisioned. */

import { beforeAll, expect, test } from "vitest";
import { FissionTenants } from "../../src/api/kinds.ts";
import { ClusterRoles, NetworkPolicies, RoleBindings, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { accountOf, isAuthorized } from "../support/access.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";

const { kube } = cluster;
const namespace = "damaged";
const inTenant = (name: string) => ({ namespace, name });
const KEYS = inTenant("fission-internal-auth");

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.warmPods(namespace, "node", 1);
});

test("edited objects are repaired when a check is requested", async () => {
  const policy = inTenant("cladding-functions");
  const binding = inTenant("cladding-tenant-builder");
  const read = async () => [
    (await kube.get(Secrets, KEYS))?.data,
    (await kube.get(NetworkPolicies, policy))?.spec,
    (await kube.get(RoleBindings, binding))?.roleRef,
    (await kube.get(RoleBindings, inTenant("cladding-tenant-router")))?.subjects,
  ];
  const before = await read();

  await kube.patch(Secrets, KEYS, { immutable: true, stringData: { builderKey: "00" } });
  await kube.patch(NetworkPolicies, policy, { spec: { podSelector: { matchLabels: { no: "pod" } } } });
  await kube.patch(RoleBindings, inTenant("cladding-tenant-router"), {
    subjects: [{ kind: "User", name: "someone" }],
  });
  await kube.delete(RoleBindings, binding);
  await cluster.kubectl(
    `create rolebinding ${binding.name} -n ${namespace} --clusterrole view --user someone`,
  );

  await cluster.clad(`tenant enable -n ${namespace}`);
  await eventually(async () => expect(await read()).toEqual(before));
});

test.each(["router", "executor", "fetcher"])(
  "the %s's deleted RoleBinding is recreated when it is needed",
  async (name) => {
    const binding = inTenant(`cladding-tenant-${name}`);
    await kube.delete(RoleBindings, binding);
    // The executor would send smaller code itself, and the fetcher would then need no permission.
    const code = functionReturning(name).padEnd(100_000);
    await cluster.waitForResponse(await cluster.deploy(namespace, name, code), name);
    // A cold start does not wait for the executor's writes, so the response can arrive before the repair.
    await eventually(async () => expect(await kube.get(RoleBindings, binding)).toBeDefined());
  },
);

test("deleted keys are recreated when a pod cannot start without them", async () => {
  await kube.delete(Secrets, KEYS);
  await cluster.kubectl(`delete pods -n ${namespace} -l managed=true`);
  await cluster.waitForResponse(
    await cluster.deploy(namespace, "keyless", functionReturning("back")),
    "back",
  );
});

test("a revoked ClusterRole shows on the tenant that needs it, affects no other, and clears when the role is back", async () => {
  const role = clusterRef("cladding-tenant-executor");
  const { rules } = (await kube.get(ClusterRoles, role))!;
  await cluster.tenant("deprived");
  await kube.patch(ClusterRoles, role, {
    rules: rules!.filter(({ apiGroups }) => !apiGroups!.includes("apps")),
  });
  try {
    const listing = { verb: "list", group: "apps", resource: "deployments", namespace: "deprived" };
    await eventually(async () =>
      expect(await isAuthorized(kube, accountOf("fission-executor", "cladding"), listing)).toBe(false),
    );
    await cluster.environment("deprived");
    const message = await cluster.waitForReason(
      FissionTenants,
      clusterRef("deprived"),
      "WatchRefused",
      "WatchActive",
    );
    expect(message).toMatch(/fission-executor.*cannot list resource "deployments"/);
    await cluster.waitForReason(FissionTenants, clusterRef("deprived"), "WatchRefused");
    await cluster.waitForReason(FissionTenants, clusterRef("team-a"), "Onboarded");
    expect(
      (await cluster.call(await cluster.deploy(namespace, "spared", functionReturning("spared")))).text,
    ).toBe("spared");
  } finally {
    await kube.patch(ClusterRoles, role, { rules });
  }
  await cluster.waitForReason(FissionTenants, clusterRef("deprived"), "Onboarded");
  await cluster.warmPods("deprived", "node", 1);
  await cluster.dropTenant("deprived");
});
