/** The Prometheus metrics of the built-in consumers, with the names that Fission uses. */

import type { Metrics } from "../../base/metrics.ts";
import type { Ref } from "../../kube/objects.ts";
import type { MessageHandler } from "./deliver.ts";

export interface ConsumerMetrics {
  isSubscribed: boolean;
  /** Returns a handler that counts the messages that it passes to `handleMessage`. */
  wrap(handleMessage: MessageHandler): MessageHandler;
  setLag: (partition: number, messages: number) => void;
  /** Removes the trigger's time series. */
  close(): void;
}

interface ConsumerCounts {
  trigger: Ref;
  count: number;
  topic: string;
  /** The unacknowledged messages, by partition. */
  lag: Map<number, number>;
}

/** Limits the number of time series, because the tenant's broker decides how many partitions there are. */
const MAX_PARTITIONS_REPORTED = 256;

const labelsOf = ({ namespace, name }: Ref) => ({ trigger_namespace: namespace, trigger_name: name });

export class QueueMetrics {
  readonly #counts = new Map<ConsumerMetrics, ConsumerCounts>();
  #inProcess = 0;

  constructor(metrics: Metrics) {
    const labels = ["trigger_namespace", "trigger_name"];
    const byTrigger = (measure: (consumerMetrics: ConsumerMetrics, count: number) => number) => () =>
      [...this.#counts].map(
        ([consumerMetrics, { trigger, count }]) =>
          [labelsOf(trigger), measure(consumerMetrics, count)] as const,
      );
    metrics.gauge(
      "fission_mqt_subscriptions",
      "Triggers that are subscribed.",
      () => [...this.#counts.keys()].filter(({ isSubscribed }) => isSubscribed).length,
    );
    metrics.gauge("fission_mqt_inprocess", "Messages that are being delivered.", () => this.#inProcess);
    metrics.gauge(
      "fission_mqt_status",
      "1 while a trigger is subscribed.",
      byTrigger(({ isSubscribed }) => Number(isSubscribed)),
      labels,
    );
    metrics.counter(
      "fission_mqt_messages_processed_total",
      "Messages that have been delivered or given up.",
      byTrigger((_, count) => count),
      labels,
    );
    metrics.gauge(
      "fission_mqt_message_lag",
      "Messages of a partition that are not acknowledged yet.",
      () =>
        [...this.#counts.values()].flatMap(({ trigger, topic, lag }) =>
          [...lag].map(([partition, left]) => [
            { ...labelsOf(trigger), topic, partition: `${partition}` },
            left,
          ]),
        ),
      [...labels, "topic", "partition"],
    );
  }

  open(trigger: Ref, topic: string): ConsumerMetrics {
    const counts: ConsumerCounts = { trigger, count: 0, topic, lag: new Map() };
    const consumerMetrics: ConsumerMetrics = {
      isSubscribed: false,
      wrap: (handleMessage) => async (message, signals) => {
        this.#inProcess++;
        const decision = await handleMessage(message, signals).finally(() => this.#inProcess--);
        if (decision.ack) counts.count++;
        return decision;
      },
      setLag(partition, messages) {
        if (partition >= 0 && partition < MAX_PARTITIONS_REPORTED) counts.lag.set(partition, messages);
      },
      close: () => void this.#counts.delete(consumerMetrics),
    };
    this.#counts.set(consumerMetrics, counts);
    return consumerMetrics;
  }
}
