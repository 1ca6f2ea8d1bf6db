/**
 * Tests many tenants that come and go. It uses its own cluster, so that no other test affects the
 * measurements, and so that it can delete roles and CRDs.
 */

import { join } from "node:path";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Environments, FissionTenants, Functions, HttpTriggers } from "../../src/api/kinds.ts";
import { COMPONENTS } from "../../src/api/names.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { ClusterRoleBindings, manifest, Namespaces, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { functionReturning, NODE_IMAGE, startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { scratch } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { inParallel, range } from "../support/load.ts";
import { auditLog, heapOf, metricsOf, namespacedWatches, writesIn } from "../support/observe.ts";

const files = scratch();
const dir = join(files.dir, "cluster");
let cluster: TestCluster;

beforeAll(async () => {
  cluster = await TestCluster.connect(await startLocal(dir, "--empty --audit"));
  // The paths of an offboarded tenant are reserved for a while. Whatever remains after that is a leak.
  await cluster.restart(COMPONENTS, { NODE_OPTIONS: "--expose-gc", CLADDING_ROUTE_HOLD: "1s" });
  await cluster.tenant("steady");
  await cluster.environment("steady");
  await cluster.deploy("steady", "hello", functionReturning("steady"), { spec: { idletimeout: 3600 } });
  await cluster.waitForResponse("/steady/hello", "steady");
  await eventually(async () =>
    expect(await cluster.clad("tenant usage --since 1h")).toMatch(/^steady +[1-9]/m),
  );
  await cluster.kube.create(Namespaces, { metadata: { name: "bystander" } });
  await furnish("bystander");
});

afterAll(async () => {
  cluster.kube.close();
  await stopLocal(dir);
  files.remove();
});

/**
 * These objects open every kind of watch. There is no pool, so no pod starts and a request ends at the
 * executor.
 */
async function furnish(namespace: string) {
  const metadata = { namespace, name: "f" };
  const refs = { secrets: [{ name: "f" }], configmaps: [{ name: "f" }] };
  await cluster.kube.create(Environments, {
    metadata,
    spec: { version: 3, poolsize: 0, runtime: { image: NODE_IMAGE } },
  });
  await cluster.kube.create(Functions, {
    metadata,
    spec: { environment: { name: "f" }, package: {}, ...refs },
  });
  await cluster.kube.create(Secrets, { metadata });
  await cluster.route(metadata, { relativeurl: `/${namespace}/f` });
}

async function cycle(name: string) {
  await cluster.tenant(name, {}, { budget: { concurrentRequests: 1 }, routes: [{ pathPrefix: `/${name}` }] });
  await furnish(name);
  await cluster.waitForReason(HttpTriggers, { namespace: name, name: "f" }, "RouteAdmitted");
  const answers = await Promise.all([1, 2].map(() => cluster.call(`/${name}/f`)));
  expect(answers.map(({ status }) => status).sort()).toEqual([429, 500]);
  await cluster.dropTenant(name);
  await eventually(async () =>
    expect(await cluster.kube.get(FissionTenants, clusterRef(name))).toBeUndefined(),
  );
  // These objects outlast the tenant, and would stay in the caches of the cluster-wide watches.
  for (const kind of [HttpTriggers, Functions, Environments])
    await cluster.kube.delete(kind, { namespace: name, name: "f" });
}

const cycles = (from: number, to: number) => inParallel(range(from, to), 10, (i) => cycle(`cycle-${i}`));

async function footprint(component: string) {
  const metrics = await metricsOf(cluster, component);
  return {
    watches: metrics.get("cladding_watches"),
    series: [...metrics.keys()].filter((name) => name.startsWith("cladding_")),
    sockets: metrics.get("process_open_fds")!,
    heap: heapOf(metrics),
  };
}

test(
  "a hundred tenants come and go, and leave watches, sockets, heap and metric series as they were",
  { timeout: 600_000 },
  async () => {
    const watches = await namespacedWatches(cluster);
    const cold = await Promise.all(COMPONENTS.map(footprint));
    await cycles(0, 20);
    const warm = await Promise.all(COMPONENTS.map(footprint));
    await cycles(20, 120);

    // The state store closes a file when it has not been used for a minute.
    await eventually(async () => {
      expect(await namespacedWatches(cluster)).toBe(watches);
      for (const [i, component] of COMPONENTS.entries()) {
        const [now, before] = [await footprint(component), cold[i]!];
        expect([component, now.watches, now.series]).toEqual([component, before.watches, before.series]);
        expect(now.sockets, component).toBeLessThanOrEqual(before.sockets);
        expect(now.heap - warm[i]!.heap, component).toBeLessThan(100 * 10_000);
      }
    }, 110_000);
    expect((await cluster.call("/steady/hello")).text).toBe("steady");
  },
);

test("no component asked for a core object outside the namespaces that it served, and an idle component writes nothing", async () => {
  const settledAt = new Date();
  await cluster.restart(["tenantcontroller", "executor"]);
  await cluster.waitForReason(FissionTenants, clusterRef("steady"), "Onboarded");
  await eventually(() =>
    expect(auditLog(dir, settledAt).map(({ objectRef }) => objectRef?.resource)).toContain("networkpolicies"),
  );
  await sleepOrAbort(1000);

  const namespacesAsked = (since?: Date) => {
    const core = auditLog(dir, since).filter(
      ({ objectRef }) =>
        !["fission.io"].includes(objectRef?.apiGroup ?? "") && objectRef?.resource !== "namespaces",
    );
    return [
      ...new Set(core.map(({ objectRef }) => objectRef?.namespace?.replace(/\d+$/, "N") ?? "everywhere")),
    ].sort();
  };
  expect(namespacesAsked()).toEqual(["cladding", "cycle-N", "steady"]);
  expect(namespacesAsked(settledAt)).toEqual(["cladding", "steady"]);
  // The remaining request is the dry run with which the controller checks that its admission policy is in
  // force.
  expect(writesIn(auditLog(dir, settledAt)).filter((write) => !write.includes("dryRun=All"))).toEqual([]);
});

test("without its cluster-wide binding a component keeps serving, tenants say why, and it recovers", async () => {
  const { kube } = cluster;
  // The other components' watches are minutes old, and one that ended now would be denied first.
  await cluster.restart(["router", "storagesvc", "triggers", "propagator"]);
  const { roleRef, subjects } = (await kube.get(ClusterRoleBindings, clusterRef("cladding-reader")))!;
  await kube.delete(ClusterRoleBindings, clusterRef("cladding-reader"));
  // The API server authorizes a watch only when it starts.
  await cluster.kubectl("delete pod -n cladding -l svc=buildermgr");
  const message = await cluster.waitForReason(FissionTenants, clusterRef("steady"), "WatchRefused");
  expect(message).toMatch(/fission-buildermgr.*cannot list resource "fissiontenants"/);
  expect((await cluster.call("/steady/hello")).text).toBe("steady");

  await kube.apply(
    manifest(ClusterRoleBindings, { metadata: { name: "cladding-reader" }, roleRef, subjects }),
  );
  await cluster.waitForReason(FissionTenants, clusterRef("steady"), "Onboarded");
});

test("the install's defaults apply where a tenant sets nothing, and 0 removes the limit", async () => {
  await cluster.restart(["router", "tenantcontroller"], {
    CLADDING_DEFAULT_BUDGET: '{"requestsPerSecond":1}',
    CLADDING_DEFAULT_RESOURCE_QUOTA: '{"hard":{"services":0}}',
  });
  await cluster.waitForResponse("/steady/hello", 429);
  await cluster.waitForReason(FissionTenants, clusterRef("steady"), "QuotaApplied", "QuotaApplied");
  await cluster.clad("tenant enable -n steady --requests-per-second 0");
  await eventually(async () => {
    const answers = await Promise.all([1, 2, 3, 4].map(() => cluster.call("/steady/hello")));
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 200]);
  });
});

test("without the CRD, every tenant command says so", async () => {
  await cluster.kubectl("scale -n cladding deployment/tenantcontroller --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=tenantcontroller")).toEqual([]));
  await cluster.kube.patch(FissionTenants, clusterRef("steady"), { metadata: { finalizers: null } });
  await cluster.kubectl("delete crd fissiontenants.fission.io");
  for (const command of ["enable", "disable", "list", "status", "suspend", "resume"]) {
    expect(await cluster.tryClad(`tenant ${command} -n steady`)).toMatchObject({
      status: 1,
      stderr: "Error: multi-namespace tenancy not installed; upgrade the chart\n",
    });
  }
});
