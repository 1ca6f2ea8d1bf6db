/**
 * Decides from metadata alone whether a source's data may be copied to a target. The propagator and
 * the CLI both use it.
 */

import type { Identity } from "../api/identities.ts";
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
import {
  acceptCommand,
  acceptForTenantsCommand,
  ambiguousStatus,
  blocked,
  clearedStatus,
  forbiddenStatus,
  revokedStatus,
  shareCommand,
  type BlockedLink,
  type LinkStatus,
} from "./link-messages.ts";
import {
  namedTargetsOf,
  propagationTargetsOf,
  type AnyPropagation,
  type SharedKind,
} from "./shared-kinds.ts";
import {
  leadingResource,
  tenantShareFor,
  tenantSharesOf,
  usesLabels,
  type TenantShare,
  type TenantShareLookup,
} from "./tenant-shares.ts";

/** How a source has consented. */
export type SourceGrant =
  | { by: "annotation" }
  /** The grant is valid only if none of the namespaces of `otherCandidates` exists. */
  | { by: "plain key"; otherCandidates: Ref[] }
  /** With `share`, an administrator has accepted for the target. */
  | { by: "resource"; name: string; keys?: string[]; share?: TenantShare };

/** What the policy needs to know about the cluster. */
export interface LinkLookup extends TenantShareLookup {
  kind: SharedKind;
  object(ref: Ref): Stored | undefined;
  /** Returns the propagation resources of a source that list this target. */
  propagationsFor(source: Ref, target: Ref): Stored<AnyPropagation>[];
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
  /** Returns whether a recent restore has brought the entry. */
  wasRestored(source: Ref, entry: LinkEntry): boolean;
}

export type LinkDecision =
  { outcome: "allowed"; source: Stored; grant: SourceGrant } | { outcome: "pending" } | BlockedLink;

/** Decides whether an object may receive its source's data. It returns `undefined` if the object asks for no source. */
export function evaluateLink(target: Stored, lookup: LinkLookup): LinkDecision | undefined {
  const claim = sourceOf(target);
  if (!claim) return undefined;
  if (!claim.source) return blocked("InvalidAnnotations", claim.problem);

  const access = lookup.access(claim.source.namespace);
  if (access === "forbidden") return forbiddenStatus(claim.source.namespace);
  const source = lookup.object(claim.source);
  const grant = source && consentOf(source, refOf(target), lookup);
  if (grant === "ambiguous") return ambiguousStatus(lookup.kind, claim.source, refOf(target));
  if (!grant && access === "pending") return { outcome: "pending" };
  if (!source || !grant) return withoutConsent(claim.source, source, target, lookup);
  const share = grant.by === "resource" && grant.share;
  const unconfirmed = share ? unconfirmedShare(share, lookup) : missingConfirmation(source, target, lookup);
  if (unconfirmed) return unconfirmed;
  if (!isInCycle(target, lookup)) return { outcome: "allowed", source, grant };
  const message = `This ${lookup.kind.name} is its own source, directly or through others. Remove one link.`;
  return blocked("Cycle", message);
}

/**
 * Blocks a share with tenants if its source's namespace has a later tenant than the one that was accepted. A FissionTenant
 * can outlive its tenant, so its labels need the same confirmation.
 */
export function unconfirmedShare(
  { source, target, offer, acceptance }: TenantShare,
  lookup: LinkLookup,
): BlockedLink | undefined {
  const namespaces = [
    source.namespace,
    ...(usesLabels(offer.spec.tenants, acceptance.spec.tenants) ? [target.namespace] : []),
  ];
  const reused = namespaces.find((namespace) => {
    const identity = lookup.identityOf(namespace);
    return identity?.isReused && !identity.wasCurrentAt(acceptance.spec.acceptedAt);
  });
  if (!reused) return undefined;
  const command = acceptForTenantsCommand(lookup.kind, acceptance);
  return blocked(
    "Unconfirmed",
    `Another tenant has had the name ${reused}, so an administrator must confirm: ${command}`,
  );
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
      .flatMap(namedTargetsOf)
      .flatMap(({ target, sharedAt }) => (keyOf(target) === keyOf(to) ? sharedAt : [])),
  ];
  const unconfirmed = (namespace: string, owner: Ref, command: string) => {
    const cause = `Another tenant has had the name ${namespace}`;
    return blocked("Unconfirmed", `${cause}, so the owner of ${keyOf(owner)} must confirm: ${command}`);
  };
  if (!isForCurrentTenant(to.namespace, shares))
    return unconfirmed(to.namespace, from, shareCommand(lookup.kind, from, to));
  if (
    !isForCurrentTenant(from.namespace, () => [
      target.metadata.annotations?.[ConsentTimeAnnotation.acceptance],
    ])
  )
    return unconfirmed(from.namespace, to, acceptCommand(lookup.kind, from, to));
  return undefined;
}

/** Returns how `source` consents to `target`, or `undefined` if it does not. */
export function consentOf(
  source: KubeObject,
  target: Ref,
  lookup: LinkLookup,
): SourceGrant | "ambiguous" | undefined {
  const { named, plain } = grantsOf(source);
  // A resource takes precedence, because it holds the options.
  const resource = leadingResource(lookup.propagationsFor(refOf(source), target));
  if (resource) return { by: "resource", name: resource.metadata.name, keys: resource.spec.keys };
  if (named.has(keyOf(target))) return { by: "annotation" };
  const share = tenantShareFor(refOf(source), target, lookup);
  if (share) return grantOfShare(share);

  const isTarget = (ref: Ref) => keyOf(ref) === keyOf(target);
  const key = plain.get(`${target.namespace}-${target.name}`);
  const resolved = key ? resolveTargets(refOf(source), key.candidates, lookup) : [];
  if (!key || !resolved.some(isTarget)) return undefined;
  const otherCandidates = lookup.linkEntryOf(refOf(source), target)?.pinned
    ? []
    : key.candidates.filter((each) => !isTarget(each));
  return resolved.length === 1 ? { by: "plain key", otherCandidates } : "ambiguous";
}

export function grantOfShare(share: TenantShare): SourceGrant {
  return { by: "resource", name: share.offer.metadata.name, keys: share.offer.spec.keys, share };
}

/** Returns the keys to which a grant is limited, if it is. */
export function keysOf(grant: SourceGrant): string[] | undefined {
  return grant.by === "resource" ? grant.keys : undefined;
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
  const { named, plain } = grantsOf(lookup.object(ref) ?? {});
  const all = [
    ...named.values(),
    // If a plain key means no target yet, all candidates are listed, because any of their namespaces may be
    // enrolled later.
    ...[...plain.values()].flatMap(({ candidates }) => {
      const resolved = resolveTargets(ref, candidates, lookup);
      return resolved.length > 0 ? resolved : candidates;
    }),
    ...lookup.propagationsOf(ref).flatMap(propagationTargetsOf),
    ...tenantSharesOf(ref, lookup).map(({ target }) => target),
  ];
  return [...new Map(all.map((target) => [keyOf(target), target])).values()];
}

/**
 * Returns the malformed and ambiguous grants of a source. The messages name annotation keys, and never their
 * values.
 */
export function grantErrorsOf(source: KubeObject, lookup: LinkLookup): LinkStatus[] {
  const { malformed, plain } = grantsOf(source);
  const fix = `Use "clad ${lookup.kind.command} share" instead.`;
  return [
    ...malformed.map((key) => ({
      reason: "MalformedGrant",
      message: `The annotation ${key} has an entry that is not NAMESPACE/NAME, so that entry allows no ${lookup.kind.name}. ${fix}`,
    })),
    ...[...plain.values()].flatMap(({ key, candidates }) => {
      const resolved = resolveTargets(refOf(source), candidates, lookup).map(keyOf);
      return resolved.length > 1
        ? { reason: "Ambiguous", message: `The annotation ${key} can mean ${resolved.join(" or ")}. ${fix}` }
        : [];
    }),
  ];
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
  const [{ kind }, targetRef] = [lookup, refOf(target)];
  const recorded = lookup.linkEntryOf(ref, targetRef);
  // The entry does not apply to a new object that has the same name.
  const entry = recorded?.targetUid === target.metadata.uid ? recorded : undefined;
  const missing = entry?.state === "served" && missingObject(ref, source, entry, lookup);
  if (missing) {
    const effect = `This ${kind.name} keeps its data, and receives changes again when that object is recreated.`;
    return blocked("Stale", `${missing} is gone. ${effect}`);
  }
  if (entry?.state)
    return (wasCleared(target) ? clearedStatus : revokedStatus)(
      kind,
      ref,
      targetRef,
      entry.acceptanceUid !== undefined,
    );

  const filledAs = target.metadata.annotations?.[Annotation.filledAs] ?? keyOf(targetRef);
  const fix = `kubectl annotate ${kind.command} ${ref.name} -n ${ref.namespace} ${grantKey(targetRef)}=${keyOf(targetRef)}`;
  if (filledAs !== keyOf(targetRef)) {
    const cause = `This is a copy of ${filledAs}, and consent applies only to that name. This ${kind.name} keeps its data.`;
    const options = `See "clad tenant remap", or have the source's owner run: ${shareCommand(kind, ref, targetRef)}`;
    return blocked("Renamed", `${cause} ${options}`);
  }
  const cause = `${kind.name} ${keyOf(ref)} does not exist, or does not allow this ${kind.name}.`;
  return blocked("NoConsent", `${cause} Its owner can run: ${fix}`);
}

/** Names the object that a served link lacks, if its absence need not be a revocation. A restore may bring it much later. */
function missingObject(
  ref: Ref,
  source: Stored | undefined,
  entry: LinkEntry,
  lookup: LinkLookup,
): string | undefined {
  if (!source) return `${lookup.kind.name} ${keyOf(ref)}`;
  if (entry.resource && entry.uid !== source.metadata.uid && !hasResource(ref, entry.resource, lookup))
    return `${lookup.kind.propagations.kind} ${ref.namespace}/${entry.resource}`;
  const lacksAcceptance = entry.acceptanceUid && lookup.acceptancesOf(ref).length === 0;
  return lacksAcceptance && lookup.wasRestored(ref, entry)
    ? `The TenantPropagation of ${keyOf(ref)}`
    : undefined;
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
    const source = ref && lookup.object(ref);
    if (!source || typeof consentOf(source, refOf(current), lookup) !== "object") return false;
    if (keyOf(ref) === keyOf(refOf(target))) return true;
    current = source;
  }
  return false;
}
