/** Tests function pods that crash, are evicted, lose their address or are forged. */

import { writeFileSync } from "node:fs";
import { beforeAll, expect, test } from "vitest";
import { podAndContainerId } from "../../src/api/function-pods.ts";
import { Pods } from "../../src/kube/kinds.ts";
import { refOf, type Ref, type Stored } from "../../src/kube/objects.ts";
import { ABRUPT_SLEEPER, SLEEPER } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { callOnceRouted, cluster, logOf, ownNode, runScript, underLoad } from "./fixtures.ts";
import { LAST_POD_IP } from "./node/config.ts";
import { pathOn } from "./node/processes.ts";

const { kube } = cluster;
const [VICTIM, FORGER] = ["victim", "forger"];

/** A server that imitates a runtime, and logs the function of each request that it receives. */
const DECOY = `require("http").createServer((request, response) => {
  console.log("request for", request.headers["x-fission-function-namespace"]);
  response.end("decoy");
}).listen(8888, () => console.log("listening"));`;

async function decoy(ref: Ref, options?: Parameters<typeof runScript>[2]) {
  const pod = await runScript(ref, DECOY, options);
  await eventually(async () => expect(await logOf(ref)).toContain("listening"));
  return pod;
}

/** Deploys a function and returns its only pod. */
async function deployAndGetPod(name: string, code = SLEEPER) {
  const path = await cluster.deploy(VICTIM, name, code, { spec: { requestsPerPod: 50 } });
  expect((await callOnceRouted(path)).status).toBe(200);
  const [pod] = await cluster.recordedPods(VICTIM, name);
  await cluster.warmPods(VICTIM, "node", 1);
  return { path, pod: pod! };
}

/** Returns the responses to enough requests to reach every router. */
async function responsesOf(path: string): Promise<string[]> {
  const responses = await Promise.all(Array.from({ length: 20 }, () => cluster.call(path)));
  return [...new Set(responses.map(({ status, text }) => (status === 200 ? text : `${status} ${text}`)))];
}

/** Returns the name of the pod that replaces the given pod. */
const replacementOf = ({ metadata }: Stored) =>
  eventually(async () => {
    const serving = await cluster.servingPods(VICTIM, metadata.labels!.functionName!);
    return serving.find((pod) => pod.metadata.uid !== metadata.uid)!.metadata.name;
  });

beforeAll(async () => {
  for (const tenant of [VICTIM, FORGER]) await cluster.tenant(tenant);
  await cluster.environment(VICTIM, "node", { terminationGracePeriod: 3600 });
});

test("a runtime that crashes gets no further request, and its pod is replaced", async () => {
  const code = `module.exports = async ({ request }) => (request.query.die ? process.exit(1) : { status: 200, body: process.env.HOSTNAME });`;
  const { path, pod } = await deployAndGetPod("fragile", code);
  expect((await cluster.call(`${path}?die=1`)).text).toContain("function_error");

  expect(await responsesOf(path)).toEqual([await replacementOf(pod)]);
  await eventually(async () => expect(await kube.get(Pods, refOf(pod))).toBeUndefined());
});

test("an evicted pod finishes its request, and then exits before its grace period ends", async () => {
  const { path, pod } = await deployAndGetPod("evicted", ABRUPT_SLEEPER);
  const response = cluster.call(`${path}?ms=6000`);
  await eventually(async () => expect(await logOf(refOf(pod), "-c node")).toContain("started\nstarted"));
  await kube.delete(Pods, refOf(pod));
  expect(await response).toMatchObject({ status: 200, text: pod.metadata.name });
  await eventually(async () => expect(await kube.get(Pods, refOf(pod))).toBeUndefined());
});

test("a pod that is deleted by force is replaced with no failed request", async () => {
  const { path, pod } = await deployAndGetPod("forced");
  const load = await underLoad(path, async () => {
    await kube.delete(Pods, refOf(pod), { gracePeriodSeconds: 0 });
    await replacementOf(pod);
  });
  expect(load).toMatchObject({ failures: [], bodies: [pod.metadata.name, await replacementOf(pod)] });
});

test.runIf(ownNode)("a pod that is given a deleted pod's address gets none of its requests", async () => {
  const { path, pod } = await deployAndGetPod("reused");
  const [address, nodeName] = [pod.status!.podIP!, pod.spec!.nodeName!];
  const previous = address.replace(/\d+$/, (last) => String(Number(last) - 1));
  await responsesOf(path);
  await kube.delete(Pods, refOf(pod), { gracePeriodSeconds: 0 });

  // Pod IPs are assigned round-robin, so reset the allocator until the decoy gets the deleted pod's IP.
  let attempts = 0;
  const addressReuser = await eventually(async () => {
    writeFileSync(pathOn(nodeName, LAST_POD_IP), previous);
    const candidate = await decoy({ namespace: FORGER, name: `heir-${attempts++}` }, { nodeName });
    expect(candidate.status!.podIP).toBe(address);
    return candidate;
  });
  expect(await responsesOf(path)).toEqual([await replacementOf(pod)]);
  expect(await logOf(refOf(addressReuser))).toBe("listening\n");
});

test("forged labels and svcHost neither receive another tenant's requests nor reach its pods", async () => {
  const { path, pod: real } = await deployAndGetPod("wanted");
  const forgerPath = await cluster.deploy(FORGER, "wanted", SLEEPER, { env: "absent" });
  const forge = async (name: string, hostNetwork: boolean) => {
    const pod = await decoy({ namespace: FORGER, name }, { hostNetwork });
    const annotations = {
      ...real.metadata.annotations,
      svcHost: `${real.status!.podIP}:8888`,
      "cladding.dev/specialized-for": podAndContainerId(pod, pod.status!.containerStatuses![0]!),
    };
    await kube.patch(Pods, refOf(pod), { metadata: { labels: real.metadata.labels, annotations } });
    return refOf(pod);
  };
  const forgeries = [await forge("on-host", true), await forge("copy", false)];

  // The forged pod does get requests, but only those of its own tenant, and only at its own IP.
  await eventually(async () => expect(await responsesOf(forgerPath)).toEqual(["decoy"]));
  expect(await responsesOf(path)).toEqual([real.metadata.name]);
  const [onHost, copy] = await Promise.all(forgeries.map((ref) => logOf(ref)));
  expect([onHost, [...new Set(copy!.trim().split("\n"))]]).toEqual([
    "listening\n",
    ["listening", `request for ${FORGER}`],
  ]);
});
