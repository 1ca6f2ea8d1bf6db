import { expect, onTestFinished, test, vi } from "vitest";
import { eventually } from "../../../test/support/eventually.ts";
import { range } from "../../../test/support/load.ts";
import { refTo, triggerWith } from "../../../test/support/routes.ts";
import { MemoryKube, startRouting } from "../../../test/support/routing.ts";
import { FissionTenants, Functions, HttpTriggers } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { ConfigMaps } from "../../kube/kinds.ts";
import { clusterRef, refOf } from "../../kube/objects.ts";
import { recordIdOf } from "./precedence-format.ts";
import { TaskQueue } from "./task-queue.ts";

async function start(kube: MemoryKube, settings?: Parameters<typeof startRouting>[1]) {
  const { table, stop } = await startRouting(kube, settings);
  onTestFinished(stop);
  const tenantAt = (path: string, method = "GET") => {
    const found = table.match(method, "", path);
    return found && (found.outcome === "matched" ? found.route.trigger.namespace : found.outcome);
  };
  const waitFor = (path: string, outcome: string | undefined, method?: string) =>
    eventually(() => expect(tenantAt(path, method)).toBe(outcome));
  return { table, stop, tenantAt, waitFor };
}

const waitForGlobalRecord = (kube: MemoryKube) =>
  eventually(() => expect(kube.recordOf("")).toContain("sharedBefore"));

/** Starts a router in which `bank` has /bank/pay, and `site` has a newer route for all of /bank. */
async function bankAndSite(settings?: Parameters<typeof startRouting>[1]) {
  const kube = new MemoryKube();
  for (const name of ["bank", "site"]) {
    kube.tenant(name);
    kube.function(name);
  }
  const router = await start(kube, settings);
  await waitForGlobalRecord(kube);
  kube.route("bank/pay", { relativeurl: "/bank/pay" });
  await router.waitFor("/bank/pay", "bank");
  kube.route("site/all", { relativeurl: "/bank/{x:.*}", methods: ["GET", "POST"] });
  await eventually(() => expect(kube.recordOf("site")).not.toEqual([]));
  return { kube, router };
}

test("the path of a route that is deleted while no router runs is reserved until routeHoldMs has passed", async () => {
  const { kube, router } = await bankAndSite();
  router.stop();
  kube.delete(HttpTriggers, refTo("bank/pay"));
  const next = await start(kube, { routeHoldMs: 1500 });
  expect(next.tenantAt("/bank/pay")).toBe("reserved");
  await next.waitFor("/bank/pay", "site");
  await eventually(() => expect(kube.recordOf("bank").join()).not.toContain("/bank/pay"));
});

test("a renamed route keeps its path after the reservation ends and after a restart", async () => {
  const { kube, router } = await bankAndSite({ routeHoldMs: 3000 });
  kube.delete(HttpTriggers, refTo("bank/pay"));
  kube.route("bank/brief", { relativeurl: "/brief" });
  kube.route("bank/renamed", { relativeurl: "/bank/pay" });
  await router.waitFor("/brief", "bank");
  kube.delete(HttpTriggers, refTo("bank/brief"));
  await router.waitFor("/brief", undefined);
  expect(router.tenantAt("/bank/pay")).toBe("bank");
  router.stop();
  const next = await start(kube);
  expect([next.tenantAt("/bank/pay"), next.tenantAt("/bank/pay", "POST")]).toEqual([
    "bank",
    "method-not-allowed",
  ]);
});

test("a path is reserved while its Function is missing, and for a while after its tenant is removed", async () => {
  const { kube, router } = await bankAndSite();
  kube.delete(Functions, refTo("bank/f"));
  await router.waitFor("/bank/pay", "reserved");
  router.stop();
  const next = await start(kube, { routeHoldMs: 1500 });
  kube.route("bank/never", { relativeurl: "/never" });
  await new Promise((resolve) => setTimeout(resolve, 2000));
  expect([next.tenantAt("/bank/pay"), next.tenantAt("/never")]).toEqual(["reserved", undefined]);

  kube.function("bank");
  await next.waitFor("/bank/pay", "bank");
  kube.delete(FissionTenants, clusterRef("bank"));
  await next.waitFor("/bank/pay", "reserved");
  await next.waitFor("/bank/pay", "site");
  kube.tenant("bank");
  await next.waitFor("/bank/pay", "bank");
});

test("tenants that share a path in a 0.1.0 ledger still share it, and no new route joins them", async () => {
  const { kube, router } = await bankAndSite();
  router.stop();
  // A 0.1.0 ledger has no `sharedBefore`, and no entry with a path in its key.
  for (const entry of kube.all(ConfigMaps) as unknown as { data: { record: string } }[]) {
    const kept = Object.entries(JSON.parse(entry.data.record) as object).filter(
      ([key]) => !/ |^shared/.test(key),
    );
    entry.data.record = JSON.stringify(Object.fromEntries(kept));
  }
  const next = await start(kube);
  expect(next.tenantAt("/bank/pay", "POST")).toBe("site");
  await waitForGlobalRecord(kube);
  kube.route("site/put", { prefix: "/bank", methods: ["PUT"] });
  await next.waitFor("/bank/else", "site", "PUT");
  next.stop();
  const last = await start(kube);
  expect(["GET", "POST", "PUT"].map((each) => last.tenantAt("/bank/pay", each))).toEqual([
    "bank",
    "site",
    "method-not-allowed",
  ]);
});

test.each([
  ["0.1.0 has written", { sealed: 30 }, { bank: 10, rival: 20 }],
  ["0.1.0 has not finished writing", undefined, { bank: 10 }],
  ["a takeover has written", undefined, { bank: 10 - 1e13 }],
  ["a restore has brought", { sealed: 1, sharedBefore: 1 }, { bank: 10, rival: 20 }],
])(
  "a ledger that %s decides a conflict, and not a trigger's age or status",
  async (_, global, times: Record<string, number>) => {
    const kube = new MemoryKube();
    const putRecord = (tenant: string, record: object) =>
      kube.put(ConfigMaps, {
        metadata: { namespace: "cladding", labels: { [Label.ledger]: "routes", [Label.tenant]: tenant } },
        data: { format: "1", part: "0", record: JSON.stringify(record) },
      });
    if (global) putRecord("", global);
    // The rival's trigger is older, has never been edited, and has a status that says that it is served.
    for (const [tenant, generation] of [
      ["rival", 1],
      ["bank", 2],
    ] as const) {
      kube.tenant(tenant);
      kube.function(tenant);
      const trigger = triggerWith(`${tenant}/pay`, { relativeurl: "/pay" });
      const status = tenant === "rival" ? { admittedPath: "/pay", admittedMethods: ["GET"] } : {};
      kube.put(HttpTriggers, { ...trigger, metadata: { ...trigger.metadata, generation }, status });
      if (tenant in times) putRecord(tenant, { [recordIdOf(trigger, "GET")]: times[tenant] });
    }
    const router = await start(kube);
    expect(router.tenantAt("/pay")).toBe("bank");
    await waitForGlobalRecord(kube);
    await eventually(() => expect(kube.recordOf("rival")).toContain("first exact  /pay"));
    router.stop();
    expect((await start(kube)).tenantAt("/pay")).toBe("bank");
  },
);

test("without a ledger, unedited routes rank by creation time, even if an edited route is read first", async () => {
  const kube = new MemoryKube();
  for (const name of ["a", "z"]) {
    kube.tenant(name);
    kube.function(name);
  }
  for (const [name, relativeurl, generation] of [
    ["a/edited", "/edited", 2],
    ["z/older", "/pay", 1],
    ["a/newer", "/pay", 1],
  ] as const) {
    kube.put(HttpTriggers, {
      ...triggerWith(name, { relativeurl }),
      metadata: { ...refTo(name), generation },
    });
    // Each trigger needs a later creation time than the previous one.
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
  expect((await start(kube)).tenantAt("/pay")).toBe("z");
});

test("a tenant has at most as many reserved paths as it may have routes", async () => {
  const kube = new MemoryKube();
  kube.tenant("a");
  kube.function("a");
  const router = await start(kube, { maxRoutesPerTenant: 2 });
  for (const i of range(0, 5)) {
    kube.route("a/moving", { relativeurl: `/${i}` });
    await router.waitFor(`/${i}`, "a");
  }
  expect(range(0, 5).map((i) => router.tenantAt(`/${i}`))).toEqual([
    undefined,
    undefined,
    "reserved",
    "reserved",
    "a",
  ]);
});

test("a change to all of a tenant's routes does not block the event loop, and compiles no template again", async () => {
  const [kube, count] = [new MemoryKube(), 3000];
  kube.tenant("quiet");
  kube.function("big");
  for (const i of range(0, count)) kube.route(`big/r${i}`, { relativeurl: `/big/{org}/r${i}` });
  const { table } = await start(kube);
  const [set, queued] = [vi.spyOn(table, "set"), vi.spyOn(TaskQueue.prototype, "add")];
  const steps = () => set.mock.calls.length + queued.mock.calls.length;
  onTestFinished(() => queued.mockRestore());
  let [maxSteps, seen] = [0, 0];
  const everyTurn = () => {
    maxSteps = Math.max(maxSteps, steps() - seen);
    seen = steps();
    turn = setImmediate(everyTurn);
  };
  let turn = setImmediate(everyTurn);
  onTestFinished(() => clearImmediate(turn));
  const serves = (size: number) => eventually(() => expect(table.size).toBe(size));

  kube.tenant("big");
  await serves(count);
  const { template } = table.get(refTo("big/r7"))!;
  kube.delete(Functions, refTo("big/f"));
  await serves(0);
  kube.function("big");
  await serves(count);
  expect(table.get(refTo("big/r7"))!.template).toBe(template);
  for (const tenant of kube.all(FissionTenants)) kube.delete(FissionTenants, refOf(tenant));
  await serves(0);
  expect(maxSteps).toBeLessThan(count / 2);
});
