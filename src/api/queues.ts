/**
 * Reads a MessageQueueTrigger's spec: which brokers the `triggers` component connects to, and with whose
 * credentials.
 */

import type { QueueTrigger } from "./kinds.ts";
import { queueSettingsOf, type GroupEntry } from "./ledger-records.ts";

/**
 * The inputs other than the trigger itself. A caller that cannot read them gets the result for the trigger
 * alone.
 */
export interface QueueInputs {
  /** The entries of `spec.secret`, as text. */
  secret?: Record<string, string>;
  /** The trigger's entry in the ledger's `groups`. */
  inherited?: GroupEntry;
}

const BROKERS = {
  kafka: { setting: "bootstrapServers", port: 9092 },
  "nats-jetstream": { setting: "natsServer", port: 4222 },
};

/** What both `clad` and `fission` write for these fields when no flag gives them. */
export const DEFAULT_SCALING = {
  pollingInterval: 30,
  cooldownPeriod: 300,
  minReplicaCount: 0,
  maxReplicaCount: 100,
};

export type BrokerType = keyof typeof BROKERS;

/** Returns whether the built-in consumer supports this `messageQueueType`. */
export function isBrokerType(type: string | undefined): type is BrokerType {
  return Object.hasOwn(BROKERS, type ?? "");
}

/**
 * Returns whether `metadata` and `secret` are as they were under Fission. Fission's consumer ignored both, so
 * Cladding ignores them too until the user changes them.
 */
export function isUnchangedSinceTakeover({ spec }: QueueTrigger, inherited: GroupEntry | undefined): boolean {
  return inherited?.settings === queueSettingsOf(spec);
}

/**
 * Returns a setting from `spec.metadata`, or else from the Secret. It is trimmed, because a file ends in a
 * newline.
 */
export function queueSetting(trigger: QueueTrigger, inputs: QueueInputs, name: string): string | undefined {
  if (isUnchangedSinceTakeover(trigger, inputs.inherited)) return undefined;
  return trigger.spec.metadata?.[name]?.trim() || inputs.secret?.[name]?.trim() || undefined;
}

/** Returns a server in the form of `allow.brokers`: HOST:PORT in lower case, with no scheme. */
export function brokerEntry(type: BrokerType, server: string): string {
  const entry = server.toLowerCase().replace(/^\w+:\/\//, "");
  return /:\d+$/.test(entry) ? entry : `${entry}:${BROKERS[type].port}`;
}

/**
 * Returns the `allow.brokers` entries for the trigger's servers. A KEDA trigger has none, because its
 * connector pod connects.
 */
export function brokersOf(trigger: QueueTrigger, inputs: QueueInputs = {}): string[] {
  const { mqtkind, messageQueueType: type } = trigger.spec;
  if (mqtkind === "keda" || !isBrokerType(type)) return [];
  const servers = queueSetting(trigger, inputs, BROKERS[type].setting)?.split(",") ?? [];
  return [...new Set(servers.flatMap((each) => (each.trim() ? brokerEntry(type, each.trim()) : [])))];
}

/** Returns the trigger's topics whose names do not begin with its tenant's name and a dot. */
export function foreignTopicsOf({ metadata, spec }: QueueTrigger): string[] {
  const topics = [spec.topic, spec.respTopic, spec.errorTopic].flatMap((each) => each || []);
  return [...new Set(topics)].filter((topic) => !topic.startsWith(`${metadata?.namespace ?? ""}.`));
}

/**
 * Returns the `allow.kafkaTopics` entries that the trigger needs because it uses the install's Kafka
 * credentials.
 */
export function platformTopicsOf(trigger: QueueTrigger, inputs: QueueInputs = {}): string[] {
  const { mqtkind, messageQueueType } = trigger.spec;
  if (mqtkind === "keda" || messageQueueType !== "kafka" || brokersOf(trigger, inputs).length > 0) return [];
  const setting = (name: string) => queueSetting(trigger, inputs, name)?.toLowerCase();
  const hasSasl = (setting("sasl") ?? "none") !== "none";
  const hasCertificate = setting("cert") !== undefined && setting("tls") !== "disable";
  return hasSasl || hasCertificate ? [] : foreignTopicsOf(trigger);
}

/** Returns why a tenant may not use these topics on the install's brokers, if it may not. */
export function topicViolation(tenant: string, topics: string[], granted: string[] = []): string | undefined {
  const foreign = topics.filter((topic) => !topic.startsWith(`${tenant}.`) && !granted.includes(topic));
  if (foreign.length === 0) return undefined;
  const fix = `clad tenant enable -n ${tenant} --allow-kafka-topics ${[...granted, ...foreign].join(",")}`;
  return `On the install's brokers, a topic must begin with "${tenant}.", and ${foreign[0] ?? ""} does not. An administrator can allow it with "${fix}".`;
}
