/** Decides when the executor may stop watching a tenant's pods and Deployments. */

import { isAsleep } from "../../api/conditions.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { isDeploymentBacked } from "../../api/function-pods.ts";
import type { Environment, Fn, FunctionAlias } from "../../api/kinds.ts";
import type { Stored } from "../../kube/objects.ts";
import type { Deployment } from "kubernetes-types/apps/v1.js";

interface TenantObjects {
  hasPods: boolean;
  environments: Stored<Environment>[];
  deployments: Stored<Deployment>[];
  functionsAndAliases: (Fn | FunctionAlias)[];
}

/** The controllers' timers, such as the one for an unfinished update, have run out by then. */
const QUIET_MS = 5 * MINUTE;

/** Returns how long the tenant must have had no change and no request, or `Infinity` while it has or may need a pod. */
export function quietMsOf({
  hasPods,
  environments,
  deployments,
  functionsAndAliases,
}: TenantObjects): number {
  const isNeeded =
    hasPods ||
    !environments.every(isAsleep) ||
    deployments.some((each) => isDeploymentBacked(each) || each.spec?.replicas) ||
    // A window of provisioned concurrency opens with no event.
    functionsAndAliases.some(({ spec }) => spec.provisionedConcurrency);
  if (isNeeded) return Infinity;
  return Math.min(
    QUIET_MS,
    Math.max(0, ...environments.map(({ spec }) => (spec.idletimeout ?? Infinity) * SECOND)) || QUIET_MS,
  );
}
