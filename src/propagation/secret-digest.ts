/** Summarizes and compares the data of Secrets, and holds the rules that depend on a Secret's type. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { RESERVED_SECRETS } from "../api/names.ts";
import { compareText, sha256 } from "../base/data.ts";
import type { Ref } from "../kube/objects.ts";
import { acceptCommand, type LinkStatus } from "./link-policy.ts";

/**
 * What the propagator keeps of a Secret that it has read. It must stay in memory, because a password can be
 * guessed from its digest.
 */
export interface SecretSummary {
  digest: string;
  keys: string[];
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

export const TYPE_MISMATCH = "TypeMismatch";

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
  const fix = `A type cannot change. Correct it in the Secret's manifest, or replace the Secret: ${acceptCommand(source, target, source.type)} --force`;
  return { reason: TYPE_MISMATCH, message: `${cause} ${fix}` };
}

/** Returns the base64 data of an empty Secret of this type. */
export function placeholdersFor(type: string): Record<string, string> {
  const entries = Object.entries(PLACEHOLDERS[type] ?? {});
  return Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value).toString("base64")]));
}

export function summarizeSecret({
  metadata,
  data = {},
  type = "Opaque",
  immutable = false,
}: Secret): SecretSummary {
  const entries = Object.entries(data).sort(([a], [b]) => compareText(a, b));
  const writers = metadata?.managedFields?.filter(
    ({ manager, fieldsV1 = {} }) =>
      manager !== "cladding" && ("f:data" in fieldsV1 || "f:stringData" in fieldsV1),
  );
  return {
    digest: sha256(JSON.stringify(entries)),
    keys: entries.map(([key]) => key),
    type,
    immutable,
    isProtected: PROTECTED_TYPES.includes(type) || RESERVED_SECRETS.includes(metadata?.name ?? ""),
    otherManager: writers?.toSorted((a, b) => compareText(b.time ?? "", a.time ?? ""))[0]?.manager,
  };
}

/** Compares the data and never the versions, because a restore may have given either Secret older data. */
export function compareSecrets(
  source: SecretSummary,
  target: SecretSummary,
): LinkStatus | "equal" | "differs" {
  if (source.isProtected || target.isProtected) {
    const message =
      "Service account tokens, Helm releases and Cladding's keys are never propagated. Use other Secrets.";
    return { reason: "ProtectedSecret", message };
  }
  if (source.digest === target.digest) return "equal";
  if (!target.immutable) return "differs";
  const message = "This Secret is immutable and differs from its source. Create it again without immutable.";
  return { reason: "Immutable", message };
}
