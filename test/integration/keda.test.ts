/** Tests KEDA triggers. The tests act as KEDA's operator. Set KEDA_CRDS to a file or folder of KEDA's own CRDs. */

import { request as httpRequest, type IncomingMessage } from "node:http";
import { once } from "node:events";
import type { Deployment } from "kubernetes-types/apps/v1.js";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { FissionTenants, QueueTriggers, type QueueTrigger } from "../../src/api/kinds.ts";
import { AUTH_SECRET, CONNECTOR_TOKENS, Label } from "../../src/api/names.ts";
import { readLimited } from "../../src/base/streams.ts";
import { Deployments, Secrets } from "../../src/kube/kinds.ts";
import { clusterRef, refOf, secretValue, type Kind, type KubeObject } from "../../src/kube/objects.ts";
import { ScaledObjects, TriggerAuthentications } from "../../src/triggers/keda/kinds.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { auditLog, writesIn } from "../support/observe.ts";
import { createAlias, publishCode } from "../support/pins.ts";

const { kube } = cluster;
const namespace = "keda";
const IMAGE = "example.com/connector:1";
const HEADERS = `module.exports = async ({ request }) => ({ status: 200, body: request.headers });`;

const smallCrd = ({ kind, plural }: Kind) => `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: ${plural}.keda.sh }
spec:
  group: keda.sh
  scope: Namespaced
  names: { kind: ${kind}, plural: ${plural} }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
`;
const CRDS =
  process.env.KEDA_CRDS ??
  files.file("crds.yaml", [ScaledObjects, TriggerAuthentications].map(smallCrd).join(""));

const at = (name: string) => ({ namespace, name });
const binding = (name: string, reason: string) =>
  cluster.waitForReason(QueueTriggers, at(name), reason, "BindingReady");
const change = (name: string, spec: object) => kube.patch(QueueTriggers, at(name), { spec });
const scale = (name: string, replicas: number) => kube.patch(Deployments, at(name), { spec: { replicas } });

const create = (name: string, spec: Partial<QueueTrigger["spec"]> = {}) =>
  kube.create(QueueTriggers, {
    metadata: at(name),
    spec: {
      mqtkind: "keda",
      messageQueueType: "kafka",
      topic: "in",
      functionref: { type: "name", name: "own" },
      ...spec,
    },
  });

const existing = <T extends KubeObject>(kind: Kind<T>, name: string) =>
  eventually(async () => (await kube.get(kind, at(name))) ?? expect.fail(`no ${kind.kind} ${name}`));

const gone = (kind: Kind, name: string) =>
  eventually(async () => expect(await kube.get(kind, at(name))).toBeUndefined());

const containerOf = ({ spec }: Deployment) => spec!.template.spec!.containers[0]!;

/** Returns a function that sends requests as a new connector pod would, using only its Deployment and its Secret. */
async function connectorOf(name: string) {
  const { env } = containerOf(await existing(Deployments, name));
  const variable = (wanted: string) => env!.find((each) => each.name === wanted)!;
  const { name: secret, key } = variable("CLADDING_CONNECTOR_TOKEN").valueFrom!.secretKeyRef!;
  const token = secretValue(await kube.get(Secrets, at(secret!)), key)!.toString();
  const proxy = new URL(variable("HTTP_PROXY").value!.replace("$(CLADDING_CONNECTOR_TOKEN)", token));
  const login = `Basic ${btoa(`${proxy.username}:${proxy.password}`)}`;
  const send = async (path = variable("HTTP_ENDPOINT").value) => {
    const headers = {
      "Proxy-Authorization": ["Basic from-the-message", login],
      authorization: "the message's",
    };
    const call = httpRequest(proxy.origin, { method: "POST", path, headers }).end();
    const [answer] = (await once(call, "response")) as [IncomingMessage];
    return { status: answer.statusCode, text: (await readLimited(answer)).toString() };
  };
  return Object.assign(send, { token });
}

const gives = (call: Awaited<ReturnType<typeof connectorOf>>, status: number) =>
  eventually(async () => expect((await call()).status).toBe(status));

function plainDeployment(name: string, env: Record<string, string> = {}): Deployment {
  const labels = { app: name };
  const variables = Object.entries(env).map(([name, value]) => ({ name, value }));
  const template = {
    metadata: { labels },
    spec: { containers: [{ name, image: "theirs", env: variables }] },
  };
  return {
    metadata: { ...at(name), labels },
    spec: { replicas: 0, selector: { matchLabels: labels }, template },
  };
}

beforeAll(async () => {
  await cluster.restart(["triggers"], {
    CLADDING_CONNECTOR_IMAGES: JSON.stringify({ kafka: IMAGE, stan: IMAGE }),
    // No connector is given the install's brokers.
    MESSAGE_QUEUE_URL: "install.example:9092",
  });
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "own", HEADERS);
  await cluster.deploy(namespace, "other", functionReturning("other"));
});

afterAll(async () => {
  await cluster.restart(["triggers"], { MESSAGE_QUEUE_URL: "" });
  await kube.delete(FissionTenants, clusterRef(namespace));
  await cluster.kubectl("delete --ignore-not-found -f", CRDS);
});

test("a trigger reports what is missing, and gets its objects once nothing is", async () => {
  await create("orders", {
    secret: "login",
    errorTopic: "failed$(TOPIC)",
    cooldownPeriod: 0,
    maxReplicaCount: 5,
    metadata: { bootstrapServers: "kafka:9092", queueURL: "http://queues.example/1", httpProxy: "elsewhere" },
    podspec: {
      nodeSelector: { pool: "a" },
      containers: [{ name: "orders", resources: { limits: { cpu: "0.5" } } }],
    },
  });
  expect(await binding("orders", "KedaMissing")).toMatch(/keda\.sh.*--name orders --mqtkind fission/);
  await cluster.kubectl("create -f", CRDS);
  expect(await binding("orders", "SecretNotFound")).toContain("keda/login");
  expect(await kube.get(Deployments, at("orders"))).toBeUndefined();
  await kube.create(Secrets, { metadata: at("login"), stringData: { saslPassword: "hush" } });
  await kube.patch(QueueTriggers, at("orders"), { metadata: { labels: { nudged: "yes" } } });
  await binding("orders", "WaitingForKeda");

  const deployment = await existing(Deployments, "orders");
  expect(JSON.stringify([deployment, await existing(ScaledObjects, "orders")])).not.toContain(
    "install.example",
  );
  expect(deployment.spec!.template.spec!.volumes).toBeUndefined();
  const { env, ...container } = containerOf(deployment);
  expect(container).toMatchObject({ name: "orders", image: IMAGE, resources: { limits: { cpu: "500m" } } });
  expect(
    Object.fromEntries(env!.map(({ name, value, valueFrom }) => [name, value ?? valueFrom?.secretKeyRef])),
  ).toEqual({
    TOPIC: "in",
    ERROR_TOPIC: "failed$$(TOPIC)",
    SOURCE_NAME: "orders",
    MAX_RETRIES: "0",
    CONTENT_TYPE: "application/json",
    BOOTSTRAP_SERVERS: "kafka:9092",
    QUEUE_URL: "http://queues.example/1",
    SASL_PASSWORD: { name: "login", key: "saslPassword" },
    HTTP_ENDPOINT: "http://router-internal.cladding:8889/fission-function/keda/own",
    CLADDING_CONNECTOR_TOKEN: { name: CONNECTOR_TOKENS, key: "orders" },
    HTTP_PROXY: expect.stringContaining("//connector:$(CLADDING_CONNECTOR_TOKEN)@"),
    NO_PROXY: expect.stringContaining("queues.example"),
  });
  expect((await existing(ScaledObjects, "orders")).spec).toMatchObject({
    scaleTargetRef: { name: "orders" },
    cooldownPeriod: 0,
    maxReplicaCount: 5,
    triggers: [
      {
        type: "kafka",
        metadata: { bootstrapServers: "kafka:9092" },
        authenticationRef: { name: "orders-auth-trigger" },
      },
    ],
  });
  expect((await existing(TriggerAuthentications, "orders-auth-trigger")).spec).toEqual({
    secretTargetRef: [{ parameter: "saslPassword", name: "login", key: "saslPassword" }],
  });
});

test("its connector calls its own function, which does not see the token, and no other", async () => {
  const call = await connectorOf("orders");
  await gives(call, 200);
  const seen = JSON.parse((await call()).text) as Record<string, string>;
  expect([seen["proxy-authorization"], seen.authorization]).toEqual([undefined, "the message's"]);
  for (const path of ["keda/other", "team-a/hello"])
    expect((await call(`/fission-function/${path}`)).status).toBe(404);
  expect((await call("/cladding/v1/usage")).status).toBe(401);
});

test("KEDA's condition shows on the trigger, and neither its scaling nor a restart causes a write", async () => {
  const say = (status: string, message: string) =>
    kube.patch(
      ScaledObjects,
      at("orders"),
      { status: { conditions: [{ type: "Ready", status, message }] } },
      { subresource: "status" },
    );
  const since = new Date();
  await cluster.restart(["triggers"]);
  await scale("orders", 2);
  await say("False", "no such broker");
  expect(await binding("orders", "ScalerFailed")).toContain("no such broker");
  await say("True", "");
  await cluster.waitForReason(QueueTriggers, at("orders"), "Subscribed");
  const ours = auditLog(summary.dir, since).filter(
    ({ user, objectRef }) => user.username.endsWith("-triggers") && objectRef?.namespace === namespace,
  );
  expect(new Set(writesIn(ours))).toEqual(
    new Set([expect.stringContaining("messagequeuetriggers/orders/status")]),
  );
});

test("drift is repaired, and the replicas stay", async () => {
  await cluster.kubectl(`set image -n ${namespace} deployment/orders orders=other`);
  await kube.delete(TriggerAuthentications, at("orders-auth-trigger"));
  await kube.patch(ScaledObjects, at("orders"), { spec: { maxReplicaCount: 99 } });
  await existing(TriggerAuthentications, "orders-auth-trigger");
  await eventually(async () => {
    const deployment = await existing(Deployments, "orders");
    expect([containerOf(deployment).image, deployment.spec?.replicas]).toEqual([IMAGE, 2]);
    expect((await existing(ScaledObjects, "orders")).spec.maxReplicaCount).toBe(5);
  });
});

test("old pods keep their token and function until they have been replaced", async () => {
  const before = await connectorOf("orders");
  await kube.delete(Secrets, at(CONNECTOR_TOKENS));
  await existing(Secrets, CONNECTOR_TOKENS);
  await change("orders", { functionref: { name: "other" }, secret: null });
  await gone(TriggerAuthentications, "orders-auth-trigger");
  await eventually(async () => expect((await (await connectorOf("orders"))()).text).toBe("other"));
  expect((await before()).status).toBe(200);

  await scale("orders", 0);
  await gives(before, 401);
});

test("after a restore, with no owners and no status, the same pods can call again", async () => {
  const call = await connectorOf("orders");
  const { spec } = await existing(QueueTriggers, "orders");
  const saved = await existing(Deployments, "orders");
  const { name, labels, annotations } = saved.metadata;
  await kube.delete(QueueTriggers, at("orders"));
  await gives(call, 401);
  await gone(Deployments, "orders");
  await eventually(async () => expect((await existing(Secrets, CONNECTOR_TOKENS)).data).toBeUndefined());
  await kube.delete(ScaledObjects, at("orders"));

  await kube.patch(Secrets, at(CONNECTOR_TOKENS), { stringData: { orders: call.token } });
  await kube.create(Deployments, { metadata: { namespace, name, labels, annotations }, spec: saved.spec });
  const restored = await create("orders", spec);
  await binding("orders", "WaitingForKeda");
  await gives(call, 200);
  const deployment = await existing(Deployments, "orders");
  expect(deployment.metadata.ownerReferences).toMatchObject([{ uid: restored.metadata.uid }]);
  expect(deployment.spec).toEqual(saved.spec);
});

test("Fission's objects are adopted, and unrelated objects are neither changed nor removed", async () => {
  const env = { SOURCE_NAME: "theirs", HTTP_ENDPOINT: "http://router/fission-function/keda/own", STALE: "1" };
  const theirs = await kube.create(Deployments, plainDeployment("theirs", env));
  const spec = { scaleTargetRef: { name: "theirs" }, triggers: [{ type: "kafka", metadata: {} }] };
  await kube.create(ScaledObjects, { metadata: at("theirs"), spec });
  await create("theirs");
  await eventually(async () =>
    expect((await existing(ScaledObjects, "theirs")).metadata.ownerReferences).toHaveLength(1),
  );
  const adopted = await existing(Deployments, "theirs");
  expect([adopted.metadata.uid, adopted.spec?.replicas]).toEqual([theirs.metadata.uid, 0]);
  expect(containerOf(adopted).env).not.toContainEqual({ name: "STALE", value: "1" });
  await gives(await connectorOf("theirs"), 200);

  await kube.create(Deployments, plainDeployment("web"));
  await create("web");
  expect(await binding("web", "NameTaken")).toContain("Deployment web");
  expect(await kube.get(ScaledObjects, at("web"))).toBeUndefined();
});

test("a tenant's own KEDA objects are left alone, even if they look like a connector's", async () => {
  const spec = {
    scaleTargetRef: { kind: "StatefulSet", name: "worker" },
    triggers: [{ type: "kafka", metadata: {} }],
  };
  const secretTargetRef = [{ parameter: "saslPassword", name: "login", key: "saslPassword" }];
  const own = [
    await kube.create(ScaledObjects, { metadata: at("worker"), spec }),
    await kube.create(TriggerAuthentications, {
      metadata: at("shared-auth-trigger"),
      spec: { secretTargetRef },
    }),
    await kube.create(TriggerAuthentications, {
      metadata: at("open-auth-trigger"),
      spec: { secretTargetRef: [] },
    }),
  ];
  await create("worker");
  await create("shared", { secret: "login" });
  await create("open");
  expect(await binding("worker", "NameTaken")).toContain("ScaledObject worker");
  expect(await binding("shared", "NameTaken")).toContain("TriggerAuthentication shared-auth-trigger");
  await binding("open", "WaitingForKeda");
  for (const name of ["worker", "shared", "open"]) {
    await change(name, { mqtkind: "fission" });
    await binding(name, "SettingsInvalid");
  }
  await gone(Deployments, "open");
  for (const object of own) {
    const kind: Kind = object.kind === ScaledObjects.kind ? ScaledObjects : TriggerAuthentications;
    expect(await kube.get(kind, refOf(object))).toEqual(object);
  }
  await kube.delete(ScaledObjects, at("worker"));
});

test("a trigger with a long name gets a short autoscaler name, and an existing autoscaler is renamed only if KEDA rejects it", async () => {
  const [fits, fresh, old] = ["f".repeat(54), "n".repeat(55), "o".repeat(63)];
  const autoscalerOf = async (name: string) =>
    (await existing(ScaledObjects, name)).spec.advanced?.horizontalPodAutoscalerConfig?.name;
  await kube.create(ScaledObjects, {
    metadata: { ...at(old), labels: { [Label.connector]: old } },
    spec: { scaleTargetRef: { name: old }, triggers: [{ type: "kafka", metadata: {} }] },
  });
  for (const name of [fits, fresh, old]) await create(name).then(() => binding(name, "WaitingForKeda"));
  expect(await Promise.all([fits, fresh, old].map(autoscalerOf))).toEqual([
    undefined,
    expect.stringMatching(/^keda-hpa-n{45}-\w{8}$/),
    undefined,
  ]);

  // This policy imitates the webhook of KEDA 2.20.
  const rule = {
    apiGroups: ["keda.sh"],
    apiVersions: ["*"],
    operations: ["UPDATE"],
    resources: ["scaledobjects"],
  };
  const validation = {
    expression: "size(object.metadata.name) <= 54 || has(object.spec.advanced)",
    message: "HPA name is too long",
  };
  const policy = [
    {
      kind: "ValidatingAdmissionPolicy",
      spec: { matchConstraints: { resourceRules: [rule] }, validations: [validation] },
    },
    { kind: "ValidatingAdmissionPolicyBinding", spec: { policyName: "keda", validationActions: ["Deny"] } },
  ].map((each) => ({ apiVersion: "admissionregistration.k8s.io/v1", metadata: { name: "keda" }, ...each }));
  const file = files.file("webhook.json", JSON.stringify({ apiVersion: "v1", kind: "List", items: policy }));
  await cluster.kubectl("create -f", file);
  onTestFinished(async () => void (await cluster.kubectl("delete -f", file)));
  await eventually(() =>
    expect(
      kube.patch(ScaledObjects, at(old), { spec: { cooldownPeriod: 1 } }, { dryRun: "All" }),
    ).rejects.toThrow("HPA name"),
  );
  await change(old, { maxReplicaCount: 7 });
  await eventually(async () => expect(await autoscalerOf(old)).toHaveLength(63));
});

test("a trigger names the fields that have no effect, and that KEDA has dropped stan", async () => {
  await create("streaming", {
    messageQueueType: "stan",
    podspec: { containers: [{ name: "connector" }] },
  });
  expect(await binding("streaming", "WaitingForKeda")).toContain("Ignored: podspec.containers[connector].");
  const conditions = [{ type: "Ready", status: "False", message: "no scaler found for type: stan" }];
  await kube.patch(ScaledObjects, at("streaming"), { status: { conditions } }, { subresource: "status" });
  expect(await binding("streaming", "ScalerFailed")).toContain("Move the trigger to nats-jetstream");
});

test("the command names the built-in consumer when NATS has no connector", async () => {
  const create = `mqt create -n ${namespace} --name jet --function own --topic in --mqtype nats-jetstream`;
  const [, fix] = /"clad (.+ --mqtkind fission)"/.exec((await cluster.tryClad(create)).stderr)!;
  await cluster.clad(`${fix} --nowait`);
  expect(await binding("jet", "SettingsInvalid")).toContain("natsServer");
});

test.each([
  ["SecretReserved", { secret: AUTH_SECRET }],
  ["NoConnector", { messageQueueType: "redis" }],
  ["ConnectorRefused", { podspec: { nodeSelector: { "no key": "x" } } }],
])("a trigger that cannot have a connector is %s", async (reason, spec) => {
  const name = reason.toLowerCase();
  await create(name, spec);
  await binding(name, reason);
  expect(await kube.get(Deployments, at(name))).toBeUndefined();
});

test("a change of kind removes the connector, even if there was no leader at the time", async () => {
  const call = await connectorOf("theirs");
  await cluster.kubectl("scale -n cladding deployment/triggers --replicas 0");
  await eventually(async () => expect(await cluster.pods("cladding", "svc=triggers")).toEqual([]));
  await change("theirs", { mqtkind: "fission" });
  await cluster.kubectl("scale -n cladding deployment/triggers --replicas 1");
  await Promise.all([Deployments, ScaledObjects].map((kind) => gone(kind, "theirs")));
  await gives(call, 401);
});

test("a connector of an alias follows it without a restart, and may call nothing else of the function", async () => {
  await cluster.deploy(namespace, "pinned", functionReturning("one"));
  await publishCode(cluster, at("pinned"));
  await publishCode(cluster, at("pinned"), functionReturning("two"));
  await createAlias(cluster, at("prod"), { functionName: "pinned", version: "pinned-v1" });
  await create("aliased", { functionref: { type: "name", name: "pinned", alias: "prod" } });
  const call = await connectorOf("aliased");
  await eventually(async () => expect((await call()).text).toBe("one"));
  for (const other of ["pinned", "pinned:pinned-v2"])
    expect((await call(`/fission-function/${namespace}/${other}`)).status).toBe(404);

  const { template } = (await existing(Deployments, "aliased")).spec!;
  await cluster.clad(`alias update -n ${namespace} --name prod --version pinned-v2`);
  expect((await call()).text).toBe("two");
  expect((await existing(Deployments, "aliased")).spec!.template).toEqual(template);
  await kube.delete(QueueTriggers, at("aliased"));
  await gone(Deployments, "aliased");
});

test("connectors are deleted while their tenant is suspended, and before it is offboarded", async () => {
  await cluster.changeTenant(namespace, { suspended: true }, "Suspended");
  await Promise.all([Deployments, ScaledObjects].map((kind) => gone(kind, "orders")));
  await cluster.changeTenant(namespace, { suspended: false });
  await existing(ScaledObjects, "orders");
  await gives(await connectorOf("orders"), 200);

  await cluster.dropTenant(namespace);
  await eventually(async () => expect(await kube.get(FissionTenants, clusterRef(namespace))).toBeUndefined());
  const { items } = await kube.list(Deployments, { namespace });
  expect(items.map((each) => [each.metadata.name, each.metadata.generation])).toEqual([["web", 1]]);
  expect((await kube.list(ScaledObjects, { namespace })).items).toEqual([]);
});
