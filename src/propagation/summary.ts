/** Summarizes and compares the data of Secrets and ConfigMaps, and holds the rules that depend on a Secret's type. */

import { Label } from "../api/names.ts";
import { compareText, sha256 } from "../base/data.ts";
import type { Ref } from "../kube/objects.ts";
import { acceptCommand, TYPE_MISMATCH, type LinkStatus } from "./link-messages.ts";
import { SECRETS, type SharedKind, type SharedObject } from "./shared-kinds.ts";

/**
 * What the propagator keeps of an object that it has read. It must stay in memory, because a password can be
 * guessed from its digest.
 */
export interface Summary {
  digest: string;
  /** The digest of each value, in the order of the keys. */
  values: Map<string, string>;
  /** A ConfigMap counts as `Opaque`. */
  type: string;
  immutable: boolean;
  isProtected: boolean;
  /** The field manager, other than Cladding, that last wrote the data. */
  otherManager: string | undefined;
}

type TypedRef = Ref & { type: string };

/** Secrets of these types have a meaning in their own namespace, so they are never copied or overwritten. */
const PROTECTED_TYPES = ["kubernetes.io/service-account-token", "helm.sh/release.v1"];

/** The minimum data that the API server accepts for each type. */
const PLACEHOLDERS: Record<string, Record<string, string> | undefined> = {
  "kubernetes.io/tls": { "tls.crt": "", "tls.key": "" },
  "kubernetes.io/dockerconfigjson": { ".dockerconfigjson": '{"auths":{}}' },
  "kubernetes.io/dockercfg": { ".dockercfg": "{}" },
  "kubernetes.io/basic-auth": { username: "", password: "" },
  "kubernetes.io/ssh-auth": { "ssh-privatekey": "none" },
};

/**
 * The types that Kubernetes and ingress controllers require whatever the keys are, each with the effect of a
 * wrong type.
 */
const TYPE_NEEDED_BY: Record<string, string | undefined> = {
  "kubernetes.io/dockerconfigjson": "no pod can pull an image with it",
  "kubernetes.io/dockercfg": "no pod can pull an image with it",
  "kubernetes.io/tls": "an Ingress or a Gateway may refuse it",
};

/** Returns the type that a target needs for a source of this type, or `undefined` if any type works. */
export function neededType(sourceType: string | undefined): string | undefined {
  return sourceType && Object.hasOwn(TYPE_NEEDED_BY, sourceType) ? sourceType : undefined;
}

/** Returns the type in `TYPE_NEEDED_BY` whose required keys are all in `keys`, if there is one. */
export function typeForKeys(keys: string[]): string | undefined {
  return Object.keys(TYPE_NEEDED_BY).find((type) =>
    Object.keys(PLACEHOLDERS[type] ?? {}).every((key) => keys.includes(key)),
  );
}

/**
 * Returns a warning if the target has the wrong type. The data is still copied, because a pod can mount a
 * Secret of any type.
 */
export function typeMismatch(source: TypedRef, target: TypedRef): LinkStatus | undefined {
  if (!neededType(source.type) || source.type === target.type) return undefined;
  const cause = `This Secret has the source's data, but its type is ${target.type} and not ${source.type}, so ${TYPE_NEEDED_BY[source.type]}.`;
  const fix = `A type cannot change. Correct it in the Secret's manifest, or replace the Secret: ${acceptCommand(SECRETS, source, target, source.type)} --force`;
  return { reason: TYPE_MISMATCH, message: `${cause} ${fix}` };
}

/** Returns the base64 data of an empty Secret of this type. */
export function placeholdersFor(type: string): Record<string, string> {
  const entries = Object.entries(PLACEHOLDERS[type] ?? {});
  return Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value).toString("base64")]));
}

const DATA_FIELDS = ["f:data", "f:stringData", "f:binaryData"];

export function summarize(kind: SharedKind, object: SharedObject): Summary {
  const { metadata, data = {}, binaryData = {}, type = "Opaque", immutable = false } = object;
  const values = [
    ...Object.entries(data).map(([key, value]) => [key, sha256(value)] as const),
    ...Object.entries(binaryData).map(([key, value]) => [key, `binary ${sha256(value)}`] as const),
  ].sort(([a], [b]) => compareText(a, b));
  const writers = metadata?.managedFields?.filter(
    ({ manager, fieldsV1 = {} }) => manager !== "cladding" && DATA_FIELDS.some((field) => field in fieldsV1),
  );
  return {
    digest: sha256(JSON.stringify(values)),
    values: new Map(values),
    type,
    immutable,
    isProtected:
      PROTECTED_TYPES.includes(type) ||
      kind.isReserved(metadata?.name ?? "") ||
      Label.ledger in (metadata?.labels ?? {}),
    otherManager: writers?.toSorted((a, b) => compareText(b.time ?? "", a.time ?? ""))[0]?.manager,
  };
}

/** Returns the summary of a copy that has only these keys. It is `Opaque` if it lacks a key that the type requires. */
export function limitedTo(summary: Summary, keys: string[] | undefined): Summary {
  if (!keys) return summary;
  const values = [...summary.values].filter(([key]) => keys.includes(key));
  const keepsType = Object.keys(PLACEHOLDERS[summary.type] ?? {}).every((key) => keys.includes(key));
  return {
    ...summary,
    digest: sha256(JSON.stringify(values)),
    values: new Map(values),
    type: keepsType ? summary.type : "Opaque",
  };
}

export function protectedStatus({ name, protectedObjects }: SharedKind): LinkStatus {
  return {
    reason: `Protected${name}`,
    message: `${protectedObjects} are never propagated. Use other ${name}s.`,
  };
}

/** Compares the data and never the versions, because a restore may have given either object older data. */
export function compareSummaries(
  kind: SharedKind,
  source: Summary,
  target: Summary,
): LinkStatus | "equal" | "differs" {
  if (source.isProtected || target.isProtected) return protectedStatus(kind);
  if (source.digest === target.digest) return "equal";
  if (!target.immutable) return "differs";
  const message = `This ${kind.name} is immutable and differs from its source. Create it again without immutable.`;
  return { reason: "Immutable", message };
}
