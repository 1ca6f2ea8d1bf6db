import { QueueTriggers, type QueueTrigger } from "../../api/kinds.ts";
import type { Source } from "../job.ts";

export function queueSource(keda: Source<QueueTrigger>["run"]): Source<QueueTrigger> {
  return {
    kind: QueueTriggers,
    condition: { type: "BindingReady", failure: "SubscribeFailed" },
    async run(job) {
      if (job.trigger.spec.mqtkind === "keda") await keda(job);
    },
  };
}
