import { afterAll, beforeAll, expect, test } from "vitest";
import { FissionTenants, Functions, HttpTriggers, type HttpTrigger } from "../../src/api/kinds.ts";
import { ConfigMaps } from "../../src/kube/kinds.ts";
import { clusterRef, refOf } from "../../src/kube/objects.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";

const { kube } = cluster;
const [shop, rival] = ["own-shop", "own-rival"];

async function route(
  namespace: string,
  name: string,
  spec: Partial<HttpTrigger["spec"]>,
  reason = "RouteAdmitted",
) {
  await cluster.route({ namespace, name }, { functionref: { type: "name", name: "who" }, ...spec });
  return cluster.waitForReason(HttpTriggers, { namespace, name }, reason);
}
const who = async (path: string, host?: string) =>
  (await cluster.call(path, { headers: host ? { host } : {} })).text;
const ledger = async (labelSelector = "cladding.dev/ledger=routes") =>
  (await kube.list(ConfigMaps, { namespace: "cladding", labelSelector })).items;

const holdFor = (seconds: string) => cluster.restart(["router"], { CLADDING_ROUTE_HOLD: seconds });

beforeAll(async () => {
  await holdFor("1");
  await Promise.all(
    [shop, rival].map(async (name) => {
      await cluster.tenant(name);
      await cluster.environment(name);
      await cluster.deploy(name, "who", functionReturning(name));
    }),
  );
});

afterAll(async () => {
  await Promise.all([shop, rival].map((name) => cluster.dropTenant(name)));
  await holdFor("");
});

test("a more specific trigger takes no request from another tenant until that tenant deletes its route", async () => {
  await route(shop, "cart", { prefix: "/cart" });
  const message = await route(rival, "pay", { relativeurl: "/cart/pay" }, "RouteConflict");
  expect(message).toMatch(/^Another tenant already serves GET \/cart\/pay/);
  await route(rival, "hosted", { prefix: "/cart", host: "shop.example" }, "RouteConflict");
  expect([await who("/cart/pay"), await who("/cart/x", "shop.example")]).toEqual([shop, shop]);

  await kube.delete(HttpTriggers, { namespace: shop, name: "cart" });
  await cluster.waitForReason(HttpTriggers, { namespace: rival, name: "pay" }, "RouteAdmitted");
  await route(shop, "cart", { prefix: "/cart" });
  expect([await who("/cart/pay"), await who("/cart/x")]).toEqual([rival, shop]);
});

test("an old trigger gains no precedence when its function comes late, and a path belongs to one tenant for all methods", async () => {
  await route(rival, "get", { relativeurl: "/api/x", methods: ["GET"] });
  await route(
    rival,
    "sleeper",
    { relativeurl: "/api/y", functionref: { type: "name", name: "late" } },
    "FunctionNotFound",
  );
  await route(shop, "api", { prefix: "/api" });
  expect((await cluster.call("/api/x", { method: "POST" })).status).toBe(405);
  await kube.patch(HttpTriggers, { namespace: rival, name: "get" }, { spec: { methods: ["GET", "POST"] } });
  await cluster.deploy(rival, "late", functionReturning(rival));

  await cluster.waitForReason(HttpTriggers, { namespace: rival, name: "sleeper" }, "RouteConflict");
  await cluster.waitForResponse("/api/x", rival, { method: "POST" });
  expect([await who("/api/x"), await who("/api/y")]).toEqual([rival, shop]);
  const message = await route(shop, "put", { relativeurl: "/api/x", methods: ["PUT"] }, "RouteConflict");
  expect(message).toContain("for all methods");
});

test("a route keeps its precedence while its function or tenant is missing, unless another route takes the path", async () => {
  await route(rival, "narrow", { prefix: "/wide/narrow" });
  await route(rival, "vacant", { prefix: "/vacant/spot" });
  await route(shop, "wide", { prefix: "/wide" });
  const { spec } = (await kube.get(Functions, { namespace: rival, name: "who" }))!;
  await kube.delete(Functions, { namespace: rival, name: "who" });
  await cluster.waitForResponse("/wide/narrow", 404);
  await kube.create(Functions, { metadata: { namespace: rival, name: "who" }, spec });
  await cluster.waitForResponse("/wide/narrow", rival);

  await cluster.clad(`tenant disable -n ${rival} --force`);
  await route(shop, "newcomer", { prefix: "/vacant" });
  // A tenant that returns while its path is still reserved keeps the path.
  await cluster.waitForResponse("/vacant/spot", shop);
  await cluster.clad(`tenant enable -n ${rival}`);
  await cluster.waitForResponse("/wide/narrow", rival);
  await cluster.waitForReason(HttpTriggers, { namespace: rival, name: "vacant" }, "RouteConflict");
  expect(await who("/vacant/spot")).toBe(shop);
});

test("where a tenant owns a host or a prefix, no other tenant is served, not even with an older route", async () => {
  await route(rival, "squat", { prefix: "/store" });
  await cluster.changeTenant(rival, { allow: { catchAllRoutes: true } });
  await route(rival, "wild", { relativeurl: "/{first:st[a-z]+}/wild/{rest}" });
  await cluster.clad(`tenant enable -n ${shop} --own /store,Brand.example`);

  await cluster.waitForReason(HttpTriggers, { namespace: rival, name: "squat" }, "RouteNotOwned");
  await route(rival, "brand", { prefix: "/new", host: "brand.example" }, "RouteNotOwned");
  await route(shop, "store", { relativeurl: "/store/front" });
  expect([await who("/store/front"), await who("/stand/wild/x")]).toEqual([shop, rival]);
  for (const answer of [who("/store/wild/x"), who("/stand/wild/x", "brand.example:80")])
    expect(await answer).toContain("no_route");

  expect((await cluster.tryClad(`tenant enable -n ${rival} --own /store/`)).stderr).toContain(
    `${shop} has been given /store too`,
  );
  await cluster.waitForReason(FissionTenants, clusterRef(shop), "ClaimConflict", "RoutesOwned");
  for (const name of [rival, shop]) await cluster.clad(`tenant enable -n ${name} --own`, "");
  await cluster.waitForReason(HttpTriggers, { namespace: rival, name: "squat" }, "RouteAdmitted");

  await cluster.changeTenant(rival, { allow: null });
  await cluster.waitForReason(HttpTriggers, { namespace: rival, name: "wild" }, "CatchAllNotAllowed");
  expect(await who("/stand/wild/x")).toContain("no_route");
});

test("a restarted router routes in the same way, and ignores a status that a tenant has written", async () => {
  await route(shop, "docs", { prefix: "/docs" });
  await eventually(async () =>
    expect(await ledger(`cladding.dev/tenant=${shop},cladding.dev/ledger=routes`)).toHaveLength(1),
  );
  await cluster.kubectl("scale -n cladding deployment/router --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=router")).toEqual([]));
  const forged = await cluster.route(
    { namespace: rival, name: "forged" },
    { relativeurl: "/docs/forged", functionref: { type: "name", name: "who" } },
  );
  const status = { admittedPath: "/docs/forged", admittedMethods: ["GET", "POST"] };
  await kube.patch(HttpTriggers, refOf(forged), { status }, { subresource: "status" });
  await cluster.kubectl("scale -n cladding deployment/router --replicas 1");

  await cluster.waitForResponse("/docs/forged", shop);
  expect([await who("/cart/pay"), await who("/api/y")]).toEqual([rival, shop]);
});

test("routes whose ledger is lost rank by creation time, whatever their status says", async () => {
  await cluster.kubectl("scale -n cladding deployment/router --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=router")).toEqual([]));
  for (const entry of await ledger()) await kube.delete(ConfigMaps, refOf(entry));
  // Creation times have whole seconds, so the rival's trigger is created again in a later second than the shop's.
  const forged = { namespace: rival, name: "forged" };
  await kube.delete(HttpTriggers, forged);
  await new Promise((resolve) => setTimeout(resolve, 1000));
  await cluster.route(forged, { relativeurl: "/docs/forged", functionref: { type: "name", name: "who" } });
  const status = { admittedPath: "/docs/forged", admittedMethods: ["GET", "POST"] };
  await kube.patch(HttpTriggers, forged, { status }, { subresource: "status" });
  await cluster.kubectl("scale -n cladding deployment/router --replicas 1");

  await cluster.waitForResponse("/docs/forged", shop);
  await route(rival, "later", { relativeurl: "/docs/later" }, "RouteConflict");
  await eventually(async () =>
    expect(await ledger("cladding.dev/ledger=routes,cladding.dev/tenant=")).toHaveLength(1),
  );
  await cluster.restart(["router"]);
  expect([await who("/docs/forged"), await who("/docs/later")]).toEqual([shop, shop]);
});

test("a host is matched whatever its case, port and final dot", async () => {
  await route(shop, "login", { relativeurl: "/own-login", host: "b.example" });
  await route(rival, "login", { relativeurl: "/own-login" });
  for (const host of ["b.example:8080", "B.example.", "b.example.:80"])
    expect(await who("/own-login", host)).toBe(shop);
  expect(await who("/own-login", "[::1]:8080")).toBe(rival);
});

test("a catch-all needs a grant, and even then gets none of another tenant's requests", async () => {
  await holdFor("600");
  const pay = { namespace: shop, name: "pay" };
  const fix = `tenant enable -n ${rival} --allow-catch-all-routes`;
  const statusOf = async (method = "GET") => (await cluster.call("/bank/pay", { method })).status;
  await route(shop, "pay", { relativeurl: "/bank/pay", methods: ["GET"] });
  expect(await route(rival, "any", { relativeurl: "/{any:.*}" }, "CatchAllNotAllowed")).toContain(fix);
  expect(await who("/unclaimed")).toContain("no_route");
  await cluster.clad(fix);
  await cluster.waitForResponse("/unclaimed", rival);
  await route(rival, "bank", { relativeurl: "/bank/{x:.*}" });
  expect(await statusOf("POST")).toBe(405);

  await route(shop, "pages", { relativeurl: "/{page}", host: "bank.example" });
  await route(shop, "fresh", { relativeurl: "/fresh" });
  expect([await who("/any", "bank.example"), await who("/fresh")]).toEqual([shop, shop]);

  const { spec } = (await kube.get(HttpTriggers, pay))!;
  const manifest = { apiVersion: "fission.io/v1", kind: "HTTPTrigger", metadata: pay, spec };
  await cluster.kubectl("replace --force -f", files.file("pay.json", JSON.stringify(manifest)));
  await cluster.waitForReason(HttpTriggers, pay, "RouteAdmitted");
  expect(await who("/bank/pay")).toBe(shop);

  await kube.delete(HttpTriggers, pay);
  await cluster.waitForResponse("/bank/pay", 404);
  await cluster.restart(["router"]);
  expect([await statusOf(), await statusOf("POST")]).toEqual([404, 404]);
  await route(shop, "pay-again", spec);
  expect(await who("/bank/pay")).toBe(shop);

  await cluster.clad(`tenant suspend -n ${shop}`);
  await cluster.waitForResponse("/bank/pay", 503);
  expect(await statusOf("POST")).toBe(405);

  // The tests in other files expect an unused path to be free when its reservation has ended.
  await kube.delete(HttpTriggers, { namespace: rival, name: "any" });
  await holdFor("1");
  await eventually(async () =>
    expect(await ledger()).not.toContainEqual(
      expect.objectContaining({
        data: expect.objectContaining({ record: expect.stringContaining("{any:") }),
      }),
    ),
  );
});
