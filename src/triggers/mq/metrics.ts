import type { Metrics } from "../../base/metrics.ts";
import type { Ref } from "../../kube/objects.ts";
import type { Settle } from "./deliver.ts";

export interface Consumer {
  isSubscribed: boolean;
  /** Wraps the handler of a subscription's messages. */
  counting(settle: Settle): Settle;
  setLag: (partition: number, messages: number) => void;
  /** Its series go with it. */
  close(): void;
}

interface Figures {
  trigger: Ref;
  count: number;
  topic: string;
  /** By partition. */
  lag: Map<number, number>;
}

/** A tenant's broker chooses how many there are. */
const PARTITIONS_SHOWN = 256;

const labelsOf = ({ namespace, name }: Ref) => ({ trigger_namespace: namespace, trigger_name: name });

/** The metrics of the built-in consumers, under Fission's names. */
export class QueueFigures {
  readonly #processed = new Map<Consumer, Figures>();
  #inProcess = 0;

  constructor(metrics: Metrics) {
    const labels = ["trigger_namespace", "trigger_name"];
    const byTrigger = (measure: (consumer: Consumer, count: number) => number) => () =>
      [...this.#processed].map(
        ([consumer, { trigger, count }]) => [labelsOf(trigger), measure(consumer, count)] as const,
      );
    metrics.gauge(
      "fission_mqt_subscriptions",
      "Triggers that are subscribed.",
      () => [...this.#processed.keys()].filter(({ isSubscribed }) => isSubscribed).length,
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
      "Messages of a partition that have yet to be acknowledged.",
      () =>
        [...this.#processed.values()].flatMap(({ trigger, topic, lag }) =>
          [...lag].map(([partition, left]) => [
            { ...labelsOf(trigger), topic, partition: `${partition}` },
            left,
          ]),
        ),
      [...labels, "topic", "partition"],
    );
  }

  open(trigger: Ref, topic: string): Consumer {
    const processed: Figures = { trigger, count: 0, topic, lag: new Map() };
    const consumer: Consumer = {
      isSubscribed: false,
      counting: (settle) => async (message, limits) => {
        this.#inProcess++;
        const settlement = await settle(message, limits).finally(() => this.#inProcess--);
        if (settlement.settled) processed.count++;
        return settlement;
      },
      setLag(partition, messages) {
        if (partition >= 0 && partition < PARTITIONS_SHOWN) processed.lag.set(partition, messages);
      },
      close: () => void this.#processed.delete(consumer),
    };
    this.#processed.set(consumer, processed);
    return consumer;
  }
}
