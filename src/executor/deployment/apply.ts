/**
 * Applies the Deployments, Services and HorizontalPodAutoscalers that the executor keeps in tenants'
 * namespaces.
 */

import { requireOwnName } from "../../api/pods/reserved-names.ts";
import { isUpToDate } from "../../api/pods/status.ts";
import { SECOND } from "../../base/time.ts";
import { applyChild, type ApplyResult, type WriteContext } from "../../kube/children.ts";
import type { Informer } from "../../kube/informer.ts";
import type { Manifest } from "../../kube/kinds.ts";
import { refOf, type KubeObject } from "../../kube/objects.ts";

/**
 * How often a rejected object is retried. The cause may be a quota or a policy, which the executor does not
 * watch.
 */
export const RECHECK_MS = 15 * SECOND;

/**
 * Applies the object unless the cache shows it up to date. It never takes over a tenant's object of the same
 * name.
 */
export function applyWorkloadObject<T extends KubeObject>(
  context: WriteContext,
  cache: Informer<T>,
  desired: Manifest<T>,
): Promise<ApplyResult<T>> {
  const current = cache.get(refOf(desired));
  return applyChild(context, { desired, current, cache, isUpToDate, beforeCreate: requireOwnName });
}
