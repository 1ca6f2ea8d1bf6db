import { afterEach, expect, test, vi } from "vitest";
import { Cache } from "../../kube/cache.ts";
import { isClaimedFromPool } from "../cache/informers.ts";
import { PodBudget } from "./pod-budget.ts";

afterEach(() => void vi.useRealTimers());

/** Sets up a tenant whose functions have one replica each, and these `MaxScale`s. */
function tenantWith(functionPods: number, maxScales: Record<string, number>) {
  const [pods, deployments] = [new Cache(), new Cache()];
  const meta = (name: string) => ({ namespace: "t", name, uid: name, resourceVersion: "1" });
  for (const name of Object.keys(maxScales)) {
    const metadata = { ...meta(name), labels: { executorType: "newdeploy", functionName: name } };
    deployments.applyWatchEvent({ metadata, spec: { replicas: 1 } } as never, false);
  }
  const notified: string[] = [];
  const caches = {
    pods,
    deployments,
    tenants: {
      tenantOf: () => "t",
      toTenantRef: (ref: object) => ref,
      get: () => ({ budget: { functionPods } }),
    },
    targets: {
      get: ({ name }: { name: string }) => ({
        spec: { InvokeStrategy: { ExecutionStrategy: { MaxScale: maxScales[name] } } },
      }),
    },
    deploymentsIn: () => deployments.all(),
    claimedPodsIn: () => pods.all().filter((pod) => isClaimedFromPool(pod as never)),
  };
  vi.useFakeTimers();
  new PodBudget(caches as never).onShareChange(({ name }) => notified.push(name));
  vi.runAllTimers();
  notified.length = 0;
  const pod = (name: string, deleted = false) =>
    pods.applyWatchEvent({ metadata: { ...meta(name), labels: { functionName: "pooled" } } }, deleted);
  return { notified, pod };
}

test("far below the budget, cold starts notify only a function that could use it up, and only once", () => {
  const { notified, pod } = tenantWith(200, { small: 5, large: 500 });
  for (let i = 0; i < 20; i++) pod(`p${i}`);
  expect(notified).toEqual([]);
  vi.runAllTimers();
  expect(notified).toEqual(["large"]);
});

test("near the budget, a function is notified at once when its share shrinks and when it grows again", () => {
  const { notified, pod } = tenantWith(6, { fixed: 1, growing: 4 });
  pod("first");
  expect(notified).toEqual([]);
  pod("second");
  pod("second", true);
  expect(notified).toEqual(["growing", "growing"]);
});
