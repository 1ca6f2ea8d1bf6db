/** Reads the settings of the install's Kafka brokers, which queue triggers and the results of async calls use. */

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Path } from "../api/names.ts";
import { ignoreMissing } from "../base/errors.ts";
import { mountedPath } from "../base/pod-root.ts";
import { flagSetting, listSetting } from "./env.ts";

export interface SharedKafka {
  servers: string[];
  tls?: { ca?: string; cert?: string; key?: string; rejectUnauthorized: boolean };
  /** If set, a tenant without its own credentials may use only topics that begin with its name and a dot. */
  tenantTopicsOnly: boolean;
}

export type KafkaSettings = Omit<SharedKafka, "tls"> & { tls?: { dir: string; rejectUnauthorized: boolean } };

/** Returns `undefined` if the install has no brokers. */
export function kafkaSettings(): KafkaSettings | undefined {
  const servers = listSetting("MESSAGE_QUEUE_URL");
  if (servers.length === 0) return undefined;
  const tls = {
    dir: mountedPath(Path.kafkaTls),
    rejectUnauthorized: !flagSetting("INSECURE_SKIP_VERIFY", false),
  };
  return {
    servers,
    tls: flagSetting("TLS_ENABLED", false) ? tls : undefined,
    tenantTopicsOnly: flagSetting("CLADDING_KAFKA_TENANT_TOPICS_ONLY", true),
  };
}

/** Adds the brokers' certificates. They are read each time, because they can be renewed. */
export async function readSharedKafka(kafka: KafkaSettings): Promise<SharedKafka> {
  if (!kafka.tls) return { ...kafka, tls: undefined };
  const { dir, rejectUnauthorized } = kafka.tls;
  const [ca, cert, key] = await Promise.all(
    ["caCert", "userCert", "userKey"].map((name) => readFile(join(dir, name), "utf8").catch(ignoreMissing)),
  );
  return { ...kafka, tls: { ca, cert, key, rejectUnauthorized } };
}
