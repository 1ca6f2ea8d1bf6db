import { expect, test } from "vitest";
import type { HttpTrigger, QueueTrigger } from "../api/kinds.ts";
import { queueSettingsOf } from "../api/ledger-records.ts";
import { describeRequiredGrants, requiredGrantsFor, type UsageBeforeUpgrade } from "./required-grants.ts";

const functionref = { type: "name", name: "f" } as const;
const route = (spec: object, exposed?: string) =>
  ({
    spec: { functionref, ...spec },
    status: { conditions: [{ type: "Exposed", reason: exposed }] },
  }) as HttpTrigger;
const queue = (spec: object) =>
  ({
    metadata: { namespace: "a", name: "q" },
    spec: { functionref, messageQueueType: "kafka", topic: "a.own", ...spec },
  }) as QueueTrigger;
const grant = (found: Partial<UsageBeforeUpgrade>) =>
  requiredGrantsFor({ routes: [], queues: [], groups: {}, use: {}, before: {}, after: {}, ...found });

test("a tenant that uses nothing that is now restricted is granted only the metadata service", () => {
  const routes = [route({ relativeurl: "/a/{x}" }), route({ host: "a.example", prefix: "/" })];
  expect(grant({ routes, queues: [queue({})] })).toEqual({ allow: { metadataService: true }, budget: {} });
});

test("what is served is granted, and an exposed host that was rejected is not", () => {
  const routes = [
    route({ relativeurl: "/{any:.*}" }),
    route({ relativeurl: "/a", host: "A.example", createingress: true }),
    route({ relativeurl: "/b", host: "b.example", createingress: true }, "HostNotAllowed"),
  ];
  const queues = [
    queue({ topic: "orders", errorTopic: "a.failed" }),
    queue({ metadata: { bootstrapServers: "k.b" } }),
  ];
  expect(grant({ routes, queues }).allow).toEqual({
    metadataService: true,
    catchAllRoutes: true,
    exposedHosts: ["a.example"],
    kafkaTopics: ["orders"],
    brokers: ["k.b:9092"],
  });
});

test("a broker that a Secret may name could be anywhere, unless Fission has ignored that Secret", () => {
  const trigger = queue({ secret: "login" });
  expect(grant({ queues: [trigger] }).allow.brokers).toEqual(["0.0.0.0/0", "::/0"]);
  const groups = { q: { at: 1, group: "g", settings: queueSettingsOf(trigger.spec) } };
  expect(grant({ queues: [trigger], groups }).allow.brokers).toBeUndefined();
});

test.each([
  ["far below the new limit", undefined, 200, 100, undefined],
  ["near it", undefined, 200, 101, 202],
  ["above it", undefined, 200, 500, 1000],
  ["not measured", undefined, 200, undefined, 0],
  ["not measured, with a limit before", 300, 200, undefined, 300],
  ["near the limit that it had", 300, 200, 290, 300],
  ["at a limit that stays", 200, 200, 200, undefined],
  ["with no limit to come", undefined, undefined, 500, undefined],
])("the budget of a tenant that is %s", (_, before, after, use, granted) => {
  const pods = (functionPods: number | undefined) => ({ functionPods });
  expect(grant({ before: pods(before), after: pods(after), use: pods(use) }).budget.functionPods).toBe(
    granted,
  );
});

test("the operator is told each grant", () => {
  expect(
    describeRequiredGrants("a", { allow: { kafkaTopics: ["x", "y"] }, budget: { functionPods: 0 } }),
  ).toBe("a is granted allow.kafkaTopics=x,y, budget.functionPods=0 (no limit)");
});
