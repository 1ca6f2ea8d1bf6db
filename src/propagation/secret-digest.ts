/** What depends on a Secret's type and data. */
import type { Secret } from "kubernetes-types/core/v1.js";
import { RESERVED_SECRETS } from "../api/names.ts";
import { compareText, sha256 } from "../base/data.ts";
import type { Ref } from "../kube/objects.ts";
import { acceptCommand, type Blocked } from "./link-policy.ts";

/** All that we remember of a Secret that we have read. It stays in memory: a digest of a password gives it away. */
export interface Content {
  digest: string;
  keys: string[];
  type: string;
  immutable: boolean;
  isProtected: boolean;
  /** Whoever else has written its data. */
  otherManager: string | undefined;
}

/** They stand for something in their own namespace, and must neither leave it nor be overwritten. */
const PROTECTED_TYPES = ["kubernetes.io/service-account-token", "helm.sh/release.v1"];

/** The least that the API server accepts for each type. */
const PLACEHOLDERS: Record<string, Record<string, string> | undefined> = {
  "kubernetes.io/tls": { "tls.crt": "", "tls.key": "" },
  "kubernetes.io/dockerconfigjson": { ".dockerconfigjson": '{"auths":{}}' },
  "kubernetes.io/dockercfg": { ".dockercfg": "{}" },
  "kubernetes.io/basic-auth": { username: "", password: "" },
  "kubernetes.io/ssh-auth": { "ssh-privatekey": "none" },
};

/** Kubernetes and ingress controllers use such a Secret only if it has the type, whatever its keys. */
const TYPE_NEEDED_BY: Record<string, string | undefined> = {
  "kubernetes.io/dockerconfigjson": "no pod can pull an image with it",
  "kubernetes.io/dockercfg": "no pod can pull an image with it",
  "kubernetes.io/tls": "an Ingress or a Gateway may refuse it",
};

export const TYPE_MISMATCH = "TypeMismatch";

/** The type that a target needs for a source of this one, or `undefined` if any will do. */
export function neededType(sourceType: string | undefined): string | undefined {
  return sourceType && Object.hasOwn(TYPE_NEEDED_BY, sourceType) ? sourceType : undefined;
}

/** Which of those types a Secret with these keys can have. */
export function typeForKeys(keys: string[]): string | undefined {
  return Object.keys(TYPE_NEEDED_BY).find((type) =>
    Object.keys(PLACEHOLDERS[type] ?? {}).every((key) => keys.includes(key)),
  );
}

/** For a target that has its source's data. That goes on flowing, since a pod can mount a Secret of any type. */
export function typeMismatch(
  source: Ref & { type: string },
  target: Ref & { type: string },
): Blocked | undefined {
  if (!neededType(source.type) || source.type === target.type) return undefined;
  const cause = `This Secret has the source's data, but its type is ${target.type} and not ${source.type}, so ${TYPE_NEEDED_BY[source.type]}.`;
  const fix = `A type cannot change. Correct it in the Secret's manifest, or replace the Secret: ${acceptCommand(source, target, source.type)} --force`;
  return { reason: TYPE_MISMATCH, message: `${cause} ${fix}` };
}

export function placeholdersFor(type: string): Record<string, string> {
  const entries = Object.entries(PLACEHOLDERS[type] ?? {});
  return Object.fromEntries(entries.map(([key, value]) => [key, Buffer.from(value).toString("base64")]));
}

export function contentOf({ metadata, data = {}, type = "Opaque", immutable = false }: Secret): Content {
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

/** Compares content, never versions: either side may have been restored to older data. */
export function compare(source: Content, target: Content): Blocked | "in step" | "differs" {
  if (source.isProtected || target.isProtected) {
    const message =
      "Service account tokens, Helm releases and Cladding's keys are never propagated. Use other Secrets.";
    return { reason: "ProtectedSecret", message };
  }
  if (source.digest === target.digest) return "in step";
  if (!target.immutable) return "differs";
  return {
    reason: "Immutable",
    message: "This Secret is immutable and differs from its source. Create it again without immutable.",
  };
}
