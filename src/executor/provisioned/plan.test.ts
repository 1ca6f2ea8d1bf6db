import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { suspended } from "../../api/conditions.ts";
import type { FunctionPod } from "../../api/function-pods.ts";
import type { Environment, Fn } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { progressing, stalled } from "../../kube/conditions.ts";
import { fairShares, splitPods } from "./allocate.ts";
import { chooseProvisioned } from "./labels.ts";
import { planProvisions, type Demand, type TenantState } from "./plan.ts";
import { MAX_WINDOWS_PER_TENANT, Schedules } from "./schedules.ts";
import { provisionedStatus, type ProvisionedPods } from "./status.ts";

const SETTINGS = { enabled: true, maxPerFunction: 20, maxPerTenant: 30, maxInflightPerFunction: 4 };
const sum = (numbers: Iterable<number>) => [...numbers].reduce((a, b) => a + b, 0);
const split = (pods: number, weight: number) => [
  ...splitPods(
    pods,
    new Map([
      ["a", weight],
      ["b", 100 - weight],
    ]),
  ).values(),
];

function demand(name: string, pods: number, spec: object = {}, env?: object): Demand {
  return {
    name,
    asked: { pods },
    targets: [{ name, share: 100, fn: { spec } as Fn, env: env as Environment }],
  };
}

describe("the plan and the status", () => {
  const NEWDEPLOY = { InvokeStrategy: { ExecutionStrategy: { ExecutorType: "newdeploy" } } };
  const INFINITE = { spec: { version: 3, runtime: {}, allowedFunctionsPerContainer: "infinite" } };
  type Given = TenantState & Partial<ProvisionedPods> & { others?: Demand[]; enabled?: boolean };

  test.each<[string, Demand, Given, number, string, string]>([
    ["enough pods", demand("f", 2), {}, 2, "True ProvisionedSatisfied", "2 of 2"],
    ["too few pods", demand("f", 2), { ready: 1 }, 2, "Unknown ProvisionedWarming", "1 of 2"],
    [
      "a pool that is starting",
      demand("f", 2),
      { ready: 0, blockedBy: progressing("A", "pool") },
      2,
      "Unknown ProvisionedWarming",
      "pool",
    ],
    [
      "code that fails",
      demand("f", 2),
      { ready: 0, blockedBy: stalled("LoadFailed", "bad") },
      2,
      "False LoadFailed",
      "bad",
    ],
    ["a window of 0", demand("f", 0), {}, 0, "False ProvisionedDisabled", "window"],
    ["the limit for a function", demand("f", 25), {}, 20, "True ProvisionedClamped", "maxPerFunction"],
    [
      "the concurrency",
      demand("f", 5, { concurrency: 3 }),
      {},
      3,
      "True ProvisionedClamped",
      "--concurrency",
    ],
    ["a shared pod", demand("f", 5, {}, INFINITE), {}, 1, "True ProvisionedClamped", "share one pod"],
    [
      "the limit for a tenant",
      demand("f", 20),
      { others: [demand("g", 20)] },
      15,
      "True ProvisionedClamped",
      "maxPerTenant",
    ],
    [
      "a small target beside large ones",
      demand("f", 2),
      { others: [demand("a", 20), demand("b", 20)] },
      2,
      "True ProvisionedSatisfied",
      "",
    ],
    ["the budget", demand("f", 10), { functionPods: 10 }, 8, "True ProvisionedClamped", "budget of 10"],
    ["a budget of one", demand("f", 1), { functionPods: 1 }, 0, "False ProvisionedClamped", "budget of 1"],
    ["newdeploy", demand("f", 2, NEWDEPLOY), {}, 0, "False ProvisionedIgnored", "--minscale"],
    ["a suspended tenant", demand("f", 2), { refusal: suspended("t") }, 0, "False TenantSuspended", "resume"],
    ["the feature turned off", demand("f", 2), { enabled: false }, 0, "False ProvisionedDisabled", "enabled"],
    [
      "an alias with no version",
      { ...demand("f", 2), targets: [] },
      {},
      0,
      "Unknown ProvisionedWarming",
      "resolve",
    ],
  ])("%s", (_, own, { others = [], enabled = true, ...given }, ...expected) => {
    const [allowed, condition, message] = expected;
    const provision = planProvisions([own, ...others], given, { ...SETTINGS, enabled }).get("f");
    const { conditions, fields } = provisionedStatus({}, provision, { ready: allowed, ...given });
    expect(fields).toMatchObject({ provisionedTarget: allowed, provisionedSpecTarget: own.asked.pods });
    expect(`${conditions.Provisioned?.status} ${conditions.Provisioned?.reason}`).toBe(condition);
    expect(conditions.Provisioned?.message).toContain(message);
  });

  test("an object that has never asked for pods gets no status", () => {
    expect(provisionedStatus({}, undefined, { ready: 0 })).toEqual({ conditions: {}, fields: {} });
  });
});

test("fair shares use the limit in full, and none is cut while another has two pods more", () => {
  const property = fc.property(fc.array(fc.nat(30)), fc.nat(100), (wanted, limit) => {
    const shares = fairShares(wanted, limit);
    expect(sum(shares)).toBe(Math.min(sum(wanted), limit));
    for (const [i, share] of shares.entries()) {
      expect(share).toBeLessThanOrEqual(wanted[i]!);
      if (share < wanted[i]!) expect(Math.max(...shares) - share).toBeLessThanOrEqual(1);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

test.each([
  [10, 70, [7, 3]],
  [2, 99, [1, 1]],
  [1, 90, [1, 0]],
  [1, 10, [0, 1]],
  [0, 50, [0, 0]],
])("%i pods at a weight of %i", (pods, weight, expected) => {
  expect(split(pods, weight)).toEqual(expected);
});

test("a split keeps the total, and is less than one pod from the exact shares", () => {
  const property = fc.property(fc.nat(50), fc.integer({ min: 1, max: 99 }), (pods, weight) => {
    expect(sum(split(pods, weight))).toBe(pods);
    expect(Math.abs(split(pods, weight)[0]! - (pods * weight) / 100)).toBeLessThan(1);
  });
  fc.assert(property, { seed: 1, numRuns: 1000 });
});

describe("schedules", () => {
  const NOON = Date.parse("2027-01-04T12:00:00Z");
  const window = (hour: number, target: number, duration = "2h") => ({
    name: `at-${hour}`,
    start: `0 ${hour} * * *`,
    duration,
    target,
  });

  test.each([
    ["no window is open", [window(1, 9)], 3],
    ["the highest open window wins", [window(11, 5), window(12, 7), window(13, 9)], 7],
    ["a window below the base replaces it", [window(11, 0)], 0],
    ["an invalid window leaves the others", [window(25, 9), window(11, 5)], 5],
  ])("%s", (_, windows, pods) => {
    expect(new Schedules(NOON).askedBy({ target: 3, windows }).pods).toBe(pods);
  });

  test("a result is reused only until the window changes", () => {
    const spec = { target: 3, windows: [window(11, 5)] };
    const first = new Schedules(NOON);
    first.askedBy(spec);
    expect(first.until).toBe(Date.parse("2027-01-04T13:00:00Z"));
    expect([-1, 0].map((ms) => new Schedules(first.until + ms, first).askedBy(spec).pods)).toEqual([5, 3]);
  });

  test("a tenant's windows beyond the limit are reported and not evaluated", () => {
    const schedules = new Schedules(NOON);
    const asked = Array.from({ length: MAX_WINDOWS_PER_TENANT + 1 }, (_, i) =>
      schedules.askedBy({ target: 3, windows: [window(12, 5, `${i + 1}s`)] }),
    );
    expect(asked.slice(-2)).toMatchObject([
      { pods: 5, problem: undefined },
      { pods: 3, problem: { reason: "InvalidSchedule" } },
    ]);
  });
});

test("the label goes to up-to-date pods first, then stays where it is, and the oldest pod loses it first", () => {
  const pod = (name: string, year: number, labels = {}) =>
    ({ metadata: { name, creationTimestamp: `${year}`, labels } }) as FunctionPod;
  const label = { "fission.io/provisioned": "true" };
  const outdated = [pod("outdated", 2029, label)];
  const shared = pod("shared", 2030, { [Label.shared]: "true" });
  const serving = [...outdated, shared, pod("plain", 2028), pod("old", 2026, label), pod("new", 2027, label)];
  expect(chooseProvisioned({ serving, outdated }, 9).map(({ metadata }) => metadata.name)).toEqual([
    "new",
    "old",
    "plain",
    "outdated",
  ]);
});
