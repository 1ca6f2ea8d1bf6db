/**
 * Decides from metadata alone whether a source Secret's data may be copied to a target. The propagator and
 * the CLI both use it.
 */

import type { Identity } from "../api/identities.ts";
import type { Propagation } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import type { LinkEntry } from "../api/ledger-records.ts";
import { keyOf, refOf, type KubeObject, type Ref, type Stored } from "../kube/objects.ts";
import {
  ConsentTimeAnnotation,
  grantKey,
  grantsOf,
  shareDates,
  sourceOf,
  sourceRefOf,
} from "./consent-annotations.ts";

/** The state of a link, as the reason and message of an Event. */
export interface LinkStatus {
  reason: string;
  message: string;
}

/** How a source has consented. */
export type SourceGrant =
  | { by: "annotation" }
  /** The grant is valid only if none of the namespaces of `otherCandidates` exists. */
  | { by: "plain key"; otherCandidates: Ref[] }
  | { by: "resource"; name: string };

/** What the policy needs to know about the cluster. */
export interface LinkLookup {
  secret(ref: Ref): Stored | undefined;
  /** Returns the ConnectionSecretPropagations of a source. */
  propagationsOf(source: Ref): Stored<Propagation>[];
  /** Returns the ConnectionSecretPropagations of a source that list this target. */
  propagationsFor(source: Ref, target: Ref): Stored<Propagation>[];
  /**
   * Returns whether the namespace can be read. `pending` means that it has not been listed yet, so a missing
   * object may still exist.
   */
  access(namespace: string): "known" | "pending" | "forbidden";
  /** Returns whether the namespace takes part in propagation. */
  isEnrolled(namespace: string): boolean;
  /** Returns which tenants have had this namespace name, or `undefined` if the caller cannot read that. */
  identityOf(namespace: string): Identity | undefined;
  /** Returns the ledger's entry for a link that has delivered data. */
  linkEntryOf(source: Ref, target: Ref): LinkEntry | undefined;
}

type BlockedLink = { outcome: "blocked" } & LinkStatus;
export type LinkDecision =
  { outcome: "allowed"; source: Stored; grant: SourceGrant } | { outcome: "pending" } | BlockedLink;

/** Decides whether a Secret may receive its source's data. It returns `undefined` if the Secret asks for no source. */
export function evaluateLink(target: Stored, lookup: LinkLookup): LinkDecision | undefined {
  const claim = sourceOf(target);
  if (!claim) return undefined;
  if (!claim.source) return blocked("InvalidAnnotations", claim.problem);

  const access = lookup.access(claim.source.namespace);
  if (access === "forbidden") return forbiddenStatus(claim.source.namespace);
  const source = lookup.secret(claim.source);
  const grant = source && consentOf(source, refOf(target), lookup);
  if (grant === "ambiguous") return ambiguousStatus(claim.source, refOf(target));
  if (!grant && access === "pending") return { outcome: "pending" };
  if (!source || !grant) return withoutConsent(claim.source, source, target, lookup);
  const unconfirmed = missingConfirmation(source, target, lookup);
  if (unconfirmed) return unconfirmed;
  if (!isInCycle(target, lookup)) return { outcome: "allowed", source, grant };
  const message = "This Secret is its own source, directly or through other Secrets. Remove one link.";
  return blocked("Cycle", message);
}

function blocked(reason: string, message: string): BlockedLink {
  return { outcome: "blocked", reason, message };
}

/**
 * Blocks a link whose consent was given to an earlier tenant of the same name, until the owner confirms it.
 * This is not a revocation, so the target is not cleared.
 */
function missingConfirmation(source: Stored, target: Stored, lookup: LinkLookup): BlockedLink | undefined {
  const [from, to] = [refOf(source), refOf(target)];
  if (from.namespace === to.namespace) return undefined;
  const isForCurrentTenant = (namespace: string, dates: () => (string | undefined)[]) => {
    const identity = lookup.identityOf(namespace);
    if (!identity?.isReused) return true;
    const presentDates = dates().filter(Boolean);
    return (presentDates.length > 0 ? presentDates : [undefined]).some((date) => identity.wasCurrentAt(date));
  };
  const shares = () => [
    shareDates(source.metadata.annotations).get(keyOf(to)),
    ...lookup
      .propagationsFor(from, to)
      .flatMap(({ spec }) => spec.propagateTo ?? [])
      .flatMap(({ secretRef, sharedAt }) => (keyOf(secretRef) === keyOf(to) ? sharedAt : [])),
  ];
  const unconfirmed = (namespace: string, owner: Ref, command: string) => {
    const cause = `Another tenant has had the name ${namespace}`;
    return blocked("Unconfirmed", `${cause}, so the owner of ${keyOf(owner)} must confirm: ${command}`);
  };
  if (!isForCurrentTenant(to.namespace, shares))
    return unconfirmed(to.namespace, from, shareCommand(from, to));
  if (
    !isForCurrentTenant(from.namespace, () => [
      target.metadata.annotations?.[ConsentTimeAnnotation.acceptance],
    ])
  )
    return unconfirmed(from.namespace, to, acceptCommand(from, to));
  return undefined;
}

/** Returns how `source` consents to `target`, or `undefined` if it does not. */
export function consentOf(
  source: KubeObject,
  target: Ref,
  lookup: LinkLookup,
): SourceGrant | "ambiguous" | undefined {
  const { named, plain } = grantsOf(source);
  // A ConnectionSecretPropagation takes precedence, because it holds the options. If there are several, one
  // that clears wins.
  const resources = lookup.propagationsFor(refOf(source), target);
  const resource = resources.find(({ spec }) => spec.onRevoke === "Clear") ?? resources[0];
  if (resource) return { by: "resource", name: resource.metadata.name };
  if (named.has(keyOf(target))) return { by: "annotation" };

  const isTarget = (ref: Ref) => keyOf(ref) === keyOf(target);
  const key = plain.get(`${target.namespace}-${target.name}`);
  const resolved = key ? resolveTargets(refOf(source), key.candidates, lookup) : [];
  if (!key || !resolved.some(isTarget)) return undefined;
  const otherCandidates = lookup.linkEntryOf(refOf(source), target)?.pinned
    ? []
    : key.candidates.filter((each) => !isTarget(each));
  return resolved.length === 1 ? { by: "plain key", otherCandidates } : "ambiguous";
}

/**
 * Returns the targets that a plain key means: the candidate that has already received data, or else every
 * candidate in an enrolled namespace.
 */
function resolveTargets(source: Ref, candidates: Ref[], lookup: LinkLookup): Ref[] {
  const pinned = candidates.filter((candidate) => lookup.linkEntryOf(source, candidate)?.pinned);
  return pinned.length > 0 ? pinned : candidates.filter(({ namespace }) => lookup.isEnrolled(namespace));
}

/** Returns every target that a source allows, without duplicates. */
export function granteesOf(ref: Ref, lookup: LinkLookup): Ref[] {
  const { named, plain } = grantsOf(lookup.secret(ref) ?? {});
  const all = [
    ...named.values(),
    // If a plain key means no target yet, all candidates are listed, because any of their namespaces may be
    // enrolled later.
    ...[...plain.values()].flatMap(({ candidates }) => {
      const resolved = resolveTargets(ref, candidates, lookup);
      return resolved.length > 0 ? resolved : candidates;
    }),
    ...lookup.propagationsOf(ref).flatMap(propagationTargetsOf),
  ];
  return [...new Map(all.map((target) => [keyOf(target), target])).values()];
}

export function propagationTargetsOf({ spec }: Propagation): Ref[] {
  return spec.propagateTo?.map(({ secretRef }) => secretRef) ?? [];
}

/**
 * Returns the malformed and ambiguous grants of a source. The messages name annotation keys, and never their
 * values.
 */
export function grantErrorsOf(source: KubeObject, lookup: LinkLookup): LinkStatus[] {
  const { malformed, plain } = grantsOf(source);
  const fix = 'Use "clad secret share" instead.';
  return [
    ...malformed.map((key) => ({
      reason: "MalformedGrant",
      message: `The annotation ${key} has an entry that is not NAMESPACE/NAME, so that entry allows no Secret. ${fix}`,
    })),
    ...[...plain.values()].flatMap(({ key, candidates }) => {
      const resolved = resolveTargets(refOf(source), candidates, lookup).map(keyOf);
      return resolved.length > 1
        ? { reason: "Ambiguous", message: `The annotation ${key} can mean ${resolved.join(" or ")}. ${fix}` }
        : [];
    }),
  ];
}

export function shareCommand(source: Ref, target: Ref): string {
  return `clad secret share -n ${source.namespace} --name ${source.name} --to ${keyOf(target)}`;
}

export function acceptCommand(source: Ref, target: Ref, type?: string): string {
  const command = `clad secret accept -n ${target.namespace} --name ${target.name} --from ${keyOf(source)}`;
  return type ? `${command} --type ${type}` : command;
}

function revokedStatus(source: Ref, target: Ref): BlockedLink {
  const cause = `Secret ${keyOf(source)} no longer allows this Secret.`;
  return blocked("Revoked", `${cause} Its owner can run: ${shareCommand(source, target)}`);
}

export function clearedStatus(source: Ref, target: Ref): BlockedLink {
  const cause = `Secret ${keyOf(source)} no longer allows this Secret, whose data has been removed.`;
  return blocked("Cleared", `${cause} The source's owner can run: ${shareCommand(source, target)}`);
}

export function forbiddenStatus(namespace: string): BlockedLink {
  const fix = "An administrator can make it a tenant, or add it to the chart's propagation.namespaces.";
  return blocked("Forbidden", `The propagator has no rights in namespace ${namespace}. ${fix}`);
}

export function ambiguousStatus(source: Ref, target: Ref): BlockedLink {
  const cause = `The annotation of ${keyOf(source)} could mean this Secret, but could also mean another Secret.`;
  return blocked("Ambiguous", `${cause} Its owner can run: ${shareCommand(source, target)}`);
}

/**
 * Returns the status of a target whose source is missing or does not consent. Only a target that has received
 * data may be told which is the case, and only the ledger is trusted to say that it has.
 */
function withoutConsent(
  ref: Ref,
  source: Stored | undefined,
  target: Stored,
  lookup: LinkLookup,
): BlockedLink {
  const targetRef = refOf(target);
  const recorded = lookup.linkEntryOf(ref, targetRef);
  // The entry does not apply to a new Secret that has the same name.
  const entry = recorded?.targetUid === target.metadata.uid ? recorded : undefined;
  // A restore creates the source with a new UID, and may create its ConnectionSecretPropagation much later.
  const awaitsResource =
    entry?.resource && entry.uid !== source?.metadata.uid && !hasResource(ref, entry.resource, lookup);
  if (entry?.state === "served" && (!source || awaitsResource)) {
    const missing = source
      ? `ConnectionSecretPropagation ${ref.namespace}/${entry.resource}`
      : `Secret ${keyOf(ref)}`;
    const effect = "This Secret keeps its data, and receives changes again when that object is recreated.";
    return blocked("Stale", `${missing} is gone. ${effect}`);
  }
  if (entry?.state) return wasCleared(target) ? clearedStatus(ref, targetRef) : revokedStatus(ref, targetRef);

  const filledAs = target.metadata.annotations?.[Annotation.filledAs] ?? keyOf(targetRef);
  const fix = `kubectl annotate secret ${ref.name} -n ${ref.namespace} ${grantKey(targetRef)}=${keyOf(targetRef)}`;
  if (filledAs !== keyOf(targetRef)) {
    const cause = `This is a copy of ${filledAs}, and consent applies only to that name. This Secret keeps its data.`;
    const options = `See "clad tenant remap", or have the source's owner run: ${shareCommand(ref, targetRef)}`;
    return blocked("Renamed", `${cause} ${options}`);
  }
  const cause = `Secret ${keyOf(ref)} does not exist, or does not allow this Secret.`;
  return blocked("NoConsent", `${cause} Its owner can run: ${fix}`);
}

/** Returns whether the target is empty after a clear. It checks both annotations, because the time of clearing stays on a target that is filled again. */
function wasCleared({ metadata: { annotations = {} } }: Stored): boolean {
  return Annotation.clearedAt in annotations && !(Annotation.filledAs in annotations);
}

function hasResource(source: Ref, name: string, lookup: LinkLookup): boolean {
  return lookup.propagationsOf(source).some(({ metadata }) => metadata.name === name);
}

/**
 * Returns whether following consented links from `target` to its source, and onwards, leads back to `target`.
 */
function isInCycle(target: Stored, lookup: LinkLookup): boolean {
  const seen = new Set<string>();
  for (let current = target; !seen.has(keyOf(refOf(current)));) {
    seen.add(keyOf(refOf(current)));
    const ref = sourceRefOf(current);
    const source = ref && lookup.secret(ref);
    if (!source || typeof consentOf(source, refOf(current), lookup) !== "object") return false;
    if (keyOf(ref) === keyOf(refOf(target))) return true;
    current = source;
  }
  return false;
}
