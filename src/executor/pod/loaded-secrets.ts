/**
 * Tracks which Secrets a pod has read, and whether one of them has been withdrawn since: deleted, or cleared
 * by the propagator.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import { executorOf, isReady, isShared, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { secretNamesOf } from "../../api/function-references.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation, HELD_SECRETS_PREFIX, RESERVED_SECRETS } from "../../api/names.ts";
import { hashObject } from "../../base/data.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { currentCondition } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { namespaceOf, type KubeObject, type Ref } from "../../kube/objects.ts";
import { mountedReferences } from "../pool/kubelet-references.ts";
import { CHANGED_SECRET_SINCE } from "./secret-versions.ts";

/** How far the propagator's clock may be behind the API server's. */
const CLOCK_SKEW_MS = 5 * SECOND;

/** This gives the user time to notice a failed update and to fix it. */
const UNNAMED_SECRET_GRACE_MS = 10 * MINUTE;

export interface HeldSecret extends Ref {
  /** The Secret's `cleared-at` annotation at the time when the pod received the Secret. */
  clearedAt?: string;
}

/** Returns the annotation for a pod that receives these Secrets as they are now. */
export function secretsAnnotation(secrets: (KubeObject | undefined)[]): Record<string, string> {
  const value = secrets
    .map((secret) => [secret?.metadata?.name, clearedAtOf(secret)].filter(Boolean).join("@"))
    .join();
  return value ? { [HELD_SECRETS_PREFIX + hashObject(value)]: value } : {};
}

export function hasSecretsAnnotation({ metadata }: FunctionPod): boolean {
  return Object.keys(metadata.annotations ?? {}).some((key) => key.startsWith(HELD_SECRETS_PREFIX));
}

/** Returns the Secrets that the kubelet gives to the pod's containers, except for Cladding's keys. */
export function mountedSecrets({ spec }: Pod): string[] {
  const names = mountedReferences(spec ?? {}).flatMap(({ kind, name }) => (kind === "Secret" ? name : []));
  return [...new Set(names)].filter((name) => !RESERVED_SECRETS.includes(name));
}

/**
 * Returns all Secrets that the pod has read. A fetcher reads them in the tenant namespace, and the kubelet in
 * the pod's.
 */
export function heldSecrets(pod: FunctionPod, tenant: string): HeldSecret[] {
  const recorded = recordedSecrets(pod).map((secret) => ({ namespace: tenant, ...secret }));
  const mounted = mountedSecrets(pod).map((name) => ({
    namespace: namespaceOf(pod),
    name,
    clearedAt: recorded.find((each) => each.name === name)?.clearedAt,
  }));
  return executorOf(pod) === "container" ? mounted : [...recorded, ...mounted];
}

function recordedSecrets({ metadata }: FunctionPod): Omit<HeldSecret, "namespace">[] {
  return Object.entries(metadata.annotations ?? {})
    .flatMap(([key, value]) => (key.startsWith(HELD_SECRETS_PREFIX) ? value.split(",") : []))
    .map((entry) => entry.split("@"))
    .map(([name = "", clearedAt]) => ({ name, clearedAt }));
}

/**
 * Returns how much longer a pod may serve with a Secret that has changed, or that its Function no longer
 * names. Normally, such a pod is replaced at once. This limit applies when neither the new code nor the code
 * that last loaded works after that change.
 * It does not apply to a shared pod, which also holds the Secrets of other functions.
 */
export function unnamedSecretGraceMs(pod: FunctionPod, fn: Fn, now = Date.now()): number {
  const isFailing = currentCondition(fn, "Ready")?.status === "False";
  const unnamedSince = isFailing && holdsUnnamedSecret(pod, fn) ? unnamedSecretSince(pod) : undefined;
  const changedSince = Date.parse(pod.metadata.annotations?.[CHANGED_SECRET_SINCE] ?? "") || Infinity;
  return Math.min(unnamedSince ?? Infinity, changedSince) + UNNAMED_SECRET_GRACE_MS - now;
}

export function holdsUnnamedSecret(pod: FunctionPod, fn: Fn): boolean {
  const named = secretNamesOf(fn);
  const isNamed = ({ name }: { name: string }) => named.includes(name);
  return !isShared(pod) && !recordedSecrets(pod).every(isNamed);
}

export function unnamedSecretSince({ metadata }: FunctionPod): number | undefined {
  return Date.parse(metadata.annotations?.[Annotation.unnamedSecretSince] ?? "") || undefined;
}

export interface Withdrawal {
  secret: Ref;
  /** When the propagator cleared the Secret. It is absent if the Secret has been deleted. */
  clearedAt?: number;
}

/**
 * Returns a Secret that the pod holds and that has been withdrawn. A pod that has become ready has read its
 * Secrets in this cluster, so a Secret that is missing now has been deleted. A pod that is restored before
 * its Secret does not become ready.
 */
export function findWithdrawal(
  pod: FunctionPod,
  tenant: string,
  secrets: Pick<Informer<KubeObject>, "get" | "isSynced" | "errorIn">,
): Withdrawal | undefined {
  if (stateOf(pod) !== "draining" && !isReady(pod)) return undefined;
  const createdAt = Date.parse(pod.metadata.creationTimestamp ?? "");
  const found = heldSecrets(pod, tenant).flatMap((held): Withdrawal[] => {
    if (!secrets.isSynced(held.namespace) || secrets.errorIn(held.namespace)) return [];
    const secret = secrets.get(held);
    if (!secret) return [{ secret: held }];
    const clearedAt = clearedAtOf(secret);
    if (!clearedAt || clearedAt === held.clearedAt) return [];
    // A ReplicaSet gives its old annotation to the pods that it starts later, but those pods read the current
    // Secret.
    return createdAt < Date.parse(clearedAt) + CLOCK_SKEW_MS
      ? [{ secret: held, clearedAt: Date.parse(clearedAt) }]
      : [];
  });
  return found.find(({ clearedAt }) => clearedAt !== undefined) ?? found[0];
}

/** Returns the `cleared-at` annotation as a normalized time, because the tenant can write anything there. */
export function clearedAtOf(secret: KubeObject | undefined): string | undefined {
  const time = Date.parse(secret?.metadata?.annotations?.[Annotation.clearedAt] ?? "");
  return Number.isNaN(time) ? undefined : new Date(time).toISOString();
}
