/** The writes that the Function controller makes to a function's existing pods. */

import { isDeploymentBacked, isReady, isShared, isUnadopted } from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import { currentCondition } from "../../kube/conditions.ts";
import { namespaceOf, refOf, type Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { hasSecretsAnnotation } from "../pod/loaded-secrets.ts";
import { missingSecretAnnotations } from "../pod/secret-versions.ts";
import type { PodLifecycle } from "../pool/pod-lifecycle.ts";
import { strategyOf } from "../strategy/select.ts";
import { podsOfOtherCode } from "./rollout.ts";
import type { FunctionState } from "./types.ts";

interface Deps {
  caches: ExecutorCaches;
  lifecycle: PodLifecycle;
}

/** Retires the pool pods of earlier code that are not ready. Nothing replaces them, and they may recover. */
export async function retireUnreadyPods(
  { resolved, isLoaded }: FunctionState,
  { caches, lifecycle }: Deps,
  signal: AbortSignal,
): Promise<void> {
  for (const pod of resolved && isLoaded ? podsOfOtherCode(resolved, caches) : [])
    if (!isReady(pod) && !isDeploymentBacked(pod) && !isShared(pod)) await lifecycle.retire(pod, signal);
}

/**
 * Adds the metadata that is missing on pods from Fission or Cladding 0.1.0, and marks pods that hold an
 * unnamed or changed Secret.
 */
export async function annotatePods(
  fn: Stored<Fn> | undefined,
  { resolved, serving, outdated, failure, blockingCondition }: FunctionState,
  { caches, lifecycle }: Deps,
  signal: AbortSignal,
): Promise<void> {
  // A version has no `Ready` condition for the generation of its Function.
  const isFailing = [failure, blockingCondition, fn && currentCondition(fn, "Ready")].some(
    (each) => each?.status === "False",
  );
  for (const pod of serving) {
    if (isUnadopted(pod) && resolved?.env && strategyOf(resolved).specialization)
      await lifecycle.adopt(pod, resolved, signal);
    else if (resolved?.fn.spec.secrets?.length && !hasSecretsAnnotation(pod) && !outdated.includes(pod))
      await lifecycle.annotate(pod, resolved.heldSecrets, signal);
    const current = outdated.includes(pod) ? undefined : resolved?.secretVersions;
    await lifecycle.annotate(
      pod,
      missingSecretAnnotations(pod, { current, isFailing, secrets: caches.secrets }),
      signal,
    );
  }
  if (fn && caches.tenants.hasRoleBindings(namespaceOf(fn)))
    for (const pod of caches.podsOfFunction(refOf(fn))) await lifecycle.recordUnnamedSecret(pod, fn, signal);
}
