/** How this component takes the place of Fission's timer, kubewatcher and queue consumers, which a takeover keeps for it. */
import { Label } from "../api/names.ts";
import { isFissionComponent, KEPT_SOURCES } from "../api/takeover.ts";
import { SECOND, sleep } from "../base/time.ts";
import { Deployments } from "../kube/kinds.ts";
import type { KeyedContext } from "../tenancy/component.ts";

/**
 * Call it once we could lead, which we do when the last of them has ended.
 * One that a rollback brings back has no mark, and is left alone.
 */
export async function succeedFission({
  kube,
  log,
  signal,
  fission,
  controlPlane,
}: KeyedContext): Promise<void> {
  while (!signal.aborted && fission.running("triggers").length > 0) {
    try {
      for (const name of KEPT_SOURCES) {
        const ref = { namespace: controlPlane, name };
        const kept = await kube.get(Deployments, ref, { signal });
        if (!kept?.metadata.labels?.[Label.kept] || !isFissionComponent(kept.spec?.template ?? {})) continue;
        await kube.delete(Deployments, ref, { uid: kept.metadata.uid, signal });
        log.info(`took over from Fission's ${name}`);
      }
    } catch (error) {
      log.warn("cannot retire Fission's triggers; will retry", { error });
    }
    await sleep(2 * SECOND, signal);
  }
}

/** Gives the time when Fission's timer was last seen running, or 0. */
export function fissionTimerSeen({ fission }: Pick<KeyedContext, "fission">): () => number {
  let [seenAt, wasRunning] = [0, false];
  const look = () => {
    const isRunning = fission.running("timer").length > 0;
    if (isRunning || wasRunning) seenAt = Date.now();
    wasRunning = isRunning;
    return seenAt;
  };
  fission.onComponentChange(look);
  return look;
}
