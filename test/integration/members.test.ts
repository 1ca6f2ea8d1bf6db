/** Tests what a tenant's members may do with Kubernetes' `admin` and `view` roles. */

import { beforeAll, expect, test } from "vitest";
import { isAuthorized } from "../support/access.ts";
import { cluster, files } from "../support/fixtures.ts";
import { asMember, largeFunction } from "../support/member.ts";

const namespace = "members";

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
});

test("a tenant's admin deploys a large archive with the tenant's own key, and reaches nothing of anyone else's", async () => {
  const admin = await asMember(cluster, files, namespace, "admin");
  await admin.clad(
    `fn create -n ${namespace} --name large --env node --url /members/large --code`,
    largeFunction(files, "mine", 2e6),
  );
  expect((await cluster.call("/members/large")).text).toBe("mine");
  expect(await admin.clad(`archive list -n ${namespace}`)).toContain("_tenant_/members/");
  expect(await admin.clad(`fn test -n ${namespace} --name large`)).toBe("mine");

  const group = "fission.io";
  for (const denied of [
    { verb: "get", resource: "secrets", namespace: "cladding" },
    { verb: "list", group, resource: "functions", namespace: "team-a" },
    { verb: "patch", group, resource: "fissiontenants" },
    { verb: "patch", group, resource: "httptriggers", subresource: "status", namespace },
  ])
    expect(await isAuthorized(cluster.kube, admin.user, denied), JSON.stringify(denied)).toBe(false);
});

test("a viewer sees functions and changes none", async () => {
  const viewer = await asMember(cluster, files, namespace, "view");
  expect(await viewer.clad(`fn list -n ${namespace}`)).toContain("large");
  expect((await viewer.tryClad(`fn delete -n ${namespace} --name large`)).stderr).toContain("forbidden");
});
