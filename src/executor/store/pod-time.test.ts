import { afterEach, beforeEach, expect, test, vi } from "vitest";
import type { FunctionPod } from "../../api/function-pods.ts";
import { Annotation, Label } from "../../api/names.ts";
import type { UsageRecord } from "../../api/store-requests.ts";
import { MINUTE } from "../../base/time.ts";
import { PodTime } from "./pod-time.ts";

const CLAIMED_AT = "2030-01-01T10:50:00Z";

function servingPod(claimedAt: string) {
  return {
    metadata: {
      namespace: "shop",
      name: "pod",
      uid: "uid",
      creationTimestamp: "2030-01-01T10:00:00Z",
      labels: { [Label.executorType]: "poolmgr", [Label.functionName]: "f", [Label.served]: "true" },
      annotations: { [Annotation.claimedAt]: claimedAt, [Annotation.specializedFor]: "uid/container" },
    },
    spec: { containers: [{ name: "f", resources: { requests: { cpu: "500m", memory: "2Gi" } } }] },
    status: { containerStatuses: [{ containerID: "container", state: { running: {} } }] },
  } as unknown as FunctionPod;
}

/** Leads for some minutes, and returns the records by hour. */
function lead(pod: FunctionPod, minutes: number): UsageRecord[] {
  const [records, leader] = [new Set<UsageRecord>(), new AbortController()];
  const sources = {
    pods: { all: () => [pod], onChange: () => () => undefined },
    tenants: { tenantOf: (namespace: string) => namespace, identities: { of: () => ({}) as never } },
  };
  new PodTime(sources, { add: (_, record) => records.add(record) }).onStartedLeading(leader.signal);
  vi.advanceTimersByTime(minutes * MINUTE);
  leader.abort();
  return [...records].sort((a, b) => a.hour - b.hour);
}

beforeEach(() => void vi.useFakeTimers({ now: new Date(CLAIMED_AT) }));
afterEach(() => void vi.useRealTimers());

test("a pod's time and requests are split at the hour, and its cold start is counted once", () => {
  expect(lead(servingPod(CLAIMED_AT), 15)).toMatchObject([
    { function: "f", coldStarts: 1, podSeconds: 600, cpuSeconds: 300, memoryGibSeconds: 1200 },
    { function: "f", coldStarts: 0, podSeconds: 300, cpuSeconds: 150, memoryGibSeconds: 600 },
  ]);
});

test("a new leader's records replace the former one's, and include the time with no leader", () => {
  const [former] = lead(servingPod(CLAIMED_AT), 2);
  vi.advanceTimersByTime(3 * MINUTE);
  expect(lead(servingPod(CLAIMED_AT), 1)).toMatchObject([
    { source: former!.source, hour: former!.hour, coldStarts: 1, podSeconds: 360 },
  ]);
});

test("a restored pod is not counted for the time before it was created", () => {
  expect(lead(servingPod("2029-12-31T20:00:00Z"), 0)).toMatchObject([{ podSeconds: 3000 }]);
});
