import { expect, test } from "vitest";
import type { QueueTrigger } from "../../api/kinds.ts";
import { groupUnderFission } from "../../api/ledger-records.ts";
import type { Stored } from "../../kube/objects.ts";
import { subscriptionOf, type SubscriptionInputs } from "./config.ts";

type Spec = Partial<QueueTrigger["spec"]>;

const CREATED = "2030-01-01T00:00:00Z";
const pem = (label: string) => `-----BEGIN ${label}`;
const operators = {
  ca: pem("operator ca"),
  cert: pem("operator"),
  key: pem("operator key"),
  rejectUnauthorized: true,
};
const shared = { servers: ["shared:9093"], tls: operators, tenantTopicsOnly: false };
const nats = (metadata: object) => ({
  messageQueueType: "nats-jetstream",
  metadata: { natsServer: "nats:4222", ...metadata },
});

function triggerWith(spec: Spec, metadata = {}): Stored<QueueTrigger> {
  const identity = { namespace: "team", name: "orders.new", uid: "uid-1", resourceVersion: "1" };
  return {
    metadata: { ...identity, generation: 1, creationTimestamp: CREATED, ...metadata },
    spec: { messageQueueType: "kafka", topic: "orders", ...spec },
  };
}

const resolve = (spec: Spec, more: Partial<SubscriptionInputs> = {}) =>
  subscriptionOf({ trigger: triggerWith(spec), secret: {}, shared, seenAt: 7, ...more });

test("the shared client certificate goes only to the shared brokers, and a tenant cannot weaken their TLS settings", () => {
  const loosened = { unsafeSsl: "true", ca: pem("mine") };
  expect(resolve({ metadata: loosened })).toMatchObject({ servers: shared.servers, tls: operators });
  for (const bootstrapServers of ["mine:9093", "shared:9093"]) {
    const subscription = resolve({ metadata: { tls: "enable" } }, { secret: { bootstrapServers } });
    expect(JSON.stringify(subscription)).not.toContain("operator");
  }
});

test("a tenant with its own credentials gets the shared brokers and their CA, but not the shared client certificate", () => {
  const secret = { sasl: "plaintext", username: "ada", password: "sesame\r\n" };
  const subscription = resolve(
    { metadata: { consumerGroup: "any" } },
    { secret, shared: { ...shared, tenantTopicsOnly: true } },
  );
  expect(subscription).toMatchObject({ servers: shared.servers, group: "any", sasl: { password: "sesame" } });
  expect(subscription.tls).toEqual({ ca: operators.ca, rejectUnauthorized: true });
});

test("the group depends on the namespace and the name alone, and is valid for both brokers", () => {
  const groupOf = (metadata: object) => resolve({}, { trigger: triggerWith({}, metadata) }).group;
  expect(groupOf({ uid: "uid-2" })).toBe("cladding_team_orders_new");
  expect(groupOf({ name: "n".repeat(253), namespace: "t".repeat(63) })).toMatch(/^\w{1,255}$/);
});

test("settings that Fission never read take effect only after they are changed", () => {
  const metadata = { bootstrapServers: "elsewhere:9092" };
  const fissionGroup = groupUnderFission(triggerWith({ metadata }));
  expect(resolve({ metadata, maxRetries: 3 }, { fissionGroup })).toMatchObject({
    servers: shared.servers,
    group: "uid-1",
  });
  expect(resolve({ metadata: { bootstrapServers: "new:9092" } }, { fissionGroup })).toMatchObject({
    servers: ["new:9092"],
    group: "uid-1",
  });
});

test("a new trigger begins at its creation, a changed one at the change, and either at the oldest if asked", () => {
  expect(resolve({}).since).toBe(Date.parse(CREATED));
  expect(resolve({}, { trigger: triggerWith({}, { generation: 2 }) }).since).toBe(7);
  expect(resolve({ metadata: { offsetResetPolicy: "Earliest" } }).since).toBe(0);
});

const confined = { shared: { ...shared, tenantTopicsOnly: true } };

test("a granted topic may be used with the install's identity, and the command that grants another topic keeps the first", () => {
  const granted = { ...confined, grantedTopics: ["orders"] };
  expect(resolve({ respTopic: "team.out" }, granted).tls).toEqual(operators);
  expect(() => resolve({ errorTopic: "errors" }, granted)).toThrow(
    "clad tenant enable -n team --allow-kafka-topics orders,errors",
  );
});

test("a trigger that names the shared brokers skips the address check only for topics that the tenant may use there", () => {
  const isExempt = (topic: string, bootstrapServers: string, more = {}) =>
    resolve({ topic, metadata: { bootstrapServers, ...more } }, confined).isOnSharedBrokers ?? false;
  expect(isExempt("team.in", "Shared:9093")).toBe(true);
  expect(isExempt("orders", "shared:9093", { sasl: "plaintext", username: "a", password: "b" })).toBe(true);
  expect(isExempt("orders", "shared:9093")).toBe(false);
  expect(isExempt("team.in", "shared:9093", { consumerGroup: "theirs" })).toBe(false);
  expect(isExempt("team.in", "shared:9093,mine:9093")).toBe(false);
});

test.each<[string, Spec, Partial<SubscriptionInputs>?]>([
  ["This install has no default ones", {}, { shared: undefined }],
  ["must begin with cladding_team_", { metadata: { consumerGroup: "cladding_team-b_orders" } }],
  ['must begin with "team.", and orders does not', {}, confined],
  ["and team-b.out does not", { topic: "team.in", respTopic: "team-b.out" }, confined],
  ["and errors does not", { topic: "team.in", errorTopic: "errors" }, confined],
  ["as HOST:PORT", { metadata: { bootstrapServers: "PLAINTEXT://kafka:9092" } }],
  ["Set sasl to one of none, plaintext", { metadata: { sasl: "gssapi" } }],
  ["needs a username and a password", { metadata: { sasl: "plaintext" } }],
  ["set sasl to one of", {}, { secret: { username: "ada", password: "sesame" } }],
  ["both cert and key", {}, { secret: { cert: pem("mine") } }],
  ["ca must hold the text of a PEM file", {}, { secret: { ca: "/etc/ssl/ca.pem" } }],
  ["password into the Secret", nats({ natsServer: "nats://ada:sesame@nats:4222" })],
  ["from 1 to 64", nats({ concurrency: "many" })],
  ["kafka or nats-jetstream", { messageQueueType: "stan" }],
])("invalid settings are rejected with: %s", (message, spec, more) => {
  expect(() => resolve(spec, more)).toThrow(message);
  expect(() => resolve(spec, more)).not.toThrow("sesame");
});
