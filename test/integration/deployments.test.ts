import { beforeAll, describe, expect, test } from "vitest";
import { Functions, HttpTriggers, Packages } from "../../src/api/kinds.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { Autoscalers, ConfigMaps, Deployments, Pods, Services } from "../../src/kube/kinds.ts";
import { functionReturning, ABRUPT_SLEEPER, functionReading, SLEEPER } from "../support/cluster.ts";
import { runBy, wordServer } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, summary } from "../support/fixtures.ts";
import { range, underLoad } from "../support/load.ts";

const { kube } = cluster;
const namespace = "deployed";
const ref = (name: string) => ({ namespace, name });
const podsOf = (fn: string) => cluster.pods(namespace, `functionName=${fn}`);
const available = (name: string) => cluster.waitForReason(Functions, ref(name), "Available");
const change = (name: string, spec: object) => kube.patch(Functions, ref(name), { spec });
const setCode = (name: string, code: string) =>
  kube.patch(Packages, ref(name), { spec: { deployment: { literal: btoa(code) } } });
const objectsOf = async (fn: string) =>
  (await cluster.kubectl(`get deployments,services,hpa -n ${namespace} -l functionName=${fn} -o name`))
    .split("\n")
    .filter(Boolean);

async function deploy(...[name, code, options]: [string, string, Parameters<typeof cluster.deploy>[3]]) {
  const path = await cluster.deploy(namespace, name, code, options);
  await available(name);
  return path;
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", {
    poolsize: 0,
    resources: { requests: { cpu: "50m", memory: "32Mi" } },
  });
  await cluster.environment(namespace, "pooled");
});

describe.concurrent("functions with a Deployment of their own", () => {
  test("newdeploy has a Deployment, a Service and an autoscaler, which are restored if deleted and are deleted with it", async () => {
    const memory = {
      type: "Resource",
      resource: { name: "memory", target: { type: "AverageValue", averageValue: "1Gi" } },
    };
    const strategy = runBy("newdeploy", {
      MinScale: 2,
      MaxScale: 5,
      TargetCPUPercent: 60,
      hpaMetrics: [memory],
    });
    const resources = { requests: { cpu: "200m", memory: "0" } };
    const path = await deploy("whole", SLEEPER, { spec: { ...strategy, resources } });
    const own = ref("newdeploy-whole");

    await eventually(async () => {
      const answers = await Promise.all(range(0, 4).map(() => cluster.call(`${path}?ms=200`)));
      expect(new Set(answers.map(({ text }) => text))).toEqual(
        new Set((await podsOf("whole")).map(({ metadata }) => metadata.name)),
      );
    });
    expect((await podsOf("whole")).map(({ spec }) => spec!.containers[0]!.resources!.requests)).toEqual(
      range(0, 2).map(() => ({ cpu: "200m", memory: "32Mi" })),
    );
    expect((await kube.get(Services, own))!.spec!.ports).toMatchObject([{ port: 80, targetPort: 8888 }]);
    expect((await kube.get(Autoscalers, own))!.spec).toMatchObject({
      minReplicas: 2,
      maxReplicas: 5,
      metrics: [
        { containerResource: { name: "cpu", container: "node", target: { averageUtilization: 60 } } },
        { containerResource: { name: "memory", container: "node" } },
      ],
    });

    const pods = await cluster.podAndContainerIds(namespace, "functionName=whole");
    await kube.delete(Services, own);
    await change("whole", runBy("newdeploy", { MinScale: 2, MaxScale: 3, hpaMetrics: [] }));
    await eventually(async () => expect((await kube.get(Autoscalers, own))!.spec!.maxReplicas).toBe(3));
    await eventually(async () => expect(await objectsOf("whole")).toHaveLength(3));
    expect(await cluster.podAndContainerIds(namespace, "functionName=whole")).toEqual(pods);

    // There is no metrics API here, so the test makes the write that the autoscaler would.
    await cluster.kubectl(`scale -n ${namespace} deployment ${own.name} --replicas 3`);
    await eventually(async () => {
      const answers = await Promise.all(range(0, 3).map(() => cluster.call(`${path}?ms=200`)));
      expect(new Set(answers.map(({ text }) => text)).size).toBe(3);
    });
    await change("whole", { idletimeout: 1 });
    await eventually(async () => expect(await podsOf("whole")).toHaveLength(2));

    await kube.delete(Functions, ref("whole"));
    await eventually(async () => expect([await objectsOf("whole"), await podsOf("whole")]).toEqual([[], []]));
  });

  test("a function scales to zero when idle but not during a long request, and scales up for the next requests", async () => {
    const path = await deploy("sleepy", ABRUPT_SLEEPER, {
      spec: { ...runBy("newdeploy", { MinScale: 0, MaxScale: 3 }), idletimeout: 3 },
    });
    await cluster.call(path);
    const long = cluster.call(`${path}?ms=7000`);
    await sleepOrAbort(6000);
    expect((await kube.get(Deployments, ref("newdeploy-sleepy")))!.spec!.replicas).toBe(1);
    expect((await long).status).toBe(200);

    await eventually(async () => expect(await podsOf("sleepy")).toEqual([]));
    await available("sleepy");
    const answers = await Promise.all(range(0, 20).map(() => cluster.call(path)));
    expect(new Set(answers.map(({ status }) => status))).toEqual(new Set([200]));
    expect(new Set(answers.map(({ text }) => text)).size).toBe(1);
  });

  test("a rolling update fails no request, and code that does not load never takes over", async () => {
    const slow = (word: string) => ABRUPT_SLEEPER.replace("process.env.HOSTNAME", `"${word}"`);
    const path = await deploy("rolled", slow("one"), { spec: runBy("newdeploy") });
    const load = await underLoad(summary.router, `${path}?ms=300`, async () => {
      await setCode("rolled", "module.exports = (");
      expect(await cluster.waitForReason(Functions, ref("rolled"), "LoadFailed")).toMatch(
        /SyntaxError.*previous version goes on serving/s,
      );
      await setCode("rolled", slow("two"));
      await available("rolled");
      await eventually(async () => expect(await podsOf("rolled")).toHaveLength(1));
    });
    expect(load).toMatchObject({ failures: [], bodies: ["one", "two"] });
  });

  test("a runtime that restarts is given its function and its files again", async () => {
    await kube.create(ConfigMaps, { metadata: ref("greeting"), data: { word: "again" } });
    const code = `${functionReading(`${namespace}/greeting/word`, "configs")}
      const read = module.exports;
      module.exports = ({ request }) => (request.query.die ? process.exit(1) : read());`;
    const path = await deploy("phoenix", code, {
      spec: { ...runBy("newdeploy"), configmaps: [{ name: "greeting" }] },
    });
    expect((await cluster.call(`${path}?die=1`)).text).toContain("function_error");
    expect(await cluster.call(path)).toMatchObject({ status: 200, text: "again" });
    expect(
      (await podsOf("phoenix")).map(({ status }) => status!.containerStatuses![0]!.restartCount),
    ).toEqual([1]);
  });

  test("a function that cannot start says why to its callers", async () => {
    const path = await cluster.deploy(namespace, "broken", functionReturning("hi"), {
      spec: runBy("newdeploy"),
      entryPoint: "$(HOME).$$",
    });
    expect(await cluster.waitForReason(Functions, ref("broken"), "LoadFailed")).toContain("$$");
    expect(JSON.parse((await cluster.call(path)).text)).toMatchObject({
      reason: "specialization_failed",
      message: expect.stringContaining("does not load"),
    });

    await change("broken", {
      package: { functionName: "" },
      ...runBy("newdeploy", { hpaMetrics: [{ type: "Guess" }] }),
    });
    expect(await cluster.waitForReason(Functions, ref("broken"), "HorizontalPodAutoscalerRefused")).toContain(
      "Guess",
    );
    await cluster.waitForResponse(path, "hi");
    await change("broken", { resources: { requests: { cpu: "2" }, limits: { cpu: "1" } } });
    expect(await cluster.waitForReason(Functions, ref("broken"), "DeploymentRefused")).toContain("limit");
    await kube.delete(Functions, ref("broken"));
  });

  test("a container function serves its own port and paths, and rolls on its ConfigMap with no failed request", async () => {
    await kube.create(ConfigMaps, { metadata: ref("words"), data: { WORD: "old" } });
    const spec = {
      ...runBy("container"),
      environment: {},
      package: {},
      functionTimeout: 5,
      configmaps: [{ name: "words" }],
    };
    await kube.create(Functions, {
      metadata: ref("web"),
      spec: { ...spec, podspec: { containers: [{ name: "web", image: "node" }] } },
    });
    expect(await cluster.waitForReason(Functions, ref("web"), "InvalidPodSpec")).toContain("port");

    await change("web", { podspec: { ...wordServer("node:22"), imagePullSecrets: [{ name: "" }] } });
    await cluster.route(ref("web"), { prefix: "/deployed/web" });
    await Promise.all([available("web"), cluster.waitForReason(HttpTriggers, ref("web"), "RouteAdmitted")]);
    expect((await kube.get(Services, ref("container-web")))!.spec!.ports).toMatchObject([
      { targetPort: 3000 },
    ]);

    const load = await underLoad(summary.router, "/deployed/web/specialize?ms=500", async () => {
      const [before] = await podsOf("web");
      await kube.patch(ConfigMaps, ref("words"), { data: { WORD: "new" } });
      await eventually(async () =>
        expect((await podsOf("web")).map(({ metadata }) => metadata.uid)).not.toContain(before!.metadata.uid),
      );
    });
    expect(load).toMatchObject({ failures: [], bodies: ["old /specialize", "new /specialize"] });
  });
});

test("a pod that was restored without its ReplicaSet is replaced by those of the Deployment", async () => {
  await deploy("lonely", SLEEPER, { spec: runBy("newdeploy") });
  const { metadata, spec } = (await podsOf("lonely"))[0]!;
  const labels = { ...metadata.labels, "pod-template-hash": "gone" };
  await kube.create(Pods, {
    metadata: { ...ref("restored"), labels, annotations: metadata.annotations },
    spec,
  });
  await eventually(async () =>
    expect((await podsOf("lonely")).map((pod) => pod.metadata.name)).toEqual([metadata.name]),
  );
  await kube.delete(Functions, ref("lonely"));
});

test("a function changes its executor under load, both ways, and leaves nothing behind", async () => {
  const path = await deploy("turncoat", ABRUPT_SLEEPER, {
    env: "pooled",
    spec: { requestsPerPod: 5, functionTimeout: 5 },
  });
  const becomes = async (executor: Parameters<typeof runBy>[0], more = {}) => {
    await change("turncoat", { ...runBy(executor), ...more });
    await available("turncoat");
    await eventually(async () => {
      expect((await podsOf("turncoat")).map(({ metadata }) => metadata.labels!.executorType)).toEqual([
        executor,
      ]);
      expect(await objectsOf("turncoat")).toHaveLength(executor === "poolmgr" ? 0 : 3);
    });
  };
  const load = await underLoad(summary.router, `${path}?ms=200`, async () => {
    await becomes("newdeploy");
    await becomes("container", { podspec: wordServer("node") });
    await becomes("poolmgr");
  });
  expect(load.failures).toEqual([]);
  expect(load.bodies).toHaveLength(4);
});

test("an upgrade of Cladding restarts no serving pod, and reaches a function that has none", async () => {
  await deploy("constant", functionReturning("hi"), { spec: runBy("newdeploy") });
  await deploy("dormant", functionReturning("hi"), {
    spec: { ...runBy("newdeploy", { MinScale: 0 }), idletimeout: 1 },
  });
  await eventually(async () => expect(await podsOf("dormant")).toEqual([]));
  const templateOf = async (fn: string) =>
    (await kube.get(Deployments, ref(`newdeploy-${fn}`)))!.spec!.template;
  const before = await templateOf("constant");

  await cluster.restart(["executor"], {
    CLADDING_RUNTIME_POD_SPEC: '{"tolerations":[{"operator":"Exists"}]}',
  });
  try {
    await eventually(async () =>
      expect((await templateOf("dormant")).spec!.tolerations).toEqual([{ operator: "Exists" }]),
    );
    expect(await templateOf("constant")).toEqual(before);
  } finally {
    await cluster.restart(["executor"], { CLADDING_RUNTIME_POD_SPEC: "" });
  }
});

test("replicas count against the tenant's budget, and a suspended tenant has none", async () => {
  const tenant = "deployed-budget";
  await cluster.tenant(tenant, {}, { budget: { functionPods: 2 } });
  await cluster.environment(tenant, "node", { poolsize: 0 });
  const greedy = await cluster.deploy(tenant, "greedy", functionReturning("hi"), {
    spec: runBy("newdeploy", { MinScale: 3, MaxScale: 9 }),
  });
  await cluster.waitForResponse(greedy, "hi");
  await eventually(async () =>
    expect(
      (await kube.get(Autoscalers, { namespace: tenant, name: "newdeploy-greedy" }))!.spec,
    ).toMatchObject({ minReplicas: 2, maxReplicas: 2 }),
  );
  const late = await cluster.deploy(tenant, "late", functionReturning("late"), { spec: runBy("newdeploy") });
  expect(JSON.parse((await cluster.waitForResponse(late, 429)).text)).toMatchObject({
    budget: "functionPods",
  });

  // The first Deployment was never scaled, because a new function takes no replicas from it.
  expect(
    (await kube.get(Deployments, { namespace: tenant, name: "newdeploy-greedy" }))!.metadata.generation,
  ).toBe(1);

  await kube.patch(Functions, { namespace: tenant, name: "greedy" }, { spec: runBy("newdeploy") });
  await cluster.waitForResponse(late, "late");
  await cluster.changeTenant(tenant, { budget: { functionPods: 1 } });
  await eventually(async () => {
    const { items } = await kube.list(Deployments, { namespace: tenant });
    expect(items.map(({ spec }) => spec!.replicas).sort()).toEqual([0, 1]);
  });
  await cluster.changeTenant(tenant, { suspended: true }, "Suspended");
  await eventually(async () =>
    expect(await cluster.kubectl(`get deployments,services,hpa,pods -n ${tenant} -o name`)).toBe(""),
  );
  await cluster.dropTenant(tenant);
});
