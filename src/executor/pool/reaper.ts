import { limitsOf, type FunctionLimits } from "../../api/defaults.ts";
import {
  functionsIn,
  isDeploymentBacked,
  isShared,
  isUsed,
  stateOf,
  type FunctionPod,
  type PodState,
} from "../../api/function-pods.ts";
import { Annotation } from "../../api/names.ts";
import { groupBy } from "../../base/data.ts";
import type { Logger } from "../../base/log.ts";
import { SECOND, sleepOrAbort } from "../../base/time.ts";
import { isDeleting, namespaceOf, type Ref } from "../../kube/objects.ts";
import { unnamedSecretMs } from "../pod/loaded-secrets.ts";
import type { Inventory } from "../cache/informers.ts";
import { RESTORE_PATIENCE_MS } from "../function/orphan-grace.ts";
import type { PodActions } from "./pod-lifecycle.ts";
import type { Starter } from "./specializer.ts";
import { situationOf } from "../function/observe.ts";
import type { Slots } from "../scaling/permits.ts";
import type { Usage } from "../scaling/idle-tracker.ts";

export interface Reaper {
  inventory: Inventory;
  actions: PodActions;
  usage: Usage;
  starter: Starter;
  slots: Slots;
  log: Logger;
}

/** With `fn`, a pod is retired for that function alone. */
type Act = (step: "retire" | "delete", pod: FunctionPod, fn?: string) => void;

const SWEEP_EVERY_MS = SECOND;

/** Retires pods that are no longer needed, and deletes each only when its last request has ended. */
export async function reap(reaper: Reaper, leaderSignal: AbortSignal): Promise<void> {
  // A step that hangs on one tenant's pod holds up neither the next sweep nor anyone else's pods.
  const underWay = new Set<string>();
  const act: Act = (step, pod, fn) => {
    const { uid, name, namespace } = pod.metadata;
    if (underWay.has(uid)) return;
    underWay.add(uid);
    void (fn ? reaper.actions.withdraw(pod, fn, leaderSignal) : reaper.actions[step](pod, leaderSignal))
      .catch(
        (error: unknown) =>
          leaderSignal.aborted || reaper.log.warn(`cannot ${step} a pod`, { namespace, name, error }),
      )
      .finally(() => underWay.delete(uid));
  };

  while (!leaderSignal.aborted) {
    await sweep(reaper, act, leaderSignal);
    await sleepOrAbort(SWEEP_EVERY_MS, leaderSignal);
  }
}

async function sweep(reaper: Reaper, act: Act, leaderSignal: AbortSignal) {
  const { inventory, usage, starter, slots } = reaper;
  const tenantOf = (pod: FunctionPod) => inventory.tenants.tenantOf(namespaceOf(pod));
  // The pods of a function's own Deployment come and go with its replicas.
  const inState = (state: PodState) =>
    inventory.pods
      .all()
      .filter((pod) => stateOf(pod) === state && !isDeploymentBacked(pod) && inventory.knows(tenantOf(pod)));

  // A failed load leaves these, and so does an executor that died, whose word may have sent a request there.
  for (const pod of inState("claimed")) if (!starter.isStarting(pod)) act("retire", pod);
  for (const pod of inState("warm")) if (isAbandoned(pod)) act("delete", pod);
  for (const pod of inState("void")) act("retire", pod);

  const draining = inState("draining").filter((pod) => !isDeleting(pod));
  if (draining.length === 0 && !inventory.pods.all().some((pod) => stateOf(pod) === "serving")) return;
  const census = await usage.census(
    draining.map((pod) => pod.metadata.uid),
    leaderSignal,
  );

  const { inFlight, stuck, complete } = census;
  for (const pod of draining) {
    if (!inFlight.has(pod.metadata.uid) && (complete || isOverdue(pod))) act("delete", pod);
  }
  slots.sawCensus(census);

  const isDone = (pod: FunctionPod) =>
    stuck.has(pod.metadata.uid) ||
    (isUsed(pod) && !slots.isHeld(pod)) ||
    (functionsIn(pod).length === 0 && !starter.isStarting(pod));
  const serving = inState("serving");
  for (const pod of serving) if (isDone(pod)) act("retire", pod);
  for (const [tenant, pods] of groupBy(serving, tenantOf)) trim(tenant, pods, reaper, act);
}

function trim(tenant: string, pods: FunctionPod[], reaper: Reaper, act: Act): void {
  const kept = new Set(pods);
  const loads = pods.flatMap((pod) => functionsIn(pod).map(({ name }) => ({ pod, name })));
  for (const [name, own] of groupBy(loads, (load) => load.name)) {
    for (const pod of unwanted(
      { namespace: tenant, name },
      own.map((load) => load.pod),
      reaper,
    )) {
      act("retire", pod, name);
      kept.delete(pod);
    }
  }
  for (const pod of overBudget(tenant, [...kept], reaper)) act("retire", pod);
}

/** After a budget has been lowered. Not while a pod is being replaced, which takes one more for a moment. */
function overBudget(
  tenant: string,
  pods: FunctionPod[],
  { inventory, usage, starter }: Reaper,
): FunctionPod[] {
  const budget = inventory.tenants.get(tenant)?.budget.functionPods ?? Infinity;
  const room = Math.max(budget - inventory.replicasIn(tenant), 0);
  if (pods.length <= room || starter.startingIn(tenant).length > 0) return [];
  return pods.toSorted((a, b) => usage.idleMs(a) - usage.idleMs(b)).slice(room);
}

function unwanted(ref: Ref, pods: FunctionPod[], { inventory, usage }: Reaper): FunctionPod[] {
  const fn = inventory.tenants.phaseOf(ref.namespace) === "active" ? inventory.functions.get(ref) : undefined;
  if (!fn) return pods;
  const overdue = pods.filter((pod) => unnamedSecretMs(pod, fn) <= 0);
  if (overdue.length > 0) return overdue;
  const limits = limitsOf(fn);
  if (limits.executor !== "poolmgr") return situationOf(ref, inventory).serving.length > 0 ? pods : [];
  if (pods.some(isShared)) {
    // A shared pod takes any number of requests, so it stands in for all that are outdated.
    const { serving, outdated } = situationOf(ref, inventory);
    if (outdated.length > 0 && serving.some((pod) => isShared(pod) && !outdated.includes(pod)))
      return outdated;
  }
  return surplus(
    pods.filter((pod) => !isShared(pod) && !isUsed(pod)),
    usage,
    limits,
  );
}

/** Pods idle for too long, sparing the `retainPods` last used, and those beyond `concurrency` plus an update's extra one. */
function surplus(pods: FunctionPod[], usage: Usage, limits: FunctionLimits): FunctionPod[] {
  const isIdle = (pod: FunctionPod) => usage.idleInMs([pod], limits.idleTimeoutMs) <= 0;
  return pods
    .map((pod) => ({ pod, idleMs: usage.idleMs(pod) }))
    .sort((a, b) => a.idleMs - b.idleMs)
    .filter(({ pod }, rank) => (rank >= limits.retainPods && isIdle(pod)) || rank > limits.maxPods)
    .map(({ pod }) => pod);
}

/** Restored without the ReplicaSet that would have adopted it, so no pool counts it or keeps it up to date. */
function isAbandoned({ metadata }: FunctionPod): boolean {
  return (
    !metadata.ownerReferences?.length &&
    Date.now() - Date.parse(metadata.creationTimestamp ?? "") > RESTORE_PATIENCE_MS
  );
}

function isOverdue({ metadata }: FunctionPod): boolean {
  return Date.now() > Date.parse(metadata.annotations?.[Annotation.drainUntil] ?? "");
}
