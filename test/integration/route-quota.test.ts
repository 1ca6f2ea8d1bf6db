import { afterAll, expect, test } from "vitest";
import { HttpTriggers } from "../../src/api/kinds.ts";
import { functionReturning } from "../support/cluster.ts";
import { cluster } from "../support/fixtures.ts";

const namespace = "capped";
const capAt = (count: string) => cluster.restart(["router"], { CLADDING_MAX_ROUTES_PER_TENANT: count });

afterAll(async () => {
  await cluster.dropTenant(namespace);
  await capAt("");
});

test("a route over the tenant's limit reports that, displaces no route at a restart, and is served when there is room", async () => {
  await capAt("2");
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "y", functionReturning("ok"));
  const route = (name: string) =>
    cluster.route(
      { namespace, name },
      { relativeurl: `/capped/${name}`, functionref: { type: "name", name: "y" } },
    );
  for (const name of ["z", "a"]) await route(name);
  const statuses = () =>
    Promise.all(["a", "y", "z"].map(async (name) => (await cluster.call(`/capped/${name}`)).status));

  expect(await cluster.waitForReason(HttpTriggers, { namespace, name: "a" }, "TooManyRoutes")).toContain(
    "A tenant may have 2 routes.",
  );
  expect(await statuses()).toEqual([404, 200, 200]);
  await capAt("2");
  expect(await statuses()).toEqual([404, 200, 200]);

  await cluster.kube.delete(HttpTriggers, { namespace, name: "z" });
  await cluster.waitForReason(HttpTriggers, { namespace, name: "a" }, "RouteAdmitted");
  expect(await statuses()).toEqual([200, 200, 404]);

  // The order is by name, because a router that has just started cannot know which trigger came first.
  for (const name of ["c", "b"]) {
    await route(name);
    await cluster.waitForReason(HttpTriggers, { namespace, name }, "TooManyRoutes");
  }
  await cluster.kube.delete(HttpTriggers, { namespace, name: "a" });
  await cluster.waitForReason(HttpTriggers, { namespace, name: "b" }, "RouteAdmitted");
});
