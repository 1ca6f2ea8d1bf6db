/** Which Secrets a pod has read, and whether one of them has been withdrawn since. */
import type { Pod } from "kubernetes-types/core/v1.js";
import { executorOf, isReady, isShared, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import { Annotation, RESERVED_SECRETS } from "../../api/names.ts";
import { hashObject } from "../../base/data.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { currentCondition } from "../../kube/conditions.ts";
import type { Informer } from "../../kube/informer.ts";
import { namespaceOf, type KubeObject, type Ref } from "../../kube/objects.ts";
import { mountedReferences } from "../pool/kubelet-references.ts";

/** Of a pod's annotations that each list one function's Secrets, as `NAME` or `NAME@CLEARED-AT`. A shared pod has several. */
const PREFIX = "secrets.cladding.dev/";

/** How far the propagator's clock may be behind the API server's. */
const CLOCK_SKEW_MS = 5 * SECOND;

/** Time to notice a failed update, and to mend it. */
const UNNAMED_SECRET_GRACE_MS = 10 * MINUTE;

export interface HeldSecret extends Ref {
  /** The Secret's `cleared-at` when the pod was given it. */
  clearedAt?: string;
}

/** The annotation for a pod that is given these Secrets as they are now. */
export function secretsAnnotation(secrets: (KubeObject | undefined)[]): Record<string, string> {
  const value = secrets
    .map((secret) => [secret?.metadata?.name, clearedAtOf(secret)].filter(Boolean).join("@"))
    .join();
  return value ? { [PREFIX + hashObject(value)]: value } : {};
}

export function hasSecretsAnnotation({ metadata }: FunctionPod): boolean {
  return Object.keys(metadata.annotations ?? {}).some((key) => key.startsWith(PREFIX));
}

/** Those that the kubelet gives to the pod's containers, apart from our own keys. */
export function mountedSecrets({ spec }: Pod): string[] {
  const names = mountedReferences(spec ?? {}).flatMap(({ kind, name }) => (kind === "Secret" ? name : []));
  return [...new Set(names)].filter((name) => !RESERVED_SECRETS.includes(name));
}

/** A fetcher reads Secrets in the tenant's own namespace, and the kubelet in the pod's. */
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
    .flatMap(([key, value]) => (key.startsWith(PREFIX) ? value.split(",") : []))
    .map((entry) => entry.split("@"))
    .map(([name = "", clearedAt]) => ({ name, clearedAt }));
}

/**
 * How much longer a pod may serve with a Secret that its Function no longer names. As a rule it is replaced at once, so
 * this is for when neither the new code nor the last loaded works without that Secret. A shared pod has others' too.
 */
export function unnamedSecretGraceMs(pod: FunctionPod, fn: Fn, now = Date.now()): number {
  const since = unnamedSecretSince(pod);
  const isFailing = currentCondition(fn, "Ready")?.status === "False";
  return since && isFailing && holdsUnnamedSecret(pod, fn) ? since + UNNAMED_SECRET_GRACE_MS - now : Infinity;
}

export function holdsUnnamedSecret(pod: FunctionPod, fn: Fn): boolean {
  const isNamed = ({ name }: { name: string }) => fn.spec.secrets?.some((each) => each.name === name);
  return !isShared(pod) && !recordedSecrets(pod).every(isNamed);
}

export function unnamedSecretSince({ metadata }: FunctionPod): number | undefined {
  return Date.parse(metadata.annotations?.[Annotation.unnamedSecretSince] ?? "") || undefined;
}

export interface Withdrawal {
  secret: Ref;
  /** Absent when the Secret has been deleted. */
  clearedAt?: number;
}

/**
 * A pod that has become ready has read its Secrets in this cluster, so one that is missing now has been deleted. A pod
 * that a restore has brought before its Secret does not become ready.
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
    // A ReplicaSet gives its old record to pods that it starts later, and those read the Secret as it is by then.
    return createdAt < Date.parse(clearedAt) + CLOCK_SKEW_MS
      ? [{ secret: held, clearedAt: Date.parse(clearedAt) }]
      : [];
  });
  return found.find(({ clearedAt }) => clearedAt !== undefined) ?? found[0];
}

/** In one form, since the tenant can write anything there. */
export function clearedAtOf(secret: KubeObject | undefined): string | undefined {
  const time = Date.parse(secret?.metadata?.annotations?.[Annotation.clearedAt] ?? "");
  return Number.isNaN(time) ? undefined : new Date(time).toISOString();
}
