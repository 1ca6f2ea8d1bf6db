/** Computes how many provisioned pods each of a tenant's Functions, aliases and versions gets. It is pure. */

import { executorTypeOf } from "../../api/defaults.ts";
import type { Environment, Fn } from "../../api/kinds.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import {
  fairShares,
  lowestLimit,
  poolPodLimitOf,
  splitPods,
  tenantLimit,
  type PodLimit,
} from "./allocate.ts";
import type { AskedPods } from "./schedules.ts";
import type { ProvisionedSettings } from "./settings.ts";

/** A Function or an alias that has `provisionedConcurrency`. */
export interface Demand {
  /** The qualified name of the Function or alias. */
  name: string;
  asked: AskedPods;
  /** The Function itself, or the versions that get the alias's requests. `share` is a percentage. */
  targets: { name: string; share: number; fn: Fn; env?: Environment }[];
}

/** What one Function or alias gets. */
export interface Provision {
  /** The pods that the spec asks for now, and those that the limits allow. */
  asked: number;
  allowed: number;
  /** The message of the limit that has lowered the number. */
  limitMessage?: string;
  /** What the user must fix, whatever the state of the pods. */
  problem?: ConditionState;
  /** The allowed pods, by the qualified name of the Function or version that runs in them. */
  pods: Map<string, number>;
}

export interface TenantState {
  functionPods?: number;
  /** Why the tenant gets no provisioned pods at all. */
  refusal?: ConditionState;
}

const TURNED_OFF = stalled(
  "ProvisionedDisabled",
  "Provisioned concurrency is turned off. An administrator can set executor.provisionedConcurrency.enabled.",
);

/** Returns the provisions by the names of `demands`. */
export function planProvisions(
  demands: Demand[],
  tenant: TenantState,
  settings: ProvisionedSettings,
): Map<string, Provision> {
  const shared = tenantLimit(settings, tenant.functionPods);
  const limited = demands.map((demand) => {
    const refusal = tenant.refusal ?? (settings.enabled ? wrongExecutor(demand) : TURNED_OFF);
    const limit = ownLimit(demand, settings);
    const isPossible = !refusal && demand.targets.length > 0;
    return { ...demand, refusal, limit, wanted: isPossible ? Math.min(demand.asked.pods, limit.pods) : 0 };
  });
  const shares = fairShares(
    limited.map(({ wanted }) => wanted),
    shared.pods,
  );
  return new Map(
    limited.map(({ name, asked, targets, refusal, limit, wanted }, i) => {
      const allowed = shares[i] ?? 0;
      const reached = allowed < wanted ? shared : asked.pods > limit.pods ? limit : undefined;
      const pods = splitPods(allowed, new Map(targets.map((target) => [target.name, target.share])));
      const problem = refusal ?? asked.problem;
      return [name, { asked: asked.pods, allowed, limitMessage: reached?.message, problem, pods }];
    }),
  );
}

function wrongExecutor({ targets }: Demand): ConditionState | undefined {
  const executor = targets.map(({ fn }) => executorTypeOf(fn)).find((each) => each !== "poolmgr");
  return (
    executor &&
    stalled(
      "ProvisionedIgnored",
      `provisionedConcurrency is ignored, because it is only for poolmgr. Remove it, and keep pods of a ${executor} function with --minscale.`,
    )
  );
}

function ownLimit({ targets }: Demand, { maxPerFunction }: ProvisionedSettings): PodLimit {
  const ofInstall = {
    pods: maxPerFunction,
    message: `A function or an alias can have ${maxPerFunction} provisioned pod(s). An administrator can raise executor.provisionedConcurrency.maxPerFunction.`,
  };
  // Each version of a split may get all but one of the pods, so the limit of each applies to the total.
  const extra = targets.length - 1;
  const limits = targets.map(({ fn, env }) => poolPodLimitOf(fn, env));
  return lowestLimit(ofInstall, ...limits.map((limit) => ({ ...limit, pods: limit.pods + extra })));
}
