/** Tests that the executor leaves a tenant's own objects alone, and reports the fields that it ignores. */
import { beforeAll, expect, test } from "vitest";
import { Environments, Functions, Packages } from "../../src/api/kinds.ts";
import { SAFE_TO_EVICT } from "../../src/api/pods/eviction.ts";
import { Autoscalers, Deployments, Services } from "../../src/kube/kinds.ts";
import type { Kind } from "../../src/kube/objects.ts";
import { functionReturning } from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";

const { kube } = cluster;
const namespace = "own-names";
const ref = (name: string) => ({ namespace, name });

const labels = { app: "mine" };
const SPECS = {
  Service: { selector: labels, ports: [{ port: 1234 }] },
  HorizontalPodAutoscaler: {
    scaleTargetRef: { apiVersion: "apps/v1", kind: "Deployment", name: "mine" },
    maxReplicas: 7,
  },
  Deployment: {
    replicas: 0,
    selector: { matchLabels: labels },
    template: { metadata: { labels }, spec: { containers: [{ name: "mine", image: "mine" }] } },
  },
};

/** Creates an object as the tenant would. Returns a function that checks that the object is unchanged. */
async function occupy(kind: Kind, name: string, labels: Record<string, string> = {}) {
  const object = { metadata: { ...ref(name), labels }, spec: SPECS[kind.kind as keyof typeof SPECS] };
  const { metadata, spec } = (await kube.create(kind, object)) as unknown as typeof object & {
    metadata: { uid: string };
  };
  return async () => {
    const now = (await kube.get(kind, ref(name))) as unknown as typeof object & { metadata: { uid: string } };
    expect([now.metadata.uid, now.metadata.labels, now.spec]).toEqual([metadata.uid, metadata.labels, spec]);
  };
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
});

test.concurrent.each([Services, Autoscalers, Deployments] as Kind[])(
  "a tenant's own $kind with the name of a function's is neither changed nor deleted",
  async (kind) => {
    const name = kind.plural.slice(0, 8);
    const like = kind === Deployments ? undefined : { executorType: "newdeploy", functionName: name };
    const isIntact = await occupy(kind, `newdeploy-${name}`, like);
    await cluster.deploy(namespace, name, functionReturning("hi"), { spec: runBy("newdeploy") });
    expect(await cluster.waitForReason(Functions, ref(name), `${kind.kind}Refused`)).toContain(
      "kubectl delete",
    );

    await kube.delete(Functions, ref(name));
    await eventually(async () => expect(await cluster.pods(namespace, `functionName=${name}`)).toEqual([]));
    await isIntact();
  },
);

test.concurrent("nor is one with a pool's name, and the pool comes once the name is free", async () => {
  const isIntact = await occupy(Deployments, "poolmgr-taken");
  await cluster.environment(namespace, "taken");
  expect(await cluster.waitForReason(Environments, ref("taken"), "PoolRefused")).toContain(
    "is not Cladding's",
  );
  await isIntact();
  await kube.delete(Deployments, ref("poolmgr-taken"));
  await cluster.waitForReason(Environments, ref("taken"), "PoolReady");
});

test("a tenant's own Package with the name of the last loaded copy is left unchanged", async () => {
  const spec = { environment: { name: "node" }, deployment: { literal: btoa("mine") } };
  await kube.create(Packages, { metadata: ref("last-loaded-clash"), spec });
  await cluster.waitForResponse(await cluster.deploy(namespace, "clash", functionReturning("hi")), "hi");
  expect(await cluster.waitForReason(Functions, ref("clash"), "NotKept", "Loaded")).toContain("another name");
  expect((await kube.get(Packages, ref("last-loaded-clash")))!.spec).toEqual(spec);
});

test("fields that have no effect are named in the condition, and by the command that saves them", async () => {
  const podspec = { containers: [{ name: "node", env: [{ name: "A", value: "1" }] }] };
  await cluster.deploy(namespace, "vain", functionReturning("hi"), { spec: { podspec } });
  expect(await cluster.waitForReason(Functions, ref("vain"), "Available")).toContain("Ignored: podspec");
  const { stderr } = await cluster.tryClad(`fn update -n ${namespace} --name vain --maxmemory 64`);
  expect(stderr).toMatch(/no effect.*podspec.*resources/);

  await cluster.environment(namespace, "vain", { poolsize: 0, allowAccessToExternalNetwork: true });
  expect(await cluster.waitForReason(Environments, ref("vain"), "NoPool")).toContain(
    "allowAccessToExternalNetwork",
  );
});

test("cluster-autoscaler may evict a warm pod, but not one that serves", async () => {
  await cluster.waitForResponse(await cluster.deploy(namespace, "busy", functionReturning("hi")), "hi");
  const pods = [
    ...(await cluster.recordedPods(namespace, "busy")),
    ...(await cluster.warmPods(namespace, "node", 1)),
  ];
  expect(pods.map(({ metadata }) => metadata.annotations![SAFE_TO_EVICT])).toEqual(["false", "true"]);
});
