/** Tests that no upgrade from the last release, and no return to it, opens a protected route. */

import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { HttpTriggers, TimeTriggers } from "../../src/api/kinds.ts";
import { CHECK_AUTH_FLAG, PROTECTED_ROUTES_SERVICE } from "../../src/api/route-auth.ts";
import { Deployments, Namespaces, Pods, Services } from "../../src/kube/kinds.ts";
import { refuseIgnoredFields } from "../../src/takeover/steps/rollback.ts";
import { startApiServer } from "../support/api-server.ts";
import { CHART } from "../support/chart.ts";
import { functionReturning, startLocal, stopLocal, TestCluster } from "../support/cluster.ts";
import { attempt, scratch, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { bearer } from "../support/oidc-issuer.ts";
import { buildRelease } from "../support/release.ts";
import { condaTools, HELM } from "../support/tools.ts";

const MARKER = { namespace: "cladding", name: PROTECTED_ROUTES_SERVICE };
const WOULD_OPEN = "would open them to every caller";

test("the release does not start on an embedded cluster that has a protected route, and starts once it has none", async () => {
  const [files, release] = [scratch(), await buildRelease()];
  const dir = join(files.dir, "cluster");
  onTestFinished(() => stopLocal(dir).then(() => files.remove()));
  const start = async (clad?: string[]) => {
    await stopLocal(dir);
    const cluster = await TestCluster.connect(await startLocal(dir, "--empty", { clad }));
    onTestFinished(() => cluster.kube.close());
    return cluster;
  };

  let cluster = await start(release.clad);
  await cluster.tenant("a");
  await cluster.environment("a");
  const path = await cluster.deploy("a", "f", functionReturning("ok"));
  for (const line of ["route update --name f", "route create --function f --url /a/new"])
    expect((await cluster.tryClad(`${line} -n a --auth key`)).stderr).toContain(
      "runs Fission or an older Cladding",
    );
  expect((await cluster.call("/a/new")).status).toBe(404);

  cluster = await start();
  await cluster.clad("route update -n a --name f --auth key");
  const key = (await cluster.clad("route key create -n a --name f")).trim();
  await eventually(async () => expect(await cluster.kube.get(Services, MARKER)).toBeDefined());
  await expect(start(release.clad)).rejects.toThrow(WOULD_OPEN);

  cluster = await start();
  await cluster.waitForResponse(path, "ok", bearer(key));
  expect((await cluster.call(path)).status).toBe(401);
  await cluster.clad("route update -n a --name f --auth none");
  await eventually(async () => expect(await cluster.kube.get(Services, MARKER)).toBeUndefined());
  await (await start(release.clad)).waitForResponse(path, "ok");
}, 900_000);

test("the release's image does not start with this chart's command for the router", async () => {
  const { dir } = await buildRelease();
  const { status, stderr } = await attempt([
    process.execPath,
    join(dir, "dist/pod-main.cjs"),
    "serve",
    "router",
    CHECK_AUTH_FLAG,
  ]);
  expect([status, stderr]).toEqual([1, expect.stringContaining(CHECK_AUTH_FLAG)]);
}, 400_000);

test("with Helm, a route cannot be protected or pinned beside an old router, and a rollback cannot bring one back", async () => {
  const [server, release, tools] = await Promise.all([startApiServer(), buildRelease(), condaTools([HELM])]);
  onTestFinished(() => server.stop());
  const { cluster } = server;
  const { kube } = cluster;
  const helm = (line: string) => server.withHooks([join(tools, "helm"), ...words(`${line} -n cladding`)]);
  const [router, route] = [
    { namespace: "cladding", name: "router" },
    { namespace: "default", name: "r" },
  ];
  const templateOf = async (name: string) =>
    (await kube.get(Deployments, { ...router, name }))!.spec!.template;
  // This API server has no controllers, so the test creates the pods and the tenant controller's Service.
  const startPod = async (name: string, { metadata, spec }: Awaited<ReturnType<typeof templateOf>>) =>
    kube.create(Pods, { metadata: { ...metadata, namespace: "cladding", name }, spec });
  const protect = () =>
    kube.patch(HttpTriggers, route, { spec: { auth: { type: "key" } } }, { dryRun: "All" });
  const pin = () =>
    kube.patch(HttpTriggers, route, { spec: { functionref: { alias: "live" } } }, { dryRun: "All" });
  const createTimer = (pinned: object) =>
    kube.create(
      TimeTriggers,
      { metadata: route, spec: { cron: "@daily", functionref: { type: "name", name: "f", ...pinned } } },
      { dryRun: "All" },
    );

  await kube.create(Namespaces, { metadata: { name: "cladding" } });
  await cluster.kubectl("apply --server-side -f", join(release.dir, "crds"));
  expect(await helm(`install cladding ${join(release.dir, CHART)} --no-hooks`)).toMatchObject({ status: 0 });
  const [oldTemplate, oldTriggers] = [await templateOf("router"), await templateOf("triggers")];
  await startPod("old-router", oldTemplate);
  await cluster.route(route, { relativeurl: "/r" });

  expect(await helm(`upgrade cladding ${CHART}`)).toMatchObject({ status: 0 });
  await startPod("new-router", await templateOf("router"));
  await eventually(() => expect(protect()).rejects.toThrow("the router pod old-router"));
  await expect(
    cluster.route({ ...route, name: "new" }, { relativeurl: "/new", auth: { type: "key" } }),
  ).rejects.toThrow("old-router");
  await expect(pin()).rejects.toThrow("the router pod old-router");
  await kube.delete(Pods, { ...router, name: "old-router" });
  await eventually(protect);
  await eventually(pin);

  await startPod("old-triggers", oldTriggers);
  await startPod("new-triggers", await templateOf("triggers"));
  await eventually(() => expect(pin()).rejects.toThrow("the triggers pod old-triggers"));
  await expect(createTimer({ version: "f-v1" })).rejects.toThrow("would call the newest code");
  await createTimer({});
  await protect();
  await kube.delete(Pods, { ...router, name: "old-triggers" });
  await eventually(() => createTimer({ version: "f-v1" }));

  // No executor pod exists here, as when a rollback has had to scale the executor to zero.
  await refuseIgnoredFields(kube);
  for (const change of [protect, pin])
    await eventually(() => expect(change()).rejects.toThrow("a rollback to Fission has begun"));
  await createTimer({});
  expect(await helm(`upgrade cladding ${CHART}`)).toMatchObject({ status: 0 });
  await eventually(pin);
  await eventually(() => kube.patch(HttpTriggers, route, { spec: { auth: { type: "key" } } }));
  await kube.create(Services, { metadata: MARKER, spec: { clusterIP: "None" } });

  for (const line of ["rollback cladding 1", `upgrade cladding ${join(release.dir, CHART)} --no-hooks`]) {
    expect(await helm(line), line).toMatchObject({
      status: 1,
      stderr: expect.stringContaining(WOULD_OPEN) as string,
    });
    expect((await templateOf("router")).spec!.containers[0]!.command).toContain(CHECK_AUTH_FLAG);
    for (const role of ["cladding-reader", "cladding-tenant-router"])
      expect(await cluster.kubectl(`get clusterrole ${role} -o json`)).toContain("httptriggerkeys");
    expect(await helm("rollback cladding 2")).toMatchObject({ status: 0 });
  }
  expect(await helm(`upgrade cladding ${CHART}`)).toMatchObject({ status: 0 });
  expect(await helm("uninstall cladding")).toMatchObject({ status: 0 });
  await cluster.kubectl("create serviceaccount fission-router -n cladding");
  await expect(startPod("old-router", oldTemplate)).rejects.toThrow(WOULD_OPEN);
  await expect(
    cluster.kubectl("apply --server-side --force-conflicts -f", join(release.dir, "crds")),
  ).rejects.toThrow(WOULD_OPEN);
  expect((await kube.get(HttpTriggers, route))!.spec.auth).toEqual({ type: "key" });

  await kube.delete(Services, MARKER);
  await eventually(() => startPod("old-router", oldTemplate));
}, 900_000);
