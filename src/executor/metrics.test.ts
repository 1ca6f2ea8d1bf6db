import { expect, test } from "vitest";
import { podAndContainerId, type FunctionPod } from "../api/function-pods.ts";
import { Annotation, Label } from "../api/names.ts";
import { Metrics } from "../base/metrics.ts";
import { Cache } from "../kube/cache.ts";
import type { Ref } from "../kube/objects.ts";
import { UsageMetrics } from "./metrics.ts";

const runtime = { name: "node", containerID: "c1", restartCount: 0, state: { running: {} } };

function pod(resourceVersion: string, state: "warm" | "serving"): FunctionPod {
  const metadata = { namespace: "shop", name: "pod", uid: "u1", resourceVersion };
  const warm = { metadata, status: { containerStatuses: [runtime] } } as FunctionPod;
  if (state === "warm") return warm;
  const labels = { [Label.functionName]: "cart", [Label.served]: "true" };
  const annotations = { [Annotation.specializedFor]: podAndContainerId(warm, runtime as never) };
  return { ...warm, metadata: { ...metadata, labels, annotations } };
}

test("a start is counted once, even if the pod's status changes while its claim is being written", () => {
  const [pods, functions] = [Object.assign(new Cache<FunctionPod>(), { isSynced: () => true }), new Cache()];
  functions.applyWatchEvent(
    { metadata: { namespace: "shop", name: "cart", uid: "f1", resourceVersion: "1" } },
    false,
  );
  const tenants = { get: () => ({}), toTenantRef: (ref: Ref) => ref, onChange: () => undefined } as never;
  const meter = new UsageMetrics({ pods, functions, tenants }, new Metrics());
  meter.onStartedLeading(new AbortController().signal);

  pods.applyWatchEvent(pod("1", "warm"), false);
  pods.assume(pod("1", "serving"));
  pods.applyWatchEvent(pod("2", "warm"), false);
  pods.applyWatchEvent(pod("3", "serving"), false);
  expect(meter.report().functions).toMatchObject([{ name: "cart", coldStarts: 1 }]);
});
