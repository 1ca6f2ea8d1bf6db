import type { Metrics } from "../../base/metrics.ts";
import type { Ref } from "../../kube/objects.ts";
import type { Settle } from "./settle.ts";

export interface Consumer {
  isSubscribed: boolean;
  /** Wraps the handler of its messages. */
  counting(settle: Settle): Settle;
  /** Its series go with it. */
  close(): void;
}

/** The metrics of the built-in consumers, under Fission's names. */
export class QueueFigures {
  readonly #processed = new Map<Consumer, { trigger: Ref; count: number }>();
  #inProcess = 0;

  constructor(metrics: Metrics) {
    const labels = ["trigger_namespace", "trigger_name"];
    const byTrigger = (measure: (consumer: Consumer, count: number) => number) => () =>
      [...this.#processed].map(
        ([consumer, { trigger, count }]) =>
          [
            { trigger_namespace: trigger.namespace, trigger_name: trigger.name },
            measure(consumer, count),
          ] as const,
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
  }

  open(trigger: Ref): Consumer {
    const processed = { trigger, count: 0 };
    const consumer: Consumer = {
      isSubscribed: false,
      counting: (settle) => async (message, limits) => {
        this.#inProcess++;
        const settlement = await settle(message, limits).finally(() => this.#inProcess--);
        if (settlement.settled) processed.count++;
        return settlement;
      },
      close: () => void this.#processed.delete(consumer),
    };
    this.#processed.set(consumer, processed);
    return consumer;
  }
}
