/** What the fields of a MessageQueueTrigger mean: which brokers `triggers` dials for it, and with whose login. */
import type { QueueTrigger } from "./kinds.ts";
import { queueSettingsOf, type GroupEntry } from "./ledger-records.ts";

/** What decides besides the trigger. A caller that cannot read these gets the answer for the trigger alone. */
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

/** Whether the built-in consumer takes this `messageQueueType`. */
export function isBrokerType(type: string | undefined): type is BrokerType {
  return Object.hasOwn(BROKERS, type ?? "");
}

/** Fission's own consumer reads neither `metadata` nor `secret`, so what it left there must not move a trigger. */
export function isUnchangedSinceTakeover({ spec }: QueueTrigger, inherited: GroupEntry | undefined): boolean {
  return inherited?.settings === queueSettingsOf(spec);
}

/** A setting comes from `spec.metadata`, or else from the Secret. A file's last newline is not part of the value. */
export function queueSetting(trigger: QueueTrigger, inputs: QueueInputs, name: string): string | undefined {
  if (isUnchangedSinceTakeover(trigger, inputs.inherited)) return undefined;
  return trigger.spec.metadata?.[name]?.trim() || inputs.secret?.[name]?.trim() || undefined;
}

/** A server as `allow.brokers` names it: HOST:PORT in lower case, with no scheme. */
export function brokerEntry(type: BrokerType, server: string): string {
  const entry = server.toLowerCase().replace(/^\w+:\/\//, "");
  return /:\d+$/.test(entry) ? entry : `${entry}:${BROKERS[type].port}`;
}

/** The entries of `allow.brokers` that cover the servers that the trigger names. A KEDA connector dials by itself. */
export function brokersOf(trigger: QueueTrigger, inputs: QueueInputs = {}): string[] {
  const { mqtkind, messageQueueType: type } = trigger.spec;
  if (mqtkind === "keda" || !isBrokerType(type)) return [];
  const servers = queueSetting(trigger, inputs, BROKERS[type].setting)?.split(",") ?? [];
  return [...new Set(servers.flatMap((each) => (each.trim() ? brokerEntry(type, each.trim()) : [])))];
}

/** The topics that the trigger reads or writes, and whose names do not begin with its tenant's name and a dot. */
export function foreignTopicsOf({ metadata, spec }: QueueTrigger): string[] {
  const topics = [spec.topic, spec.respTopic, spec.errorTopic].flatMap((each) => each || []);
  return [...new Set(topics)].filter((topic) => !topic.startsWith(`${metadata?.namespace ?? ""}.`));
}

/** The entries of `allow.kafkaTopics` that the trigger needs, because it uses them with the platform's login. */
export function platformTopicsOf(trigger: QueueTrigger, inputs: QueueInputs = {}): string[] {
  const { mqtkind, messageQueueType } = trigger.spec;
  if (mqtkind === "keda" || messageQueueType !== "kafka" || brokersOf(trigger, inputs).length > 0) return [];
  const setting = (name: string) => queueSetting(trigger, inputs, name)?.toLowerCase();
  const hasSasl = (setting("sasl") ?? "none") !== "none";
  const hasCertificate = setting("cert") !== undefined && setting("tls") !== "disable";
  return hasSasl || hasCertificate ? [] : foreignTopicsOf(trigger);
}
