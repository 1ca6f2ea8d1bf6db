import { expect, test } from "vitest";
import { brokersOf, platformTopicsOf } from "./queues.ts";
import { queueSettingsOf } from "./ledger-records.ts";

const trigger = (spec: object) => ({
  metadata: { namespace: "shop", name: "orders" },
  spec: { messageQueueType: "kafka", topic: "orders", ...spec },
});

test("a trigger's brokers are given as HOST:PORT, from its metadata or its Secret", () => {
  const bootstrapServers = "Kafka.Example, kafka.example:9092,10.0.0.1:9093,";
  expect(brokersOf(trigger({ metadata: { bootstrapServers } }))).toEqual([
    "kafka.example:9092",
    "10.0.0.1:9093",
  ]);
  const secret = { natsServer: "nats://a.example,tls://[::1]:4443\n" };
  expect(brokersOf(trigger({ messageQueueType: "nats-jetstream" }), { secret })).toEqual([
    "a.example:4222",
    "[::1]:4443",
  ]);
  expect(brokersOf(trigger({}))).toEqual([]);
  expect(brokersOf(trigger({ mqtkind: "keda", metadata: { bootstrapServers } }))).toEqual([]);
});

test("only topics of other names that are used with the platform's login need a grant", () => {
  const topics = { respTopic: "shop.done", errorTopic: "shopping.failed" };
  expect(platformTopicsOf(trigger(topics))).toEqual(["orders", "shopping.failed"]);
  expect(platformTopicsOf(trigger({ mqtkind: "keda" }))).toEqual([]);
  expect(platformTopicsOf(trigger({ messageQueueType: "nats-jetstream" }))).toEqual([]);
  expect(platformTopicsOf(trigger({ metadata: { sasl: "plaintext" } }))).toEqual([]);
  expect(platformTopicsOf(trigger({}), { secret: { cert: "PEM" } })).toEqual([]);
  expect(platformTopicsOf(trigger({}), { secret: { cert: "PEM", tls: "disable" } })).toEqual(["orders"]);
});

test("settings that Fission did not read name no broker", () => {
  const own = trigger({ metadata: { bootstrapServers: "kafka.example:9092" } });
  const inherited = { at: 0, group: "uid", settings: queueSettingsOf(own.spec) };
  expect(platformTopicsOf(own)).toEqual([]);
  expect(platformTopicsOf(own, { inherited })).toEqual(["orders"]);
  expect(brokersOf(own, { inherited })).toEqual([]);
});
