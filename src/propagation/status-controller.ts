/** Writes the state of each target to the status of the ConnectionSecretPropagation that lists it. */

import type { Propagation } from "../api/kinds.ts";
import { SECOND } from "../base/time.ts";
import { ready, stalled, type ConditionState } from "../kube/conditions.ts";
import { Controller, watch, type ControllerDeps } from "../kube/controller.ts";
import { keyOf, refOf, type Ref } from "../kube/objects.ts";
import { sourceRefOf } from "./consent-annotations.ts";
import { SYNCED, type LinkController } from "./link-controller.ts";
import { acceptCommand, propagationTargetsOf } from "./link-policy.ts";
import { propagationSourceOf, type SecretIndex } from "./secret-index.ts";

/** The target is missing, or does not ask for the source. The source's owner has no right to know which is the case. */
const NOT_ACCEPTED = "NotAccepted";

/** How long a status write waits after a change, so that the targets are reconciled first and one write reports all. */
const BATCH_MS = 100;

export function statusController(deps: ControllerDeps, index: SecretIndex, links: LinkController) {
  const stateOf = (source: Ref, target: Ref): string | undefined => {
    const access = index.access(target.namespace);
    const requested = sourceRefOf(index.secret(target));
    if (access === "forbidden") return "Forbidden";
    if (!requested || keyOf(requested) !== keyOf(source))
      return access === "pending" ? undefined : NOT_ACCEPTED;
    return index.secret(source) ? links.stateOf(target) : "SourceMissing";
  };
  const all = () => index.propagations.all().map(refOf);

  const controller = new Controller<Propagation>(deps, {
    name: "propagation-status",
    for: index.propagations,
    // A change of the spec is a change of the source, and is queued by `enqueueSoon` instead.
    predicate: () => false,
    initialRefs: all,
    watches: [watch(index.resync, all)],
    hasSynced: ({ namespace }) => index.access(namespace) === "known",
    reconcile({ object: propagation }) {
      if (!propagation) return undefined;
      const source = propagationSourceOf(propagation);
      const withState = (target: Ref) => ({ ...target, state: stateOf(source, target) ?? "" });
      const targets = propagationTargetsOf(propagation).map(withState);
      // Wait until every target has been reconciled, so that a new leader does not rewrite a correct status.
      if (targets.some(({ state }) => !state)) return { requeueAfterMs: SECOND };

      const unsynced = targets.filter(({ state }) => state !== SYNCED);
      const Ready = index.secret(source) ? readyConditionFor(source, unsynced) : sourceMissing(source);
      const synced = `${targets.length - unsynced.length}/${targets.length}`;
      return { conditions: { Ready }, fields: { targets, synced } };
    },
  });
  const enqueueSoon = (source: Ref) =>
    index.propagationsOf(source).forEach((each) => controller.enqueueAfter(refOf(each), BATCH_MS));
  index.sources.onChange(enqueueSoon);
  links.onStateChange(enqueueSoon);
  return controller;
}

function sourceMissing({ namespace, name }: Ref): ConditionState {
  return stalled("SourceMissing", `Secret "${name}" does not exist in ${namespace}. Create it.`);
}

function readyConditionFor(source: Ref, [first, ...others]: (Ref & { state: string })[]): ConditionState {
  if (!first) return ready(SYNCED, "Every target has the source's data.");
  const fix =
    first.state === NOT_ACCEPTED
      ? `Its owner can run "${acceptCommand(source, first)}".`
      : `See "clad secret explain -n ${first.namespace} --name ${first.name}".`;
  const more = others.length > 0 ? ` ${others.length} more are in status.targets.` : "";
  return stalled("TargetsBehind", `${keyOf(first)} is ${first.state}. ${fix}${more}`);
}
