/** Wires up what the executor writes to the state store: its pods' logs and usage. */

import type { KeyedContext } from "../../component/context.ts";
import { storeClient } from "../../component/store-client.ts";
import { UsageSender } from "../../component/usage-sender.ts";
import type { FunctionPod } from "../../api/function-pods.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { LogCollector } from "./log-collector.ts";
import { LogOutbox } from "./log-outbox.ts";
import { PodTime } from "./pod-time.ts";

/** Returns `undefined` if the install has no state store. */
export function storeRecorders(context: KeyedContext, caches: ExecutorCaches) {
  const client = storeClient(context);
  if (!client) return undefined;
  const [sender, outbox] = [new UsageSender(context, client), new LogOutbox(context, client)];
  const [podTime, logs] = [new PodTime(caches, sender), new LogCollector(context, caches, outbox)];
  return {
    beforeDeletion: (pod: FunctionPod) => logs.beforeDeletion(pod),
    onStartedLeading(leaderSignal: AbortSignal) {
      podTime.onStartedLeading(leaderSignal);
      logs.onStartedLeading(leaderSignal);
    },
    async stop() {
      await sender.stop();
      await outbox.sendAll();
    },
  };
}
