import { afterEach, expect, test, vi } from "vitest";
import { Cache } from "../../kube/cache.ts";
import { replicasOf, isTaken } from "../cache/informers.ts";
import { followUse } from "./replica-budget.ts";

afterEach(() => void vi.useRealTimers());

/** A tenant whose functions have one replica each, and these `MaxScale`s. */
function tenantWith(functionPods: number, most: Record<string, number>) {
  const [pods, deployments] = [new Cache(), new Cache()];
  const meta = (name: string) => ({ namespace: "t", name, uid: name, resourceVersion: "1" });
  for (const name of Object.keys(most)) {
    const metadata = { ...meta(name), labels: { executorType: "newdeploy", functionName: name } };
    deployments.applyWatchEvent({ metadata, spec: { replicas: 1 } } as never, false);
  }
  const told: string[] = [];
  const inventory = {
    pods,
    deployments,
    tenants: {
      tenantOf: () => "t",
      toTenantRef: (ref: object) => ref,
      get: () => ({ budget: { functionPods } }),
    },
    functions: {
      get: ({ name }: { name: string }) => ({
        spec: { InvokeStrategy: { ExecutionStrategy: { MaxScale: most[name] } } },
      }),
    },
    deploymentsIn: () => deployments.all(),
    replicasIn: () => replicasOf(deployments.all() as never),
    podsTakenBy: () => pods.all().filter((pod) => isTaken(pod as never)),
  };
  vi.useFakeTimers();
  followUse(inventory as never, ({ name }) => told.push(name));
  vi.runAllTimers();
  told.length = 0;
  const pod = (name: string, deleted = false) =>
    pods.applyWatchEvent({ metadata: { ...meta(name), labels: { functionName: "pooled" } } }, deleted);
  return { told, pod };
}

test("far below the budget, cold starts concern only a function that could use it up, and that one once", () => {
  const { told, pod } = tenantWith(200, { small: 5, large: 500 });
  for (let i = 0; i < 20; i++) pod(`p${i}`);
  expect(told).toEqual([]);
  vi.runAllTimers();
  expect(told).toEqual(["large"]);
});

test("near the budget, a function hears at once that it has less room, and that it has its room back", () => {
  const { told, pod } = tenantWith(6, { fixed: 1, growing: 4 });
  pod("first");
  expect(told).toEqual([]);
  pod("second");
  pod("second", true);
  expect(told).toEqual(["growing", "growing"]);
});
