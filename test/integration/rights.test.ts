/** Tests what the ServiceAccounts of components and workloads may do. */

import { beforeAll, describe, expect, test } from "vitest";
import { Namespaces } from "../../src/kube/kinds.ts";
import { accountOf, isAuthorized, tryBinding } from "../support/access.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";

const { kube } = cluster;
const CORE = ["secrets", "configmaps", "pods", "services"];

/** The list comes from the running pods, so that a new component cannot be forgotten here. */
const components = (await cluster.pods("cladding")).map((pod) =>
  accountOf(pod.spec!.serviceAccountName!, "cladding"),
);
const workloads = ["fission-fetcher", "fission-builder"].map((name) => accountOf(name, "team-a"));

test("every component has an account of its own", () => {
  expect(new Set(components).size).toBe(8);
});

test.each([...components, ...workloads])(
  "%s reads nothing cluster-wide, or outside tenants",
  async (user) => {
    for (const resource of CORE) {
      for (const verb of ["get", "list", "watch"]) {
        for (const namespace of [undefined, "default", "kube-system"]) {
          expect(
            await isAuthorized(kube, user, { verb, resource, namespace }),
            `${verb} ${resource} in ${namespace}`,
          ).toBe(false);
        }
      }
    }
    expect(
      await isAuthorized(kube, user, {
        verb: "get",
        resource: "secrets",
        namespace: "cladding",
        name: "fission-internal-auth",
      }),
    ).toBe(false);
  },
);

test("a fetcher reads its own tenant's Secrets, and no other's", async () => {
  const reads = (namespace: string) =>
    isAuthorized(kube, workloads[0]!, { verb: "get", resource: "secrets", namespace, name: "db" });
  expect([await reads("team-a"), await reads("team-b")]).toEqual([true, false]);
});

test("the tenant controller reads no Secret of a tenant but the one with its keys", async () => {
  const reads = (name: string) =>
    isAuthorized(kube, accountOf("fission-tenant-controller", "cladding"), {
      verb: "get",
      resource: "secrets",
      namespace: "team-a",
      name,
    });
  expect([await reads("fission-internal-auth"), await reads("db")]).toEqual([true, false]);
});

describe("the tenant controller's RoleBindings", () => {
  const executor = { kind: "ServiceAccount", name: "fission-executor", namespace: "cladding" };
  const proper = { namespace: "rights-open", role: "cladding-tenant-executor", subject: executor };
  const bind = (change: Partial<Parameters<typeof tryBinding>[2]>) =>
    tryBinding(kube, accountOf("fission-tenant-controller", "cladding"), { ...proper, ...change });

  beforeAll(async () => {
    const labels = { "fission.io/enabled": "true" };
    await kube.create(Namespaces, { metadata: { name: "rights-open", labels } });
    await kube.patch(Namespaces, { namespace: "", name: "kube-public" }, { metadata: { labels } });
    await eventually(async () => expect(await bind({})).toBe("allowed"));
  });

  test.each([
    ["another role", { role: "cluster-admin" }, "attempting to grant RBAC permissions"],
    [
      "another account",
      { subject: { ...executor, name: "fission-tenant-controller" } },
      "the account that it is meant for",
    ],
    [
      "a tenant's namesake",
      { subject: { ...executor, namespace: "team-a" } },
      "the account that it is meant for",
    ],
    [
      "a group",
      { subject: { kind: "Group", name: "system:authenticated" } },
      "the account that it is meant for",
    ],
    ["a system namespace", { namespace: "kube-public" }, "system namespace"],
    ["a namespace without the label", { namespace: "default" }, "labelled fission.io/enabled=true"],
  ])("are rejected for %s", async (_, change, refusal) => {
    await eventually(async () => expect(await bind(change)).toContain(refusal), 10_000);
  });
});
