import { beforeAll, expect, test } from "vitest";
import { stateOf } from "../../src/api/function-pods.ts";
import { Environments, Functions, Packages, type Environment, type Fn } from "../../src/api/kinds.ts";
import { AUTH_SECRET, Port } from "../../src/api/names.ts";
import { FIRST_LOAD_PATH } from "../../src/api/protocol.ts";
import { decodeKey } from "../../src/auth/derive.ts";
import { signedPost } from "../../src/auth/sign.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { specializeRequest } from "../../src/executor/pod/specialize-request.ts";
import { ConfigMaps, Deployments, Pods, Secrets } from "../../src/kube/kinds.ts";
import { loopbackResolver } from "../../src/kube/address-resolver.ts";
import { refOf, secretValue, type Kind } from "../../src/kube/objects.ts";
import {
  ABRUPT_SLEEPER,
  functionReturning,
  concurrencyLimitedFunction,
  NODE_IMAGE,
  functionReading,
  SLEEPER,
} from "../support/cluster.ts";
import { runBy } from "../support/deployments.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { request, underLoad } from "../support/load.ts";

const { kube } = cluster;
const namespace = "pools";
const ref = (name: string) => ({ namespace, name });
const podsOf = (fn: string) => cluster.pods(namespace, `functionName=${fn}`);
const setCode = (name: string, code: string) =>
  kube.patch(Packages, ref(name), { spec: { deployment: { literal: btoa(code) } } });

/** Returns the pods that answered a burst of requests, all of which must succeed. */
async function burst(path: string, requests: number): Promise<Set<string>> {
  const answers = await Promise.all(Array.from({ length: requests }, () => cluster.call(path)));
  expect(answers.filter(({ status }) => status !== 200)).toEqual([]);
  return new Set(answers.map(({ text }) => text));
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node", { poolsize: 3 });
});

test("requestsPerPod shares pods: ten requests at five a pod take two", async () => {
  const path = await cluster.deploy(namespace, "shared", concurrencyLimitedFunction(5), {
    spec: { requestsPerPod: 5 },
  });
  await cluster.warmPods(namespace, "node", 3);
  expect((await burst(`${path}?ms=4000`, 10)).size).toBe(2);
  expect(await podsOf("shared")).toHaveLength(2);
});

test("concurrency caps the pods, and further requests are queued", async () => {
  const path = await cluster.deploy(namespace, "capped", concurrencyLimitedFunction(1), {
    spec: { concurrency: 2 },
  });
  await cluster.warmPods(namespace, "node", 3);
  expect((await burst(`${path}?ms=500`, 12)).size).toBe(2);
  expect(await podsOf("capped")).toHaveLength(2);
});

test("a request outlives the idle timeout, and its pod is reaped afterwards", async () => {
  const path = await cluster.deploy(namespace, "patient", SLEEPER, { spec: { idletimeout: 1 } });
  const answer = cluster.call(`${path}?ms=8000`);
  // Cladding's runtime finishes the request even after SIGTERM, so the response alone would not show a
  // deletion.
  const deletions = new Set<string | undefined>();
  for (;;) {
    const seen = await Promise.race([answer, sleepOrAbort(200).then(() => podsOf("patient"))]);
    if (!Array.isArray(seen)) break;
    for (const pod of seen) deletions.add(pod.metadata.deletionTimestamp);
  }
  expect([...deletions]).toEqual([undefined]);

  expect((await answer).status).toBe(200);
  await eventually(async () => expect(await podsOf("patient")).toEqual([]));
  expect((await cluster.call(path)).status).toBe(200);
});

test("retainPods keeps that many pods after the idle timeout", async () => {
  const path = await cluster.deploy(namespace, "kept", SLEEPER, { spec: { idletimeout: 1, retainPods: 1 } });
  expect((await burst(`${path}?ms=4000`, 2)).size).toBe(2);
  await eventually(async () => expect(await podsOf("kept")).toHaveLength(1));
  await sleepOrAbort(3000);
  expect((await podsOf("kept")).map(stateOf)).toEqual(["serving"]);
});

test("new code takes over with no failed request, and code that does not load never does", async () => {
  const path = await cluster.deploy(namespace, "rolling", functionReturning("one"));
  const load = await underLoad(summary.router, path, async () => {
    await setCode("rolling", "module.exports = (");
    expect(await cluster.waitForReason(Functions, ref("rolling"), "LoadFailed")).toContain(
      "previous version goes on serving",
    );
    await setCode("rolling", functionReturning("two"));
    await cluster.waitForReason(Functions, ref("rolling"), "Available");
  });
  expect(load).toMatchObject({ failures: [], bodies: ["one", "two"] });
  await eventually(async () => expect(await burst(path, 4)).toEqual(new Set(["two"])));
});

test("Fission's CLI, which reads and writes back once, can update again and again without a conflict", async () => {
  const path = await cluster.deploy(namespace, "edited", functionReturning("old"));
  await cluster.waitForReason(Functions, ref("edited"), "Available");
  const update = async <T extends Fn | Environment>(
    kind: Kind<T>,
    name: string,
    change: object,
    meanwhile?: () => Promise<unknown>,
  ) => {
    const read = (await kube.get(kind, ref(name)))!;
    await meanwhile?.();
    // This gives the executor time to see the previous change.
    await sleepOrAbort(200);
    await kube.json({
      method: "PUT",
      target: `/apis/fission.io/v1/namespaces/${namespace}/${kind.plural}/${name}?fieldManager=fission`,
      headers: { "content-type": "application/json" },
      body: JSON.stringify({ ...read, spec: { ...read.spec, ...change } }),
    });
  };
  await update(Functions, "edited", { functionTimeout: 8 });
  await update(Functions, "edited", { functionTimeout: 9 }, () =>
    setCode("edited", functionReturning("new")),
  );
  await update(Functions, "edited", { functionTimeout: 10 });
  await cluster.waitForReason(Functions, ref("edited"), "Available");
  await cluster.waitForResponse(path, "new");

  await cluster.environment(namespace, "edited", { poolsize: 0 });
  await cluster.waitForReason(Environments, ref("edited"), "NoPool");
  for (const terminationGracePeriod of [1, 2])
    await update(Environments, "edited", { terminationGracePeriod });
  await cluster.waitForReason(Environments, ref("edited"), "NoPool");
});

test("a changed Environment or ConfigMap replaces the pods that depend on it, and no others", async () => {
  const runtime = (value: string) => ({
    image: NODE_IMAGE,
    container: { name: "tuned", env: [{ name: "TONE", value }] },
  });
  await cluster.environment(namespace, "tuned", { runtime: runtime("low") });
  await kube.create(ConfigMaps, { metadata: ref("settings"), data: { mode: "calm" } });
  const toned = await cluster.deploy(
    namespace,
    "toned",
    "module.exports = async () => ({ status: 200, body: process.env.TONE })",
    { env: "tuned" },
  );
  const moded = await cluster.deploy(
    namespace,
    "moded",
    functionReading(`${namespace}/settings/mode`, "configs"),
    {
      spec: { configmaps: [{ name: "settings" }] },
    },
  );
  expect([(await cluster.call(toned)).text, (await cluster.call(moded)).text]).toEqual(["low", "calm"]);

  await cluster.recordedPods(namespace, "moded");
  const bystander = await cluster.podAndContainerIds(namespace, "functionName=moded");
  await kube.patch(Environments, ref("tuned"), { spec: { runtime: runtime("high") } });
  await eventually(async () => expect((await cluster.call(toned)).text).toBe("high"));
  expect(await cluster.podAndContainerIds(namespace, "functionName=moded")).toEqual(bystander);

  await kube.patch(ConfigMaps, ref("settings"), { data: { mode: "wild" } });
  await eventually(async () => expect((await cluster.call(moded)).text).toBe("wild"));
});

test("a pod whose runtime has restarted is replaced, and gets no request", async () => {
  const code = `module.exports = async ({ request }) => (request.query.die ? process.exit(1) : { status: 200, body: process.env.HOSTNAME });`;
  const path = await cluster.deploy(namespace, "fragile", code);
  const first = await cluster.call(path);

  expect(JSON.parse((await cluster.call(`${path}?die=1`)).text)).toMatchObject({ reason: "function_error" });
  const second = await cluster.call(path);
  expect(second.status).toBe(200);
  expect(second.text).not.toBe(first.text);
  await eventually(async () => expect(await kube.get(Pods, ref(first.text))).toBeUndefined());
});

test("a pod that a crashed executor had loaded but not claimed is never given a second function", async () => {
  await cluster.environment(namespace, "single");
  const left = await cluster.deploy(namespace, "left", functionReturning("left"), { env: "single" });
  const path = await cluster.deploy(namespace, "next", SLEEPER, { env: "single" });
  const [pod] = await cluster.warmPods(namespace, "single", 1);
  const plan = {
    fn: (await kube.get(Functions, ref("left")))!,
    env: (await kube.get(Environments, ref("single")))!,
    revision: "",
  };
  const key = decodeKey(secretValue(await kube.get(Secrets, ref(AUTH_SECRET)), "fetcherKey")!);
  const load = async (signer: Buffer | undefined) => {
    const call = signedPost(signer, FIRST_LOAD_PATH, specializeRequest(plan), AbortSignal.timeout(60_000));
    return (await request(loopbackResolver({}).pod(pod!, Port.fetcher)!, call.target, call)).status;
  };
  expect([await load(undefined), await load(key), await load(key)]).toEqual([401, 200, 409]);

  const { status, text } = await cluster.call(path);
  expect([status, text.includes("single"), text === pod!.metadata.name]).toEqual([200, true, false]);
  await eventually(async () => expect(await kube.get(Pods, refOf(pod!))).toBeUndefined());
  expect((await cluster.call(left)).text).toBe("left");
  await cluster.kubectl(`delete -n ${namespace} function/left function/next environment/single`);
});

test("a first call does not wait for its pod to be relabelled, and finishes even if that never happens", async () => {
  await cluster.environment(namespace, "hasty");
  const deploy = (name: string, code: string) => cluster.deploy(namespace, name, code, { env: "hasty" });
  const [slow, other] = [
    await deploy("unrecorded", ABRUPT_SLEEPER),
    await deploy("other", functionReturning("other")),
  ];
  const [pod] = await cluster.warmPods(namespace, "hasty", 1);
  const name = "refuse-unrecorded";
  const apiVersion = "admissionregistration.k8s.io/v1";
  const resourceRules = [
    { apiGroups: [""], apiVersions: ["v1"], operations: ["UPDATE"], resources: ["pods"] },
  ];
  const objectSelector = { matchLabels: { functionName: "unrecorded" } };
  const specs = {
    ValidatingAdmissionPolicy: {
      matchConstraints: { resourceRules, objectSelector },
      validations: [{ expression: "false" }],
    },
    ValidatingAdmissionPolicyBinding: { policyName: name, validationActions: ["Deny"] },
  };
  const items = Object.entries(specs).map(([kind, spec]) => ({ apiVersion, kind, metadata: { name }, spec }));
  const policy = files.file("policy.json", JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  await cluster.kubectl("apply -f", policy);
  const label = { metadata: { labels: objectSelector.matchLabels } };
  await eventually(() =>
    expect(kube.patch(Pods, refOf(pod!), label, { dryRun: "All" })).rejects.toThrow(name),
  );

  // This is longer than the grace period of a deleted pod.
  const first = cluster.call(`${slow}?ms=12000`);
  await eventually(async () =>
    expect(await cluster.kubectl(`logs -n ${namespace} ${pod!.metadata.name} -c hasty`)).toContain("started"),
  );
  expect(await podsOf("unrecorded")).toEqual([]);
  expect(await cluster.call(other)).toMatchObject({ text: "other" });
  expect(await first).toMatchObject({ status: 200, text: pod!.metadata.name });
  await eventually(async () => expect(await kube.get(Pods, refOf(pod!))).toBeUndefined());
  await cluster.kubectl("delete -f", policy);
  await cluster.kubectl(`delete -n ${namespace} function/unrecorded function/other environment/hasty`);
});

test("warm requests need no executor, and the next leader adopts the pods", async () => {
  const path = await cluster.deploy(namespace, "steady", SLEEPER, { spec: { requestsPerPod: 10 } });
  const cold = await cluster.deploy(namespace, "unstarted", functionReturning("started"));
  const scale = (replicas: number) =>
    kube.patch(Deployments, { namespace: "cladding", name: "executor" }, { spec: { replicas } });

  const load = await underLoad(summary.router, path, async () => {
    await cluster.recordedPods(namespace, "steady");
    await scale(0);
    await eventually(async () => expect(await cluster.pods("cladding", "svc=executor")).toEqual([]));
    const waiting = cluster.call(cold);
    await scale(1);
    expect((await waiting).text).toBe("started");
  });
  expect(load.failures).toEqual([]);
  expect(load.bodies).toHaveLength(1);
});

test("a deleted pool comes back, and deleted Environments and Functions take their pods with them", async () => {
  await cluster.environment(namespace, "brief", { terminationGracePeriod: 3600 });
  await cluster.call(await cluster.deploy(namespace, "brief", functionReturning("hi"), { env: "brief" }));
  const [pool] = (await kube.list(Deployments, { namespace, labelSelector: "environmentName=brief" })).items;
  await kube.delete(Deployments, refOf(pool!));
  await eventually(async () =>
    expect((await kube.get(Deployments, refOf(pool!)))!.metadata.uid).not.toBe(pool!.metadata.uid),
  );

  await kube.delete(Functions, ref("brief"));
  await kube.delete(Environments, ref("brief"));
  await eventually(async () => expect(await cluster.pods(namespace, "environmentName=brief")).toEqual([]));
});

test("pools adapt to a namespace that enforces the restricted Pod Security level", async () => {
  await cluster.tenant("strict", { "pod-security.kubernetes.io/enforce": "restricted" });
  await cluster.environment("strict");
  expect((await cluster.call(await cluster.deploy("strict", "hello", functionReturning("hi")))).text).toBe(
    "hi",
  );
});

test("a settled cluster writes nothing to Cladding's kinds, pools, bindings or Secrets", async () => {
  await cluster.call(
    await cluster.deploy(namespace, "deployed", SLEEPER, { spec: runBy("newdeploy", { MaxScale: 3 }) }),
  );
  const writes = async () => {
    const metrics = await cluster.kubectl("get --raw /metrics");
    const ours = /group="fission.io"|resource="(deployments|services|rolebindings|secrets)"/;
    return metrics
      .split("\n")
      .filter(
        (line) =>
          line.startsWith("apiserver_request_total") &&
          ours.test(line) &&
          !/verb="(GET|LIST|WATCH)"/.test(line),
      );
  };
  await eventually(async () => {
    const before = await writes();
    await sleepOrAbort(6000);
    expect(before).not.toEqual([]);
    expect(await writes()).toEqual(before);
  });
});
