import { beforeAll, expect, test } from "vitest";
import { FissionTenants, Functions, HttpTriggers, type HttpTrigger } from "../../src/api/kinds.ts";
import { ConfigMaps } from "../../src/kube/kinds.ts";
import { clusterRef, refOf } from "../../src/kube/objects.ts";
import { answering } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";

const { kube } = cluster;
const [shop, rival] = ["own-shop", "own-rival"];

async function route(
  namespace: string,
  name: string,
  spec: Partial<HttpTrigger["spec"]>,
  reason = "RouteAdmitted",
) {
  await cluster.route({ namespace, name }, { functionref: { type: "name", name: "who" }, ...spec });
  return cluster.reason(HttpTriggers, { namespace, name }, reason);
}
const who = async (path: string, host?: string) =>
  (await cluster.call(path, { headers: host ? { host } : {} })).text;
const ledger = async (labelSelector = "cladding.dev/ledger=routes") =>
  (await kube.list(ConfigMaps, { namespace: "cladding", labelSelector })).items;

beforeAll(() =>
  Promise.all(
    [shop, rival].map(async (name) => {
      await cluster.tenant(name);
      await cluster.environment(name);
      await cluster.deploy(name, "who", answering(name));
    }),
  ),
);

test("a more specific trigger takes nothing from another tenant, until that one lets go", async () => {
  await route(shop, "cart", { prefix: "/cart" });
  const message = await route(rival, "pay", { relativeurl: "/cart/pay" }, "RouteConflict");
  expect(message).toMatch(/^Another tenant already serves GET \/cart\/pay/);
  await route(rival, "hosted", { prefix: "/cart", host: "shop.example" }, "RouteConflict");
  expect([await who("/cart/pay"), await who("/cart/x", "shop.example")]).toEqual([shop, shop]);

  await kube.delete(HttpTriggers, { namespace: shop, name: "cart" });
  await cluster.reason(HttpTriggers, { namespace: rival, name: "pay" }, "RouteAdmitted");
  await route(shop, "cart", { prefix: "/cart" });
  expect([await who("/cart/pay"), await who("/cart/x")]).toEqual([rival, shop]);
});

test("an old trigger gains nothing by adding a method, or by getting its function late", async () => {
  await route(rival, "get", { relativeurl: "/api/x", methods: ["GET"] });
  await route(
    rival,
    "sleeper",
    { relativeurl: "/api/y", functionref: { type: "name", name: "late" } },
    "FunctionNotFound",
  );
  await route(shop, "api", { prefix: "/api" });
  await kube.patch(HttpTriggers, { namespace: rival, name: "get" }, { spec: { methods: ["GET", "POST"] } });
  await cluster.deploy(rival, "late", answering(rival));

  for (const name of ["get", "sleeper"])
    await cluster.reason(HttpTriggers, { namespace: rival, name }, "RouteConflict");
  const posted = (await cluster.call("/api/x", { method: "POST" })).text;
  expect([await who("/api/x"), posted, await who("/api/y")]).toEqual([rival, shop, shop]);
});

test("a route keeps its place while its function or its tenant is away, unless someone comes meanwhile", async () => {
  await route(rival, "narrow", { prefix: "/wide/narrow" });
  await route(rival, "vacant", { prefix: "/vacant/spot" });
  await route(shop, "wide", { prefix: "/wide" });
  const { spec } = (await kube.get(Functions, { namespace: rival, name: "who" }))!;
  await kube.delete(Functions, { namespace: rival, name: "who" });
  await cluster.answers("/wide/narrow", shop);
  await kube.create(Functions, { metadata: { namespace: rival, name: "who" }, spec });
  await cluster.answers("/wide/narrow", rival);

  await cluster.clad(`tenant disable -n ${rival} --force`);
  await route(shop, "newcomer", { prefix: "/vacant" });
  await cluster.clad(`tenant enable -n ${rival}`);
  await cluster.answers("/wide/narrow", rival);
  await cluster.reason(HttpTriggers, { namespace: rival, name: "vacant" }, "RouteConflict");
  expect(await who("/vacant/spot")).toBe(shop);
});

test("where a tenant owns a host or a prefix, nobody else is served, not even by an earlier route", async () => {
  await route(rival, "squat", { prefix: "/store" });
  await route(rival, "wild", { relativeurl: "/{first:st[a-z]+}/wild/{rest}" });
  await cluster.clad(`tenant enable -n ${shop} --own /store,Brand.example`);

  await cluster.reason(HttpTriggers, { namespace: rival, name: "squat" }, "RouteNotOwned");
  await route(rival, "brand", { prefix: "/new", host: "brand.example" }, "RouteNotOwned");
  await route(shop, "store", { relativeurl: "/store/front" });
  expect([await who("/store/front"), await who("/stand/wild/x")]).toEqual([shop, rival]);
  for (const answer of [who("/store/wild/x"), who("/stand/wild/x", "brand.example:80")])
    expect(await answer).toContain("no_route");

  expect((await cluster.tryClad(`tenant enable -n ${rival} --own /store/`)).stderr).toContain(
    `${shop} has been given /store too`,
  );
  await cluster.reason(FissionTenants, clusterRef(shop), "ClaimConflict", "RoutesOwned");
  for (const name of [rival, shop]) await cluster.clad(`tenant enable -n ${name} --own`, "");
  await cluster.reason(HttpTriggers, { namespace: rival, name: "squat" }, "RouteAdmitted");
});

test("a restarted router gives the same answers, and believes no status that a tenant has written", async () => {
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

  await cluster.answers("/docs/forged", shop);
  expect([await who("/cart/pay"), await who("/api/y")]).toEqual([rival, shop]);
});

test("an install from before the ledger keeps the routes that it had", async () => {
  await cluster.kubectl("scale -n cladding deployment/router --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=router")).toEqual([]));
  for (const entry of await ledger()) await kube.delete(ConfigMaps, refOf(entry));
  // The earlier release admitted a trigger that was more specific than another tenant's, and wrote this.
  const status = { admittedPath: "/docs/forged", admittedMethods: ["GET", "POST"] };
  await kube.patch(HttpTriggers, { namespace: rival, name: "forged" }, { status }, { subresource: "status" });
  await cluster.kubectl("scale -n cladding deployment/router --replicas 1");

  await cluster.answers("/docs/forged", rival);
  await route(rival, "later", { relativeurl: "/docs/later" }, "RouteConflict");
  await eventually(async () =>
    expect(await ledger("cladding.dev/ledger=routes,cladding.dev/tenant=")).toHaveLength(1),
  );
  await cluster.restart(["router"]);
  expect([await who("/docs/forged"), await who("/docs/later")]).toEqual([rival, shop]);
});
