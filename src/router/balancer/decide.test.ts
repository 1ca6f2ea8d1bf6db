import { expect, test } from "vitest";
import { limitsOf } from "../../api/defaults.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation } from "../../api/names.ts";
import type { RouterFailure } from "../server/failures.ts";
import { desiredPods, rejectAfterMs } from "./decide.ts";

const limitsWith = (spec: Partial<Fn["spec"]>, annotations = {}) =>
  limitsOf({ metadata: { annotations }, spec: { environment: {}, package: {}, ...spec } });

test.each<[string, Partial<Fn["spec"]>, number, number, number]>([
  ["an empty queue needs no further pod", {}, 2, 0, 2],
  ["each queued request needs a pod", {}, 2, 3, 5],
  ["requests share a pod up to requestsPerPod", { requestsPerPod: 50 }, 0, 101, 3],
  ["at most 16 pods are requested at once", {}, 1, 1000, 17],
  ["concurrency limits the total", { concurrency: 4 }, 3, 10, 4],
  [
    "a Deployment is asked for one pod",
    { InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy" } } },
    0,
    10,
    1,
  ],
])("%s", (_, spec, pods, queued, desired) =>
  expect(desiredPods(limitsWith(spec), Array(pods).fill({ hasBuiltInRuntime: false }), queued)).toBe(desired),
);

const LIMITS = {
  local: limitsWith({}),
  strict: limitsWith({}, { [Annotation.concurrencyEnforcement]: "strict" }),
  onceOnly: limitsWith({ onceOnly: true }),
};

test.each<[RouterFailure["reason"], number | undefined, keyof typeof LIMITS, boolean, number | undefined]>([
  ["specialization_failed", undefined, "local", false, 0],
  ["specialization_failed", undefined, "local", true, undefined],
  ["specialization_failed", undefined, "strict", true, undefined],
  ["specialization_failed", undefined, "onceOnly", true, 0],
  ["budget_exceeded", undefined, "local", false, 0],
  ["budget_exceeded", undefined, "local", true, 1000],
  ["quota_exceeded", undefined, "strict", true, 1000],
  ["quota_exceeded", undefined, "onceOnly", true, 0],
  ["capacity_exceeded", undefined, "local", false, undefined],
  ["executor_unavailable", 30_000, "local", false, undefined],
  ["executor_unavailable", 30_001, "local", false, 0],
  ["executor_unavailable", 30_001, "local", true, undefined],
  ["executor_unavailable", 0, "strict", true, undefined],
  ["executor_unavailable", 30_001, "strict", true, 0],
])(
  "%s (for %s ms) with a %s limit and a usable pod: %s, rejects after %s ms",
  (reason, unavailableForMs, limit, hasPod, expected) =>
    expect(rejectAfterMs({ failure: { reason }, unavailableForMs }, LIMITS[limit], hasPod)).toBe(expected),
);
