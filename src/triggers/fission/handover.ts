/** How this component takes the place of Fission's timer, kubewatcher and queue consumers, which a takeover keeps for it. */
import type { WatchTrigger } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { isFissionComponent, RETAINED_TRIGGER_DEPLOYMENTS } from "../../api/fission-compat.ts";
import { containsFields } from "../../base/data.ts";
import { periodic } from "../../base/periodic.ts";
import { linkedAbortController, SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import { Deployments } from "../../kube/kinds.ts";
import { refOf } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import { watchTargetOf, loadCheckpoint } from "../kubewatch/checkpoint.ts";

/** Call it once we could lead, which we do when the last of them has ended. */
export async function replaceFissionTriggers(
  context: KeyedContext,
  watches: Cache<WatchTrigger>,
): Promise<void> {
  const { log, signal, fission } = context;
  let lastLogged = "";
  const done = linkedAbortController(signal);
  await periodic(
    { name: "replace-fission-triggers", intervalMs: 2 * SECOND, log, signal: done.signal },
    async () => {
      if (fission.running("triggers").length === 0) return done.abort();
      const pods = await deleteFissionDeployments(context, watches);
      if (pods.length > 0 && pods.join() !== lastLogged)
        log.info("not leading until these pods of Fission's have been removed", { pods });
      lastLogged = pods.join();
    },
  );
}

/** Retires all or none, since we could not lead beside the rest. Gives the pods that are not ours to remove. */
async function deleteFissionDeployments(
  context: KeyedContext,
  watches: Cache<WatchTrigger>,
): Promise<string[]> {
  const { kube, log, signal, fission, controlPlane: namespace } = context;
  const found = await Promise.all(
    RETAINED_TRIGGER_DEPLOYMENTS.map((name) => kube.get(Deployments, { namespace, name }, { signal })),
  );
  // One that a rollback has brought back has no mark.
  const kept = found.flatMap((each) =>
    each?.metadata.labels?.[Label.kept] && isFissionComponent(each.spec?.template ?? {}) ? each : [],
  );
  const blockingPods = fission
    .running("triggers")
    .filter(
      (pod) => !kept.some(({ spec }) => containsFields(pod.metadata.labels, spec?.selector.matchLabels)),
    );
  if (blockingPods.length > 0) return blockingPods.map(({ metadata }) => metadata.name);

  if (kept.length > 0) await saveWatchCheckpoints(context, watches);
  for (const {
    metadata: { name, uid },
  } of kept) {
    await kube.delete(Deployments, { namespace, name }, { uid, signal });
    log.info(`took over from Fission's ${name}`);
  }
  return [];
}

/** While Fission still delivers, so that no event falls between its end and our beginning. */
async function saveWatchCheckpoints(
  { kube, log, signal }: KeyedContext,
  watches: Cache<WatchTrigger>,
): Promise<void> {
  for (const trigger of watches.all()) {
    const target = watchTargetOf(trigger);
    const warn = (error: unknown) => log.warn("cannot mark a watch's position", { ...refOf(trigger), error });
    if (target) await loadCheckpoint(kube, trigger, target, signal).catch(warn);
  }
}

/** Gives the time when Fission's timer was last seen running, or 0. */
export function trackFissionTimer({ fission }: Pick<KeyedContext, "fission">): () => number {
  let [seenAt, wasRunning] = [0, false];
  const update = () => {
    const isRunning = fission.running("timer").length > 0;
    if (isRunning || wasRunning) seenAt = Date.now();
    wasRunning = isRunning;
    return seenAt;
  };
  fission.onComponentChange(update);
  return update;
}
