/** The Prometheus metrics of the built-in consumers, with the names that Fission uses. */

import type { Metrics } from "../../base/metrics.ts";
import { onAbort } from "../../base/time.ts";
import type { Ref } from "../../kube/objects.ts";
import type { MessageHandler } from "./deliver.ts";

export interface ConsumerMetrics {
  labels: { trigger_namespace: string; trigger_name: string };
  topic: string;
  isSubscribed: boolean;
  processed: number;
  /** The unacknowledged messages, by partition. */
  lag: Map<number, number>;
  /** Returns a handler that counts the messages that it passes to `handleMessage`. */
  wrap(handleMessage: MessageHandler): MessageHandler;
  setLag: (partition: number, messages: number) => void;
}

/** Limits the number of time series, because the tenant's broker decides how many partitions there are. */
const MAX_PARTITIONS_REPORTED = 256;

const LABELS = ["trigger_namespace", "trigger_name"];

/** Registers the metrics, and returns the function that adds a trigger's time series until `signal` aborts. */
export function queueMetrics(metrics: Metrics) {
  const consumers = new Set<ConsumerMetrics>();
  let inProcess = 0;

  const subscriptions = () => [...consumers].filter(({ isSubscribed }) => isSubscribed).length;
  metrics.gauge("fission_mqt_subscriptions", "Triggers that are subscribed.", subscriptions);
  metrics.gauge("fission_mqt_inprocess", "Messages that are being delivered.", () => inProcess);
  const statuses = () => [...consumers].map((each) => [each.labels, Number(each.isSubscribed)] as const);
  metrics.gauge("fission_mqt_status", "1 while a trigger is subscribed.", statuses, LABELS);
  metrics.counter(
    "fission_mqt_messages_processed_total",
    "Messages that have been delivered or given up.",
    () => [...consumers].map(({ labels, processed }) => [labels, processed]),
    LABELS,
  );
  metrics.gauge(
    "fission_mqt_message_lag",
    "Messages of a partition that are not acknowledged yet.",
    () =>
      [...consumers].flatMap(({ labels, topic, lag }) =>
        [...lag].map(([partition, messages]) => [{ ...labels, topic, partition: `${partition}` }, messages]),
      ),
    [...LABELS, "topic", "partition"],
  );

  return ({ namespace, name }: Ref, topic: string, signal: AbortSignal): ConsumerMetrics => {
    const consumer: ConsumerMetrics = {
      labels: { trigger_namespace: namespace, trigger_name: name },
      topic,
      isSubscribed: false,
      processed: 0,
      lag: new Map(),
      wrap: (handleMessage) => async (message, signals) => {
        inProcess++;
        const decision = await handleMessage(message, signals).finally(() => inProcess--);
        if (decision.ack) consumer.processed++;
        return decision;
      },
      setLag(partition, messages) {
        if (partition >= 0 && partition < MAX_PARTITIONS_REPORTED) consumer.lag.set(partition, messages);
      },
    };
    consumers.add(consumer);
    onAbort(signal, () => consumers.delete(consumer));
    return consumer;
  };
}
