/** Creates and closes the Kafka clients of one subscription. */

import zlib from "node:zlib";
import {
  compressionsAlgorithms,
  Consumer,
  GenericError,
  MultipleErrors,
  ProduceAcks,
  Producer,
} from "@platformatic/kafka";
import { MIB } from "../../../../base/streams.ts";
import { SECOND, sleepOrAbort } from "../../../../base/time.ts";
import { asBuffer, type KafkaSubscription, type Reply } from "../protocol.ts";

// gzip and zstd can expand a small batch to gigabytes in one synchronous call, so their output is limited.
const DECOMPRESS_LIMIT = { maxOutputLength: 64 * MIB };
const bytesOf = (data: Buffer | { buffer: Buffer }) => (Buffer.isBuffer(data) ? data : data.buffer);
const { zstdDecompressSync } = zlib as { zstdDecompressSync?: typeof zlib.gunzipSync };
Object.assign(compressionsAlgorithms.gzip, {
  decompressSync: (data: Buffer) => zlib.gunzipSync(bytesOf(data), DECOMPRESS_LIMIT),
});
if (zstdDecompressSync)
  Object.assign(compressionsAlgorithms.zstd, {
    decompressSync: (data: Buffer) => zstdDecompressSync(bytesOf(data), DECOMPRESS_LIMIT),
  });

/**
 * Has separate clients for group membership and for fetches. A broker handles one request at a time on a
 * connection, so a waiting fetch would delay heartbeats and commits.
 */
export class KafkaClients {
  readonly member: Consumer;
  /** Fetches messages. It never joins the group. */
  readonly reader: Consumer;
  readonly #producer: Producer;

  constructor({ servers, topic, group, tls, sasl }: KafkaSubscription, onFailure: (error: unknown) => void) {
    const common = {
      clientId: "cladding",
      bootstrapBrokers: servers,
      tls,
      tlsServerName: true,
      sasl,
      // Fission asks for this too. The broker decides whether it creates the topic.
      autocreateTopics: true,
      retries: 3,
      retryDelay: SECOND / 4,
    };
    const membership = {
      sessionTimeout: 10 * SECOND,
      heartbeatInterval: 2 * SECOND,
      rebalanceTimeout: 20 * SECOND,
    };
    // With retries, a commit during a rebalance would rejoin the group and start another rebalance. Only
    // heartbeats may rejoin.
    this.member = new Consumer({ ...common, ...membership, groupId: group, retries: 0 });
    this.reader = new Consumer({ ...common, groupId: group });
    this.#producer = new Producer(common);
    for (const consumer of [this.member, this.reader]) {
      consumer.topics.track(topic);
      consumer.on("error", onFailure);
    }
    this.#producer.on("error", onFailure);
    // Otherwise the client would keep sending heartbeats to a broker that is no longer the coordinator.
    this.member.on("consumer:heartbeat:error", ({ error }) => onFailure(error));
  }

  async publish({ topic, headers, body }: Reply): Promise<void> {
    const pairs = headers.map(([name, value]) => [Buffer.from(name), Buffer.from(value, "latin1")] as const);
    const message = { topic, value: asBuffer(body), headers: new Map(pairs) };
    try {
      await this.#producer.send({ messages: [message], acks: ProduceAcks.ALL });
    } catch (error) {
      this.#producer.clearMetadata();
      throw error;
    }
  }

  /**
   * Closes the clients. It leaves the group if the broker responds, so that the next consumer need not wait
   * for the session timeout.
   */
  async close(): Promise<void> {
    const clients = [this.member, this.reader, this.#producer];
    const closing = clients.map((client) => new Promise((resolve) => client.close(true, resolve)));
    await Promise.race([Promise.all(closing), sleepOrAbort(2 * SECOND)]);
    for (const { connections } of clients) connections.close(() => undefined);
  }
}

/** Returns whether the error contains one of these Kafka protocol error codes. */
export function hasErrorCode(error: unknown, ...codes: string[]): boolean {
  if (!(error instanceof GenericError || error instanceof MultipleErrors)) return false;
  const known: { findBy(property: string, value: unknown): unknown } = error;
  return codes.some((code) => known.findBy("apiId", code));
}
