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

// These two can inflate a small batch to gigabytes, in one step that nothing could interrupt.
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

/** A broker answers one request at a time on a connection, so a fetch that waits would hold up heartbeats and commits. */
export class KafkaClients {
  readonly member: Consumer;
  /** It never joins the group. */
  readonly reader: Consumer;
  readonly #producer: Producer;

  constructor({ servers, topic, group, tls, sasl }: KafkaSubscription, onFailure: (error: unknown) => void) {
    const common = {
      clientId: "cladding",
      bootstrapBrokers: servers,
      tls,
      tlsServerName: true,
      sasl,
      // As Fission does. The broker decides whether it will.
      autocreateTopics: true,
      retries: 3,
      retryDelay: SECOND / 4,
    };
    const membership = {
      sessionTimeout: 10 * SECOND,
      heartbeatInterval: 2 * SECOND,
      rebalanceTimeout: 20 * SECOND,
    };
    // With retries, each commit that meets a rebalance joins again and so begins the next. Heartbeats alone should.
    this.member = new Consumer({ ...common, ...membership, groupId: group, retries: 0 });
    this.reader = new Consumer({ ...common, groupId: group });
    this.#producer = new Producer(common);
    for (const consumer of [this.member, this.reader]) {
      consumer.topics.track(topic);
      consumer.on("error", onFailure);
    }
    this.#producer.on("error", onFailure);
    // The client would go on asking a coordinator that has moved.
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

  /** Leaves the group if the broker answers, so that a successor need not wait for our session to run out. */
  async close(): Promise<void> {
    const clients = [this.member, this.reader, this.#producer];
    const closing = clients.map((client) => new Promise((resolve) => client.close(true, resolve)));
    await Promise.race([Promise.all(closing), sleepOrAbort(2 * SECOND)]);
    for (const { connections } of clients) connections.close(() => undefined);
  }
}

/** Whether a broker has answered with one of these codes of Kafka's protocol. */
export function hasErrorCode(error: unknown, ...codes: string[]): boolean {
  if (!(error instanceof GenericError || error instanceof MultipleErrors)) return false;
  const known: { findBy(property: string, value: unknown): unknown } = error;
  return codes.some((code) => known.findBy("apiId", code));
}
