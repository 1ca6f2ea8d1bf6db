/** Whether data may flow to a target, judged from metadata alone. The propagator and the CLI both go by this. */
import type { Identity } from "../api/identities.ts";
import type { Propagation } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import type { LinkEntry } from "../api/ledger-records.ts";
import { keyOf, refOf, type KubeObject, type Ref, type Stored } from "../kube/objects.ts";
import { Dated, grantKey, grantsOf, shareDates, sourceOf, sourceRefOf } from "./consent-annotations.ts";

export interface Blocked {
  reason: string;
  message: string;
}

/** How a source has consented. */
export type Grant =
  | { by: "annotation" } /** It holds only if the namespaces of the other readings do not exist. */
  | { by: "plain key"; rivals: Ref[] }
  | { by: "resource"; name: string };

export interface World {
  secret(ref: Ref): Stored | undefined;
  /** The resources for this source. */
  propagationsOf(source: Ref): Stored<Propagation>[];
  /** Those of them that list this target. */
  propagationsFor(source: Ref, target: Ref): Stored<Propagation>[];
  /** `pending` means that an absence there proves nothing yet. */
  access(namespace: string): "known" | "pending" | "forbidden";
  isEnrolled(namespace: string): boolean;
  /** Which tenants have had a namespace's name. Absent if that cannot be seen. */
  identityOf(namespace: string): Identity | undefined;
  /** What is on record of a link that has flowed. */
  history(source: Ref, target: Ref): LinkEntry | undefined;
}

export type Judgement = { source: Stored; grant: Grant } | Blocked | "pending";

export function judge(target: Stored, world: World): Judgement | undefined {
  const claim = sourceOf(target);
  if (!claim) return undefined;
  if ("problem" in claim) return { reason: "InvalidAnnotations", message: claim.problem };

  const access = world.access(claim.source.namespace);
  if (access === "forbidden") return forbidden(claim.source.namespace);
  const source = world.secret(claim.source);
  const grant = source && consentOf(source, refOf(target), world);
  if (grant === "ambiguous") return ambiguous(claim.source, refOf(target));
  if (!source || !grant)
    return access === "pending" ? "pending" : withoutConsent(claim.source, source, target, world);
  const unconfirmed = awaitedConfirmation(source, target, world);
  if (unconfirmed) return unconfirmed;
  if (isInCycle(target, world))
    return {
      reason: "Cycle",
      message: "This Secret is its own source, directly or through others. Remove one link.",
    };
  return { source, grant };
}

/** Consent is given to a tenant, and a later tenant of the same name needs it again. It is no revocation, and clears nothing. */
function awaitedConfirmation(source: Stored, target: Stored, world: World): Blocked | undefined {
  const [from, to] = [refOf(source), refOf(target)];
  if (from.namespace === to.namespace) return undefined;
  const isMeant = (namespace: string, dates: () => (string | undefined)[]) => {
    const identity = world.identityOf(namespace);
    if (!identity?.isReused) return true;
    const given = dates().filter(Boolean);
    return (given.length > 0 ? given : [undefined]).some((date) => identity.wasPresentAt(date));
  };
  const shares = () => [
    shareDates(source.metadata.annotations).get(keyOf(to)),
    ...world
      .propagationsFor(from, to)
      .flatMap(({ spec }) => spec.propagateTo ?? [])
      .flatMap(({ secretRef, sharedAt }) => (keyOf(secretRef) === keyOf(to) ? sharedAt : [])),
  ];
  const unconfirmed = (namespace: string, owner: Ref, command: string) => ({
    reason: "Unconfirmed",
    message: `Another tenant has had the name ${namespace}, so the owner of ${keyOf(owner)} must confirm: ${command}`,
  });
  if (!isMeant(to.namespace, shares)) return unconfirmed(to.namespace, from, shareCommand(from, to));
  if (!isMeant(from.namespace, () => [target.metadata.annotations?.[Dated.acceptance]]))
    return unconfirmed(from.namespace, to, acceptCommand(from, to));
  return undefined;
}

export function consentOf(source: KubeObject, target: Ref, world: World): Grant | "ambiguous" | undefined {
  const { named, plain } = grantsOf(source);
  // The resource comes first, and of several the one that clears, since it holds the options.
  const resources = world.propagationsFor(refOf(source), target);
  const resource = resources.find(({ spec }) => spec.onRevoke === "Clear") ?? resources[0];
  if (resource) return { by: "resource", name: resource.metadata.name };
  if (named.has(keyOf(target))) return { by: "annotation" };

  const isTarget = (ref: Ref) => keyOf(ref) === keyOf(target);
  const key = plain.get(`${target.namespace}-${target.name}`);
  const meant = key ? meantBy(refOf(source), key.readings, world) : [];
  if (!key || !meant.some(isTarget)) return undefined;
  const rivals = world.history(refOf(source), target)?.pinned
    ? []
    : key.readings.filter((each) => !isTarget(each));
  return meant.length === 1 ? { by: "plain key", rivals } : "ambiguous";
}

/** The readings of a plain key that count: the one that has been served, or else each in an enrolled namespace. */
export function meantBy(source: Ref, readings: Ref[], world: World): Ref[] {
  const pinned = readings.filter((reading) => world.history(source, reading)?.pinned);
  return pinned.length > 0 ? pinned : readings.filter(({ namespace }) => world.isEnrolled(namespace));
}

/** Every target that a source allows, each once. */
export function granteesOf(ref: Ref, world: World): Ref[] {
  const { named, plain } = grantsOf(world.secret(ref) ?? {});
  const all = [
    ...named.values(),
    // A key that means nobody yet will mean whoever is given one of those namespaces.
    ...[...plain.values()].flatMap(({ readings }) => {
      const meant = meantBy(ref, readings, world);
      return meant.length > 0 ? meant : readings;
    }),
    ...world.propagationsOf(ref).flatMap(listedBy),
  ];
  return [...new Map(all.map((target) => [keyOf(target), target])).values()];
}

export function listedBy({ spec }: Propagation): Ref[] {
  return spec.propagateTo?.map(({ secretRef }) => secretRef) ?? [];
}

/** What a source's owner should mend. Only keys are named. */
export function flawsOf(source: KubeObject, world: World): Blocked[] {
  const { malformed, plain } = grantsOf(source);
  const fix = 'Use "clad secret share" instead.';
  return [
    ...malformed.map((key) => ({
      reason: "MalformedGrant",
      message: `The annotation ${key} has an entry that is not NAMESPACE/NAME, and so allows nobody. ${fix}`,
    })),
    ...[...plain.values()].flatMap(({ key, readings }) => {
      const meant = meantBy(refOf(source), readings, world).map(keyOf);
      return meant.length > 1
        ? { reason: "Ambiguous", message: `The annotation ${key} can mean ${meant.join(" or ")}. ${fix}` }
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

function revoked(source: Ref, target: Ref): Blocked {
  const cause = `Secret ${keyOf(source)} no longer allows this Secret.`;
  return { reason: "Revoked", message: `${cause} Its owner can run: ${shareCommand(source, target)}` };
}

export function cleared(source: Ref, target: Ref): Blocked {
  const cause = `Secret ${keyOf(source)} no longer allows this Secret, whose data has been removed.`;
  return {
    reason: "Cleared",
    message: `${cause} The source's owner can run: ${shareCommand(source, target)}`,
  };
}

export function forbidden(namespace: string): Blocked {
  const fix = "An administrator can make it a tenant, or add it to the chart's propagation.namespaces.";
  return { reason: "Forbidden", message: `The propagator has no rights in namespace ${namespace}. ${fix}` };
}

export function ambiguous(source: Ref, target: Ref): Blocked {
  const cause = `The annotation of ${keyOf(source)} that may mean this Secret can also mean another.`;
  return { reason: "Ambiguous", message: `${cause} Its owner can run: ${shareCommand(source, target)}` };
}

/** Only a target that has had the data may learn whether the source exists, and only our own record says that it has. */
function withoutConsent(ref: Ref, source: Stored | undefined, target: Stored, world: World): Blocked {
  const own = refOf(target);
  const recorded = world.history(ref, own);
  // A newcomer under the same name has had nothing.
  const entry = recorded?.targetUid === target.metadata.uid ? recorded : undefined;
  // A restore brings a source under a new UID, and may bring its resource much later.
  const awaitsResource =
    entry?.resource && entry.uid !== source?.metadata.uid && !hasResource(ref, entry.resource, world);
  if (entry?.state === "served" && (!source || awaitsResource)) {
    const missing = source
      ? `ConnectionSecretPropagation ${ref.namespace}/${entry.resource}`
      : `Secret ${keyOf(ref)}`;
    return {
      reason: "Stale",
      message: `${missing} is gone. This Secret keeps its data, and follows again when that returns.`,
    };
  }
  if (entry?.state) return wasCleared(target) ? cleared(ref, own) : revoked(ref, own);

  const filledAs = target.metadata.annotations?.[Annotation.filledAs] ?? keyOf(own);
  const fix = `kubectl annotate secret ${ref.name} -n ${ref.namespace} ${grantKey(own)}=${keyOf(own)}`;
  if (filledAs !== keyOf(own)) {
    const cause = `This is a copy of ${filledAs}, and consent is by name. It keeps its data.`;
    return {
      reason: "Renamed",
      message: `${cause} See "clad tenant remap", or have the source's owner run: ${shareCommand(ref, own)}`,
    };
  }
  return {
    reason: "NoConsent",
    message: `Secret ${keyOf(ref)} does not exist, or does not allow this Secret. Its owner can run: ${fix}`,
  };
}

/** The time stays when a target is filled again. */
function wasCleared({ metadata: { annotations = {} } }: Stored): boolean {
  return Annotation.clearedAt in annotations && !(Annotation.filledAs in annotations);
}

function hasResource(source: Ref, name: string, world: World): boolean {
  return world.propagationsOf(source).some(({ metadata }) => metadata.name === name);
}

/** Whether following agreed links upstream from `target` leads back to it. */
function isInCycle(target: Stored, world: World): boolean {
  const seen = new Set<string>();
  for (let current = target; !seen.has(keyOf(refOf(current)));) {
    seen.add(keyOf(refOf(current)));
    const ref = sourceRefOf(current);
    const source = ref && world.secret(ref);
    if (!source || typeof consentOf(source, refOf(current), world) !== "object") return false;
    if (keyOf(ref) === keyOf(refOf(target))) return true;
    current = source;
  }
  return false;
}
