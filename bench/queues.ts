/** Measures how fast a MessageQueueTrigger works off a backlog, beside a client that makes the same calls. */

import { QueueTriggers } from "../src/api/kinds.ts";
import { MINUTE, poll, SECOND } from "../src/base/time.ts";
import { Secrets } from "../src/kube/kinds.ts";
import {
  BROKER_LOGIN,
  certificates,
  HAS_MAVEN,
  NATS_PROGRAM,
  startKafka,
  startNats,
} from "../test/support/brokers.ts";
import type { TestCluster } from "../test/support/cluster.ts";
import { scratch } from "../test/support/commands.ts";
import { inParallel, range } from "../test/support/load.ts";
import { kafkaTopics, natsTopics, type Topics } from "../test/support/queues.ts";
import { rounded, timed, type Benchmark, type Row } from "./report.ts";
import { TENANT, withCluster } from "./setup.ts";

const SIZES = [2000, 20_000];
const MESSAGE = JSON.stringify({ text: "x".repeat(100) });

/** It counts POST requests. A GET returns their number and the milliseconds from the first to the last, and DELETE resets both. */
const COUNTER = `let times = [];
export default { fetch({ method }) {
  if (method === "POST") times.push(performance.now());
  if (method === "DELETE") times = [];
  return Response.json([times.length, times.at(-1) - times[0]]);
} };`;

interface Broker {
  type: string;
  topics: Topics;
  metadata: Record<string, string>;
}

async function measure(cluster: TestCluster, { type, topics, metadata }: Broker, size: number): Promise<Row> {
  const atOnce = Number(metadata.concurrency ?? 1);
  const [path, topic] = [`/${TENANT}/counter`, `${type}-${atOnce}-${size}`];
  await topics.create(topic);
  await inParallel(range(0, size / 500), 4, () => topics.publish(topic, Array<string>(500).fill(MESSAGE)));
  const directMs = await timed(() =>
    inParallel(range(0, size), atOnce, () => cluster.call(path, { method: "POST", body: MESSAGE })),
  );
  await cluster.call(path, { method: "DELETE" });

  const ref = { namespace: TENANT, name: topic };
  await cluster.kube.create(QueueTriggers, {
    metadata: ref,
    spec: {
      functionref: { type: "name", name: "counter" },
      messageQueueType: type,
      topic,
      secret: "broker",
      metadata,
    },
  });
  const elapsed = async () => {
    const [calls, ms] = JSON.parse((await cluster.call(path)).text) as [number, number];
    return calls >= size && ms;
  };
  const ms = await poll(elapsed, { timeoutMs: 5 * MINUTE, everyMs: 250 });
  if (!ms) throw new Error(`the messages of ${topic} have not arrived`);
  await cluster.kube.delete(QueueTriggers, ref);
  return {
    broker: type,
    "at once": atOnce,
    messages: size,
    "per second": rounded((size * SECOND) / ms),
    "plain calls": rounded((size * SECOND) / directMs),
    ratio: rounded(directMs / ms),
  };
}

export const queues: Benchmark = {
  summary: "the rate at which messages reach a function (needs nats-server, or Maven for Kafka)",
  run: (dir) =>
    withCluster(dir, async (cluster) => {
      const files = scratch();
      const { ca } = await certificates(files);
      await cluster.kube.create(Secrets, {
        metadata: { namespace: TENANT, name: "broker" },
        stringData: { ...BROKER_LOGIN, ca },
      });
      await cluster.environment(TENANT, "built-in", { runtime: { name: "node" } });
      await cluster.deploy(TENANT, "counter", COUNTER, {
        env: "built-in",
        spec: { concurrency: 1 },
        route: { methods: ["GET", "POST", "DELETE"] },
      });
      const rows: Row[] = [];
      const run = async (
        server: { stop: () => Promise<void> },
        { type, topics }: Omit<Broker, "metadata">,
        settings: Broker["metadata"][],
      ) => {
        try {
          for (const metadata of settings)
            for (const size of SIZES)
              rows.push(
                await measure(
                  cluster,
                  { type, topics, metadata: { ...metadata, offsetResetPolicy: "earliest" } },
                  size,
                ),
              );
        } finally {
          await topics.close();
          await server.stop();
        }
      };
      if (NATS_PROGRAM) {
        const nats = await startNats(files);
        const settings = ["1", "16"].map((concurrency) => ({
          natsServer: `tls://${nats.host}`,
          concurrency,
        }));
        await run(nats, { type: "nats-jetstream", topics: await natsTopics(nats.host, ca) }, settings);
      }
      if (HAS_MAVEN) {
        const kafka = await startKafka(files);
        const settings = { bootstrapServers: kafka.hosts.login, sasl: "scram_sha512", tls: "enable" };
        await run(kafka, { type: "kafka", topics: kafkaTopics(kafka.hosts.open) }, [settings]);
      }
      files.remove();
      return rows;
    }),
};
