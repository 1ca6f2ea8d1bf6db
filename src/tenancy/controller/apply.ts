/** Creates, repairs and deletes the objects that Cladding provisions in a tenant's namespaces. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { tenantBinding } from "../../api/rbac-rules.ts";
import { KeyAnnotation } from "../../api/key-rotation.ts";
import { Label } from "../../api/names.ts";
import { MASTER_ENTRY } from "../../auth/derive.ts";
import { containsFields } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { withRetry } from "../../base/http-client.ts";
import { SECOND } from "../../base/time.ts";
import type { WriteContext } from "../../kube/children.ts";
import { hasStatus, ignoreStatus, isRejectedByApiServer } from "../../kube/client.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import {
  Deployments,
  kindOf,
  LimitRanges,
  NetworkPolicies,
  Pods,
  ResourceQuotas,
  RoleBindings,
  Secrets,
  type Manifest,
} from "../../kube/kinds.ts";
import { LAST_APPLIED } from "../../kube/metadata.ts";
import { isDeleting, namespaceOf, refOf, type Kind, type KubeObject, type Ref } from "../../kube/objects.ts";
import { parseQuantity } from "../../kube/quantity.ts";
import { listWorkloadsOfKind } from "../workloads.ts";
import type { ProvisioningStep, ProvisioningSteps, TenantContext } from "./types.ts";
import type { TenantConditions } from "./status.ts";

/** The grace period of a pod that no executor drains. It covers a request with the default timeout. */
const GRACE_PERIOD_SECONDS = 65;

export interface ProvisioningResult {
  conditions: TenantConditions;
  /** The condition of the first step that the API server rejected. */
  failure?: ConditionState;
  /** Whether any object had to be written or deleted. */
  changed: boolean;
}

/**
 * Applies the steps, and returns their conditions. With `isNew` it skips the reads, which would find nothing.
 * It throws errors that are not about the tenant, such as an outage of the API server.
 */
export async function provision(
  context: WriteContext,
  [rbacStep, ...otherSteps]: ProvisioningSteps,
  isNew: boolean,
): Promise<ProvisioningResult> {
  const result: ProvisioningResult = { conditions: {}, changed: false };
  const applyStep = async ({ condition, done, objects, unwanted, isBanned }: ProvisioningStep) => {
    const attempts = [
      ...objects.map((object) => () => ensure(context, object, isNew, isBanned)),
      ...unwanted.map((object) => () => ensureAbsent(context, object)),
    ];
    const writes = await Promise.allSettled(attempts.map((attempt) => retryWhileForbidden(context, attempt)));
    result.changed ||= writes.some((write) => write.status === "fulfilled" && write.value);
    const error: unknown = writes.find((write) => write.status === "rejected")?.reason;
    if (!error) return done;
    if (!isRejectedByApiServer(error)) throw new Error(`${condition}: ${messageOf(error)}`, { cause: error });
    return provisioningFailed(error);
  };

  const rbacCondition = await applyStep(rbacStep);
  result.conditions[rbacStep.condition] = rbacCondition;
  if (rbacCondition?.status === "True") {
    const states = await Promise.all(otherSteps.map(applyStep));
    otherSteps.forEach(({ condition }, i) => (result.conditions[condition] = states[i]));
  }
  result.failure = Object.values(result.conditions).find((condition) => condition?.status === "False");
  return result;
}

/** Returns the condition for a request that the API server has rejected. */
export function provisioningFailed({ message }: Error): ConditionState {
  return stalled("ProvisioningFailed", `${message}. Fix the cause, and Cladding will retry.`);
}

/**
 * Deletes the steps' objects in these namespaces, RoleBindings last. A 403 is ignored, because it means that
 * an earlier reconcile has already deleted the tenant controller's own RoleBinding.
 */
export async function deprovision(
  { kube, signal }: WriteContext,
  [rbacStep, ...otherSteps]: ProvisioningSteps,
  namespaces: string[],
) {
  for (const steps of [otherSteps, [rbacStep]]) {
    const objects = steps.flatMap(({ objects, unwanted }) => [...objects, ...unwanted]);
    await Promise.all(
      objects
        .filter((object) => namespaces.includes(namespaceOf(object)))
        .map((object) => kube.delete(kindOf(object), refOf(object), { signal }).catch(ignoreStatus(403))),
    );
  }
}

/**
 * Returns the Deployments and then the pods that Cladding or Fission runs for a tenant in the namespace.
 * Terminating objects are left out, because the kubelet needs none of Cladding's RoleBindings to finish them.
 */
export async function listLiveWorkloads(context: TenantContext, namespace: string) {
  const options = { extraSelectors: [Label.connector], metadataOnly: true, signal: context.signal };
  const list = async () => {
    const found = [];
    for (const kind of [Deployments, Pods]) {
      const items = await listWorkloadsOfKind<KubeObject>(context.kube, kind, [namespace], options);
      found.push(...items.filter((each) => !isDeleting(each)).map((each) => ({ kind, ref: refOf(each) })));
    }
    return found;
  };
  const found = await list().catch(ignoreStatus(403));
  if (found) return found;

  // The tenant controller's RoleBinding is missing. The namespace counts as empty only if that cannot be
  // created.
  const isRestored = await applyOwnBinding(context, namespace).catch(ignoreStatus(403, 404));
  return isRestored ? retryWhileForbidden(context, list) : [];
}

/** Deletes what `listLiveWorkloads` has returned. */
export async function deleteWorkloads({ kube, signal }: WriteContext, workloads: { kind: Kind; ref: Ref }[]) {
  // Pods go first. A pod that is deleted through its Deployment gets the grace period that the tenant has chosen.
  for (const { kind, ref } of workloads.toReversed())
    await kube.delete(kind, ref, { gracePeriodSeconds: GRACE_PERIOD_SECONDS, signal });
}

/**
 * Calls `read`. After a 403 it creates the tenant controller's RoleBinding, and no other, and calls `read`
 * again.
 */
export async function readWithOwnBinding<T>(
  context: TenantContext,
  namespace: string,
  read: () => Promise<T>,
): Promise<T> {
  const found = await read().catch(ignoreStatus(403));
  if (found) return found;
  await retryWhileForbidden(context, () => applyOwnBinding(context, namespace));
  return retryWhileForbidden(context, read);
}

function applyOwnBinding(context: TenantContext, namespace: string): Promise<boolean> {
  return ensure(context, tenantBinding("tenantcontroller", namespace, context.controlPlane), true);
}

/** Calls `refreshPodSecrets` for every function and builder pod in these namespaces. */
export async function refreshMountedKeys(context: WriteContext, namespaces: string[], token: string) {
  const options = { metadataOnly: true, signal: context.signal };
  for (const pod of await listWorkloadsOfKind(context.kube, Pods, namespaces, options))
    await refreshPodSecrets(context, refOf(pod), token);
}

/**
 * Sets an annotation to `token`, which makes the kubelet update the pod's mounted Secrets now. A rejected patch is
 * ignored, because the kubelet also updates them on its own schedule.
 */
export async function refreshPodSecrets({ kube, signal }: WriteContext, pod: Ref, token: string) {
  const metadata = { annotations: { [KeyAnnotation.refresh]: token } };
  await kube.patch(Pods, pod, { metadata }, { signal }).catch(ignoreStatus(400, 403, 404, 422));
}

/** Applies the object unless it is up to date, and returns whether it wrote. */
async function ensure(
  { kube, signal }: WriteContext,
  object: Manifest,
  isNew: boolean,
  isBanned?: ProvisioningStep["isBanned"],
): Promise<boolean> {
  const [kind, ref] = [kindOf(object), refOf(object)];
  const actual = isNew ? undefined : await kube.get(kind, ref, { signal });
  if (isProvisionedAsDesired(actual, object) && !bannedEntriesPatch(actual, isBanned)) return false;
  const write = async () => {
    // Server-side apply removes only the fields that Cladding owns, so other entries need a patch.
    const cleanup = bannedEntriesPatch(await kube.apply(object, { signal }), isBanned);
    if (cleanup) await kube.patch(kind, ref, cleanup, { signal });
  };
  await write().catch(async (error: unknown) => {
    // A RoleBinding's role and an immutable Secret cannot be updated, so the object is replaced.
    const replaceable = [RoleBindings.kind, Secrets.kind].includes(kind.kind);
    if (!replaceable || !hasStatus(error, 422) || !/immutable|cannot change roleRef/.test(error.message))
      throw error;
    await kube.delete(kind, ref, { signal });
    await write();
  });
  return true;
}

/**
 * Returns the patch that removes a Secret's banned entries, and the copy of them that `kubectl apply` leaves.
 */
function bannedEntriesPatch(
  secret: Pick<Secret, "data" | "metadata"> | undefined,
  isBanned: ProvisioningStep["isBanned"],
) {
  if (!secret || !isBanned) return undefined;
  const entries = Object.keys(secret.data ?? {}).filter(isBanned);
  const hasCopy = isBanned(MASTER_ENTRY) && secret.metadata?.annotations?.[LAST_APPLIED] !== undefined;
  if (!hasCopy && entries.length === 0) return undefined;
  return {
    metadata: { annotations: { [LAST_APPLIED]: null } },
    data: Object.fromEntries(entries.map((entry) => [entry, null])),
  };
}

async function ensureAbsent({ kube, signal }: WriteContext, object: Manifest): Promise<boolean> {
  const [kind, ref] = [kindOf(object), refOf(object)];
  return (await kube.get(kind, ref, { signal })) !== undefined && kube.delete(kind, ref, { signal });
}

type WithSpec = KubeObject & { spec?: { podSelector?: unknown; hard?: unknown } };

export function isProvisionedAsDesired(actual: WithSpec | undefined, desired: Manifest<WithSpec>): boolean {
  // The API server normalizes quantities. For example, 1000m becomes 1.
  if ([ResourceQuotas.kind, LimitRanges.kind].includes(desired.kind))
    return containsFields(actual, desired, (a, b) => a === b || parseQuantity(a) === parseQuantity(b));
  if (!containsFields(actual, desired)) return false;
  // The selector must match exactly, because an extra label in it would leave the pods without a policy.
  return (
    desired.kind !== NetworkPolicies.kind ||
    containsFields(desired.spec?.podSelector, actual?.spec?.podSelector)
  );
}

/**
 * Retries after a 403, because a new RoleBinding or namespace label takes a moment to reach the API server's
 * caches.
 */
function retryWhileForbidden<T>({ signal }: WriteContext, attempt: () => Promise<T>): Promise<T> {
  const isRetryable = (error: unknown) => hasStatus(error, 403);
  return withRetry(attempt, { retryForMs: 3 * SECOND, isRetryable, signal });
}
