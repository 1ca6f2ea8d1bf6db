/** Runs real Kafka and NATS servers on loopback, as child processes of the test. */

import { randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { isListening } from "../../src/base/http-client.ts";
import { LOOPBACK } from "../../src/kube/address-resolver.ts";
import { ManagedProcess } from "../../src/local/child-process.ts";
import { ensurePki } from "../../src/local/pki.ts";
import { cacheDir, onPath } from "../../src/local/paths.ts";
import { PortBlock } from "../../src/local/ports.ts";
import { succeed, type Scratch } from "./commands.ts";
import { eventually } from "./eventually.ts";
import { serveProgram } from "./program.ts";

const KAFKA_VERSION = "3.9.1";

export const NATS_PROGRAM = process.env.NATS_PROGRAM ?? (await onPath("nats-server"))[0];
export const HAS_MAVEN = (await onPath("mvn")).length > 0;
if (!NATS_PROGRAM) console.error("Skipping what needs NATS. Put nats-server on PATH, or in NATS_PROGRAM.");
if (!HAS_MAVEN) console.error("Skipping what needs Kafka. Put Maven and Java on PATH.");

export const BROKER_LOGIN = { username: "ada", password: "open-sesame" };

/** Returns, as PEM, a CA, a server and a client certificate that it has signed, and an unrelated CA. */
export async function certificates(files: Scratch) {
  const pki = await ensurePki(join(files.dir, "pki"));
  const read = (path: string) => readFileSync(path, "utf8");
  const identity = (name: "apiserver" | "node") => ({ cert: read(pki.cert(name)), key: read(pki.key(name)) });
  return {
    ca: read(pki.cert("cluster-ca")),
    otherCa: read(pki.cert("etcd-ca")),
    server: identity("apiserver"),
    client: identity("node"),
  };
}

/** Starts a NATS server that requires TLS and `BROKER_LOGIN`. */
export async function startNats(files: Scratch) {
  const { server } = await certificates(files);
  return serveProgram((port) => {
    const config = {
      listen: `${LOOPBACK}:${port}`,
      jetstream: { store_dir: join(files.dir, "jetstream") },
      tls: { cert_file: files.file("nats.crt", server.cert), key_file: files.file("nats.key", server.key) },
      authorization: { user: BROKER_LOGIN.username, password: BROKER_LOGIN.password },
    };
    return { command: [NATS_PROGRAM!, "-c", files.file("nats.conf", JSON.stringify(config, null, 2))] };
  });
}

/** Returns the Kafka broker's class path. Maven downloads the jars on the first call. */
async function kafkaClassPath(): Promise<string> {
  const jars = join(cacheDir(), `kafka-${KAFKA_VERSION}`);
  if (!existsSync(jars)) {
    console.error(`Installing Kafka ${KAFKA_VERSION}`);
    const own = `${jars}-${randomUUID()}`;
    const named = (coordinates: string) => {
      const [group, artifact, version] = coordinates.split(":");
      return `<groupId>${group}</groupId><artifactId>${artifact}</artifactId><version>${version}</version>`;
    };
    const needs = [`org.apache.kafka:kafka_2.13:${KAFKA_VERSION}`, "org.slf4j:slf4j-simple:1.7.36"];
    const list = needs.map((each) => `<dependency>${named(each)}</dependency>`).join("");
    mkdirSync(own, { recursive: true });
    writeFileSync(
      join(own, "pom.xml"),
      `<project><modelVersion>4.0.0</modelVersion>${named("test:test:1")}<dependencies>${list}</dependencies></project>`,
    );
    const goal = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies";
    await succeed(["mvn", "-q", "-B", goal, "-DoutputDirectory=."], { cwd: own });
    // The link is created only when the download is complete.
    if (!existsSync(jars)) symlinkSync(own, jars);
  }
  return join(jars, "*");
}

export interface Kafka {
  /** Three listeners: one open, one for TLS and `BROKER_LOGIN`, and one for TLS and a client certificate. */
  hosts: Record<"open" | "login" | "mutual", string>;
  /** Returns the number of rebalances. The first member's join counts as one. */
  rebalancesOf(group: string): number;
  stop(): Promise<void>;
}

export async function startKafka(files: Scratch): Promise<Kafka> {
  const dir = join(files.dir, "kafka");
  const { ca, server } = await certificates(files);
  const ports = await PortBlock.claim(dir, undefined, () => ({}));
  const host = async () => `${LOOPBACK}:${await ports.allocate()}`;
  const [hosts, controller] = [
    { open: await host(), login: await host(), mutual: await host() },
    await host(),
  ];
  const listeners = Object.entries(hosts).map(([name, address]) => `${name.toUpperCase()}://${address}`);
  const settings = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "log.dirs": dir,
    "controller.quorum.voters": `1@${controller}`,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "OPEN",
    listeners: [...listeners, `CONTROLLER://${controller}`].join(),
    "advertised.listeners": listeners.join(),
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,OPEN:PLAINTEXT,LOGIN:SASL_SSL,MUTUAL:SSL",
    "listener.name.login.sasl.enabled.mechanisms": "SCRAM-SHA-512",
    "listener.name.login.scram-sha-512.sasl.jaas.config":
      "org.apache.kafka.common.security.scram.ScramLoginModule required;",
    "listener.name.mutual.ssl.client.auth": "required",
    "ssl.keystore.type": "PEM",
    "ssl.keystore.location": files.file("kafka.pem", `${server.key}\n${server.cert}`),
    "ssl.truststore.type": "PEM",
    "ssl.truststore.location": files.file("kafka-ca.pem", ca),
    "auto.create.topics.enable": false,
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.enable": false,
  };
  const lines = Object.entries(settings).map((pair) => pair.join("="));
  const config = files.file("kafka.properties", lines.join("\n"));
  const java = [
    "java",
    "-Xmx384m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-cp",
    await kafkaClassPath(),
  ];
  const user = `SCRAM-SHA-512=[name=${BROKER_LOGIN.username},password=${BROKER_LOGIN.password}]`;
  const id = Buffer.from("cladding's tests").toString("base64url");
  await succeed([...java, "kafka.tools.StorageTool", "format", "-t", id, "-c", config, "--add-scram", user]);

  let output = "";
  const child = new ManagedProcess({
    command: [...java, "kafka.Kafka", config],
    env: { PATH: process.env.PATH },
    onOutput: (chunk) => (output += chunk.toString()),
  });
  await eventually(async () => {
    for (const address of Object.values(hosts))
      if (!(await isListening(`http://${address}`)))
        throw new Error(`Kafka has not started:\n${output.slice(-4096)}`);
  });
  return {
    hosts,
    rebalancesOf: (group) => output.split(`Stabilized group ${group} `).length - 1,
    stop: () => child.stop(0).then(() => ports.close()),
  };
}
