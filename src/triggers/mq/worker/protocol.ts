/** What passes between the component and the thread that talks to a tenant's brokers. All of it is plain data. */
import type { MessagePort } from "node:worker_threads";
import { SECOND } from "../../../base/time.ts";

export interface TlsOptions {
  ca?: string;
  cert?: string;
  key?: string;
  passphrase?: string;
  rejectUnauthorized: boolean;
}

interface SubscriptionBase {
  servers: string[];
  topic: string;
  /** Kafka's consumer group, or JetStream's durable consumer. The broker keeps the position under this name. */
  group: string;
  /** Where to begin if the broker has no position, in milliseconds since 1970. 0 is the oldest message. */
  since: number;
  tls?: TlsOptions;
  /** The servers are the install's own, which may be anywhere. */
  isOnSharedBrokers?: boolean;
}

export interface KafkaSubscription extends SubscriptionBase {
  type: "kafka";
  sasl?: { mechanism: "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512"; username: string; password: string };
}

export interface NatsSubscription extends SubscriptionBase {
  type: "nats-jetstream";
  stream?: string;
  /** The user named the consumer, so its settings are not ours to change. */
  isNamed: boolean;
  concurrency: number;
  login: { user?: string; pass?: string; token?: string; creds?: string };
}

export type Subscription = KafkaSubscription | NatsSubscription;

export type Header = [name: string, value: string];

export interface Message {
  /** The same each time that it is delivered. Unlike its position, it is not reused when a topic is made anew. */
  id: string;
  /** Where the broker has it: `PARTITION/OFFSET`, or `STREAM/SEQUENCE`. */
  position: string;
  /** A character of a value stands for one byte, as in Node's HTTP. */
  headers: Header[];
  body: Uint8Array;
}

export interface Reply extends Pick<Message, "headers" | "body"> {
  topic: string;
  /** It is the function's answer, and not an error. */
  isResponse?: boolean;
}

/** An unsettled message is delivered again. A settled one is acknowledged, once the broker has its reply. */
export type AckDecision = { ack: false } | { ack: true; reply?: Reply };

/** What a consumer works for. */
export interface ConsumerContext {
  /** Asks it to take no more messages, to finish with those that it has handed over, and to return. */
  signal: AbortSignal;
  /** Asks it to wait no longer for the broker to acknowledge those. */
  forceStop: AbortSignal;
  handle: (message: Message) => Promise<AckDecision>;
  /** Says that the function's answer is too large for the broker, and gives the error to publish in its place. */
  responseTooLarge: (position: string) => Promise<Reply | undefined>;
  /** Says that the broker will not deliver this message again. */
  acknowledged: (messageId: string) => void;
  /** Says how many of a partition's messages have yet to be acknowledged. */
  lag: (partition: number, messages: number) => void;
  /** Says what holds the consumer up, or with no argument, that nothing does. */
  report: (problem?: string) => void;
}

/** How often a consumer asks the broker for its lag while a call is under way. */
export const LAG_INTERVAL_MS = 5 * SECOND;

export interface Destination {
  address: string;
  port: number;
}

/** A connection that a client is about to make. `addresses` are what its host has resolved to. */
export interface Dial {
  host: string;
  port: number;
  addresses: string[];
}

/** Where to connect, or why the connection fails. */
export type DialDecision = Destination[] | string;

/** Each subscription has a channel of its own. */
export interface SubscribeMessage {
  subscription: Subscription;
  port: MessagePort;
}

export type ToWorker =
  | { type: "stop" }
  | { type: "forceStop" }
  | { type: "ackDecision"; id: number; decision: AckDecision }
  | { type: "permit"; id: number; outcome: DialDecision };

export type FromWorker =
  | { type: "dial"; id: number; dial: Dial }
  | { type: "message"; id: number; message: Message }
  | { type: "responseTooLarge"; id: number; position: string }
  | { type: "acknowledged"; messageId: string }
  | { type: "lag"; partition: number; messages: number }
  | { type: "report"; problem?: string }
  | { type: "end"; failure?: string };

export function asBuffer({ buffer, byteOffset, byteLength }: Uint8Array): Buffer {
  return Buffer.from(buffer, byteOffset, byteLength);
}
