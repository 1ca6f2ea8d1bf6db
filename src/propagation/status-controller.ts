/** Writes the state of each target to the status of the resources that consent to its link. */

import { TenantPropagations, type TenantPropagation } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import { compareText } from "../base/data.ts";
import { SECOND } from "../base/time.ts";
import { ready, stalled, type ConditionState } from "../kube/conditions.ts";
import { Controller, watch, type ControllerDeps } from "../kube/controller.ts";
import { keyOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import { asksFor } from "./consent-annotations.ts";
import type { CopyCreator } from "./copy-creator.ts";
import { clashesAnnotation } from "./known-clashes.ts";
import type { LinkController } from "./link-controller.ts";
import {
  acceptCommand,
  acceptForTenantsCommand,
  CLASH,
  explainCommand,
  forbiddenStatus,
  offerCommand,
  SYNCED,
} from "./link-messages.ts";
import type { ObjectIndex } from "./object-index.ts";
import {
  propagationSourceOf,
  propagationTargetsOf,
  type AnyPropagation,
  type SharedKind,
} from "./shared-kinds.ts";
import { acceptedSourceOf, offersOf, tenantShareFor, tenantSharesOf, usesLabels } from "./tenant-shares.ts";

/** The target is missing, or does not ask for the source. The source's owner has no right to know which is the case. */
const NOT_ACCEPTED = "NotAccepted";

/** How long a status write waits after a change, so that the targets are reconciled first and one write reports all. */
const BATCH_MS = 100;

const MAX_LISTED = 2000;

type TargetState = Ref & { state: string };

interface StatusSources {
  index: ObjectIndex;
  links: LinkController;
  creator: CopyCreator;
}

/** Returns the controller of the sources' propagation resources, and that of the TenantPropagations. */
export function statusControllers(deps: ControllerDeps, sources: StatusSources) {
  const { index, links, creator } = sources;
  const allPropagations = () => index.propagations.all().map(refOf);
  const allAcceptances = () => index.acceptances().map(refOf);
  const propagations = new Controller<AnyPropagation>(deps, {
    name: `${index.kind.command}-propagation-status`,
    for: index.propagations,
    // A change of the spec is a change of the source, and is queued by `enqueueSoon` instead.
    predicate: () => false,
    initialRefs: allPropagations,
    watches: [watch(index.resync, allPropagations)],
    hasSynced: ({ namespace }) => index.access(namespace) === "known",
    reconcile: ({ object }) => object && propagationStatus(object, sources),
  });
  const acceptances = new Controller<TenantPropagation>(deps, {
    name: `${index.kind.command}-tenant-status`,
    for: index.tenantPropagations,
    predicate: () => false,
    initialRefs: allAcceptances,
    watches: [watch(index.resync, allAcceptances)],
    async reconcile({ object, signal }) {
      if (object?.spec.source.kind !== index.kind.name) return undefined;
      const status = acceptanceStatus(object, sources);
      const clashing = status.fields?.targets.flatMap(({ namespace, state }) =>
        state === CLASH ? namespace : [],
      );
      const value = clashing && clashesAnnotation(object, clashing);
      if (!clashing || value === object.metadata.annotations?.[Annotation.clashes]) return status;
      const metadata = { uid: object.metadata.uid, annotations: { [Annotation.clashes]: value ?? null } };
      index.tenantPropagations.updateFromWrite(
        await deps.kube.patch(TenantPropagations, refOf(object), { metadata }, { signal }),
      );
      return { requeueAfterMs: 1 };
    },
  });
  const enqueueSoon = (source: Ref) => {
    for (const each of index.propagationsOf(source)) propagations.enqueueAfter(refOf(each), BATCH_MS);
    for (const each of index.acceptancesOf(source)) acceptances.enqueueAfter(refOf(each), BATCH_MS);
  };
  index.sources.onChange(enqueueSoon);
  links.onStateChange(enqueueSoon);
  creator.onStateChange(enqueueSoon);
  return [propagations, acceptances];
}

/** Returns `undefined` until every target has been reconciled, so that a new leader does not rewrite a correct status. */
function statesOf(
  source: Ref,
  targets: Ref[],
  { index, links, creator }: StatusSources,
): TargetState[] | undefined {
  const stateOf = (target: Ref): string | undefined => {
    const access = index.access(target.namespace);
    if (access === "forbidden") return "Forbidden";
    if (asksFor(index.object(target), source))
      return index.object(source) ? links.stateOf(target) : "SourceMissing";
    if (access === "pending") return undefined;
    const share = tenantShareFor(source, target, index);
    return share ? creator.stateOf(share) : NOT_ACCEPTED;
  };
  const distinct = new Map(targets.map((target) => [keyOf(target), target]));
  const states = [...distinct.values()].map((target) => ({ ...target, state: stateOf(target) ?? "" }));
  return states.every(({ state }) => state) ? states : undefined;
}

function propagationStatus(propagation: Stored<AnyPropagation>, sources: StatusSources) {
  const [{ index }, source, { tenants }] = [sources, propagationSourceOf(propagation), propagation.spec];
  const offered = tenantSharesOf(source, index).flatMap(({ offer, target }) =>
    offer === propagation ? target : [],
  );
  const targets = statesOf(source, [...propagationTargetsOf(propagation), ...offered.sort(byKey)], sources);
  if (!targets) return { requeueAfterMs: SECOND };

  const unsynced = targets.filter(({ state }) => state !== SYNCED);
  const unaccepted = () => {
    if (!tenants || index.acceptancesOf(source).length > 0) return undefined;
    const command = acceptForTenantsCommand(index.kind, {
      spec: { source: { kind: index.kind.name, ...source }, tenants },
    });
    return stalled(
      NOT_ACCEPTED,
      `No administrator has accepted the offer to tenants. One can run: ${command}`,
    );
  };
  const Ready =
    sourceMissing(source, index) ??
    unaccepted() ??
    labelsUnknown(propagation, index) ??
    readyConditionFor(index.kind, source, unsynced);
  const listed =
    targets.length > MAX_LISTED ? [...unsynced, ...targets.filter(({ state }) => state === SYNCED)] : targets;
  return {
    conditions: { Ready },
    fields: { targets: listed.slice(0, MAX_LISTED), synced: syncedOf(targets) },
  };
}

function acceptanceStatus(acceptance: Stored<TenantPropagation>, sources: StatusSources) {
  const [{ index }, source] = [sources, acceptedSourceOf(acceptance)];
  const accepted = tenantSharesOf(source, index).flatMap((each) =>
    each.acceptance === acceptance ? each.target : [],
  );
  const [access, targets] = [index.access(source.namespace), statesOf(source, accepted.sort(byKey), sources)];
  if (!targets || access === "pending") return { requeueAfterMs: SECOND };

  const unsynced = targets.filter(({ state }) => state !== SYNCED);
  const problem = () => {
    if (access === "forbidden") return stalled("Forbidden", forbiddenStatus(source.namespace).message);
    if (offersOf(source, index).length > 0) return undefined;
    return stalled(
      "NotOffered",
      `The source is not offered to tenants. Its owner can run: ${offerCommand(index.kind, acceptance)}`,
    );
  };
  const Ready =
    problem() ??
    sourceMissing(source, index) ??
    labelsUnknown(acceptance, index) ??
    readyConditionFor(index.kind, source, unsynced);
  return {
    conditions: { Ready },
    fields: { targets: unsynced.slice(0, MAX_LISTED), synced: syncedOf(targets) },
  };
}

const byKey = (a: Ref, b: Ref) => compareText(keyOf(a), keyOf(b));

function syncedOf(targets: TargetState[]): string {
  return `${targets.filter(({ state }) => state === SYNCED).length}/${targets.length}`;
}

function sourceMissing(source: Ref, index: ObjectIndex): ConditionState | undefined {
  if (index.object(source)) return undefined;
  return stalled(
    "SourceMissing",
    `${index.kind.name} "${source.name}" does not exist in ${source.namespace}. Create it.`,
  );
}

function labelsUnknown(
  { spec }: AnyPropagation | TenantPropagation,
  { receivers }: ObjectIndex,
): ConditionState | undefined {
  if (receivers.hasLabels || !usesLabels(spec.tenants)) return undefined;
  return stalled(
    "LabelsUnknown",
    "In static mode, no tenant can be selected by its labels. Share with all tenants, or use dynamic mode.",
  );
}

function readyConditionFor(kind: SharedKind, source: Ref, [first, ...others]: TargetState[]): ConditionState {
  if (!first) return ready(SYNCED, "Every target has the source's data.");
  const fix =
    first.state === NOT_ACCEPTED
      ? `Its owner can run "${acceptCommand(kind, source, first)}".`
      : `See "${explainCommand(kind, first)}".`;
  const more = others.length > 0 ? ` ${others.length} more are in status.targets.` : "";
  return stalled("TargetsBehind", `${keyOf(first)} is ${first.state}. ${fix}${more}`);
}
