/**
 * Replaces Fission's timer, kubewatcher and queue consumers. A takeover leaves them running until this
 * component is ready.
 */

import type { WatchTrigger } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { isFissionComponent, RETAINED_TRIGGER_DEPLOYMENTS } from "../../api/fission-compat.ts";
import { containsFields } from "../../base/data.ts";
import { periodic } from "../../base/periodic.ts";
import { linkedAbortController, SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import { Deployments } from "../../kube/kinds.ts";
import { refOf, type Stored } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import { watchTargetOf, loadCheckpoint } from "../kubewatch/checkpoint.ts";

type Watches = Cache<WatchTrigger>;

/**
 * Deletes Fission's trigger Deployments, and resolves when their pods are gone. Call it when this replica is
 * ready to lead. No replica leads before then.
 */
export async function replaceFissionTriggers(context: KeyedContext, watches: Watches): Promise<void> {
  const { log, signal, fission } = context;
  let lastLogged = "";
  const done = linkedAbortController(signal);
  const options = { name: "replace-fission-triggers", intervalMs: 2 * SECOND, log, signal: done.signal };
  await periodic(options, async () => {
    if (fission.running("triggers").length === 0) return done.abort();
    const pods = await deleteFissionDeployments(context, watches);
    if (pods.length > 0 && pods.join() !== lastLogged)
      log.info("waiting for these Fission pods to be removed before leading", { pods });
    lastLogged = pods.join();
  });
}

/**
 * Deletes either all of the retained Deployments or none, because Cladding cannot lead while any of Fission's
 * trigger pods runs. Returns the names of the pods that block this because they belong to no retained
 * Deployment.
 */
async function deleteFissionDeployments(context: KeyedContext, watches: Watches): Promise<string[]> {
  const { kube, log, signal, fission, controlPlane: namespace } = context;
  const found = await Promise.all(
    RETAINED_TRIGGER_DEPLOYMENTS.map((name) => kube.get(Deployments, { namespace, name }, { signal })),
  );
  // A Deployment that a rollback has restored does not have this label.
  const kept = found.flatMap((each) =>
    each?.metadata.labels?.[Label.kept] && isFissionComponent(each.spec?.template ?? {}) ? each : [],
  );
  const isKept = ({ metadata }: Stored) =>
    kept.some(({ spec }) => containsFields(metadata.labels, spec?.selector.matchLabels));
  const blockingPods = fission.running("triggers").filter((pod) => !isKept(pod));
  if (blockingPods.length > 0) return blockingPods.map(({ metadata }) => metadata.name);

  if (kept.length > 0) await saveWatchCheckpoints(context, watches);
  for (const { name, uid } of kept.map(({ metadata }) => metadata)) {
    await kube.delete(Deployments, { namespace, name }, { uid, signal });
    log.info(`took over from Fission's ${name}`);
  }
  return [];
}

/**
 * Saves each watch's checkpoint while Fission still delivers events, so that no event is lost during the
 * handover.
 */
async function saveWatchCheckpoints({ kube, log, signal }: KeyedContext, watches: Watches): Promise<void> {
  for (const trigger of watches.all()) {
    const target = watchTargetOf(trigger);
    const warn = (error: unknown) =>
      log.warn("cannot save a watch's checkpoint", { ...refOf(trigger), error });
    if (target) await loadCheckpoint(kube, trigger, target, signal).catch(warn);
  }
}

/**
 * Returns a function that gives the last time at which Fission's timer was seen running, or 0 if it never
 * was.
 */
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
