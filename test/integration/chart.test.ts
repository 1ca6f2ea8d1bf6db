/** Tests the manifests that the chart renders, and the values that it rejects. */
import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Deployment } from "kubernetes-types/apps/v1.js";
import type { NetworkPolicy } from "kubernetes-types/networking/v1.js";
import type { PolicyRule, RoleBinding } from "kubernetes-types/rbac/v1.js";
import { afterAll, expect, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { COMPONENTS } from "../../src/api/names.ts";
import type { Manifest } from "../../src/kube/kinds.ts";
import { BLOCKED_RANGES, LOCAL_DEFAULTS } from "../../src/local/components.ts";
import { CHART, helmCommands, RECOMMENDED } from "../support/chart.ts";
import { scratch, succeed } from "../support/commands.ts";
import { RELEASED_COMMIT } from "../support/release.ts";
import { condaTools, HELM } from "../support/tools.ts";

const { helm, tryHelm } = helmCommands(join(await condaTools([HELM]), "helm"));
const files = scratch();
afterAll(() => files.remove());

type Rendered = Manifest &
  Partial<Pick<RoleBinding, "roleRef" | "subjects">> & { rules?: PolicyRule[]; spec?: Deployment["spec"] };

const render = async (flags = "") =>
  parseAllDocuments(await helm(`template cladding ${CHART} ${flags}`)).flatMap(
    (document) => (document.toJS() as Rendered | null) ?? [],
  );
const ofKind = (objects: Rendered[], ...kinds: string[]) =>
  objects.filter(({ kind }) => kinds.includes(kind));
const names = (objects: Rendered[]) => objects.map(({ metadata }) => metadata!.name);
const isHook = ({ metadata }: Rendered) => Boolean(metadata?.annotations?.["helm.sh/hook"]);

const podOf = (objects: Rendered[], name: string) =>
  ofKind(objects, "Deployment", "Job").find(({ metadata }) => metadata!.name === name)!.spec!.template.spec!;
const settingsOf = (objects: Rendered[], name: string) =>
  Object.fromEntries(
    podOf(objects, name).containers[0]!.env!.map(({ name, value, valueFrom }) => [name, value ?? valueFrom]),
  );

const S3 = "persistence.storageType=s3,persistence.s3.bucketName=archives";

const VARIANTS = [
  `--set ${S3},authentication.enabled=true,gatewayAPI.enabled=true,runtimePodSpec.enabled=true`,
  "",
  RECOMMENDED,
  "--set tenancy.mode=cluster,internalAuth.enabled=false,persistence.enabled=false,router.deployAsDaemonSet=true",
];

test.each(VARIANTS)("helm lint passes, and two renderings are the same: %s", async (flags) => {
  await helm(`lint --strict ${CHART} ${flags}`);
  expect(await render(flags)).toEqual(await render(flags));
});

test("with no values, tenants are isolated, with the same budgets and blocked ranges as in the embedded cluster", async () => {
  const objects = await render("--set kafka.enabled=true");
  expect(settingsOf(objects, "tenantcontroller")).toMatchObject({
    FISSION_TENANCY_MODE: "dynamic",
    CLADDING_REQUIRE_NAMESPACE_LABEL: "true",
    CLADDING_NETWORK_POLICY: "true",
    CLADDING_BLOCKED_RANGES: BLOCKED_RANGES.join(),
    CLADDING_OPEN_PORTS: "",
  });
  expect(settingsOf(objects, "triggers")).toMatchObject({
    CLADDING_BLOCKED_RANGES: BLOCKED_RANGES.join(),
    CLADDING_KAFKA_TENANT_TOPICS_ONLY: "true",
  });
  const router = settingsOf(objects, "router");
  expect(router).toMatchObject({ CLADDING_EXPOSE_REQUIRE_OWNERSHIP: "true", CLADDING_DEFAULT_ALLOW: "{}" });
  expect(JSON.parse(router.CLADDING_DEFAULT_BUDGET as string)).toMatchObject(LOCAL_DEFAULTS.budget);
  expect(names(ofKind(objects, "ValidatingAdmissionPolicy"))).toContain("cladding-namespace-label");
});

test("each component has a NetworkPolicy, which opens to everyone only the ports that tenants and the CLI use", async () => {
  const openPorts = async (flags: string) =>
    Object.fromEntries(
      (ofKind(await render(flags), "NetworkPolicy") as NetworkPolicy[]).map(({ spec }) => [
        spec!.podSelector.matchLabels!.svc!,
        spec!.ingress!.flatMap(({ from, ports }) => (from ? [] : ports!.map(({ port }) => port))),
      ]),
    );
  const closed = Object.fromEntries(COMPONENTS.map((name) => [name, []]));
  const open = { ...closed, router: [8888, 8889], storagesvc: [8000], tenantcontroller: [8080] };
  expect(await openPorts("")).toEqual(open);
  expect(await openPorts("--set mcp.enabled=true")).toEqual({ ...open, triggers: [8890] });
  expect(await openPorts("--set networkPolicy.enabled=false")).toEqual({});
});

test.each([
  ["--api-versions cilium.io/v2", { CLADDING_OPEN_PORTS: "443,6443" }],
  ["--api-versions cilium.io/v2 --set networkPolicy.openPorts={8443}", { CLADDING_OPEN_PORTS: "8443" }],
  ["--set tenancy.mode=cluster", { CLADDING_REQUIRE_NAMESPACE_LABEL: "false" }],
  ["--set networkPolicy.blockedRanges=null,networkPolicy.metricsFrom=null", { CLADDING_BLOCKED_RANGES: "" }],
])("with %s, the tenant controller has %j", async (flags, settings) => {
  expect(settingsOf(await render(flags), "tenantcontroller")).toMatchObject(settings);
});

test("the recommended values change nothing but replicas", () => {
  const [document] = parseAllDocuments(readFileSync(`${CHART}/values-recommended.yaml`, "utf8"));
  expect(Object.values(document!.toJS() as Record<string, object>).flatMap(Object.keys)).toEqual([
    "replicas",
    "replicas",
  ]);
});

test("Fission's Kafka values give the triggers their default brokers and TLS files", async () => {
  const objects = await render(
    "--set kafka.enabled=true,kafka.brokers=k:9093,kafka.authentication.tls.enabled=true",
  );
  expect(settingsOf(objects, "triggers")).toMatchObject({ MESSAGE_QUEUE_URL: "k:9093", TLS_ENABLED: "true" });
  expect(podOf(objects, "triggers").volumes).toContainEqual({
    name: "kafka",
    secret: { secretName: "mqtrigger-kafka-secrets" },
  });
  expect(settingsOf(await render(), "triggers")).not.toHaveProperty("MESSAGE_QUEUE_URL");
});

test("no key is rendered unless it is given", async () => {
  expect(ofKind(await render(), "Secret")).toEqual([]);
  expect(ofKind(await render("--set internalAuth.secret=abc"), "Secret")).toMatchObject([
    { data: { secret: "YWJj" } },
  ]);
});

test("defaults for tenants reach the components as JSON", async () => {
  const values = files.file(
    "defaults.yaml",
    "tenancy: { defaults: { budget: { archiveBytes: 10737418240 } } }",
  );
  const variables = ofKind(await render(`-f ${values}`), "Deployment")[0]!.spec!.template.spec!.containers[0]!
    .env!;
  expect(JSON.parse(variables.find(({ name }) => name === "CLADDING_DEFAULT_BUDGET")!.value!)).toMatchObject({
    archiveBytes: 10 * 2 ** 30,
  });
});

test("tenancy.aggregateRoles=false leaves Kubernetes' own roles unchanged", async () => {
  expect(names(await render())).toContain("cladding-edit");
  expect(names(await render("--set tenancy.aggregateRoles=false"))).not.toContain("cladding-edit");
});

test("on S3 there is no claim, storage rolls like the others, and its keys appear in no pod spec", async () => {
  const keys = "persistence.s3.accessKeyId=id,persistence.s3.secretAccessKey=hush";
  const objects = await render(`--set ${S3},${keys},storagesvc.replicas=2`);
  expect(names(ofKind(objects, "PersistentVolumeClaim"))).toEqual(["cladding-statestore"]);
  expect(names(ofKind(objects, "PodDisruptionBudget"))).toEqual(["storagesvc"]);
  const others = ofKind(objects, "Deployment").filter(({ metadata }) => metadata!.name !== "statestore");
  expect(JSON.stringify(others)).not.toMatch(/hush|Recreate|claimName/);
  expect(ofKind(objects, "Secret")).toMatchObject([{ data: { secretAccessKey: btoa("hush") } }]);
  expect(settingsOf(objects, "storagesvc")).toMatchObject({
    CLADDING_STORAGE_TYPE: "s3",
    STORAGE_S3_BUCKET_NAME: "archives",
    STORAGE_S3_SECRET_ACCESS_KEY: { secretKeyRef: { name: "storagesvc-s3", key: "secretAccessKey" } },
  });
});

test("with PostgreSQL the store has no claim and rolls, and only it gets the database's address", async () => {
  const objects = await render(
    "--set statestore.mode=external,statestore.external.dsn=postgres://ada:hush@db/store,statestore.replicas=2",
  );
  expect(names(ofKind(objects, "PersistentVolumeClaim"))).toEqual(["fission-storage-pvc"]);
  expect(names(ofKind(objects, "PodDisruptionBudget"))).toEqual(["statestore"]);
  expect(JSON.stringify(ofKind(objects, "Deployment"))).not.toContain("hush");
  const withAddress = ofKind(objects, "Deployment").filter((each) =>
    JSON.stringify(each).includes("STATESTORE_DSN"),
  );
  expect(withAddress).toMatchObject([{ metadata: { name: "statestore" }, spec: { replicas: 2 } }]);
  expect(JSON.stringify(withAddress)).not.toContain("Recreate");
});

test("without the store, its clients are told so", async () => {
  const objects = await render("--set statestore.enabled=false");
  expect(
    names(ofKind(objects, "Deployment", "Service", "PersistentVolumeClaim")).filter((name) =>
      name?.includes("statestore"),
    ),
  ).toEqual([]);
  for (const client of ["router", "executor"])
    expect(settingsOf(objects, client).CLADDING_STATESTORE).toBe("false");
});

test("workload identity annotates storage's account alone, and sets no keys", async () => {
  const objects = await render(`--set ${S3},storagesvc.serviceAccountAnnotations.role=archivist`);
  expect(names(objects.filter(({ metadata }) => metadata!.annotations?.role))).toEqual([
    "fission-storagesvc",
  ]);
  expect(settingsOf(objects, "storagesvc")).not.toHaveProperty("STORAGE_S3_ACCESS_KEY_ID");
});

test("the operator's pod specs are passed on only when they are enabled", async () => {
  const objects = await render("--set runtimePodSpec.enabled=true,runtimePodSpec.podSpec.hostname=a");
  const settings = settingsOf(objects, "executor");
  expect(JSON.parse(settings.CLADDING_RUNTIME_POD_SPEC as string)).toMatchObject({ hostname: "a" });
  expect(settings).not.toHaveProperty("CLADDING_BUILDER_POD_SPEC");
});

test("a signing key from the values appears in no pod spec, and the password is still generated", async () => {
  const objects = await render("--set authentication.enabled=true,authentication.jwtSigningKey=hush");
  expect(JSON.stringify(objects)).not.toContain("hush");
  expect(podOf(objects, "router").volumes!.at(-1)!.projected!.sources).toMatchObject([
    { secret: { name: "router" } },
    { secret: { name: names(ofKind(objects, "Secret"))[0] } },
  ]);
  expect(settingsOf(objects, "cladding-installer").CLADDING_GENERATE_LOGIN_FOR).toBe("admin");
});

test("values that are blank in Fission's values.yaml get their defaults", async () => {
  const values = files.file(
    "fission.yaml",
    "authentication: { enabled: true, authUriPath: null, jwtSigningKey: null, jwtExpiryTime: null }\n" +
      "persistence: { storageType: null, s3: null }",
  );
  const objects = await render(`-f ${values}`);
  expect(settingsOf(objects, "router").CLADDING_JWT_LIFETIME).toBe("120s");
  expect(settingsOf(objects, "storagesvc").CLADDING_STORAGE_TYPE).toBe("local");
});

// An upgrade with --reuse-values renders the new templates with the old chart's values.yaml.
test.each([CHART, "charts/cladding-propagation"])(
  "%s renders with only the values of the last release",
  async (chart) => {
    const copy = join(files.dir, chart);
    cpSync(chart, copy, { recursive: true });
    writeFileSync(
      join(copy, "values.yaml"),
      await succeed(["git", "show", `${RELEASED_COMMIT}:${chart}/values.yaml`]),
    );
    const rendered = await helm(`template cladding ${copy} --set propagation.namespaces={a}`);
    expect(rendered).toContain("kind: Deployment");
    expect(rendered).not.toMatch(/<no value>|<nil>/);
  },
);

test("an image tag that has only digits is not printed as a float", async () => {
  const values = files.file("values.yaml", "imageTag: 20261225");
  expect(await helm(`template cladding ${CHART} -f ${values}`)).toContain('"localhost/cladding:20261225"');
});

test.each([
  ["imageTag=1", "localhost/cladding-python:1"],
  ["repository=registry.example:5000/team,image=clad,imageTag=1", "registry.example:5000/team/clad-python:1"],
  ["repository=,image=localhost:5000/cladding,imageTag=1", "localhost:5000/cladding-python:1"],
  ["imageTag=1@sha256:abc", "localhost/cladding-python:1"],
  ["pythonImage=mine/python@sha256:abc", "mine/python@sha256:abc"],
])("with %s, the executor and buildermgr get the Python image %s", async (values, image) => {
  const given = ofKind(await render(`--set ${values}`), "Deployment").flatMap(({ metadata, spec }) =>
    spec!.template
      .spec!.containers[0]!.env!.filter(({ name }) => name === "CLADDING_PYTHON_IMAGE")
      .map(({ value }) => [metadata!.name, value]),
  );
  expect(Object.fromEntries(given)).toEqual({ executor: image, buildermgr: image });
});

test("the RBAC rules match rbac-table.txt", async () => {
  const objects = await render(`${RECOMMENDED} --set propagation.namespaces={platform}`);
  const rows = ofKind(objects, "ClusterRole", "Role").flatMap((role) => {
    const bindings = objects.filter(
      ({ roleRef }) => roleRef?.kind === role.kind && roleRef.name === role.metadata!.name,
    );
    const grants = bindings.map(
      ({ metadata, subjects }) =>
        `  bound ${metadata!.namespace ? `in ${metadata!.namespace}` : "CLUSTER-WIDE"} to ${subjects!.map(({ name }) => name).join(", ")}`,
    );
    const rules = role.rules!.map(
      ({ apiGroups, resources, verbs, resourceNames }) =>
        `    ${verbs.join(",")} ${resources!.join(",")} (${apiGroups![0] || "core"})${resourceNames ? ` named ${resourceNames.join(",")}` : ""}`,
    );
    return [
      `${role.kind} ${role.metadata!.name}${isHook(role) ? ", only while the installer runs" : ""}`,
      ...grants,
      ...rules,
    ];
  });
  await expect(`${rows.join("\n")}\n`).toMatchFileSnapshot("rbac-table.txt");
});

test("the serving components have one cluster-wide role, which reads fission.io, and none in static mode", async () => {
  const clusterWide = (objects: Rendered[]) =>
    ofKind(objects, "ClusterRoleBinding")
      .filter(
        (binding) =>
          !isHook(binding) && binding.subjects!.some(({ name }) => name !== "fission-tenant-controller"),
      )
      .map(
        ({ roleRef }) =>
          ofKind(objects, "ClusterRole").find(({ metadata }) => metadata!.name === roleRef!.name)!.rules,
      );

  expect(clusterWide(await render(RECOMMENDED))).toMatchObject([
    [{ apiGroups: ["fission.io"], verbs: ["get", "list", "watch"] }],
  ]);
  expect(clusterWide(await render("--set tenancy.mode=static"))).toEqual([]);
});

test("every pod has a read-only root and requests, probes unless it is a Job, and a PodDisruptionBudget if it has replicas", async () => {
  const objects = await render(RECOMMENDED);
  expect(ofKind(objects, "Deployment", "Job")).toHaveLength(9);
  for (const { kind, spec } of ofKind(objects, "Deployment", "Job")) {
    const probes =
      kind === "Job" ? {} : { readinessProbe: expect.anything(), livenessProbe: expect.anything() };
    const requests = { cpu: expect.anything(), memory: expect.anything() };
    expect(spec!.template.spec!.containers).toMatchObject([
      { securityContext: { readOnlyRootFilesystem: true }, resources: { requests }, ...probes },
    ]);
  }
  expect(names(ofKind(objects, "PodDisruptionBudget"))).toEqual(
    names(ofKind(objects, "Deployment").filter(({ spec }) => spec!.replicas! > 1)),
  );
  expect(ofKind(objects, "ValidatingWebhookConfiguration", "MutatingWebhookConfiguration")).toEqual([]);
});

test("Fission's names and selectors are kept", async () => {
  const objects = await render();
  const selectorOf = (name: string) =>
    ofKind(objects, "Deployment").find(({ metadata }) => metadata!.name === name)!.spec!.selector.matchLabels;
  expect(["router", "storagesvc", "executor"].map(selectorOf)).toEqual([
    { svc: "router", application: "fission-router" },
    { svc: "storagesvc", application: "fission-storage" },
    { svc: "executor" },
  ]);
  expect(names(ofKind(objects, "PersistentVolumeClaim", "Service"))).toEqual([
    "fission-storage-pvc",
    "cladding-statestore",
    "executor",
    "router",
    "router-internal",
    "storagesvc",
    "tenantcontroller",
    "statestore",
  ]);
});

test.each([
  ["tenancy.mode=dinamic", "tenancy/mode"],
  ["tenancy.mod=dynamic", "mod"],
  ["statestore.replicas=2", "statestore.mode"],
  ["statestore.mode=external", "statestore.external"],
  ["networkPolicy.blockedRanges={192.0.2.1}", "blockedRanges"],
  ["tenancy.defaults.allow.catchAll=true", "catchAll"],
  ["defaultNamespace=cladding", "cannot be a tenant"],
  ["tenancy.defaults.budget.archiveBytes=10GB", "archiveBytes"],
  ["functionNamespace=b,additionalFissionNamespaces={b}", "a namespace that nothing else uses"],
  ["packageRegistry.enabled=true", "does not support packageRegistry.enabled"],
  ["enableIstio=true", "does not support enableIstio"],
  ["authentication.enable=true", "enable"],
  ["authentication.authUriPath=login", "authUriPath"],
  ["persistence.storageType=s3", "needs persistence.s3.bucketName"],
  [`${S3},persistence.s3.accessKeyId=a`, "or neither"],
  ["router.expose=null", "expose"],
  ["kafka.tenantTopicsOnly=null", "tenantTopicsOnly"],
  ["storagesvc.replicas=2", "Only one storagesvc"],
  ["internalAuth.secret=a,internalAuth.existingSecret=b", "not both"],
])("--set %s is rejected", async (values, message) => {
  expect(await tryHelm(`template cladding ${CHART} --set ${values}`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining(message),
  });
});
