/**
 * Tests the steps before and after the components are replaced: `clad upgrade check`, the chart's hooks under
 * real Helm, and the removal of retained objects. No pod runs. The tests for each Fission version run in
 * order and share state.
 */

import { readdirSync } from "node:fs";
import { delimiter, join } from "node:path";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { Environments, FissionTenants, QueueTriggers, TimeTriggers } from "../../src/api/kinds.ts";
import { GLOBAL_SHARD, type RecordType } from "../../src/api/ledger.ts";
import { GROUP_RECORDS, ROUTE_RECORDS } from "../../src/api/ledger-records.ts";
import { TAKEOVER_RECORDS, MIGRATION_WINDOW_RECORDS } from "../../src/api/fission-compat.ts";
import { Label, TENANT_FINALIZER } from "../../src/api/names.ts";
import { masterKeyId } from "../../src/auth/key-id.ts";
import { silentLogger } from "../../src/base/log.ts";
import { linkedAbortController } from "../../src/base/time.ts";
import { openLedger } from "../../src/api/open-ledger.ts";
import type { RatedFinding } from "../../src/takeover/preflight/findings.ts";
import { KEEP_ANNOTATIONS, listRetained } from "../../src/takeover/steps/retain.ts";
import { stepsToIsolation } from "../../src/takeover/remaining-steps.ts";
import { removeRetainedObjects } from "../../src/takeover/steps/cleanup.ts";
import { setFissionPatches } from "../../src/takeover/steps/patch-fission.ts";
import {
  ConfigMaps,
  Deployments,
  Namespaces,
  NetworkPolicies,
  Pods,
  Secrets,
  Services,
} from "../../src/kube/kinds.ts";
import { clusterRef, secretValue, type Stored } from "../../src/kube/objects.ts";
import { OWNER_RECORDS } from "../../src/storage/fission/archive-owners.ts";
import { accountOf, isAuthorized } from "../support/access.ts";
import { startApiServer } from "../support/api-server.ts";
import { ROOT, succeed, words } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { condaTools, HELM } from "../support/tools.ts";

const FAKE_FISSION = join(ROOT, "test/e2e/fake-fission");
const TENANTS = ["default", "team-a", "team-b"];
const AUTH = "fission-internal-auth";
const ARCHIVE = "0b9c6d0e-8a5f-4c57-9d55-0d3f1f6f2a11";
const KINDS =
  "namespaces,secrets,configmaps,persistentvolumeclaims,services,serviceaccounts,deployments,roles,rolebindings," +
  "clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingwebhookconfigurations,functions,httptriggers";

const object = (kind: string, namespace: string, name: string, spec: object) =>
  ({ apiVersion: "fission.io/v1", kind, metadata: { namespace, name }, spec }) as const;
const environment = { name: "node" };
const functionref = { type: "name", name: "hello" };
const hello = { environment, package: { packageref: { name: "hello" } } };
const url = `http://storagesvc.fission/v1/archive?id=${encodeURIComponent(`/fission/fission-functions/${ARCHIVE}`)}`;

const OBJECTS = [
  object("Package", "team-a", "hello", { environment, deployment: { type: "url", url } }),
  object("Function", "team-a", "hello", hello),
  object("Function", "team-b", "novel", { ...hello, warpDrive: { factor: 9 }, unset: "" }),
  object("HTTPTrigger", "team-a", "hello", { functionref, methods: ["GET"], relativeurl: "/hello" }),
  object("HTTPTrigger", "team-b", "dangling", { functionref, methods: ["GET"], relativeurl: "/hello" }),
  object("MessageQueueTrigger", "team-a", "orders", {
    functionref,
    messageQueueType: "kafka",
    topic: "orders",
  }),
  object("TimeTrigger", "team-a", "tick", { functionref, cron: "@every 1m" }),
];

describe.each([
  { version: "v1.26.0", mode: "static" },
  { version: "v1.27.0", mode: "dynamic" },
])("from Fission $version in $mode mode", ({ version, mode }) => {
  const isDynamic = mode === "dynamic";
  const lifetime = linkedAbortController();
  let server: Awaited<ReturnType<typeof startApiServer>>;
  let env: NodeJS.ProcessEnv;
  let before: Map<string, Stored["metadata"]>;
  let master: Buffer | undefined;

  /**
   * Returns all objects' metadata, by names such as `Secret fission/router`. An object that is being deleted
   * counts as gone, because no controller runs to finish the deletion.
   */
  async function objects(): Promise<typeof before> {
    const listed = await server.cluster.kubectl(`get ${KINDS} --all-namespaces -o json`);
    return new Map(
      (JSON.parse(listed) as { items: Stored[] }).items
        .filter(({ metadata }) => !metadata.deletionTimestamp && metadata.namespace !== "kube-system")
        .map(({ kind, metadata }) => [`${kind} ${metadata.namespace ?? ""}/${metadata.name}`, metadata]),
    );
  }

  async function check(flags: string, ...more: string[]) {
    const { status, stdout, stderr } = await server.cluster.tryClad(
      `upgrade check -o json ${flags}`,
      ...more,
    );
    expect(stdout, stderr).not.toBe("");
    const report = JSON.parse(stdout) as { ready: boolean; findings: RatedFinding[]; command: string };
    const blockers = report.findings.filter(({ level }) => level === "blocker").map(({ code }) => code);
    expect(status).toBe(report.ready ? 0 : 1);
    return { ...report, blockers };
  }

  const upgrade = (command: string) =>
    server.withHooks(["sh", "-c", command.replace(" --wait", "")], { env });
  const masterIn = async (namespace: string) =>
    secretValue(await server.cluster.kube.get(Secrets, { namespace, name: AUTH }), "secret");

  beforeAll(async () => {
    server = await startApiServer();
    const { cluster, files } = server;
    env = { ...cluster.env, PATH: [await condaTools([HELM]), process.env.PATH].join(delimiter) };
    const crds = readdirSync(join(FAKE_FISSION, "crds")).filter(
      (name) => name.startsWith("fission.io_") && (isDynamic || !name.includes("tenants")),
    );
    await cluster.kubectl("create", ...crds.flatMap((name) => ["-f", join(FAKE_FISSION, "crds", name)]));
    await cluster.kubectl("wait crd --all --for condition=Established");
    for (const name of ["fission", "team-a", "team-b"])
      await cluster.kube.create(Namespaces, { metadata: { name } });
    // The objects are created before Fission's webhooks, which have no server here.
    await cluster.kubectl(
      "create -f",
      files.file("objects.json", OBJECTS.map((each) => JSON.stringify(each)).join("\n")),
    );
    for (const name of isDynamic ? TENANTS : [])
      await cluster.kube.create(FissionTenants, { metadata: { name }, spec: { namespace: name } });

    const values = {
      image: "fission/fission-bundle",
      imageTag: version,
      fetcher: { image: "fission/fetcher" },
      additionalFissionNamespaces: isDynamic ? ["team-a"] : ["team-a", "team-b"],
      builderNamespace: "builders",
      ...(isDynamic && { tenancy: { mode } }),
    };
    const install = words("helm install old --namespace fission --no-hooks --values");
    await succeed([...install, files.file("old.json", JSON.stringify(values)), join(FAKE_FISSION, "chart")], {
      env,
    });
    await cluster.kube.create(Secrets, {
      metadata: { namespace: "fission", name: "mqtrigger-kafka-secrets" },
    });
    before = await objects();
    master = await masterIn("fission");
  });

  afterAll(async () => {
    lifetime.abort();
    await server.stop();
  });

  test("check names a field that would be lost and the values that are ignored, and changes nothing", async () => {
    const { status, stdout, stderr } = await server.cluster.tryClad("upgrade check");
    expect(stdout).toContain(`Fission ${version} runs in fission, in ${mode} mode.`);
    expect(stdout).toContain("isolated than now: default, team-a, team-b.");
    expect(stdout.split("\n").filter((line) => /^[A-Z]{4}/.test(line))).toEqual([
      "BLOCKER dropped-field: Function team-b/novel would lose spec.warpDrive, which Cladding's CRD does not have.",
      "WARNING ignored-value: These values name Fission's images, and are ignored: image, imageTag, fetcher.image.",
      expect.stringContaining("WARNING kafka-version: "),
    ]);
    expect(stdout).not.toContain("helm upgrade");
    expect([status, stderr]).toEqual([1, expect.stringContaining("clad upgrade check --accept")]);
    expect(await objects()).toEqual(before);
  });

  if (!isDynamic)
    test.each([
      ["packageRegistry: { enabled: yes }\nenableIstio: no", ["unsupported-value"]],
      [
        "internalAuth: { enabled: false }\nauthentication: { enabled: true }",
        ["auth-switched", "login-switched"],
      ],
      ["internalAuth: { secret: another }\npersistence: { size: 1Gi }", ["master-changed", "claim-changed"]],
      [
        "persistence: { storageType: s3 }\nrouter: { deployAsDaemonSet: true }",
        ["router-replaced", "storage-moved"],
      ],
      ["additionalFissionNamespaces: [team-a]\nbuilderNamespace: null", ["pods-move", "namespace-dropped"]],
      ["\uFEFFexecutor:\r\n  resources: { limits: { memory: 64Mi } }\r\n", ["limit-too-low"]],
    ])("check refuses the values %j", async (values, blockers) => {
      const path = server.files.file("more.yaml", values);
      expect(await check("--accept dropped-field --values", path)).toMatchObject({ blockers });
    });

  if (!isDynamic)
    test("a blocker stops Helm at the first hook, which deletes its own bindings", async () => {
      const { status, hooks } = await upgrade((await check("")).command);
      expect(status).toBe(1);
      expect(hooks).toEqual({
        "cladding-upgrade-check": expect.objectContaining({
          status: 1,
          stdout: expect.stringContaining("BLOCKER dropped-field"),
        }),
      });
      const after = await objects();
      for (const [name, metadata] of before) expect(after.get(name), name).toEqual(metadata);
      expect([...after.keys()].filter((name) => /Binding.*cladding/.test(name))).toEqual([]);
    });

  test("Cladding's stricter defaults stop Helm at the first hook, unless the values set them explicitly", async () => {
    const { command } = await check("--accept dropped-field");
    const { status, hooks } = await upgrade(command.replace("--set networkPolicy.enabled=false", ""));
    expect([status, Object.keys(hooks)]).toEqual([1, ["cladding-upgrade-check"]]);
    expect(hooks["cladding-upgrade-check"]!.stdout).toMatch(
      /BLOCKER isolation-changed: .*networkPolicy.enabled=false/,
    );

    const path = server.files.file("policy.yaml", "networkPolicy: { enabled: true }");
    expect(await check("--accept dropped-field --values", path)).toMatchObject({
      blockers: [],
      command: expect.stringContaining("takeover.accept={dropped-field,isolation-changed}"),
    });
  });

  if (!isDynamic)
    test("under Flux, check says how to stop Flux from uninstalling the release", async () => {
      await server.cluster.kubectl("label -n fission deployment executor helm.toolkit.fluxcd.io/name=old");
      expect(await server.cluster.clad("upgrade check --accept dropped-field")).toContain("InPlaceUpdate");
    });

  test("the command that check prints takes the release over, and the objects in use survive", async () => {
    const { command, blockers } = await check("--accept dropped-field --image registry.example/cladding:1");
    expect(blockers).toEqual([]);
    expect(command).toBe(
      "helm upgrade old charts/cladding --namespace fission --reset-then-reuse-values " +
        "--set-string repository=registry.example,image=cladding,imageTag=1 " +
        (isDynamic ? "" : "--set tenancy.mode=static ") +
        "--set tenancy.requireNamespaceLabel=false --set networkPolicy.enabled=false " +
        "--set 'takeover.accept={dropped-field}' --wait --timeout 15m --force-conflicts",
    );
    // Keep the webhook configuration, so that the test can read it after the upgrade.
    const webhooks = "mutatingwebhookconfiguration fission-mutating-webhooks";
    await server.cluster.kubectl(`annotate ${webhooks} helm.sh/resource-policy=keep`);
    const { status, stderr, hooks } = await upgrade(command);
    expect(status, stderr + JSON.stringify(hooks)).toBe(0);
    expect(Object.keys(hooks)).toEqual(["cladding-upgrade-check", "cladding-takeover", "cladding-installer"]);
    expect(await server.cluster.kubectl(`get ${webhooks} -o jsonpath={..failurePolicy}`)).toBe("Ignore");

    const after = await objects();
    const gone = [...before].filter(([name, { uid }]) => after.get(name)?.uid !== uid).map(([name]) => name);
    expect(gone.sort()).toEqual([
      "Deployment fission/kubewatcher",
      "Deployment fission/webhook",
      "Secret fission/fission-webhook-certs",
      "Service fission/webhook-service",
      "ValidatingWebhookConfiguration /fission-validating-webhooks",
    ]);
    const marked = [
      `Secret fission/${AUTH}`,
      "Secret fission/mqtrigger-kafka-secrets",
      "Namespace /builders",
      "Role team-a/old-fission-fetcher",
    ];
    for (const name of marked) expect(after.get(name)?.annotations, name).toMatchObject(KEEP_ANNOTATIONS);
    expect([...after.keys()].filter((name) => /cladding-(takeover|upgrade-check)/.test(name))).toEqual([]);
    expect(await masterIn("fission")).toEqual(master);
    expect(await masterIn("team-a")).toEqual(isDynamic ? undefined : master);
    const executor = await server.cluster.kube.get(Deployments, { namespace: "fission", name: "executor" });
    expect(executor?.spec?.template.spec?.containers[0]?.image).toBe("registry.example/cladding:1");
  });

  test("the mode and the policies are Fission's, each tenant is granted what it uses, and finish lists the remaining steps", async () => {
    const { kube } = server.cluster;
    expect((await kube.list(NetworkPolicies)).items).toEqual([]);
    const granted = {
      allow: { metadataService: true, kafkaTopics: ["orders"] },
      budget: { functionPods: 0, concurrentRequests: 0, archiveBytes: 0 },
    };
    expect((await kube.get(FissionTenants, clusterRef("team-a")))!.spec).toEqual({
      namespace: "team-a",
      ...granted,
    });
    const { data } = (await kube.get(ConfigMaps, { namespace: "fission", name: "cladding-upgrade-grants" }))!;
    expect(JSON.parse(data!.grants!)).toMatchObject({ "team-a": granted });
    expect(data!.summary).toContain("team-a is granted allow.metadataService=true, allow.kafkaTopics=orders");
    expect(await stepsToIsolation(kube, "fission", lifetime.signal)).toContain(
      `--set ${isDynamic ? "" : "tenancy.mode=dynamic,"}tenancy.requireNamespaceLabel=true,networkPolicy.enabled=true\n`,
    );
  });

  if (isDynamic)
    test("Fission's executor can no longer watch FissionTenants, until a rollback", async () => {
      const { kube } = server.cluster;
      const watching = { verb: "watch", group: "fission.io", resource: "fissiontenants" };
      const mayWatch = (account: string) => isAuthorized(kube, accountOf(account, "fission"), watching);
      expect(await mayWatch("fission-executor")).toBe(false);
      expect(await mayWatch("cladding-executor-reader")).toBe(true);
      await setFissionPatches(kube, "fission", false);
      await eventually(async () => expect(await mayWatch("fission-executor")).toBe(true));
    });

  test("the ledger has the migration windows, the routes that were served, the consumer groups, and who owns which archive", async () => {
    const options = { kube: server.cluster.kube, log: silentLogger, signal: lifetime.signal };
    const recordsOf = async <R>(recordType: RecordType<R>) => {
      const ledger = await openLedger({ ...options, controlPlane: "fission" }, recordType);
      return Object.fromEntries(ledger.tenants().map((tenant) => [tenant, ledger.read(tenant)]));
    };
    const at = expect.any(String);
    const window = { at, openedAt: at, master: masterKeyId(master) };
    expect(await recordsOf(TAKEOVER_RECORDS)).toEqual({ [GLOBAL_SHARD]: { at, from: { version, mode } } });
    expect(await recordsOf(MIGRATION_WINDOW_RECORDS)).toEqual(
      Object.fromEntries(TENANTS.map((name) => [name, window])),
    );
    expect(Object.keys(await recordsOf(ROUTE_RECORDS))).toEqual(["team-a"]);
    const orders = await server.cluster.kube.get(QueueTriggers, { namespace: "team-a", name: "orders" });
    expect(await recordsOf(GROUP_RECORDS)).toMatchObject({
      "team-a": { orders: { group: orders!.metadata.uid } },
    });
    expect(await recordsOf(OWNER_RECORDS)).toEqual({ "team-a": { [ARCHIVE]: true } });
  });

  test("rollback refuses while a route is protected, even with --force", async () => {
    const route = { namespace: "team-a", name: "private" };
    await server.cluster.route(route, { relativeurl: "/private", auth: { type: "key" } });
    const { status, stderr } = await server.cluster.tryClad("upgrade rollback --force");
    await server.cluster.kubectl("delete httptrigger private -n team-a");
    expect([status, stderr]).toEqual([1, expect.stringContaining("to every caller: team-a/private.")]);
  });

  test("rollback names Fission's revision, and there is nothing left to check", async () => {
    expect(await server.cluster.clad("upgrade rollback --dry-run")).toContain(
      "helm get values old --namespace fission --revision 1 ",
    );
    expect((await server.cluster.tryClad("upgrade check")).stderr).toContain("no Fission to take over");
  });

  if (!isDynamic)
    test("with no Cladding pod, no component counts as replaced and no migration window can be forced shut", async () => {
      expect(await server.cluster.clad("upgrade status")).toMatch(
        /executor +0 +0 +waiting: Cladding has no ready pod/,
      );
      expect((await server.cluster.tryClad("upgrade finish --force")).stderr).toContain(
        "executor is not ready",
      );
    });

  test("finish deletes the objects that were retained for Fission, and the timer once it has no trigger", async () => {
    const { kube } = server.cluster;
    const services = {
      "node-41": { owner: "buildermgr", envName: "node", envResourceVersion: "41" },
      "fn-hello-0a1b2c3d": { "fission.io/managed-by": "fission", executorType: "poolmgr" },
      "fn-mine": { owner: "buildermgr" },
    };
    await kube.create(Namespaces, { metadata: { name: "other" } });
    for (const namespace of ["builders", "other"])
      for (const [name, labels] of Object.entries(services))
        await kube.create(Services, { metadata: { namespace, name, labels }, spec: { clusterIP: "None" } });
    const finish = async () => {
      await removeRetainedObjects(kube, "fission", [...TENANTS, "builders"]);
      return [...(await objects()).keys()];
    };

    const left = await finish();
    expect(left.filter((name) => /^Service (builders|other)/.test(name))).toEqual([
      "Service builders/fn-mine",
      ...["Service other/fn-hello-0a1b2c3d", "Service other/fn-mine", "Service other/node-41"],
    ]);
    expect(left.filter((name) => /\/old-(?!timer)|tenant-workload/.test(name))).toEqual([]);
    const forTimer = ["Deployment fission/timer", "RoleBinding team-a/old-timer-fission-cr"];
    expect(left).toEqual(expect.arrayContaining([...forTimer, "Role team-a/old-timer-fission-cr"]));

    await kube.delete(TimeTriggers, { namespace: "team-a", name: "tick" });
    const last = await finish();
    expect(last.filter((name) => name.includes("timer"))).toEqual([]);
    expect(last).toEqual(
      expect.arrayContaining([
        ...[
          `Secret fission/${AUTH}`,
          "PersistentVolumeClaim fission/fission-storage-pvc",
          "Namespace /builders",
        ],
        ...["ServiceAccount fission/fission-executor", "ServiceAccount default/fission-fetcher"],
      ]),
    );
    expect((await listRetained(kube)).filter(({ why }) => why !== "shared")).toEqual([]);
  });

  test("rollback names the Environments that Fission cannot run, and changes nothing without --force", async () => {
    const { cluster } = server;
    const ref = { namespace: "team-a", name: "modern" };
    const controller = () =>
      cluster.kube.get(Deployments, { namespace: "fission", name: "tenantcontroller" });
    await cluster.environment(ref.namespace, ref.name, { runtime: { name: "node" } });
    const before = await controller();
    for (const [flags, status] of [
      ["--dry-run", 0],
      ["", 1],
    ])
      expect(await cluster.tryClad(`upgrade rollback ${flags}`)).toMatchObject({
        status,
        stderr: expect.stringContaining("which have a built-in runtime: team-a/modern."),
      });
    expect((await controller())!.spec).toEqual(before!.spec);
    expect(await cluster.clad("upgrade rollback --force")).toContain("helm upgrade old fission-all");
    await cluster.kube.delete(Environments, ref);
  });

  test("rollback stops the tenant controller, and its second run deletes the takeover's records", async () => {
    const { cluster } = server;
    const { kube } = cluster;
    const namespace = "fission";
    expect(await cluster.clad("upgrade rollback")).toContain("helm upgrade old fission-all");
    expect((await kube.get(Deployments, { namespace, name: "tenantcontroller" }))?.spec?.replicas).toBe(0);

    // These writes stand for the Helm upgrade to Fission's chart, and for the kubelet.
    const container = { name: "executor", image: `fission:${version}`, command: ["/fission-bundle"] };
    const containers = [{ ...container, env: [{ name: "FISSION_TENANCY_MODE", value: mode }] }];
    await kube.patch(
      Deployments,
      { namespace, name: "executor" },
      { spec: { template: { spec: { containers } } } },
    );
    for (const name of ["router", "executor"]) {
      const spec = { containers, serviceAccountName: "fission-executor" };
      await kube.create(Pods, { metadata: { namespace, name, labels: { svc: name } }, spec });
      const status = { conditions: [{ type: "Ready", status: "True" }] };
      await kube.patch(Pods, { namespace, name }, { status }, { subresource: "status" });
    }
    await kube.patch(FissionTenants, clusterRef("team-a"), { metadata: { finalizers: [TENANT_FINALIZER] } });

    expect(await cluster.clad("upgrade rollback")).toContain(`Fission ${version} is in charge`);
    const labelSelector = `${Label.ledger} in (takeover,windows)`;
    expect((await kube.list(ConfigMaps, { namespace, labelSelector })).items).toEqual([]);
    expect(await listRetained(kube)).toEqual([]);
    // Only in dynamic mode does Fission have a controller that would remove the finalizer.
    const { metadata } = (await kube.get(FissionTenants, clusterRef("team-a")))!;
    expect(metadata.finalizers).toEqual(isDynamic ? [TENANT_FINALIZER] : undefined);
  });
});
