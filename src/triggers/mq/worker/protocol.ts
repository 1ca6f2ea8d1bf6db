/** The types that the main thread and a tenant's worker thread exchange. The messages are plain data. */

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
  /**
   * Kafka's consumer group, or JetStream's durable consumer. The broker stores the position under this name.
   */
  group: string;
  /** Where to start if the broker has no position, in milliseconds since 1970. 0 means the oldest message. */
  since: number;
  tls?: TlsOptions;
  /** Whether the servers are the installation's shared brokers, whose addresses are not checked. */
  isOnSharedBrokers?: boolean;
}

export interface KafkaSubscription extends SubscriptionBase {
  type: "kafka";
  sasl?: { mechanism: "PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512"; username: string; password: string };
}

export interface NatsSubscription extends SubscriptionBase {
  type: "nats-jetstream";
  stream?: string;
  /** Whether the user named the consumer. If so, Cladding does not change the consumer's settings. */
  isNamed: boolean;
  concurrency: number;
  login: { user?: string; pass?: string; token?: string; creds?: string };
}

export type QueueSubscription = KafkaSubscription | NatsSubscription;

export type Header = [name: string, value: string];

export interface Message {
  /**
   * Identifies the message across redeliveries. Unlike `position`, it is not reused when a topic is created
   * again.
   */
  id: string;
  /** The message's place in the broker: `PARTITION/OFFSET` or `STREAM/SEQUENCE`. */
  position: string;
  /** Each character of a value is one byte (Latin-1), as in Node's HTTP headers. */
  headers: Header[];
  body: Uint8Array;
}

export interface Reply extends Pick<Message, "headers" | "body"> {
  topic: string;
  /** Whether this is the function's response, and not a message for the error topic. */
  isResponse?: boolean;
}

/**
 * Whether to acknowledge a message. The reply is published first. A message that is not acknowledged is
 * delivered again.
 */
export type AckDecision = { ack: false } | { ack: true; reply?: Reply };

/** The signals and callbacks that a Kafka or NATS consumer is given. */
export interface ConsumerContext {
  /** Aborts when the consumer must take no more messages, finish those in flight, and return. */
  signal: AbortSignal;
  /** Aborts when the consumer must stop waiting for the broker to confirm its acknowledgements. */
  forceStop: AbortSignal;
  handle: (message: Message) => Promise<AckDecision>;
  /**
   * Reports that the function's response is too large for the broker. Returns the error to publish instead.
   */
  responseTooLarge: (position: string) => Promise<Reply | undefined>;
  /** Reports that the broker will not deliver this message again. */
  acknowledged: (messageId: string) => void;
  /** Reports how many of a partition's messages are not acknowledged yet. */
  lag: (partition: number, messages: number) => void;
  /** Reports why the consumer is blocked. Without an argument, it reports that the consumer is working. */
  report: (problem?: string) => void;
}

/** How often a consumer asks the broker for its lag while an invocation is in flight. */
export const LAG_INTERVAL_MS = 5 * SECOND;

export interface Destination {
  address: string;
  port: number;
}

/** A connection that a client is about to open. `addresses` are the IP addresses of its host. */
export interface Dial {
  host: string;
  port: number;
  addresses: string[];
}

/** The destinations to connect to, or the error message with which the connection fails. */
export type DialDecision = Destination[] | string;

/** Starts a subscription in the worker. Each subscription has its own channel. */
export interface SubscribeMessage {
  subscription: QueueSubscription;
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
