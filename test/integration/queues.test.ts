/** The built-in MessageQueueTrigger, against real Kafka and NATS servers. */

import { once } from "node:events";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Functions, QueueTriggers, type QueueTrigger } from "../../src/api/kinds.ts";
import { AUTH_SECRET, Path } from "../../src/api/names.ts";
import { KAFKA_SECRET } from "../../src/api/fission-compat.ts";
import { MIB } from "../../src/base/streams.ts";
import { SECOND, sleepOrAbort } from "../../src/base/time.ts";
import { timestamp } from "../../src/kube/conditions.ts";
import { Deployments, Secrets } from "../../src/kube/kinds.ts";
import { findRunning } from "../../src/local/state.ts";
import {
  BROKER_LOGIN,
  certificates,
  HAS_MAVEN,
  NATS_PROGRAM,
  startKafka,
  startNats,
  type Kafka,
} from "../support/brokers.ts";
import { eventually } from "../support/eventually.ts";
import { cluster, files, summary } from "../support/fixtures.ts";
import { processTreeOf } from "../support/processes.ts";
import { metricsOf } from "../support/observe.ts";
import { kafkaTopics, natsTopics, startCallRecorder, type Topics } from "../support/queues.ts";
import { functionReturning } from "../support/cluster.ts";

type Spec = Partial<QueueTrigger["spec"]>;

const { kube } = cluster;
const [TENANT, NEIGHBOUR, CONFINED] = ["queues", "queues-next-door", "queues-confined"];
const TRIGGERS = { namespace: "cladding", name: "triggers" };
const pem = await certificates(files);
const recorder = await startCallRecorder();
const stops: (() => unknown)[] = [recorder.close];

const ref = (name: string, namespace = TENANT) => ({ namespace, name });
const numbered = (count: number) => Array.from({ length: count }, (_, i) => `m${i}`);
const waitForBodies = (topic: string, bodies: string[]) =>
  eventually(() => expect(recorder.bodies(topic)).toEqual(bodies));
const waitForReason = (name: string, reason: string, namespace = TENANT) =>
  cluster.waitForReason(QueueTriggers, ref(name, namespace), reason, "BindingReady");

/** Creates a trigger. Its topic has the same name, unless `spec` gives another. */
async function createTrigger(name: string, spec: Spec, namespace = TENANT) {
  const defaults = {
    functionref: { type: "name", name: "witness" },
    topic: name,
    contentType: "text/plain",
  } as const;
  onTestFinished(async () => void (await kube.delete(QueueTriggers, ref(name, namespace))));
  return kube.create(QueueTriggers, { metadata: ref(name, namespace), spec: { ...defaults, ...spec } });
}

/** Blocks the first call for one message until `open` is called. */
function gate(topic: string, held: string) {
  let open = () => {};
  const opened = new Promise<number>((resolve) => (open = () => resolve(200)));
  const isFirst = () => recorder.bodies(topic).filter((body) => body === held).length === 1;
  recorder.decide(topic, (body) => (body === held && isFirst() ? opened : 200));
  onTestFinished(open);
  return { open, reached: () => eventually(() => expect(recorder.bodies(topic)).toContain(held)) };
}

async function killTriggers() {
  const family = await processTreeOf((await findRunning(summary.dir))!.pid);
  const isTriggers = (command: string) => /^\S*node .*serve triggers\b/.test(command);
  process.kill(family.find(({ command }) => isTriggers(command))!.pid, "SIGKILL");
}

let kafka: Kafka;
let onKafka: ReturnType<typeof kafkaTopics>;
let onNats: Topics;
let natsHost: string;

const BROKERS = [
  {
    type: "kafka",
    isInstalled: HAS_MAVEN,
    topics: (): Topics => onKafka,
    metadata: () => ({ bootstrapServers: kafka.hosts.login, sasl: "scram_sha512", tls: "enable" }),
  },
  {
    type: "nats-jetstream",
    isInstalled: NATS_PROGRAM !== undefined,
    topics: () => onNats,
    metadata: () => ({ natsServer: `tls://${natsHost}` }),
  },
];
const specFor = ({ type, metadata }: (typeof BROKERS)[number]) => ({
  messageQueueType: type,
  metadata: metadata(),
  secret: "broker",
});

async function setUpKafka() {
  kafka = await startKafka(files);
  onKafka = kafkaTopics(kafka.hosts.open);
  stops.push(() => kafka.stop(), onKafka.close);

  // As the chart does with `kafka.enabled` and `kafka.authentication.tls.enabled`.
  const metadata = { namespace: "cladding", name: KAFKA_SECRET };
  await kube.create(Secrets, {
    metadata,
    stringData: { caCert: pem.ca, userCert: pem.client.cert, userKey: pem.client.key },
  });
  const before = (await kube.get(Deployments, TRIGGERS))!.spec!.template.spec!;
  const [container] = before.containers;
  const volumes = [...before.volumes!, { name: "kafka", secret: { secretName: KAFKA_SECRET } }];
  const volumeMounts = [...container!.volumeMounts!, { name: "kafka", mountPath: Path.kafkaTls }];
  const env = [
    ...container!.env!,
    { name: "MESSAGE_QUEUE_URL", value: kafka.hosts.mutual },
    { name: "TLS_ENABLED", value: "true" },
  ];
  const setPod = async (spec: object) => {
    await kube.patch(Deployments, TRIGGERS, { spec: { template: { spec } } });
    await cluster.kubectl("rollout status -n cladding deployment triggers");
  };
  await setPod({ volumes, containers: [{ ...container, env, volumeMounts }] });
  stops.push(async () => {
    await setPod(before);
    await kube.delete(Secrets, metadata);
  });
}

async function setUpNats() {
  const server = await startNats(files);
  natsHost = server.host;
  onNats = await natsTopics(natsHost, pem.ca);
  stops.push(server.stop, () => onNats.close());
}

async function setUpTenants() {
  const allow = { kafkaTopics: ["partitioned", "busy", "inherited", "bystander"] };
  await Promise.all([
    cluster.tenant(TENANT, {}, { allow }),
    cluster.tenant(NEIGHBOUR),
    // This tenant does not get the embedded cluster's default grant for loopback.
    cluster.tenant(CONFINED, {}, { allow: { brokers: [] } }),
  ]);
  await cluster.environment(TENANT);
  await cluster.deploy(TENANT, "witness", recorder.code);
  // The password ends in the newline that `--from-file` keeps.
  const stringData = { ...BROKER_LOGIN, password: `${BROKER_LOGIN.password}\n`, ca: pem.ca };
  await kube.create(Secrets, { metadata: ref("broker"), stringData });
}

beforeAll(async () => {
  await cluster.restart(["triggers"], { CLADDING_QUEUE_RECHECK: "2" });
  stops.push(() => cluster.restart(["triggers"], { CLADDING_QUEUE_RECHECK: "" }));
  await Promise.all([setUpTenants(), HAS_MAVEN && setUpKafka(), NATS_PROGRAM && setUpNats()]);
});

afterAll(async () => {
  await Promise.all([TENANT, NEIGHBOUR, CONFINED].map((name) => cluster.dropTenant(name)));
  for (const stop of stops.reverse()) await stop();
});

describe.for(BROKERS)("$type", (broker) => {
  const run = test.runIf(broker.isInstalled);
  const named = (name: string) => `${broker.type}-${name}`;

  run(
    "messages reach the function in order, over TLS, and its responses and failures go to their topics",
    async () => {
      const [topic, respTopic, errorTopic] = [named("in"), named("out"), named("errors")];
      await broker.topics().create(topic, respTopic, errorTopic);
      const timesHeard = (body: string) => recorder.bodies(topic).filter((each) => each === body).length;
      recorder.decide(topic, (body) =>
        body === "bad" || (body === "flaky" && timesHeard(body) < 3) ? 503 : 200,
      );
      await createTrigger(topic, { ...specFor(broker), respTopic, errorTopic, maxRetries: 2 });
      expect(await waitForReason(topic, "Subscribed")).toContain(`cladding_queues_${topic}`);

      const headers = { Order: "17", "Content-Length": "1", "X-Fission-MQTrigger-Topic": "forged" };
      await broker.topics().publish(topic, ["grüße", "flaky", "bad", "last"], headers);
      await waitForBodies(topic, ["grüße", "flaky", "flaky", "flaky", "bad", "bad", "bad", "last"]);
      expect(recorder.callsFor(topic)[0]!.headers).toMatchObject({
        order: "17",
        "content-type": "text/plain",
        "x-fission-mqtrigger-resptopic": respTopic,
        "x-fission-mqtrigger-errortopic": errorTopic,
      });
      await eventually(async () =>
        expect(await broker.topics().read(respTopic)).toMatchObject(
          ["grüße", "flaky", "last"].map((body) => ({
            body: `re: ${body}`,
            headers: { "X-Seen-By": "witness" },
          })),
        ),
      );
      const labels = `{trigger_namespace="queues",trigger_name="${topic}"}`;
      await eventually(async () =>
        expect(Object.fromEntries(await metricsOf(cluster, "triggers"))).toMatchObject({
          [`fission_mqt_messages_processed_total${labels}`]: 4,
          [`fission_mqt_status${labels}`]: 1,
          [`fission_mqt_message_lag${labels.slice(0, -1)},topic="${topic}",partition="0"}`]: 0,
        }),
      );
      const MessagePosition = broker.type === "kafka" ? "0/2" : `${topic}/3`;
      expect(await broker.topics().read(errorTopic)).toEqual([
        {
          body: "request returned failure: 503",
          headers: { MessageSource: topic, MessagePosition, RecycleCounter: "1" },
        },
      ]);
    },
  );

  run(
    "messages wait for a function that is missing, and for a response topic, and none counts as failed",
    async () => {
      const [topic, respTopic, name] = [named("early"), named("late"), named("fn")];
      await broker.topics().create(topic);
      await createTrigger(topic, { ...specFor(broker), respTopic, functionref: { type: "name", name } });
      await broker.topics().publish(topic, numbered(3));
      await cluster.waitForReason(QueueTriggers, ref(topic), "Refused", "Delivered");

      await kube.create(Functions, {
        metadata: ref(name),
        spec: (await kube.get(Functions, ref("witness")))!.spec,
      });
      expect(await waitForReason(topic, "PublishFailed")).toContain(respTopic);
      expect(recorder.bodies(topic)).toEqual(["m0"]);
      await broker.topics().create(respTopic);
      await eventually(async () => expect(await broker.topics().read(respTopic)).toHaveLength(3));
      expect(recorder.bodies(topic)).toEqual(numbered(3));
      await waitForReason(topic, "Subscribed");
    },
  );

  run(
    "a response that is too large for Cladding or for the broker is an error and causes no second call",
    async () => {
      const [topic, respTopic, errorTopic] = [named("large"), named("large-out"), named("large-errors")];
      await broker.topics().create(topic, errorTopic);
      await broker.topics().createSmall(respTopic, 10_000);
      await createTrigger(topic, { ...specFor(broker), respTopic, errorTopic, maxRetries: 2 });
      await broker.topics().publish(topic, ["for us"], { "answer-bytes": "2000000" });
      await broker.topics().publish(topic, ["for the broker"], { "answer-bytes": "20000" });
      await eventually(async () =>
        expect((await broker.topics().read(errorTopic)).map(({ body }) => body)).toEqual([
          "request succeeded, but its response is larger than 1000000 bytes",
          `request succeeded, but its response is larger than the broker takes in ${respTopic}`,
        ]),
      );
      await cluster.waitForReason(QueueTriggers, ref(topic), "ResponseTooLarge", "Delivered");

      await broker.topics().publish(topic, ["small"]);
      await eventually(async () =>
        expect(await broker.topics().read(respTopic)).toMatchObject([{ body: "re: small" }]),
      );
      expect(recorder.bodies(topic)).toEqual(["for us", "for the broker", "small"]);
    },
  );

  run("a function that relays the router's error has run, and its message is acknowledged", async () => {
    const [topic, errorTopic] = [named("relayed"), named("relayed-errors")];
    await broker.topics().create(topic, errorTopic);
    await createTrigger(topic, { ...specFor(broker), errorTopic });
    await broker.topics().publish(topic, ["relayed"], { relay: `${summary.router}/no-such-route` });
    await broker.topics().publish(topic, ["next"]);
    await waitForBodies(topic, ["relayed", "next"]);
    expect(await broker.topics().read(errorTopic)).toMatchObject([{ body: "request returned failure: 404" }]);
  });

  run("the lag grows while the function is stuck, and is 0 once it has caught up", async () => {
    const topic = named("stuck");
    const series = `fission_mqt_message_lag{trigger_namespace="queues",trigger_name="${topic}",topic="${topic}",partition="0"}`;
    const lagIs = (messages: number) =>
      eventually(async () => expect((await metricsOf(cluster, "triggers")).get(series)).toBe(messages));
    await broker.topics().create(topic);
    const held = gate(topic, "stuck");
    await createTrigger(topic, specFor(broker));
    await broker.topics().publish(topic, ["stuck"]);
    await held.reached();
    await lagIs(1);
    await broker.topics().publish(topic, numbered(30));
    await lagIs(31);
    expect(recorder.bodies(topic)).toEqual(["stuck"]);
    held.open();
    await lagIs(0);
  });

  run("a message whose connection ends between the call and the reply causes no second call", async () => {
    const [topic, respTopic] = [named("reconnected"), named("reconnected-out")];
    await broker.topics().create(topic);
    await kube.create(Secrets, { metadata: ref(topic), stringData: { ...BROKER_LOGIN, ca: pem.ca } });
    await createTrigger(topic, { ...specFor(broker), secret: topic, respTopic });
    await broker.topics().publish(topic, ["once"]);
    await waitForReason(topic, "PublishFailed");
    await kube.patch(Secrets, ref(topic), { stringData: { password: "wrong" } });
    await waitForReason(topic, "SubscribeFailed");

    await broker.topics().create(respTopic);
    await kube.patch(Secrets, ref(topic), { stringData: BROKER_LOGIN });
    await eventually(async () =>
      expect(await broker.topics().read(respTopic)).toMatchObject([{ body: "re: once" }]),
    );
    expect(recorder.bodies(topic)).toEqual(["once"]);
  });

  run(
    "a broker that is named by a host name may give its IP address, and unread settings are named",
    async () => {
      const topic = named("by-name");
      const given = JSON.stringify(broker.metadata()).replace("127.0.0.1", "localhost");
      await broker.topics().create(topic);
      await createTrigger(topic, {
        ...specFor(broker),
        metadata: { ...(JSON.parse(given) as object), lagThreshold: "5" },
      });
      expect(await waitForReason(topic, "Subscribed")).toContain("Ignored: metadata.lagThreshold.");
      await broker.topics().publish(topic, ["hello"]);
      await waitForBodies(topic, ["hello"]);
    },
  );

  run("a trigger that is created again, as in a restore, resumes at its position", async () => {
    const topic = named("restored");
    await broker.topics().create(topic);
    const held = gate(topic, "m1");
    await createTrigger(topic, specFor(broker));
    await broker.topics().publish(topic, numbered(3));
    await held.reached();

    // The call in flight is finished and acknowledged.
    await kube.delete(QueueTriggers, ref(topic));
    await createTrigger(topic, specFor(broker));
    held.open();
    await broker.topics().publish(topic, ["after"]);
    await waitForBodies(topic, [...numbered(3), "after"]);
  });

  run(
    "a wrong CA and a wrong password are reported on the trigger, and a corrected Secret takes effect",
    async () => {
      const topic = named("guarded");
      const password = "not-the-password";
      const complaint = (pattern: RegExp) =>
        eventually(async () => expect(await waitForReason(topic, "SubscribeFailed")).toMatch(pattern));
      await broker.topics().create(topic);
      await kube.create(Secrets, {
        metadata: ref(topic),
        stringData: { ...BROKER_LOGIN, password, ca: pem.otherCa },
      });
      await createTrigger(topic, { ...specFor(broker), secret: topic });
      await broker.topics().publish(topic, ["waited"]);
      await complaint(/certificate/);
      await kube.patch(Secrets, ref(topic), { stringData: { ca: pem.ca } });
      await complaint(/authentication failed|authorization violation/i);
      await kube.patch(Secrets, ref(topic), { stringData: BROKER_LOGIN });
      await waitForBodies(topic, ["waited"]);
      expect(await cluster.kubectl("logs -n cladding deployment/triggers")).not.toContain(password);
    },
  );
});

test.runIf(HAS_MAVEN || NATS_PROGRAM)(
  "kill -9 midway loses no message, and repeats only the message in flight",
  async () => {
    const brokers = BROKERS.filter(({ isInstalled }) => isInstalled);
    for (const broker of brokers) {
      const topic = `${broker.type}-killed`;
      await broker.topics().create(topic);
      const held = gate(topic, "m20");
      await createTrigger(topic, specFor(broker));
      await broker.topics().publish(topic, numbered(40));
      await held.reached();
    }
    await killTriggers();
    for (const { type } of brokers)
      await waitForBodies(`${type}-killed`, numbered(40).toSpliced(20, 0, "m20"));
  },
);

test.runIf(HAS_MAVEN || NATS_PROGRAM)(
  "a call may last longer than a broker waits for a silent consumer",
  async () => {
    const brokers = BROKERS.filter(({ isInstalled }) => isInstalled);
    const LONGER_MS = 12 * SECOND;
    for (const broker of brokers) {
      const topic = `${broker.type}-long`;
      await broker.topics().create(topic);
      recorder.decide(topic, (body) => sleepOrAbort(body === "m0" ? LONGER_MS : 0).then(() => 200));
      // With a concurrency of 2, JetStream could redeliver the message.
      await createTrigger(topic, {
        ...specFor(broker),
        metadata: { ...broker.metadata(), concurrency: "2" },
        respTopic: `${topic}-out`,
      });
      await broker.topics().create(`${topic}-out`);
      await broker.topics().publish(topic, ["m0"]);
    }
    for (const broker of brokers) {
      const topic = `${broker.type}-long`;
      await eventually(async () => expect(await broker.topics().read(`${topic}-out`)).toHaveLength(1));
      await broker.topics().publish(topic, ["m1"]);
      await waitForBodies(topic, numbered(2));
    }
  },
);

describe.runIf(HAS_MAVEN)("on the install's Kafka brokers", () => {
  const shared = { messageQueueType: "kafka" };

  test("the result of an async call is published to a topic that its tenant may use, and to no other", async () => {
    const [topic, clad] = [`${TENANT}.results`, (line: string) => cluster.clad(`${line} -n ${TENANT}`)];
    await cluster.restart(["statestore"], { MESSAGE_QUEUE_URL: kafka.hosts.open });
    onTestFinished(() => cluster.restart(["statestore"], { MESSAGE_QUEUE_URL: "" }));
    await onKafka.create(topic, "foreign.results");
    await cluster.deploy(TENANT, "reporter", functionReturning("done"));

    await clad(`fn update --name reporter --async-on-success-topic kafka:${topic}`);
    await eventually(() => clad("fn test --name reporter --async"));
    const [message] = await eventually(async () => {
      const messages = await onKafka.read(topic);
      expect(messages).toHaveLength(1);
      return messages;
    });
    expect(JSON.parse(message!.body)).toMatchObject({
      requestContext: { functionRef: `${TENANT}/reporter`, condition: "Success" },
      responsePayload: btoa("done"),
    });

    await clad("fn update --name reporter --async-on-success-topic kafka:foreign.results");
    await clad("fn test --name reporter --async");
    await eventually(async () =>
      expect(await clad("fn invocations list --state queued -o wide")).toContain("--allow-kafka-topics"),
    );
    expect(await onKafka.read("foreign.results")).toEqual([]);
  });

  test("a slow partition blocks no other, and a new partition is consumed", async () => {
    const topic = "partitioned";
    await onKafka.create(topic);
    const held = gate(topic, "slow");
    await createTrigger(topic, shared);
    await onKafka.publish(topic, ["slow", "behind it"]);
    await held.reached();

    await onKafka.admin.createPartitions({ topics: [{ name: topic, count: 2 }] });
    await eventually(async () => {
      const { topics } = await onKafka.producer.metadata({ topics: [topic], forceUpdate: true });
      expect(topics.get(topic)?.partitionsCount).toBe(2);
    });
    for (const compression of ["gzip", "snappy", "lz4"] as const)
      await onKafka.producer.send({ messages: [{ topic, partition: 1, value: compression }], compression });
    await waitForBodies(topic, ["slow", "gzip", "snappy", "lz4"]);
    held.open();
    await waitForBodies(topic, ["slow", "gzip", "snappy", "lz4", "behind it"]);
  });

  test("a member that joins under load causes one rebalance, and no message is lost", async () => {
    const [topic, consumerGroup, bodies] = ["busy", "cladding_queues_both", numbered(400)];
    await onKafka.admin.createTopics({ topics: [topic], partitions: 8, replicas: 1 });
    let pace = 500;
    recorder.decide(topic, () => sleepOrAbort(pace).then(() => 200));
    const spec = { ...shared, topic, metadata: { consumerGroup } };
    await createTrigger("first", spec);
    await waitForReason("first", "Subscribed");
    await onKafka.producer.send({ messages: bodies.map((value, i) => ({ topic, value, partition: i % 8 })) });
    await createTrigger("second", spec);
    await waitForReason("second", "Subscribed");
    pace = 0;
    await eventually(() => expect(new Set(recorder.bodies(topic)).size).toBe(bodies.length));
    expect(kafka.rebalancesOf(consumerGroup)).toBe(2);
  });

  test("a trigger that Fission served keeps its group and its brokers, through a restore too", async () => {
    const topic = "inherited";
    const spec = { ...shared, metadata: { consumerGroup: "never-read-by-fission" }, secret: "nor-this" };
    await onKafka.create(topic);
    await onKafka.publish(topic, numbered(4));
    // Cladding does not serve a trigger without a function, so the test can write the status that Fission would.
    const { metadata } = await createTrigger(topic, { ...spec, functionref: undefined });
    await waitForReason(topic, "FunctionNotNamed");
    await onKafka.commit(metadata.uid, topic, 2n);
    const message = `subscribed to topic ${topic}`;
    const bound = {
      type: "BindingReady",
      status: "True",
      reason: "Subscribed",
      message,
      lastTransitionTime: timestamp(new Date()),
    };
    await cluster.kubectl("scale -n cladding deployment triggers --replicas 0");
    await eventually(async () => expect(await cluster.pods("cladding", "svc=triggers")).toEqual([]));
    await kube.patch(QueueTriggers, ref(topic), { spec: { functionref: { type: "name", name: "witness" } } });
    await kube.patch(
      QueueTriggers,
      ref(topic),
      { status: { conditions: [bound] } },
      { subresource: "status" },
    );
    await cluster.kubectl("scale -n cladding deployment triggers --replicas 1");
    await waitForBodies(topic, ["m2", "m3"]);

    await kube.delete(QueueTriggers, ref(topic));
    await createTrigger(topic, spec);
    expect(await waitForReason(topic, "Subscribed")).toContain(metadata.uid);
    await onKafka.publish(topic, ["after"]);
    await waitForBodies(topic, ["m2", "m3", "after"]);
  });

  test("the install's certificate is not shown to a host that a trigger names", async () => {
    const metadata = { bootstrapServers: kafka.hosts.mutual, tls: "enable", ca: pem.ca };
    await onKafka.create("named");
    await createTrigger("named", { ...shared, metadata });
    await waitForReason("named", "SubscribeFailed");

    await kube.create(Secrets, { metadata: ref("own-certificate"), stringData: pem.client });
    await kube.patch(QueueTriggers, ref("named"), { spec: { secret: "own-certificate" } });
    await waitForReason("named", "Subscribed");
  });

  test("a trigger reconnects when its Secret changes, though nothing has failed", async () => {
    const stringData = { bootstrapServers: kafka.hosts.open, consumerGroup: "first" };
    await onKafka.create("rotated");
    await kube.create(Secrets, { metadata: ref("rotated"), stringData });
    await createTrigger("rotated", { ...shared, secret: "rotated" });
    expect(await waitForReason("rotated", "Subscribed")).toContain("group first");
    await kube.patch(Secrets, ref("rotated"), { stringData: { consumerGroup: "second" } });
    await eventually(async () =>
      expect(await waitForReason("rotated", "Subscribed")).toContain("group second"),
    );
  });

  test("a broker that never ends its response stops its own tenant's client, and nothing else", async () => {
    const filler = Buffer.alloc(MIB, 0x7f);
    const flood = createServer((socket) => {
      const pour = () => {
        while (socket.write(filler));
      };
      socket
        .on("error", () => undefined)
        .on("drain", pour)
        .once("data", pour);
    }).listen(0, "127.0.0.1");
    await once(flood, "listening");
    onTestFinished(() => void flood.close());
    await onKafka.create("bystander");
    const held = gate("bystander", "m0");
    await createTrigger("bystander", shared);
    await onKafka.publish("bystander", numbered(2));
    await held.reached();
    const before = await cluster.podAndContainerIds("cladding", "svc=triggers");

    const bootstrapServers = `127.0.0.1:${(flood.address() as AddressInfo).port}`;
    await createTrigger("flooded", { ...shared, metadata: { bootstrapServers } }, NEIGHBOUR);
    expect(await waitForReason("flooded", "SubscribeFailed", NEIGHBOUR)).toContain("more than 256 MiB");
    held.open();
    await waitForBodies("bystander", numbered(2));
    expect(await cluster.podAndContainerIds("cladding", "svc=triggers")).toEqual(before);
  });
});

describe.runIf(NATS_PROGRAM)("on NATS", () => {
  test("a trigger whose subject is widened keeps its position, and receives the new subjects", async () => {
    await onNats.create("wide.*");
    await createTrigger("wide", { ...specFor(BROKERS[1]!), topic: "wide.a" });
    await onNats.publish("wide.a", ["before"]);
    await waitForBodies("wide.a", ["before"]);
    await kube.patch(QueueTriggers, ref("wide"), { spec: { topic: "wide.*" } });
    await waitForReason("wide", "Subscribed");
    await onNats.publish("wide.b", ["after"]);
    await waitForBodies("wide.*", ["after"]);
  });

  test("a server that sends no greeting is reported, and its socket is closed", async () => {
    const silent = createServer().listen(0, "127.0.0.1");
    await once(silent, "listening");
    onTestFinished(() => void silent.close());
    const closed = once(silent, "connection").then(([socket]) => once((socket as Socket).resume(), "close"));
    const natsServer = `127.0.0.1:${(silent.address() as AddressInfo).port}`;
    await createTrigger("silent", { messageQueueType: "nats-jetstream", metadata: { natsServer } });
    expect(await waitForReason("silent", "SubscribeFailed")).toContain(`Cannot connect to ${natsServer}`);
    await closed;
  });
});

describe("a tenant with no grants", () => {
  const confined = (name: string, reason: string) => waitForReason(name, reason, CONFINED);
  const allow = (allow: object) => cluster.changeTenant(CONFINED, { allow });

  /** Listens on a port of `host`, counts the connections, and forwards them to `target`. */
  async function relay(host: string, target?: string) {
    const open = new Set<Socket>();
    let count = 0;
    const server = createServer((socket) => {
      count++;
      open.add(socket.on("error", () => undefined).once("close", () => open.delete(socket)));
      if (!target) return void socket.destroy();
      const upstream = connect(Number(target.split(":")[1]), "127.0.0.1").on("error", () => socket.destroy());
      socket.pipe(upstream).pipe(socket);
    }).listen(0, host);
    await once(server, "listening");
    onTestFinished(async () => void (server.close(), await allow({ brokers: [] })));
    return { port: (server.address() as AddressInfo).port, open, connections: () => count };
  }

  test("cannot reach loopback by any name or address, with either client", async () => {
    const { port, connections } = await relay("127.0.0.1");
    const names = ["127.0.0.1", "localhost", "0.0.0.0", "2130706433", "0x7f.1"];
    const specs = [
      ...names.map((host) => ({
        messageQueueType: "kafka",
        metadata: { bootstrapServers: `${host}:${port}` },
      })),
      { messageQueueType: "kafka", metadata: { bootstrapServers: `localhost:${port}`, tls: "enable" } },
      ...["nats://127.0.0.1", "tls://127.0.0.1", "[::ffff:127.0.0.1]"].map((host) => ({
        messageQueueType: "nats-jetstream",
        metadata: { natsServer: `${host}:${port}` },
      })),
    ];
    for (const [i, spec] of specs.entries()) await createTrigger(`loop-${i}`, spec, CONFINED);
    for (const i of specs.keys())
      expect(await confined(`loop-${i}`, "BrokerNotAllowed")).toContain("is a loopback address");
    expect(connections()).toBe(0);
  });

  test.runIf(NATS_PROGRAM)(
    "is told the command that allows its broker, and loses the connection when the grant is removed",
    async () => {
      const { port, open } = await relay("127.0.0.1", natsHost);
      await onNats.create("granted");
      const metadata = { natsServer: `tls://127.0.0.1:${port}`, ...BROKER_LOGIN, ca: pem.ca };
      await createTrigger("granted", { messageQueueType: "nats-jetstream", metadata }, CONFINED);
      const [, command] = /"clad (.+)"/.exec(await confined("granted", "BrokerNotAllowed"))!;
      expect(command).toBe(`tenant enable -n ${CONFINED} --allow-brokers 127.0.0.1:${port}`);
      await cluster.clad(command!);
      await confined("granted", "Subscribed");
      expect(open.size).toBe(1);

      await allow({ brokers: [] });
      await confined("granted", "BrokerNotAllowed");
      await eventually(() => expect(open.size).toBe(0));
    },
  );

  test.runIf(HAS_MAVEN)(
    "cannot be redirected to a forbidden address by its broker, unless that broker is granted",
    async () => {
      const bootstrapServers = `127.0.0.2:${(await relay("127.0.0.2", kafka.hosts.open)).port}`;
      await onKafka.create("led");
      await allow({ brokers: ["127.0.0.2/32"] });
      await createTrigger("led", { messageQueueType: "kafka", metadata: { bootstrapServers } }, CONFINED);
      await eventually(async () =>
        expect(await confined("led", "BrokerNotAllowed")).toContain(
          `${kafka.hosts.open}, which ${bootstrapServers} leads to`,
        ),
      );
      await allow({ brokers: [bootstrapServers] });
      await confined("led", "Subscribed");
    },
  );

  test.runIf(HAS_MAVEN)(
    "has the install's brokers for its own topics, and for others while they are granted",
    async () => {
      const topic = `${CONFINED}.in`;
      await onKafka.create(topic);
      await createTrigger("own", { messageQueueType: "kafka", topic }, CONFINED);
      await confined("own", "Subscribed");
      await createTrigger("foreign", { messageQueueType: "kafka", topic, errorTopic: "queues.in" }, CONFINED);
      const [, command] = /"clad (.+)"/.exec(await confined("foreign", "SettingsInvalid"))!;
      await cluster.clad(command!);
      await confined("foreign", "Subscribed");
      await allow({ kafkaTopics: [] });
      await confined("foreign", "SettingsInvalid");
    },
  );
});

test.each([
  ["reserved", AUTH_SECRET, "holds Cladding's keys"],
  ["absent", "absent", "There is no Secret absent in queues"],
])("a trigger whose Secret is %s says so", async (name, secret, message) => {
  await createTrigger(name, { messageQueueType: "kafka", secret });
  expect(await waitForReason(name, "SettingsInvalid")).toContain(message);
});
