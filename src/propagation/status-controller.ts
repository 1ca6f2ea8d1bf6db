import { Propagations } from "../api/kinds.ts";
import type { KubeClient } from "../kube/client.ts";
import { ready, stalled, writeStatus, type ConditionState } from "../kube/conditions.ts";
import { keyOf, type Ref } from "../kube/objects.ts";
import type { Reconciler } from "../kube/work-queue.ts";
import { sourceIn, type Catalog } from "./secret-index.ts";
import { sourceRefOf } from "./consent-annotations.ts";
import { acceptCommand, listedBy } from "./link-policy.ts";
import { SYNCED, type Links } from "./link-controller.ts";

/** Whether the target is missing or does not ask: the source's owner has no right to know which. */
export const NOT_ACCEPTED = "NotAccepted";

/** Gives each ConnectionSecretPropagation the state of its targets. */
export function statusReconciler(kube: KubeClient, catalog: Catalog, links: Links): Reconciler {
  const stateOf = (source: Ref, target: Ref): string | undefined => {
    const access = catalog.access(target.namespace);
    const asked = sourceRefOf(catalog.secret(target));
    if (access === "forbidden") return "Forbidden";
    if (!asked || keyOf(asked) !== keyOf(source)) return access === "pending" ? undefined : NOT_ACCEPTED;
    return catalog.secret(source) ? links.stateOf(target) : "SourceMissing";
  };

  return async (ref, signal) => {
    const propagation = catalog.propagations.get(ref);
    if (!propagation || catalog.access(ref.namespace) !== "known") return undefined;
    const source = sourceIn(propagation);
    const targets = listedBy(propagation).map((target) => ({
      ...target,
      state: stateOf(source, target) ?? "",
    }));
    // Those that have yet to be looked at call us again, so a new leader rewrites nothing.
    if (targets.some(({ state }) => !state)) return { requeueAfterMs: 1000 };

    const behind = targets.filter(({ state }) => state !== SYNCED);
    const Ready = catalog.secret(source)
      ? verdictOn(source, behind)
      : stalled("SourceMissing", `Secret "${source.name}" does not exist in ${source.namespace}. Create it.`);
    const synced = `${targets.length - behind.length}/${targets.length}`;
    await writeStatus({ kube, kind: Propagations, signal }, propagation, { Ready }, { targets, synced });
    return undefined;
  };
}

function verdictOn(source: Ref, [first, ...others]: (Ref & { state: string })[]): ConditionState {
  if (!first) return ready(SYNCED, "Every target has the source's data.");
  const fix =
    first.state === NOT_ACCEPTED
      ? `Its owner can run "${acceptCommand(source, first)}".`
      : `See "clad secret explain -n ${first.namespace} --name ${first.name}".`;
  const more = others.length > 0 ? ` ${others.length} more are in status.targets.` : "";
  return stalled("TargetsBehind", `${keyOf(first)} is ${first.state}. ${fix}${more}`);
}
