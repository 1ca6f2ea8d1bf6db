/** Tests the schemas and validation rules of the CRDs against a real API server. */

import { expect, test } from "vitest";
import * as kinds from "../../src/api/kinds.ts";
import type { Kind, KubeObject } from "../../src/kube/objects.ts";
import { cluster, files } from "../support/fixtures.ts";

type Loose = KubeObject & { spec: object };

function create(kind: Kind, spec: object) {
  const metadata = { name: "sample", namespace: kind === kinds.FissionTenants ? undefined : "default" };
  return cluster.kube.create(kind as Kind<Loose>, { metadata, spec }, { dryRun: "All" });
}

const here = { namespace: "default", name: "x" };
const functionref = { type: "name", name: "x", functionweights: null };
const resources = { limits: { cpu: 1, memory: "1Gi" } };
const container = { name: "x", image: "x", lifecycle: { preStop: { sleep: { seconds: 1 } } }, resources };
const podspec = { containers: [container], fieldOfALaterKubernetes: { kept: true } };
const fn = { environment: here, package: { packageref: here } };
const env = { version: 3, runtime: { image: "x" } };
const route = { functionref, relativeurl: "/x" };
const strategy = (ExecutionStrategy: object) => ({ ...fn, InvokeStrategy: { ExecutionStrategy } });
const runtime = (more: object) => ({ ...env, runtime: { image: "x", ...more } });

const EVERY_FIELD: [Kind, object][] = [
  [
    kinds.Functions,
    {
      environment: here,
      package: { packageref: { ...here, resourceversion: "1" }, functionName: "a.b" },
      secrets: [here],
      configmaps: null,
      resources,
      podspec,
      InvokeStrategy: {
        StrategyType: "execution",
        ExecutionStrategy: {
          ExecutorType: "container",
          MinScale: 0,
          MaxScale: 2,
          TargetCPUPercent: 50,
          SpecializationTimeout: 120,
          hpaMetrics: [{ type: "Resource" }],
          hpaBehavior: { scaleUp: { selectPolicy: "Max" } },
        },
      },
      functionTimeout: 1,
      idletimeout: 0,
      concurrency: 1,
      requestsPerPod: 1,
      onceOnly: true,
      retainPods: 1,
      streaming: { protocol: "sse", idleTimeoutSeconds: 1, maxDurationSeconds: 2 },
      tool: { description: "x", inputSchema: { type: "object", properties: { a: {} } }, toolName: "x" },
    },
  ],
  [
    kinds.Environments,
    {
      version: 3,
      runtime: { image: "x", container, podspec },
      builder: { image: "x", command: "build", container, podspec },
      allowedFunctionsPerContainer: "infinite",
      allowAccessToExternalNetwork: true,
      resources,
      poolsize: 1,
      terminationGracePeriod: 1,
      keeparchive: true,
      imagepullsecret: "x",
    },
  ],
  [
    kinds.Packages,
    {
      environment: here,
      buildcmd: "x",
      source: { type: "url", literal: "eA==", url: "http://x", checksum: { type: "sha256", sum: "ab" } },
      deployment: {
        type: "oci",
        checksum: {},
        oci: {
          image: "x",
          digest: `sha256:${"a".repeat(64)}`,
          subPath: "x",
          imagePullSecrets: [{ name: "x" }],
        },
      },
    },
  ],
  [
    kinds.HttpTriggers,
    {
      functionref: { type: "function-weights", name: "", functionweights: { a: 1 } },
      relativeurl: "",
      prefix: "/x",
      keepPrefix: true,
      host: "a.example",
      method: "",
      methods: ["GET"],
      createingress: true,
      ingressconfig: { annotations: null, path: "/x", host: "*", tls: "x" },
      routeConfig: {
        provider: "gateway",
        hostnames: ["x"],
        path: "/",
        annotations: { a: "b" },
        tls: "",
        gateway: { parentRefs: [{ ...here, sectionName: "x", port: 80 }] },
      },
      corsConfig: {
        allowOrigins: ["https://a.example"],
        allowMethods: ["GET"],
        allowHeaders: ["x"],
        exposeHeaders: ["x"],
        allowCredentials: true,
        maxAge: "1m",
      },
    },
  ],
  [kinds.TimeTriggers, { cron: "@hourly", functionref, method: "GET", subpath: "/x" }],
  [kinds.WatchTriggers, { namespace: "default", type: "Pod", labelselector: { a: "b" }, functionref }],
  [
    kinds.QueueTriggers,
    {
      functionref,
      mqtkind: "keda",
      messageQueueType: "kafka",
      topic: "in",
      respTopic: "out",
      errorTopic: "bad",
      contentType: "text/plain",
      maxRetries: 1,
      pollingInterval: 1,
      cooldownPeriod: 1,
      minReplicaCount: 0,
      maxReplicaCount: 1,
      metadata: { a: "b" },
      secret: "x",
      podspec: { nodeSelector: { a: "b" } },
    },
  ],
  [
    kinds.CanaryConfigs,
    {
      trigger: "x",
      newfunction: "a",
      oldfunction: "b",
      weightincrement: 1,
      duration: "1m",
      failurethreshold: 1,
      failureType: "status-code",
    },
  ],
  [kinds.FissionTenants, { namespace: "x", functionNamespace: "y", builderNamespace: "" }],
];

test.each(EVERY_FIELD.map(([kind, spec]) => ({ kind, spec })))(
  "$kind.kind keeps every field",
  async ({ kind, spec }) => {
    expect((await create(kind, spec)).spec).toEqual(spec);
  },
);

test("the zero values of a Go client are accepted, and defaults are filled in", async () => {
  const zero = {
    environment: { namespace: "", name: "" },
    package: { packageref: { namespace: "", name: "" } },
    secrets: null,
    resources: {},
  };
  await create(kinds.Functions, {
    ...zero,
    InvokeStrategy: { StrategyType: "", ExecutionStrategy: { ExecutorType: "", MinScale: 0, MaxScale: 0 } },
  });
  await create(
    kinds.Environments,
    runtime({ container: { name: "x", resources: {} }, podspec: { containers: null } }),
  );
  expect((await create(kinds.TimeTriggers, { cron: "@daily", functionref })).spec).toMatchObject({
    method: "POST",
    subpath: "/",
  });
});

test.each<[string, Kind, object]>([
  [
    "MaxScale must be above 0",
    kinds.Functions,
    strategy({ ExecutorType: "newdeploy", MinScale: 2, MaxScale: 1 }),
  ],
  ["MaxScale must be above 0", kinds.Functions, strategy({ ExecutorType: "newdeploy" })],
  ["podspec is required", kinds.Functions, strategy({ ExecutorType: "container", MaxScale: 1 })],
  ["Cladding's own keys", kinds.Functions, { ...fn, secrets: [{ name: "fission-internal-auth-keys" }] }],
  ["spec.secrets[0].name", kinds.Functions, { ...fn, secrets: [{ name: "../x" }] }],
  ["spec.version", kinds.Environments, { ...env, version: 4 }],
  ["hostNetwork is not allowed", kinds.Environments, runtime({ podspec: { hostNetwork: true } })],
  ["service account cannot be chosen", kinds.Environments, runtime({ podspec: { serviceAccountName: "x" } })],
  [
    "hostPath volumes",
    kinds.Environments,
    runtime({ podspec: { volumes: [{ name: "x", hostPath: { path: "/" } }] } }),
  ],
  [
    "privileged",
    kinds.Environments,
    runtime({ podspec: { initContainers: [{ securityContext: { privileged: true } }] } }),
  ],
  [
    "only capability",
    kinds.Environments,
    runtime({ container: { securityContext: { capabilities: { add: ["SYS_ADMIN"] } } } }),
  ],
  [
    "at most one of literal, url, or oci",
    kinds.Packages,
    { environment: here, deployment: { url: "http://x", oci: { image: "x" } } },
  ],
  [
    "must be sha256",
    kinds.Packages,
    { environment: here, deployment: { checksum: { type: "md5", sum: "x" } } },
  ],
  ["spec.deployment.literal", kinds.Packages, { environment: here, deployment: { literal: "not base64!" } }],
  [
    "spec.deployment.literal",
    kinds.Packages,
    { environment: here, deployment: { literal: Buffer.alloc(270_000).toString("base64") } },
  ],
  ["give relativeurl or prefix", kinds.HttpTriggers, { functionref }],
  ["must start with /", kinds.HttpTriggers, { ...route, relativeurl: "x" }],
  ["belongs to the router", kinds.HttpTriggers, { ...route, prefix: "/fission-function/x" }],
  ["name is required", kinds.HttpTriggers, { ...route, functionref: { type: "name" } }],
  ["origin *", kinds.HttpTriggers, { ...route, corsConfig: { allowOrigins: ["*"], allowCredentials: true } }],
  ["parentRefs", kinds.HttpTriggers, { ...route, routeConfig: { provider: "gateway" } }],
  ["type must be", kinds.WatchTriggers, { namespace: "default", type: "secret", functionref }],
  ["spec.namespace", kinds.FissionTenants, { namespace: "Not_A_Label" }],
])("an invalid spec is rejected with: %s", async (message, kind, spec) => {
  await expect(create(kind, spec)).rejects.toThrow(message);
});

test("an Environment's version and a tenant's namespace cannot be changed", async () => {
  const change = (kind: Kind, namespace: string, name: string, spec: object) =>
    cluster.kube.patch(kind, { namespace, name }, { spec });
  await expect(change(kinds.Environments, "team-a", "node", { version: 2 })).rejects.toThrow(
    "cannot be changed",
  );
  await expect(change(kinds.FissionTenants, "", "team-a", { namespace: "x" })).rejects.toThrow(
    "cannot be changed",
  );
});

test("kubectl shows columns and descriptions", async () => {
  expect(await cluster.kubectl("get fn -n team-a")).toMatch(
    /READY +REASON +AGE\nhello +node +True +Available/,
  );
  expect(await cluster.kubectl("explain function.spec.requestsPerPod")).toContain("at a time");
});

test.each(["secrets", "configmaps"])("two managers can each apply their own entry of %s", async (field) => {
  const metadata = { namespace: "default", name: `shared-${field}` };
  for (const name of ["first", "second"]) {
    const spec = { ...fn, [field]: [{ name }] };
    const path = files.file(
      "fn.json",
      JSON.stringify({ apiVersion: "fission.io/v1", kind: "Function", metadata, spec }),
    );
    await cluster.kubectl(`apply --server-side --field-manager ${name} -f`, path);
  }
  expect((await cluster.kube.get(kinds.Functions, metadata))!.spec).toMatchObject({
    [field]: [{ name: "first" }, { name: "second" }],
  });
  await cluster.kube.delete(kinds.Functions, metadata);
});
