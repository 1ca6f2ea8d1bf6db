import { expect, test } from "vitest";
import { DEFAULT_SCALING } from "../../api/queues.ts";
import { ignoredByBuiltIn, ignoredByConnector } from "./ignored-fields.ts";

const trigger = (spec: object) => ({
  metadata: { name: "orders" },
  spec: { messageQueueType: "kafka", topic: "in", ...spec },
});

test.each<[object, string[]]>([
  [{ ...DEFAULT_SCALING, podspec: { containers: [] }, metadata: { sasl: "none" }, secret: "login" }, []],
  [
    { metadata: { bootstrapservers: "a", concurrency: "4" } },
    ["metadata.bootstrapservers", "metadata.concurrency"],
  ],
  [{ messageQueueType: "nats-jetstream", metadata: { concurrency: "4", sasl: "none" } }, ["metadata.sasl"]],
  [{ maxReplicaCount: 3, podspec: { nodeSelector: { a: "b" } } }, ["maxReplicaCount", "podspec"]],
])("of %j, the built-in consumer ignores %j", (spec, fields) => {
  expect(ignoredByBuiltIn(trigger(spec), false)).toEqual(fields);
});

test("settings that are unchanged since the takeover are ignored", () => {
  const fissionGroup = trigger({ metadata: { sasl: "none" }, secret: "login" });
  expect(ignoredByBuiltIn(fissionGroup, true)).toEqual(["metadata.sasl", "secret"]);
});

test("a connector ignores a container that does not have the trigger's name", () => {
  const podspec = { nodeSelector: { a: "b" }, containers: [{ name: "orders" }, { name: "connector" }] };
  expect(ignoredByConnector(trigger({ podspec }))).toEqual(["podspec.containers[connector]"]);
});
