/**
 * Serves MessageQueueTriggers. It passes each one to KEDA or to the built-in consumer, depending on
 * `mqtkind`.
 */

import { QueueTriggers, type QueueTrigger } from "../../api/kinds.ts";
import type { TriggerSource } from "../source.ts";
import type { BuiltInConsumers } from "./consumers.ts";
import { ignoredByConnector } from "./ignored-fields.ts";

export function queueSource(
  builtIn: BuiltInConsumers,
  keda: TriggerSource<QueueTrigger>["run"],
): TriggerSource<QueueTrigger> {
  return {
    kind: QueueTriggers,
    condition: { type: "BindingReady", failureReason: "SubscribeFailed" },
    ignoredFields: (trigger) =>
      trigger.spec.mqtkind === "keda" ? ignoredByConnector(trigger) : builtIn.ignoredFields(trigger),
    run: (run) => (run.trigger.spec.mqtkind === "keda" ? keda(run) : builtIn.run(run)),
  };
}
