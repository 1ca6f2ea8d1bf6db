/** Tests that changes and outages of the control plane do not affect running functions. */

import { beforeAll, expect, test } from "vitest";
import { isReady } from "../../src/api/function-pods.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { CustomResourceDefinitions, Pods } from "../../src/kube/kinds.ts";
import { clusterRef } from "../../src/kube/objects.ts";
import { functionReturning, SLEEPER } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import {
  callOnceRouted,
  cluster,
  waitForControlPlane,
  files,
  installChart,
  killContainer,
  leaderOf,
  ownNode,
  RECOMMENDED,
  RUNTIMES,
  underLoad,
} from "./fixtures.ts";
import { stopFor } from "./node/processes.ts";

const namespace = "steady";
const path = "/steady/hello";
const nextTag = process.env.E2E_NEXT_TAG;

/**
 * Runs a disruption under load. Expects no failed request, and the same pod to serve throughout without a
 * restart.
 */
async function expectNoImpact(disruption: () => Promise<unknown>): Promise<void> {
  await cluster.recordedPods(namespace, "hello");
  const before = await cluster.podAndContainerIds(namespace, "functionName=hello");
  const load = await underLoad(`${path}?ms=10`, disruption);
  expect(load.failures).toEqual([]);
  expect([before.length, load.bodies]).toEqual([2, [before[0]!.split(" ")[0]]]);
  expect(await cluster.podAndContainerIds(namespace, "functionName=hello")).toEqual(before);
}

async function coldStart(name: string): Promise<void> {
  const cold = await cluster.deploy(namespace, name, functionReturning(name), { spec: { idletimeout: 5 } });
  expect(await callOnceRouted(cold)).toMatchObject({ status: 200, text: name });
}

beforeAll(async () => {
  await cluster.tenant(namespace);
  await cluster.environment(namespace);
  await cluster.deploy(namespace, "hello", SLEEPER, { spec: { requestsPerPod: 50, retainPods: 1 } });
  await eventually(async () => expect((await cluster.call(path)).status).toBe(200));
});

test("onboarding another tenant fails no request and restarts no component", async () => {
  const components = await cluster.podAndContainerIds("cladding");
  await expectNoImpact(async () => {
    await cluster.clad("tenant enable -n newcomer");
    await cluster.clad(`env create -n newcomer --name node --image ${RUNTIMES.node} --poolsize 1`);
    await cluster.clad(
      "fn create -n newcomer --name hello --env node --code",
      files.file("new.js", functionReturning("new")),
    );
    expect(await cluster.clad("fn test -n newcomer --name hello")).toBe("new");
  });
  expect(await cluster.podAndContainerIds("cladding")).toEqual(components);
  await cluster.clad("tenant disable -n newcomer --force");
});

test.runIf(nextTag)(
  "an upgrade to a new image goes unnoticed, and moves the CRDs and the waiting pods on",
  async () => {
    const crd = clusterRef("packages.fission.io");
    await cluster.kube.patch(CustomResourceDefinitions, crd, {
      spec: { names: { shortNames: ["outdated"] } },
    });
    await expectNoImpact(async () => {
      await installChart(`${RECOMMENDED} --set imageTag=${nextTag}`);
      await eventually(async () => {
        const pods = [...(await cluster.pods("cladding")), ...(await cluster.warmPods(namespace, "node", 1))];
        expect(pods.filter(({ spec }) => !spec!.containers.at(-1)!.image!.endsWith(`:${nextTag}`))).toEqual(
          [],
        );
      });
      await coldStart("upgraded");
    });
    expect((await cluster.kube.get(CustomResourceDefinitions, crd))?.spec.names.shortNames).toEqual(["pkg"]);
  },
);

test("a rolling restart of the routers fails no request, even one that lasts longer", async () => {
  const routers = await cluster.podAndContainerIds("cladding", "svc=router");
  await expectNoImpact(async () => {
    const long = cluster.call(`${path}?ms=25000`);
    await cluster.kubectl("rollout restart deployment/router -n cladding");
    await cluster.kubectl("rollout status deployment/router -n cladding");
    expect((await long).status).toBe(200);
    await waitForControlPlane();
  });
  expect(
    (await cluster.podAndContainerIds("cladding", "svc=router")).filter((each) => routers.includes(each)),
  ).toEqual([]);
});

test("stopping the leading executor fails no request, and the standby takes over", async () => {
  const [leader, standby] = [await leaderOf("executor"), await cluster.pods("cladding", "svc=executor")];
  expect(standby.map(isReady)).toEqual([true, true]);
  await expectNoImpact(async () => {
    await cluster.kube.delete(Pods, { namespace: "cladding", name: leader! });
    await coldStart("handed-over");
  });
  expect(standby.map(({ metadata }) => metadata.name).filter((name) => name !== leader)).toEqual([
    await leaderOf("executor"),
  ]);
  await waitForControlPlane();
});

test.runIf(ownNode)(
  "killing the leading executor goes unnoticed: a cold start waits for the Lease to pass",
  async () => {
    const leader = { namespace: "cladding", name: (await leaderOf("executor"))! };
    await expectNoImpact(async () => {
      await killContainer(leader, "executor");
      // Delete the pod. Otherwise the kubelet would restart it, and it would resume as leader under the same
      // name.
      await cluster.kube.delete(Pods, leader, { gracePeriodSeconds: 0 });
      await coldStart("taken-over");
    });
    await waitForControlPlane();
  },
);

test.runIf(ownNode)("60 s without the API server fail no request and restart no component", async () => {
  const components = await cluster.podAndContainerIds("cladding");
  await expectNoImpact(async () => {
    await stopFor("kube-apiserver", 60_000);
    await eventually(() => cluster.kubectl("get --raw /readyz"));
    await coldStart("reconnected");
    // Keep the load running until Kubernetes' controllers have recovered and reconciled too.
    await cluster.warmPods(namespace, "node", 1);
    await sleepOrAbort(5000);
  });
  expect(await cluster.podAndContainerIds("cladding")).toEqual(components);
});
