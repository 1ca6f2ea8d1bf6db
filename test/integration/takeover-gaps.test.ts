/**
 * Tests that warm functions keep serving while neither Fission's nor Cladding's controllers are in charge, in
 * a takeover or rollback.
 */

import { beforeAll, expect, onTestFinished, test } from "vitest";
import { isReady } from "../../src/api/function-pods.ts";
import { FissionTenants, Functions } from "../../src/api/kinds.ts";
import { deriveKey } from "../../src/auth/derive.ts";
import { signedPost } from "../../src/auth/sign.ts";
import { readMasterKey } from "../../src/cli/client/discovery.ts";
import { makeExecutorStandby } from "../../src/takeover/steps/rollback.ts";
import { Deployments, Leases } from "../../src/kube/kinds.ts";
import { loopbackResolver } from "../../src/kube/address-resolver.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { SLEEPER } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";
import { request } from "../support/load.ts";

const { kube } = cluster;
const namespace = "between";
let path: string;
let pod: string;

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace, "node");
  path = await cluster.deploy(namespace, "warm", SLEEPER, {
    spec: { idletimeout: 3600, functionTimeout: 10 },
  });
  pod = await eventually(async () => {
    const { status, text } = await cluster.call(path);
    expect(status).toBe(200);
    return text;
  });
});

test("while no executor leads, Fission's router gets the address of a serving pod, within requestsPerPod", async () => {
  const ref = { namespace: "cladding", name: "executor" };
  const { template } = (await kube.get(Deployments, ref))!.spec!;
  onTestFinished(async () => void (await kube.patch(Deployments, ref, { spec: { template } })));
  await makeExecutorStandby({ kube, controlPlane: "cladding" });
  const executor = await eventually(async () => {
    const pods = await cluster.pods("cladding", "svc=executor");
    expect(pods.map(isReady)).toEqual([true]);
    return pods[0];
  });
  expect((await kube.get(Leases, { ...ref, name: "fission-executor" }))!.spec!.holderIdentity).toBeFalsy();

  const key = deriveKey((await readMasterKey(kube, "cladding"))!, "executor");
  const post = (target: string, body: object) =>
    request(
      loopbackResolver({}).pod(executor!, 8888)!,
      target,
      signedPost(key, target, body, AbortSignal.abort()),
    );
  const fn = (await kube.get(Functions, { namespace, name: "warm" }))!;

  const { text: address } = await post("/v2/getServiceForFunction", fn);
  expect((await request(`http://${address}`, "/")).text).toBe(pod);
  let isReleased = false;
  const second = post("/v2/getServiceForFunction", fn).then(({ text }) => ({
    text,
    isGivenBack: isReleased,
  }));
  await request(`http://${address}`, "/?ms=300");
  isReleased = true;
  await post("/v2/unTapService", { FnMetadata: fn.metadata, ServiceURL: address });
  expect(await second).toEqual({ text: address, isGivenBack: true });
  // The second lease is never released, and expires after the function's timeout.
  expect((await post("/v2/getServiceForFunction", fn)).text).toBe(address);
});

test("the router keeps a tenant's pods when Fission's controller rewrites the tenant's status", async () => {
  const scale = (replicas: number) =>
    cluster.kubectl(`scale -n cladding deployment tenantcontroller --replicas ${replicas}`);
  await scale(0);
  onTestFinished(async () => void (await scale(1)));
  await eventually(async () => expect(await cluster.pods("cladding", "svc=tenantcontroller")).toEqual([]));

  const tenant = (await kube.get(FissionTenants, clusterRef(namespace)))!;
  const status = { functionNamespace: null, builderNamespace: null, identity: null, conditions: [] };
  await kube.patch(FissionTenants, clusterRef(tenant.metadata.name), { status }, { subresource: "status" });
  // The router gets this later change from the same watch, so its 429 shows that it has seen the first
  // change.
  await kube.patch(FissionTenants, clusterRef(namespace), { spec: { budget: { requestsPerSecond: 1 } } });
  await eventually(async () => {
    const responses = await Promise.all([cluster.call(path), cluster.call(path)]);
    expect(responses.map((each) => each.status).sort()).toEqual([200, 429]);
  });
  await eventually(async () => expect(await cluster.call(path)).toMatchObject({ text: pod }));
});
