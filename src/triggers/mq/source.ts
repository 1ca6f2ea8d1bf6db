import { QueueTriggers, type QueueTrigger } from "../../api/kinds.ts";
import type { Source } from "../source.ts";
import type { BuiltInConsumers } from "./consumers.ts";
import { ignoredByConnector } from "./ignored-fields.ts";

export function queueSource(
  builtIn: BuiltInConsumers,
  keda: Source<QueueTrigger>["run"],
): Source<QueueTrigger> {
  return {
    kind: QueueTriggers,
    condition: { type: "BindingReady", failure: "SubscribeFailed" },
    ignoredFields: (trigger) =>
      trigger.spec.mqtkind === "keda" ? ignoredByConnector(trigger) : builtIn.ignoredFields(trigger),
    run: (job) => (job.trigger.spec.mqtkind === "keda" ? keda(job) : builtIn.run(job)),
  };
}
