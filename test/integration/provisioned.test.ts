/** Tests provisioned concurrency, for Functions and for aliases. */
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { stateOf } from "../../src/api/function-pods.ts";
import { Functions, Packages, type Fn } from "../../src/api/kinds.ts";
import { sleepOrAbort } from "../../src/base/time.ts";
import { Pods, Secrets } from "../../src/kube/kinds.ts";
import { aliasedFunction } from "../support/alias-moves.ts";
import { functionReturning } from "../support/cluster.ts";
import { eventually } from "../support/eventually.ts";
import { cluster } from "../support/fixtures.ts";

const { kube } = cluster;
const namespace = "provisioned";
const ref = (name: string) => ({ namespace, name });
const LABELLED = "fission.io/provisioned=true";

const waitFor = (name: string, reason: string) =>
  cluster.waitForReason(Functions, ref(name), reason, "Provisioned");

async function create(name: string, spec: Partial<Fn["spec"]>) {
  onTestFinished(async () => void (await kube.delete(Functions, ref(name))));
  return cluster.deploy(namespace, name, functionReturning("one"), { spec: { idletimeout: 1, ...spec } });
}

/** Returns the names of the function's serving pods that have the label. */
async function provisionedPods(name: string) {
  const pods = await cluster.pods(namespace, `functionName=${name},${LABELLED}`);
  return pods.filter((pod) => stateOf(pod) === "serving").map(({ metadata }) => metadata.name);
}

/** Waits until the function has exactly `count` serving pods, all provisioned, and its status says so. */
function settled(name: string, count: number) {
  return eventually(async () => {
    const pods = await provisionedPods(name);
    expect([pods.length, (await cluster.servingPods(namespace, name)).length]).toEqual([count, count]);
    expect((await kube.get(Functions, ref(name)))?.status).toMatchObject({
      provisionedReady: count,
      provisionedTarget: count,
    });
    return pods;
  });
}

beforeAll(async () => {
  await cluster.tenant(namespace, {}, { budget: { functionPods: 5 } });
  await cluster.environment(namespace, "node", { poolsize: 3 });
});

test("provisioned pods start with no request, outlast the idle timeout and a restart, and are replaced", async () => {
  await create("kept", { provisionedConcurrency: { target: 2 } });
  const pods = await settled("kept", 2);
  await waitFor("kept", "ProvisionedSatisfied");
  await cluster.restart(["executor"]);
  // Only the new leader can start this pod and delete it as idle.
  await cluster.waitForResponse(await create("control", {}), "one");
  await cluster.recordedPods(namespace, "control");
  await eventually(async () => expect(await cluster.servingPods(namespace, "control")).toEqual([]));
  expect(await settled("kept", 2)).toEqual(pods);

  await kube.delete(Pods, ref(pods[0]!));
  expect(await settled("kept", 2)).not.toContain(pods[0]);

  await kube.patch(Functions, ref("kept"), { spec: { provisionedConcurrency: { target: 1 } } });
  await settled("kept", 1);
  await kube.patch(Functions, ref("kept"), { spec: { provisionedConcurrency: null } });
  await waitFor("kept", "ProvisionedDisabled");
  await settled("kept", 0);
});

test("new code and a changed Secret replace the pods, and the ready count never drops", async () => {
  await kube.create(Secrets, { metadata: ref("token"), stringData: { value: "a" } });
  const path = await create("updated", { provisionedConcurrency: { target: 3 }, secrets: [ref("token")] });
  for (const change of [
    () =>
      kube.patch(Packages, ref("updated"), {
        spec: { deployment: { literal: btoa(functionReturning("two")) } },
      }),
    () => kube.patch(Secrets, ref("token"), { stringData: { value: "b" } }),
  ]) {
    const before = await settled("updated", 3);
    await change();
    for (let pods = before; pods.some((pod) => before.includes(pod)); await sleepOrAbort(10)) {
      pods = await provisionedPods("updated");
      expect(pods.length).toBeGreaterThanOrEqual(3);
    }
  }
  await settled("updated", 3);
  expect((await cluster.call(path)).text).toBe("two");
});

test("a window opens and closes on time, and an invalid one is reported while the rest applies", async () => {
  const windows = [
    { name: "off", start: "CRON_TZ=Asia/Kolkata */10 * * * * *", duration: "0m5s", target: 0 },
  ];
  await create("scheduled", { provisionedConcurrency: { target: 1, windows }, idletimeout: 120 });
  for (const reason of ["ProvisionedSatisfied", "ProvisionedDisabled", "ProvisionedSatisfied"])
    await waitFor("scheduled", reason);

  const invalid = [{ name: "typo", start: "0 25 * * *", duration: "1h", target: 3 }];
  await kube.patch(Functions, ref("scheduled"), { spec: { provisionedConcurrency: { windows: invalid } } });
  expect(await waitFor("scheduled", "InvalidSchedule")).toMatch(
    /"typo" is ignored\. "25" is not a valid hour/,
  );
  await settled("scheduled", 1);
});

test("provisioned pods leave part of the budget for cold starts, and a suspended tenant has none", async () => {
  await create("greedy", { provisionedConcurrency: { target: 50 } });
  await settled("greedy", 4);
  expect(await waitFor("greedy", "ProvisionedClamped")).toMatch(/^4 of 50 .* functionPods budget of 5/);
  await cluster.waitForResponse(await create("first", { idletimeout: 120 }), "one");
  const refused = await cluster.call(await create("second", {}));
  expect(refused.status).toBe(429);

  await cluster.clad(`tenant suspend -n ${namespace}`);
  await waitFor("greedy", "TenantSuspended");
  await settled("greedy", 0);
  await cluster.clad(`tenant resume -n ${namespace}`);
  await settled("greedy", 4);
});

test("an alias's pods follow its weights, and are ready before it moves", async () => {
  onTestFinished(async () => void (await kube.delete(Functions, ref("aliased"))));
  const alias = await aliasedFunction(cluster, ref("aliased"), ["one", "two"].map(functionReturning), {
    spec: { idletimeout: 120 },
    alias: { provisionedConcurrency: { target: 2 } },
  });
  const labelled = (counts: number[]) =>
    eventually(async () =>
      expect([(await alias.pods(1, LABELLED)).length, (await alias.pods(2, LABELLED)).length]).toEqual(
        counts,
      ),
    );
  await labelled([2, 0]);
  await alias.change({ secondaryVersion: "aliased-v2", weight: 90 });
  await labelled([1, 1]);
  await alias.change({ version: "aliased-v2", secondaryVersion: null, weight: null });
  expect((await alias.get()).status).toMatchObject({ provisionedReady: 2, provisionedTarget: 2 });
  await labelled([0, 2]);
  await alias.waitFor("ProvisionedSatisfied", "Provisioned");
});

test("a function with a Deployment is told to use --minscale", async () => {
  const InvokeStrategy = {
    ExecutionStrategy: { ExecutorType: "newdeploy", MinScale: 0, MaxScale: 1 },
  } as const;
  await create("deployed", { provisionedConcurrency: { target: 2 }, InvokeStrategy });
  expect(await waitFor("deployed", "ProvisionedIgnored")).toContain("--minscale");
});
