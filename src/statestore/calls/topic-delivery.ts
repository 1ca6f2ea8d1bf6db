/** Publishes the result of a call to a topic on the install's Kafka brokers. */

import type { Producer } from "@platformatic/kafka";
import type { StoredRequest } from "../../api/invocations.ts";
import { topicViolation } from "../../api/queues.ts";
import { parseStoreName } from "../../api/store-protocol.ts";
import { messageOf } from "../../base/errors.ts";
import { readSharedKafka, type KafkaSettings } from "../../component/shared-kafka.ts";
import type { InvokeOutcome } from "../../invoke/request.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";
import type { DispatcherOptions } from "./dispatcher.ts";
import { topicOf } from "./rows.ts";

const PUBLISHED: InvokeOutcome = { result: "completed", status: 200, headers: {}, body: Buffer.alloc(0) };

export function topicDelivery(
  kafka: KafkaSettings | undefined,
  tenants: Pick<TenantSet, "get">,
): DispatcherOptions["deliver"] {
  let producer: Promise<Producer> | undefined;
  return async (row) => {
    const [topic = "", { namespace }] = [topicOf(row), parseStoreName(row.store)];
    if (!kafka)
      return { result: "unknown", cause: "The install has no Kafka brokers. Set the chart's kafka.enabled." };
    const violation =
      kafka.tenantTopicsOnly && topicViolation(namespace, [topic], tenants.get(namespace)?.allow.kafkaTopics);
    if (violation) return { result: "unknown", cause: violation };
    const used = (producer ??= connect(kafka));
    try {
      const value = Buffer.from((JSON.parse(row.request) as StoredRequest).body, "base64");
      const headers = new Map([[Buffer.from("Content-Type"), Buffer.from("application/json")]]);
      await (await used).send({ messages: [{ topic, value, headers }], acks: -1 });
      return PUBLISHED;
    } catch (error) {
      // The next attempt reads the certificates and asks for the brokers again.
      if (producer === used) producer = undefined;
      used.then((each) => each.close()).catch(() => undefined);
      return { result: "unknown", cause: messageOf(error) };
    }
  };
}

/** The client is loaded only in an install that uses it. */
async function connect(kafka: KafkaSettings): Promise<Producer> {
  const [{ Producer }, { servers, tls }] = await Promise.all([
    import("@platformatic/kafka"),
    readSharedKafka(kafka),
  ]);
  const options = {
    clientId: "cladding",
    bootstrapBrokers: servers,
    tls,
    tlsServerName: true,
    autocreateTopics: true,
  };
  return new Producer({ ...options, retries: 3 }).on("error", () => undefined);
}
