/** Test clients for Kafka and NATS with one interface, and a function whose responses the test controls. */

import { once } from "node:events";
import { createServer, type IncomingHttpHeaders } from "node:http";
import type { AddressInfo } from "node:net";
import { jetstreamManager } from "@nats-io/jetstream";
import { connect, headers as natsHeaders } from "@nats-io/transport-node";
import { Admin, Consumer, Producer, stringSerializers } from "@platformatic/kafka";
import { readLimited } from "../../src/base/streams.ts";
import { LOOPBACK } from "../../src/kube/address-resolver.ts";
import { BROKER_LOGIN } from "./brokers.ts";
import { eventually } from "./eventually.ts";

export interface Published {
  body: string;
  headers: Record<string, string>;
}

export interface Topics {
  create(...topics: string[]): Promise<void>;
  /** Creates a topic that rejects messages larger than `bytes`. */
  createSmall(topic: string, bytes: number): Promise<void>;
  publish(topic: string, bodies: string[], headers?: Record<string, string>): Promise<void>;
  /** Returns all messages of the topic. */
  read(topic: string): Promise<Published[]>;
  close(): Promise<void>;
}

export function kafkaTopics(host: string) {
  const options = { clientId: "test", bootstrapBrokers: [host], retryDelay: 100, retries: 50 };
  const admin = new Admin(options);
  const producer = new Producer({ ...options, serializers: stringSerializers });
  const reader = new Consumer({ ...options, groupId: "test" });

  return {
    admin,
    producer,
    async create(...topics) {
      await admin.createTopics({ topics, partitions: 1, replicas: 1 });
      await eventually(() => reader.listOffsets({ topics }));
    },
    async createSmall(topic, bytes) {
      const configs = [{ name: "max.message.bytes", value: String(bytes) }];
      await admin.createTopics({ topics: [topic], partitions: 1, replicas: 1, configs });
      await eventually(() => reader.listOffsets({ topics: [topic] }));
    },
    async publish(topic, bodies, headers = {}) {
      await producer.send({ messages: bodies.map((value) => ({ topic, value, headers, partition: 0 })) });
    },
    async read(topic) {
      const topicId = (await reader.metadata({ topics: [topic] })).topics.get(topic)!.id;
      const epochs = { currentLeaderEpoch: -1, lastFetchedEpoch: -1 };
      const partitions = [{ partition: 0, fetchOffset: 0n, partitionMaxBytes: 2 ** 20, ...epochs }];
      const { responses } = await reader.fetch({
        node: 1,
        topics: [{ topicId, partitions }],
        maxWaitTime: 0,
      });
      return (responses[0]?.partitions[0]?.records ?? [])
        .flatMap(({ records }) => records)
        .map(({ value, headers }) => ({
          body: String(value),
          headers: Object.fromEntries(headers.map(([name, text]) => [String(name), String(text)])),
        }));
    },
    /** Commits an offset, as another client would. */
    async commit(groupId: string, topic: string, offset: bigint) {
      const member = new Consumer({ ...options, groupId });
      await member.joinGroup({});
      await member.commit({ offsets: [{ topic, partition: 0, offset, leaderEpoch: -1 }] });
      await member.close();
    },
    close: async () => void (await Promise.all([admin.close(), producer.close(), reader.close()])),
  } satisfies Topics & Record<string, unknown>;
}

/** Returns a client for NATS, which creates a stream of the same name for each subject. */
export async function natsTopics(host: string, ca: string): Promise<Topics> {
  const login = { user: BROKER_LOGIN.username, pass: BROKER_LOGIN.password };
  const connection = await connect({ servers: host, tls: { ca }, ...login });
  const manager = await jetstreamManager(connection);
  return {
    async create(...topics) {
      for (const topic of topics)
        await manager.streams.add({ name: topic.replace(".*", ""), subjects: [topic] });
    },
    async createSmall(topic, bytes) {
      await manager.streams.add({ name: topic, subjects: [topic], max_msg_size: bytes });
    },
    async publish(topic, bodies, given = {}) {
      const headers = natsHeaders();
      for (const [name, value] of Object.entries(given)) headers.append(name, value);
      for (const body of bodies) await manager.jetstream().publish(topic, body, { headers });
    },
    async read(topic) {
      const { state } = await manager.streams.info(topic);
      const stored = Array.from({ length: state.messages }, (_, i) =>
        manager.streams.getMessage(topic, { seq: i + 1 }),
      );
      return (await Promise.all(stored)).map((message) => ({
        body: message!.string(),
        headers: Object.fromEntries([...message!.header].map(([name, values]) => [name, values.join()])),
      }));
    },
    close: () => connection.close(),
  };
}

export interface RecordedCall {
  body: string;
  headers: IncomingHttpHeaders;
}

/**
 * Starts a server that records each call of the function in `code`, and sets its status with `decide`. A message's
 * header `answer-bytes` pads the response, and `relay` is a URL whose response the function returns, with its headers.
 */
export async function startCallRecorder() {
  const calls: RecordedCall[] = [];
  const deciders = new Map<string, (body: string) => number | Promise<number>>();
  const topicOf = ({ headers }: RecordedCall) => String(headers["x-fission-mqtrigger-topic"]);
  const server = createServer((request, response) => {
    void readLimited(request).then(async (text) => {
      const call = JSON.parse(text.toString()) as RecordedCall;
      calls.push(call);
      response.end(String((await deciders.get(topicOf(call))?.(call.body)) ?? 200));
    });
  });
  await once(server.listen(0, LOOPBACK), "listening");
  const callsFor = (topic: string) => calls.filter((call) => topicOf(call) === topic);
  return {
    code: `module.exports = async ({ request: { body, headers } }) => {
      const url = "http://${LOOPBACK}:${(server.address() as AddressInfo).port}";
      const verdict = await fetch(url, { method: "POST", body: JSON.stringify({ body, headers }) });
      if (headers.relay) {
        const relayed = await fetch(headers.relay);
        return { status: relayed.status, headers: Object.fromEntries(relayed.headers), body: await relayed.text() };
      }
      const answer = ("re: " + body).padEnd(Number(headers["answer-bytes"] ?? 0));
      return { status: Number(await verdict.text()), headers: { "x-seen-by": "witness" }, body: answer };
    };`,
    decide: (topic: string, decider: (body: string) => number | Promise<number>) =>
      deciders.set(topic, decider),
    callsFor,
    bodies: (topic: string) => callsFor(topic).map(({ body }) => body),
    close: () => server.close().closeAllConnections(),
  };
}
