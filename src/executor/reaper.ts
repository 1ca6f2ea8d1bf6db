import { limitsOf, type FunctionLimits } from "../api/defaults.ts";
import { functionOf, stateOf, type FunctionPod, type PodState } from "../api/function-pods.ts";
import { Annotation } from "../api/names.ts";
import { groupBy } from "../base/data.ts";
import type { Logger } from "../base/log.ts";
import { SECOND, sleep } from "../base/time.ts";
import { isDeleting, namespaceOf, refOf, type Ref } from "../kube/objects.ts";
import type { Inventory } from "./inventory.ts";
import { RESTORE_PATIENCE_MS } from "./pool/reconcile.ts";
import type { PodActions } from "./pod-actions.ts";
import type { Scaler } from "./scaler.ts";
import type { Usage } from "./usage.ts";

export interface Reaper {
  inventory: Inventory;
  actions: PodActions;
  usage: Usage;
  scaler: Scaler;
  log: Logger;
}

const SWEEP_EVERY_MS = SECOND;

/** Retires pods that are no longer needed, and deletes each only when its last request has ended. */
export async function reap(reaper: Reaper, term: AbortSignal): Promise<void> {
  // A step that hangs on one tenant's pod holds up neither the next sweep nor anyone else's pods.
  const underWay = new Set<string>();
  const act = (step: "retire" | "delete", pod: FunctionPod) => {
    const { uid, name, namespace } = pod.metadata;
    if (underWay.has(uid)) return;
    underWay.add(uid);
    void reaper.actions[step](pod, term)
      .catch(
        (error: unknown) =>
          term.aborted || reaper.log.warn(`cannot ${step} a pod`, { namespace, name, error }),
      )
      .finally(() => underWay.delete(uid));
  };

  while (!term.aborted) {
    await sweep(reaper, act, term);
    await sleep(SWEEP_EVERY_MS, term);
  }
}

async function sweep(
  reaper: Reaper,
  act: (step: "retire" | "delete", pod: FunctionPod) => void,
  term: AbortSignal,
) {
  const { inventory, usage, scaler } = reaper;
  const inState = (state: PodState) =>
    inventory.pods
      .all()
      .filter(
        (pod) => stateOf(pod) === state && inventory.knows(inventory.tenants.ownerOf(namespaceOf(pod))),
      );

  // Never served, so no request can be on its way. An executor that died, or a failed load, leaves these.
  for (const pod of inState("claimed")) if (!scaler.isStarting(pod)) act("delete", pod);
  for (const pod of inState("warm")) if (isAbandoned(pod)) act("delete", pod);
  for (const pod of inState("void")) act("retire", pod);

  const draining = inState("draining").filter((pod) => !isDeleting(pod));
  if (draining.length === 0 && inState("serving").length === 0) return;
  const { inFlight, stuck, complete } = await usage.census(
    draining.map((pod) => pod.metadata.uid),
    term,
  );

  for (const pod of draining) {
    if (!inFlight.has(pod.metadata.uid) && (complete || isOverdue(pod))) act("delete", pod);
  }
  const serving = inState("serving");
  for (const pod of serving) if (stuck.has(pod.metadata.uid)) act("retire", pod);
  const homeOf = (pod: FunctionPod) => inventory.tenants.homeOf(functionOf(pod)) ?? refOf(pod);
  for (const [tenant, pods] of groupBy(serving, (pod) => homeOf(pod).namespace)) {
    const retired = [...groupBy(pods, (pod) => homeOf(pod).name)].flatMap(([name, own]) =>
      unwanted({ namespace: tenant, name }, own, reaper),
    );
    const kept = pods.filter((pod) => !retired.includes(pod));
    for (const pod of [...retired, ...overBudget(tenant, kept, reaper)]) act("retire", pod);
  }
}

/** After a budget has been lowered. Not while a pod is being replaced, which takes one more for a moment. */
function overBudget(
  tenant: string,
  pods: FunctionPod[],
  { inventory, usage, scaler }: Reaper,
): FunctionPod[] {
  const budget = inventory.tenants.get(tenant)?.budget.functionPods ?? Infinity;
  if (pods.length <= budget || scaler.startingIn(tenant).length > 0) return [];
  return pods.toSorted((a, b) => usage.idleMs(a) - usage.idleMs(b)).slice(budget);
}

function unwanted(ref: Ref, pods: FunctionPod[], { inventory, usage }: Reaper): FunctionPod[] {
  const fn = inventory.tenants.phaseOf(ref.namespace) === "active" ? inventory.functions.get(ref) : undefined;
  return fn ? surplus(pods, usage, limitsOf(fn)) : pods;
}

/** Pods idle for too long, sparing the `retainPods` last used, and those beyond `concurrency` plus an update's extra one. */
function surplus(pods: FunctionPod[], usage: Usage, limits: FunctionLimits): FunctionPod[] {
  // Use is sampled once a sweep, so a shorter timeout would retire pods that are busy.
  const timeoutMs = Math.max(limits.idleTimeoutMs, SWEEP_EVERY_MS);
  return pods
    .map((pod) => ({ pod, idleMs: usage.idleMs(pod) }))
    .sort((a, b) => a.idleMs - b.idleMs)
    .filter(({ idleMs }, rank) => (rank >= limits.retainPods && idleMs > timeoutMs) || rank > limits.maxPods)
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
