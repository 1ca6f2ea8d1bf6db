/**
 * Keeps the pods that aliases need although no request uses them, and finds the pods that aliases have left. The
 * reaper asks every second.
 */

import { isRoutable, isShared, type FunctionPod } from "../../api/function-pods.ts";
import { qualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import type { FunctionAlias } from "../../api/kinds.ts";
import { MINUTE } from "../../base/time.ts";
import { keyOf, namespaceOf } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { isProvisioned } from "../provisioned/labels.ts";
import type { IdleTracker } from "../scaling/idle-tracker.ts";
import type { PodBudget } from "../scaling/pod-budget.ts";
import type { WarmUps } from "./warm-ups.ts";

/** For this long after a move, the version that the alias has left keeps one pod, so that a rollback is instant. */
const ROLLBACK_POD_MS = 10 * MINUTE;

export interface KeptPodsDeps {
  caches: ExecutorCaches;
  budget: PodBudget;
  idleTracker: IdleTracker;
  warmUps: Pick<WarmUps, "targets">;
}

export interface AliasPods {
  /** The tenants that may exceed their budget by one pod, because one of their aliases is moving. */
  movingTenants: Set<string>;
  /** The pods that aliases have left in tenants whose budget is used up. They are the first to go. */
  releasable: Set<FunctionPod>;
}

/** Counts the pods of warm-ups and the pods for rollbacks as just used, so that they are not deleted as idle. */
export function keepAliasPods(
  { caches, budget, idleTracker, warmUps }: KeptPodsDeps,
  now: number,
): AliasPods {
  const podsOf = (target: FunctionTarget) => caches.podsOfFunction(target).filter(isRoutable);
  const warming = warmUps.targets();
  for (const pod of warming.flatMap(podsOf)) idleTracker.touch(pod);

  const releasable = new Set<FunctionPod>();
  for (const alias of caches.aliases.all()) {
    const [last, ...earlier] = leftVersions(alias, now);
    if (!last) continue;
    if (budget.freePods(last.namespace, []) > 0) {
      const [lastUsed] = podsOf(last).sort((a, b) => idleTracker.idleMs(a) - idleTracker.idleMs(b));
      if (lastUsed) idleTracker.touch(lastUsed);
      continue;
    }
    const isNeeded = (target: FunctionTarget) =>
      caches.versionsInUse.isAliased(target) || warming.some((each) => keyOf(each) === keyOf(target));
    for (const pod of [last, ...earlier].filter((target) => !isNeeded(target)).flatMap(podsOf))
      if (!isShared(pod) && !isProvisioned(pod)) releasable.add(pod);
  }
  return { movingTenants: new Set(warming.map(({ namespace }) => namespace)), releasable };
}

/** Returns the versions that the alias has left a short time ago, the latest first. */
function leftVersions(alias: FunctionAlias, now: number): FunctionTarget[] {
  return (alias.status?.history ?? [])
    .filter(({ switchedAt }) => Math.abs(now - Date.parse(switchedAt)) < ROLLBACK_POD_MS)
    .map(({ version }) => ({
      namespace: namespaceOf(alias),
      name: qualifiedName(alias.spec.functionName, version),
    }))
    .reverse();
}
