import fc from "fast-check";
import { describe, expect, test } from "vitest";
import type { FunctionVersion } from "../../api/kinds.ts";
import type { AliasTargets } from "../../api/protocol.ts";
import { stalled } from "../../kube/conditions.ts";
import {
  CONFIRM_MS,
  confirmation,
  decideMove,
  isRollback,
  podsBeforeMove,
  ROLLBACK_WAIT_MS,
  WARM_UP_MS,
} from "./decide.ts";
import type { RouterReply, WarmingVersion } from "./decide.ts";

type Numbers = Record<string, number>;
const refusal = stalled("BudgetExceeded", "full");

test.each<[string, Numbers, Numbers, Numbers, number, Numbers]>([
  ["an idle alias loads one pod", { a: 100 }, { b: 100 }, {}, 0, { b: 1 }],
  ["the pods in use are matched", { a: 100 }, { b: 100 }, { a: 5, b: 1 }, 0, { b: 5 }],
  ["provisioned pods are a lower bound", { a: 100 }, { b: 100 }, { a: 2 }, 4, { b: 4 }],
  ["a split takes its share", { a: 100 }, { a: 70, b: 30 }, { a: 10 }, 0, { b: 3 }],
  ["a growing share adds to its pods", { a: 80, b: 20 }, { a: 40, b: 60 }, { a: 8, b: 2 }, 0, { b: 6 }],
  ["a small step adds no pod", { a: 80, b: 20 }, { a: 70, b: 30 }, { a: 1, b: 1 }, 0, { b: 1 }],
  ["two new versions share the pods", { a: 100 }, { b: 75, c: 25 }, { a: 4 }, 0, { b: 3, c: 1 }],
  ["equal shares need nothing", { a: 100 }, { a: 100 }, { a: 4 }, 3, {}],
])("%s", (_, from, to, ...rest) => {
  const [inUse, provisioned, expected] = rest;
  const shares = (of: Numbers) => new Map(Object.entries(of));
  const pods = podsBeforeMove(shares(from), shares(to), (name) => inUse[name] ?? 0, provisioned);
  expect(Object.fromEntries(pods)).toEqual(expected);
});

test.each<[string, AliasTargets, string[], boolean]>([
  ["an older version that has loaded", { version: "v1" }, [], true],
  ["an older version that has never run", { version: "v2" }, [], false],
  ["an older version in the history", { version: "v2" }, ["v2", "v1"], true],
  ["a newer version that was left last", { version: "v4" }, ["v4"], true],
  ["a newer version", { version: "v4" }, ["v4", "v1"], false],
  ["the end of a split", { version: "v3" }, [], true],
  ["a canary's step", { version: "v3", secondaryVersion: "v4", weight: 50 }, [], false],
])("whether a move to %s is a rollback", (_, to, left, expected) => {
  const versionNamed = (name = "") =>
    ({
      metadata: { annotations: { "cladding.dev/loaded": String(name === "v1") } },
      spec: { sequence: Number(name[1]) },
    }) as unknown as FunctionVersion;
  const history = left.map((version) => ({ version, switchedAt: "" }));
  expect(isRollback({ version: "v3", secondaryVersion: "v4", weight: 80 }, to, history, versionNamed)).toBe(
    expected,
  );
});

describe("a move", () => {
  const version = (given: Partial<WarmingVersion>) => ({
    name: "v",
    wantedPods: 3,
    readyPods: 0,
    isBroken: false,
    ...given,
  });

  test.each<[string, Partial<WarmingVersion>, number, forward: string, rollback: string]>([
    ["with no pod yet", {}, 0, "wait", "wait"],
    ["with no pod for a while", {}, ROLLBACK_WAIT_MS, "wait", "move"],
    ["with some pods", { readyPods: 1 }, 0, "wait", "move"],
    ["with some pods for a long time", { readyPods: 1 }, WARM_UP_MS, "move", "move"],
    ["with all pods", { readyPods: 3 }, 0, "move", "move"],
    ["with as many pods as the budget allows", { readyPods: 1, refusal }, 0, "move", "move"],
    ["with no room for any pod", { refusal }, 0, "fail", "move"],
    ["to code that does not load", { refusal, isBroken: true }, 0, "fail", "fail"],
    ["to code whose load is being retried", { isBroken: true }, WARM_UP_MS, "wait", "wait"],
  ])("%s", (_, given, elapsedMs, ...expected) => {
    expect([false, true].map((rollback) => decideMove([version(given)], rollback, elapsedMs).type)).toEqual(
      expected,
    );
  });

  test("never goes forward to a version with no pod, and never holds up a rollback to a sound one", () => {
    const any = fc.record({
      readyPods: fc.nat(4),
      isBroken: fc.boolean(),
      refusal: fc.constantFrom(refusal, undefined),
    });
    const property = fc.property(
      fc.array(any.map(version), { maxLength: 2 }),
      fc.nat(2 * WARM_UP_MS),
      (versions, ms) => {
        if (versions.some(({ readyPods }) => readyPods === 0))
          expect(decideMove(versions, false, ms).type).not.toBe("move");
        if (versions.every(({ isBroken }) => !isBroken))
          expect(decideMove(versions, true, ROLLBACK_WAIT_MS + ms).type).toBe("move");
      },
    );
    fc.assert(property, { seed: 1, numRuns: 1000 });
  });
});

test.each<[string, Omit<RouterReply, "name">, early: string, late: string]>([
  ["uses the targets", { isReady: true, usesTargets: true }, "True Available", "True Available"],
  ["uses other targets", { isReady: true, usesTargets: false }, "Unknown Switching", "Unknown Switching"],
  [
    "is stopping and uses other targets",
    { isReady: false, usesTargets: false },
    "Unknown Switching",
    "Unknown Switching",
  ],
  ["does not respond", { isReady: true }, "Unknown Switching", "True RoutersUnconfirmed"],
  ["is not ready and does not respond", { isReady: false }, "True Available", "True Available"],
])("Ready, if one router %s", (_, reply, ...expected) => {
  const routers = [
    { name: "a", isReady: true, usesTargets: true },
    { name: "b", ...reply },
  ];
  const conditions = [0, CONFIRM_MS].map((ms) => confirmation(routers, ms, ""));
  expect(conditions.map(({ status, reason }) => `${status} ${reason}`)).toEqual(expected);
});
