import { QueueTriggers, type QueueTrigger } from "../../api/kinds.ts";
import type { Source } from "../job.ts";

type Runner = Source<QueueTrigger>["run"];

export function queueSource({ builtIn, keda }: { builtIn: Runner; keda: Runner }): Source<QueueTrigger> {
  return {
    kind: QueueTriggers,
    condition: { type: "BindingReady", failure: "SubscribeFailed" },
    run: (job) => (job.trigger.spec.mqtkind === "keda" ? keda(job) : builtIn(job)),
  };
}
