/** Tests `clad tenant audit` by removing each protection in turn. `audit-chart.test.ts` covers the chart's values. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import type { PolicyRule, Subject } from "kubernetes-types/rbac/v1.js";
import { afterEach, beforeAll, describe, expect, test } from "vitest";
import { roleRef, rule } from "../../src/api/rbac-rules.ts";
import { HttpTriggers } from "../../src/api/kinds.ts";
import { accountName } from "../../src/api/names.ts";
import { sha256 } from "../../src/base/data.ts";
import {
  AdmissionPolicyBindings,
  ClusterRoleBindings,
  ClusterRoles,
  ConfigMaps,
  Deployments,
  Leases,
  Namespaces,
  NetworkPolicies,
  ResourceQuotas,
  RoleBindings,
  Roles,
  Secrets,
} from "../../src/kube/kinds.ts";
import { clusterRef, refOf, type Kind, type KubeObject } from "../../src/kube/objects.ts";
import { isAuthorized } from "../support/access.ts";
import { auditOf } from "../support/audit.ts";
import { functionReturning } from "../support/cluster.ts";
import { CLAD } from "../support/commands.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files } from "../support/fixtures.ts";
import { asMember } from "../support/member.ts";
import { secretsOn } from "../support/secrets.ts";

const { kube } = cluster;
const [A, B, AWAY] = ["audit-a", "audit-b", "audit-a-pods"];
const ofB = { kind: "ServiceAccount", namespace: B, name: "default" };
const audit = (flags = "") => auditOf(cluster, flags);

const undo: (() => Promise<unknown>)[] = [];
afterEach(async () => {
  for (const step of undo.splice(0).reverse()) await step();
});

async function add<T extends KubeObject>(kind: Kind<T>, object: NoInfer<T>) {
  await kube.create(kind, object);
  undo.push(() => kube.delete(kind, refOf(object)));
}

/** An empty namespace makes the grant cluster-wide. */
async function grant(namespace: string, subject: Subject, rules: PolicyRule[], name = "audit-grant") {
  const metadata = { name, namespace: namespace || undefined };
  await (namespace ? add(Roles, { metadata, rules }) : add(ClusterRoles, { metadata, rules }));
  const binding = {
    metadata,
    roleRef: roleRef(namespace ? "Role" : "ClusterRole", name),
    subjects: [subject],
  };
  await (namespace ? add(RoleBindings, binding) : add(ClusterRoleBindings, binding));
}

beforeAll(async () => {
  await cluster.tenant(B, { "pod-security.kubernetes.io/enforce": "restricted" });
  await cluster.clad(`tenant enable -n ${A} --function-namespace ${AWAY}`);
  await cluster.environment(A);
  await cluster.deploy(A, "hello", functionReturning("hello"));
  await secretsOn(kube).link({ namespace: A, name: "db" }, { namespace: B, name: "db" });
  await cluster.clad(`secret share -n ${A} --name db --to ${B}/later`);
  await cluster.waitForResponse(`/${A}/hello`, "hello");
});

test("a default install has no breach, and the report answers an auditor's questions", async () => {
  const { status, result, findings, tenants, readersOfEveryTenant } = await audit();
  expect(findings.filter(({ level }) => level !== "notice")).toEqual([]);
  expect([status, result]).toEqual([0, "clean"]);

  const [a, b] = [A, B].map((name) => tenants.find((each) => each.name === name)!);
  const flows = [
    { source: `${A}/db`, target: `${B}/db`, state: "Flowing" },
    { source: `${A}/db`, target: `${B}/later`, state: "NoTarget" },
  ];
  expect(a).toMatchObject({
    namespaces: [A, AWAY],
    routes: [{ name: "hello", path: `/${A}/hello`, methods: ["GET", "POST"], public: true, exposedOn: [] }],
    secrets: { in: [], out: flows },
    holdsMasterKey: false,
    limitsOff: ["requestsPerSecond", "concurrentBuilds"],
  });
  expect(b).toMatchObject({ routes: [], secrets: { in: flows, out: [] } });
  expect(new Set(a!.readers.map(({ type }) => type))).toEqual(new Set(["component"]));
  expect(readersOfEveryTenant).toContainEqual({
    subject: "Group system:masters",
    type: "administrator",
    binding: "ClusterRoleBinding cluster-admin",
    role: "ClusterRole cluster-admin",
    reaches: ["secrets", "code", "calls"],
    rights: ["everything"],
  });

  const text = await cluster.clad(`tenant audit -n ${A}`);
  expect(text).toContain(`GET,POST /${A}/hello (hello): public`);
  expect(text).toContain(`${A}/db -> ${B}/db (Flowing)`);
  expect(text).not.toContain(`Tenant ${B}`);
  expect((await cluster.tryClad("tenant audit -n kube-system")).stderr).toContain("is not a tenant");
});

test.each<[string, string, Subject, PolicyRule]>([
  ["reads its Secrets", A, ofB, rule("", ["secrets"], ["get"], ["db"])],
  ["execs into its pods in another namespace", AWAY, ofB, rule("", ["*/exec"], ["*"])],
  ["reads the master key", "cladding", ofB, rule("", ["secrets"], ["get"], ["fission-internal-auth"])],
  ["runs pods among Kubernetes' controllers", "kube-system", ofB, rule("batch", ["jobs"], ["create"])],
  [
    "is one of all who read its code",
    "",
    { kind: "Group", name: "system:authenticated" },
    rule("fission.io", ["*"], ["list"]),
  ],
])("another tenant that %s is a breach", async (_, namespace, subject, given) => {
  await grant(namespace, subject, [given]);
  const { status, breaches } = await audit(`-n ${A}`);
  expect(status).toBe(1);
  expect(breaches).toMatchObject([
    { check: "access", fix: expect.stringContaining("rolebinding/audit-grant") },
  ]);
});

test("the audit and the API server agree on who has a right, for seeded random rules", async () => {
  const pick = <T>(seed: string, items: T[]) => items[parseInt(sha256(seed).slice(0, 6), 16) % items.length]!;
  const users = Array.from({ length: 60 }, (_, i) => `audit-user-${i}`);
  for (const name of users) {
    const resource = pick(`${name} resource`, ["*", "secrets", "pods", "pods/exec", "*/exec", "pods/*"]);
    const verb = pick(`${name} verb`, ["*", "get", "create", "delete"]);
    const names = pick(`${name} names`, [undefined, undefined, ["db"]]);
    await grant(
      B,
      { kind: "User", name },
      [rule(pick(`${name} group`, ["", "*", "apps"]), [resource], [verb], names)],
      name,
    );
  }
  const { status, tenants } = await audit(`-n ${B}`);
  expect(status).toBe(0);
  for (const [resource, subresource, verbs] of [
    ["secrets", undefined, ["get"]],
    ["pods", "exec", ["get", "create"]],
  ] as const) {
    const text = new RegExp(`^everything$| ${[resource, subresource ?? []].flat().join("/")}( |$)`);
    const said = tenants[0]!.readers.filter(
      ({ type, rights }) => type === "member" && rights.some((each) => text.test(each)),
    );
    await eventually(async () => {
      const allowed = [];
      for (const user of users) {
        const asked = verbs.map((verb) =>
          isAuthorized(kube, user, { verb, resource, subresource, namespace: B, name: "db" }),
        );
        if ((await Promise.all(asked)).includes(true)) allowed.push(`User ${user}`);
      }
      expect(allowed.length).toBeGreaterThan(3);
      expect(said.map(({ subject }) => subject).sort()).toEqual(allowed.sort());
    });
  }
});

test("a policy that widens Cladding's own, and an admission policy that only warns, are breaches", async () => {
  const spec = { podSelector: {}, policyTypes: ["Ingress", "Egress"], ingress: [{}], egress: [{}] };
  await add(NetworkPolicies, { metadata: { namespace: AWAY, name: "open" }, spec });
  const acting = (action: string) =>
    kube.patch(AdmissionPolicyBindings, clusterRef("cladding-object-budget"), {
      spec: { validationActions: [action] },
    });
  await acting("Warn");
  undo.push(() => acting("Deny"));

  const { status, stdout, stderr } = await cluster.tryClad("tenant audit");
  expect([status, stderr]).toEqual([1, "Error: The audit found 3 breaches.\n"]);
  expect(stdout).toContain(
    `BREACH (function-network, ${A}): NetworkPolicy ${AWAY}/open opens function pods to every tenant.`,
  );
  expect(stdout).toContain(`BREACH (metadata-service, ${A})`);
  expect(stdout).toContain(`kubectl delete networkpolicy/open -n ${AWAY}`);
  expect(stdout).toMatch(/BREACH \(admission\).*cladding-object-budget/);
});

test("a missing policy, the master key and a lost id are breaches, and the suggested fix resolves them", async () => {
  const scale = (replicas: number) =>
    kube.patch(Deployments, { namespace: "cladding", name: "tenantcontroller" }, { spec: { replicas } });
  undo.push(() => scale(1));
  // Otherwise the tenant controller would repair them before the audit runs.
  await scale(0);
  await eventually(async () => expect(await cluster.pods("cladding", "svc=tenantcontroller")).toEqual([]));

  await kube.delete(NetworkPolicies, { namespace: B, name: "cladding-functions" });
  const { secret } = (await kube.get(Secrets, { namespace: "cladding", name: "fission-internal-auth" }))!
    .data!;
  await kube.patch(Secrets, { namespace: B, name: "fission-internal-auth" }, { data: { secret } });
  const labelSelector = `cladding.dev/ledger=identities,cladding.dev/tenant=${B}`;
  for (const entry of (await kube.list(ConfigMaps, { namespace: "cladding", labelSelector })).items)
    await kube.delete(ConfigMaps, refOf(entry));

  const broken = await audit();
  expect(broken.breaches.map(({ check, tenant }) => `${check} ${tenant}`)).toEqual(
    ["master-key", "identity", "function-network"].map((check) => `${check} ${B}`),
  );
  expect(broken.tenants.find(({ name }) => name === B)!.holdsMasterKey).toBe(true);
  expect(JSON.stringify(broken)).not.toContain(secret);
  for (const { fix } of broken.breaches) expect(fix).toContain(`clad tenant enable -n ${B}`);

  await scale(1);
  await cluster.clad(`tenant enable -n ${B}`);
  await eventually(async () => expect((await audit()).breaches).toEqual([]));
});

test("settings are read from the running install", async () => {
  const setting = (...variables: string[]) =>
    cluster.kubectl("set env -n cladding deployment/router", ...variables);
  const pausing = (paused: boolean) =>
    kube.patch(Deployments, { namespace: "cladding", name: "router" }, { spec: { paused } });
  const ref = { namespace: "cladding", name: "router" };
  const { containers } = (await kube.get(Deployments, ref))!.spec!.template.spec!;
  await pausing(true);
  undo.push(() =>
    kube.patch(Deployments, ref, { spec: { paused: false, template: { spec: { containers } } } }),
  );
  await setting("CLADDING_INTERNAL_AUTH=false", "CLADDING_DEFAULT_BUDGET={}", "CLADDING_JWT=true");

  const { breaches, tenants } = await audit(`-n ${A}`);
  expect(breaches.map(({ check }) => check)).toEqual(["authentication", "budget"]);
  expect(tenants[0]).toMatchObject({
    routes: [{ public: false }],
    limitsOff: expect.arrayContaining(["objects"]),
  });
});

test("a route that is served and has no status yet is listed", async () => {
  const lease = { namespace: "cladding", name: accountName("router") };
  await kube.patch(Leases, lease, { spec: { holderIdentity: "another", leaseDurationSeconds: 3600 } });
  undo.push(() => kube.patch(Leases, lease, { spec: { holderIdentity: "", leaseDurationSeconds: 1 } }));
  await cluster.restart(["router"]);
  const metadata = { namespace: A, name: "early" };
  const functionref = { type: "name", name: "hello" } as const;
  await add(HttpTriggers, { metadata, spec: { relativeurl: "/early", methods: ["GET"], functionref } });
  await cluster.waitForResponse("/early", "hello");

  const { tenants } = await audit(`-n ${A}`);
  expect(tenants[0]!.routes).toContainEqual(expect.objectContaining({ path: "/early", methods: ["GET"] }));
  expect((await kube.get(HttpTriggers, metadata))!.status?.admittedPath).toBeUndefined();
});

test("what an administrator has granted to one tenant is shown, and is no breach", async () => {
  const allow = { catchAllRoutes: true, metadataService: true, kafkaTopics: ["orders"] };
  await cluster.changeTenant(B, { allow, archivesOf: [A], budget: { functionPods: 0 } });
  undo.push(() => cluster.changeTenant(B, { allow: null, archivesOf: null, budget: null }));
  await cluster.deploy(B, "any", functionReturning("any"), { route: { relativeurl: "/{org}/audited" } });
  undo.push(() => kube.delete(HttpTriggers, { namespace: B, name: "any" }));

  const { status, findings, tenants } = await audit();
  expect(status).toBe(0);
  expect(tenants.find(({ name }) => name === B)).toMatchObject({
    grants: { ...allow, archivesOf: [A] },
    limitsOff: ["functionPods", "requestsPerSecond", "concurrentBuilds"],
  });
  expect(findings.filter(({ tenant }) => tenant === A || tenant === B)).toMatchObject([
    { level: "notice", check: "archives", tenant: A },
    { level: "notice", check: "catch-all-route", tenant: B },
  ]);
});

test("a reused name is shown, without the previous tenant's grants", async () => {
  const name = "audit-reused";
  await cluster.tenant(name, {}, { allow: { metadataService: true } });
  await kube.delete(Namespaces, clusterRef(name));
  await eventually(async () => expect(await kube.get(Namespaces, clusterRef(name))).toBeUndefined());
  await kube.create(Namespaces, { metadata: { name, labels: { "fission.io/enabled": "true" } } });
  await eventually(async () => {
    const { status, findings, tenants } = await audit(`-n ${name}`);
    expect(findings.filter(({ tenant }) => tenant)).toMatchObject([
      { level: "notice", check: "identity", message: expect.stringContaining("quarantine") },
    ]);
    expect([status, tenants[0]!.grants!.metadataService]).toEqual([0, undefined]);
  });
});

test("what a member may not read is reported as unchecked, never as clean", async () => {
  const member = await asMember(cluster, files, B, "view");
  const { status, result, tenants, findings } = await auditOf(member, `-n ${B} --probe`);
  expect([status, result]).toEqual([2, "incomplete"]);
  expect(tenants).toMatchObject([
    { routes: [], secrets: null, holdsMasterKey: null, limitsOff: null, grants: null },
  ]);
  expect(findings.map(({ check }) => check)).toEqual(
    expect.arrayContaining(["access", "admission", "settings", "component-network", "master-key", "probe"]),
  );
  expect((await member.tryClad(`tenant audit -n ${B}`)).stdout).toMatch(
    /Further readers: +others not checked/,
  );
  member.kube.close();
});

describe("--probe", () => {
  const probes = () => cluster.pods(B, "cladding.dev/probe");

  test("shows that the embedded cluster enforces no policy, and leaves no pod", async () => {
    // This function runs in a packed pod.
    await cluster.waitForResponse("/team-a/hello", 200);
    const { status, breaches, probe } = await audit(`-n ${B} --probe`);
    expect(status).toBe(1);
    expect(breaches).toMatchObject([{ check: "probe", fix: expect.stringContaining("does not enforce") }]);
    const tried = probe!.connections.map(
      ({ pod, port, expected, outcome }) => `${pod}:${port} ${expected} ${outcome}`,
    );
    for (const pattern of [
      /^cladding\/router-.*:8888 connected connected/,
      /^cladding\/router-.*:8080 refused connected/,
      /^cladding\/executor-.*:8888 refused connected/,
      /^team-a\/.*:(?!8000|8888)\d+ refused connected/,
      new RegExp(`^${AWAY}/.*:8888 refused connected`),
    ])
      expect(tried).toContainEqual(expect.stringMatching(pattern));
    expect(await probes()).toEqual([]);
  });

  test("deletes its pod on Ctrl-C. That pod has no token, and names no tenant", async () => {
    const [program, ...args] = [...CLAD, "tenant", "audit", "--probe", "-n", B];
    const child = spawn(program, args, { env: { ...process.env, ...cluster.env }, stdio: "ignore" });
    const exited = once(child, "exit");
    const [pod] = await eventually(async () => {
      const found = await probes();
      expect(found).toHaveLength(1);
      return found;
    });
    child.kill("SIGINT");
    expect(await exited).toEqual([1, null]);
    expect(await probes()).toEqual([]);
    expect(pod!.spec!.volumes).toBeUndefined();
    expect(JSON.stringify(pod!.spec)).not.toContain(A);
  });

  test("is not checked if its pod is rejected", async () => {
    await add(ResourceQuotas, { metadata: { namespace: B, name: "none" }, spec: { hard: { pods: "0" } } });
    await eventually(async () =>
      expect((await kube.get(ResourceQuotas, { namespace: B, name: "none" }))!.status!.hard).toBeDefined(),
    );
    const { status, findings } = await audit(`-n ${B} --probe`);
    expect(status).toBe(2);
    expect(findings[0]).toMatchObject({
      level: "unchecked",
      check: "probe",
      message: expect.stringContaining("quota"),
    });
  });
});
