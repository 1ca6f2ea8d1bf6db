/**
 * Builds a trigger's subscription: its brokers, credentials and consumer group. The settings have the same
 * names as in KEDA's scalers.
 */

import type { QueueTrigger } from "../../api/kinds.ts";
import {
  brokerEntry,
  foreignTopicsOf,
  queueSetting,
  topicViolation,
  type BrokerType,
} from "../../api/queues.ts";
import type { GroupEntry } from "../../api/ledger-records.ts";
import { sha256 } from "../../base/data.ts";
import { UserError } from "../../base/errors.ts";
import { namespaceOf, type Stored } from "../../kube/objects.ts";
import type {
  KafkaSubscription,
  NatsSubscription,
  QueueSubscription,
  TlsOptions,
} from "./worker/protocol.ts";
import type { SharedKafka } from "../../component/shared-kafka.ts";

export interface SubscriptionInputs {
  trigger: Stored<QueueTrigger>;
  secret: Record<string, string>;
  fissionGroup?: GroupEntry;
  shared?: SharedKafka;
  /** The tenant's `allow.kafkaTopics`. */
  grantedTopics?: string[];
  /** When this process first saw the current spec. */
  seenAt: number;
}

const MECHANISMS = {
  plaintext: "PLAIN",
  scram_sha256: "SCRAM-SHA-256",
  scram_sha512: "SCRAM-SHA-512",
} as const;

const MAX_CONCURRENCY = 64;

const COMMON_SETTINGS = [
  "username",
  "password",
  "tls",
  "ca",
  "cert",
  "key",
  "keyPassword",
  "unsafeSsl",
  "offsetResetPolicy",
] as const;

/** The keys that are read from `spec.metadata` and from the Secret. */
export const SETTINGS = {
  kafka: [...COMMON_SETTINGS, "bootstrapServers", "consumerGroup", "sasl"],
  "nats-jetstream": [...COMMON_SETTINGS, "natsServer", "stream", "consumer", "concurrency", "token", "creds"],
} as const;

type Setting = (typeof SETTINGS)[BrokerType][number];

/**
 * Returns the subscription, or throws a `UserError` for invalid settings. The error quotes no value, because
 * any value may be secret.
 */
export function subscriptionOf(inputs: SubscriptionInputs): QueueSubscription {
  const { trigger } = inputs;
  const settings = new Settings(inputs);
  if (trigger.spec.messageQueueType === "kafka") return kafka(inputs, settings);
  if (trigger.spec.messageQueueType === "nats-jetstream") return nats(inputs, settings);
  throw new UserError("Set spec.messageQueueType to kafka or nats-jetstream, or spec.mqtkind to keda.");
}

function kafka(inputs: SubscriptionInputs, settings: Settings): KafkaSubscription {
  const { trigger, fissionGroup } = inputs;
  const [servers, named] = [settings.list("bootstrapServers"), settings.text("consumerGroup")];
  if (!servers.every((server) => /^[\w.-]+(:\d{1,5})?$/.test(server)))
    throw new UserError("Write bootstrapServers as HOST:PORT, with commas between them.");
  const own: KafkaSubscription = {
    type: "kafka",
    servers,
    topic: trigger.spec.topic,
    group: named ?? fissionGroup?.group ?? derivedGroup(trigger),
    since: sinceOf(inputs, settings),
    tls: tlsOf(settings),
    sasl: saslOf(settings),
  };
  if (servers.length === 0) return onSharedBrokers(own, inputs, named);

  // Brokers without authentication may trust this pod for its place in the network. A trigger that names the
  // shared brokers must therefore get no more topics than one that uses them by default.
  const shared = inputs.shared?.servers.map((server) => brokerEntry("kafka", server)) ?? [];
  const namesShared = servers.every((server) => shared.includes(brokerEntry("kafka", server)));
  const isOnSharedBrokers = namesShared && (hasOwnLogin(own) || !sharedBrokerViolation(inputs, named));
  return isOnSharedBrokers ? { ...own, isOnSharedBrokers } : own;
}

function hasOwnLogin({ sasl, tls }: KafkaSubscription): boolean {
  return Boolean(sasl ?? tls?.cert);
}

function onSharedBrokers(own: KafkaSubscription, inputs: SubscriptionInputs, namedGroup?: string) {
  const { shared } = inputs;
  if (!shared)
    throw new UserError(
      "Name the brokers in spec.metadata.bootstrapServers. This install has no default ones.",
    );
  const onShared = { ...own, servers: shared.servers, isOnSharedBrokers: true };
  if (hasOwnLogin(own)) {
    const trust = shared.tls && { ca: shared.tls.ca, rejectUnauthorized: shared.tls.rejectUnauthorized };
    return { ...onShared, tls: trust ? { ...own.tls, ...trust } : own.tls };
  }
  const violation = sharedBrokerViolation(inputs, namedGroup);
  if (violation) throw new UserError(violation);
  return { ...onShared, tls: shared.tls };
}

/**
 * Returns why the tenant may not use this group or these topics on the shared brokers, if it may not. The
 * brokers see all tenants under one identity, so Cladding must keep the tenants apart.
 */
function sharedBrokerViolation(inputs: SubscriptionInputs, namedGroup?: string): string | undefined {
  const { trigger, shared, grantedTopics } = inputs;
  const tenant = namespaceOf(trigger);
  if (namedGroup && !namedGroup.startsWith(groupPrefix(tenant)))
    return `On the install's brokers, consumerGroup must begin with ${groupPrefix(tenant)}.`;
  return shared?.tenantTopicsOnly
    ? topicViolation(tenant, foreignTopicsOf(trigger), grantedTopics)
    : undefined;
}

function nats(inputs: SubscriptionInputs, settings: Settings): NatsSubscription {
  const { trigger } = inputs;
  const [servers, named] = [settings.list("natsServer"), settings.text("consumer")];
  if (servers.length === 0 || !servers.every((server) => /^((nats|tls):\/\/)?[\w.:[\]-]+$/.test(server)))
    throw new UserError(
      "Set spec.metadata.natsServer to nats://HOST:PORT, and put any username and password into the Secret.",
    );
  const concurrency = Number(settings.text("concurrency") ?? 1);
  if (!Number.isInteger(concurrency) || concurrency < 1 || concurrency > MAX_CONCURRENCY)
    throw new UserError(`Set concurrency to a number from 1 to ${MAX_CONCURRENCY}.`);
  const [user, pass, token, creds] = settings.texts("username", "password", "token", "creds");
  const hasTlsUrl = servers.some((server) => server.startsWith("tls:"));
  return {
    type: "nats-jetstream",
    servers,
    topic: trigger.spec.topic,
    stream: settings.text("stream"),
    group: named ?? derivedGroup(trigger),
    isNamed: named !== undefined,
    since: sinceOf(inputs, settings),
    concurrency,
    tls: tlsOf(settings, hasTlsUrl),
    login: { user, pass, token, creds },
  };
}

function groupPrefix(tenant: string): string {
  return `cladding_${tenant}_`;
}

/**
 * Returns the default consumer group. It depends only on the name, so a restored trigger keeps its offsets.
 * NATS allows no dot, and at most 255 characters.
 */
function derivedGroup(trigger: Stored): string {
  const { name } = trigger.metadata;
  return groupPrefix(namespaceOf(trigger)) + (name.length > 128 ? sha256(name) : name.replaceAll(".", "_"));
}

/**
 * Returns the time at which a new group starts. `latest` means the trigger's creation or last change, so that
 * no message is missed before the first connection.
 */
function sinceOf({ trigger: { metadata }, seenAt }: SubscriptionInputs, settings: Settings): number {
  if (settings.choice("offsetResetPolicy", ["latest", "earliest"]) === "earliest") return 0;
  return metadata.generation === 1 && metadata.creationTimestamp
    ? Date.parse(metadata.creationTimestamp)
    : seenAt;
}

function tlsOf(settings: Settings, isImplied = false): TlsOptions | undefined {
  const [ca, cert, key, passphrase] = settings.texts("ca", "cert", "key", "keyPassword");
  const wanted = settings.choice("tls", ["", "enable", "disable"]);
  if (wanted === "disable" || !(wanted || isImplied || ca || cert || key)) return undefined;
  if (!cert !== !key) throw new UserError("A client certificate takes both cert and key in the Secret.");
  const invalid = Object.entries({ ca, cert, key }).find(([, pem]) => pem && !pem.includes("-----BEGIN "));
  if (invalid) throw new UserError(`${invalid[0]} must hold the text of a PEM file.`);
  const rejectUnauthorized = settings.choice("unsafeSsl", ["false", "true"]) === "false";
  return { ca, cert, key, passphrase, rejectUnauthorized };
}

function saslOf(settings: Settings): KafkaSubscription["sasl"] {
  const [username, password] = settings.texts("username", "password");
  const sasl = settings.choice("sasl", ["", "none", "plaintext", "scram_sha256", "scram_sha512"]);
  if (!sasl && (username ?? password))
    throw new UserError(
      `To use a username and password, set sasl to one of ${Object.keys(MECHANISMS).join(", ")}.`,
    );
  if (!sasl || sasl === "none") return undefined;
  if (!username || !password) throw new UserError("With sasl, the Secret needs a username and a password.");
  return { mechanism: MECHANISMS[sasl], username, password };
}

/** Returns the values to redact from errors, in case a broker or a library quotes them. */
export function secretsIn(subscription: QueueSubscription): string[] {
  const { tls } = subscription;
  const { pass, token, creds }: NatsSubscription["login"] =
    subscription.type === "kafka" ? { pass: subscription.sasl?.password } : subscription.login;
  return [pass, token, creds, tls?.key, tls?.passphrase].flatMap((each) => each || []);
}

class Settings {
  readonly #inputs: SubscriptionInputs;

  constructor(inputs: SubscriptionInputs) {
    this.#inputs = inputs;
  }

  text(name: Setting): string | undefined {
    const { trigger, secret, fissionGroup } = this.#inputs;
    return queueSetting(trigger, { secret, inherited: fissionGroup }, name);
  }

  texts(...names: Setting[]): (string | undefined)[] {
    return names.map((name) => this.text(name));
  }

  list(name: Setting): string[] {
    return (this.text(name) ?? "").split(",").flatMap((each) => each.trim() || []);
  }

  /** Returns the setting, which must be one of `choices`. The first choice is the default. */
  choice<const T extends string>(name: Setting, choices: [T, ...T[]]): T {
    const value = this.text(name)?.toLowerCase() ?? choices[0];
    const choice = choices.find((each) => each === value);
    if (choice === undefined)
      throw new UserError(`Set ${name} to one of ${choices.filter(Boolean).join(", ")}.`);
    return choice;
  }
}
