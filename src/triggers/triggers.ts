/**
 * Starts the triggers component. It calls functions on schedules, for Kubernetes events and for queue
 * messages. It also offers functions as MCP tools, and runs canary rollouts.
 */

import { QueueTriggers } from "../api/kinds.ts";
import { httpClient } from "../base/http-client.ts";
import { SECOND, sleepOrAbort } from "../base/time.ts";
import type { KeyedContext, RunningComponent } from "../component/context.ts";
import { TargetResolver } from "../component/target-resolver.ts";
import { whenSynced } from "../tenancy/tenant-set.ts";
import { CanaryController } from "./canary/controller.ts";
import { Invoker } from "../invoke/client.ts";
import { KedaController, type KedaSettings } from "./keda/controller.ts";
import { startMcp, type McpSettings } from "./mcp/mcp.ts";
import { builtInConsumers, type QueueSettings } from "./mq/consumers.ts";
import { ignoredByConnector } from "./mq/ignored-fields.ts";
import { trackFissionTimer, replaceFissionTriggers } from "./fission/handover.ts";
import { Supervisor } from "./supervisor.ts";
import { claimTicks } from "./timer/checkpoint.ts";
import { TimerScheduler } from "./timer/scheduler.ts";
import { transformFunction } from "./transforms.ts";
import { watchSource } from "./kubewatch/source.ts";

export interface TriggerSettings {
  /** The port of the Service router-internal. */
  routerPort: number;
  keda: KedaSettings;
  /** Absent when MCP is off. */
  mcp?: McpSettings;
  queues: QueueSettings;
}

/** How long a shutdown waits for invocations in flight. The pod's termination grace period is 30 s. */
const DRAIN_MS = 25 * SECOND;

export async function startTriggers(
  context: KeyedContext,
  settings: TriggerSettings,
): Promise<RunningComponent> {
  const { kube, log, addresses, keys, controlPlane } = context;
  const router = addresses.service({ namespace: controlPlane, name: "router-internal" }, settings.routerPort);
  const invoker = new Invoker(httpClient(router), keys);
  const functions = new TargetResolver(context, transformFunction);
  const timers = new TimerScheduler({ invoker, log, claim: (until) => claimTicks(context, until) });
  const watches = new Supervisor(context, functions, watchSource(kube, invoker));
  const builtIn = builtInConsumers(context, invoker, settings.queues);
  // `mqtkind` decides whether KEDA or this process consumes a queue.
  const queues = new Supervisor(context, functions, {
    kind: QueueTriggers,
    condition: { type: "BindingReady", failureReason: "SubscribeFailed" },
    ignoredFields: (trigger) =>
      trigger.spec.mqtkind === "keda" ? ignoredByConnector(trigger) : builtIn.ignoredFields(trigger),
    run: (run): Promise<void> => (run.trigger.spec.mqtkind === "keda" ? keda.run(run) : builtIn.run(run)),
  });
  const keda = new KedaController(context, queues.triggers, settings.keda, settings.routerPort);
  const supervisors = [new Supervisor(context, functions, timers), watches, queues];
  const canaries = new CanaryController(context, functions);
  const fissionTimerSeenAt = trackFissionTimer(context);

  await whenSynced(...functions.informers, ...supervisors.map(({ triggers }) => triggers));
  await canaries.whenSynced();
  const mcp = await startMcp(context, { functions, invoker }, settings.mcp);
  void replaceFissionTriggers(context, watches.triggers);

  let timersStopped: Promise<void> | undefined;
  return {
    onStartedLeading(leaderSignal) {
      for (const each of [...supervisors, keda, canaries, mcp]) each.onStartedLeading(leaderSignal);
      timersStopped = timers.onStartedLeading(leaderSignal, fissionTimerSeenAt());
    },
    async stop() {
      const stopped = Promise.all([timersStopped, mcp.stop(), ...supervisors.map((each) => each.whenIdle())]);
      await Promise.race([stopped, sleepOrAbort(DRAIN_MS, context.signal)]);
    },
  };
}
