import type { Secret } from "kubernetes-types/core/v1.js";
import { RESERVED_SECRETS } from "../api/names.ts";
import { fingerprint } from "../base/data.ts";
import { keyOf, refOf, type KubeObject, type Ref } from "../kube/objects.ts";
import { allows, grantFor, sourceOf } from "./consent.ts";

export interface Blocked {
  reason: string;
  message: string;
}

export type Decision = { blocked: Blocked } | { data: Secret["data"] } | "in step";

/** They stand for something in their own namespace, and must neither leave it nor be overwritten. */
const PROTECTED_TYPES = ["kubernetes.io/service-account-token", "helm.sh/release.v1"];

/** The same words whether the source is absent or unwilling: the target's owner has no right to know which. */
export function withoutConsent(source: Ref, target: Ref): Blocked {
  const fix = `kubectl annotate secret ${source.name} -n ${source.namespace} ${grantFor(target)}`;
  return {
    reason: "NoConsent",
    message: `Secret ${keyOf(source)} does not exist in an enrolled namespace, or does not allow this Secret. Its owner can run: ${fix}`,
  };
}

/** Whether both Secrets, as they are given, name each other. */
export function areLinked(source: KubeObject, target: KubeObject): boolean {
  const claim = sourceOf(target);
  const named = claim && "source" in claim && keyOf(claim.source) === keyOf(refOf(source));
  return Boolean(named) && allows(source, refOf(target));
}

/** Whether following agreed links upstream from `target` leads back to it. */
export function isInCycle(target: KubeObject, find: (ref: Ref) => KubeObject | undefined): boolean {
  const seen = new Set<KubeObject>();
  for (let current = target; !seen.has(current);) {
    seen.add(current);
    const claim = sourceOf(current);
    const source = claim && "source" in claim ? find(claim.source) : undefined;
    if (!source || !areLinked(source, current)) return false;
    if (keyOf(refOf(source)) === keyOf(refOf(target))) return true;
    current = source;
  }
  return false;
}

/** Compares content, never versions: either side may have been restored to older data. */
export function decide(source: Secret | undefined, target: Secret, sourceRef: Ref): Decision {
  if (!source || !areLinked(source, target)) return { blocked: withoutConsent(sourceRef, refOf(target)) };

  const isProtected = (secret: Secret) =>
    PROTECTED_TYPES.includes(secret.type ?? "") || RESERVED_SECRETS.includes(refOf(secret).name);
  if ([source, target].some(isProtected)) {
    const message =
      "Service account tokens, Helm releases and Cladding's keys are never propagated. Use other Secrets.";
    return { blocked: { reason: "ProtectedSecret", message } };
  }
  if (fingerprint(source.data ?? {}) === fingerprint(target.data ?? {})) return "in step";
  if (target.immutable) {
    const message =
      "This Secret is immutable and differs from its source. Create it again without immutable.";
    return { blocked: { reason: "Immutable", message } };
  }
  return { data: source.data };
}
