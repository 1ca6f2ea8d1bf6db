/**
 * Keeps each tenant's plan of provisioned pods up to date, and labels the pods. The scaler starts them. A plan
 * depends only on the specs and the time, so a new leader arrives at the same one and starts no pod.
 */

import { isDeepStrictEqual } from "node:util";
import { LOAD_OVER_BUDGET, notServed, suspended } from "../../api/conditions.ts";
import { stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { parseQualifiedName, qualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import type { Fn, FunctionAlias } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { compareText, containsFields } from "../../base/data.ts";
import { Listeners } from "../../base/listeners.ts";
import type { Logger } from "../../base/log.ts";
import { periodic } from "../../base/periodic.ts";
import { SECOND } from "../../base/time.ts";
import type { Change, Index } from "../../kube/cache.ts";
import { stalled, type ConditionState, type HasConditions } from "../../kube/conditions.ts";
import { isDeleting, namespaceOf, type Stored } from "../../kube/objects.ts";
import { currentTargets, requestShares } from "../aliases/resolve.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { observeFunction } from "../function/observe.ts";
import type { FunctionState } from "../function/types.ts";
import type { PodBudget } from "../scaling/pod-budget.ts";
import { canBeProvisioned, chooseProvisioned, isProvisioned } from "./labels.ts";
import { planProvisions, type Demand, type Provision } from "./plan.ts";
import { Schedules } from "./schedules.ts";
import type { ProvisionedSettings } from "./settings.ts";
import { provisionedStatus, type ProvisionedStatus } from "./status.ts";
import { withWorkers } from "../../api/workers.ts";
import type { PodLifecycle } from "../pool/pod-lifecycle.ts";
import type { MetadataPatch } from "../workers/records.ts";

export interface ProvisionerDeps {
  lifecycle: Pick<PodLifecycle, "patch">;
  log: Logger;
  caches: ExecutorCaches;
  budget: PodBudget;
}

type Owner = Stored<Fn> | Stored<FunctionAlias>;

interface TenantPlan {
  schedules: Schedules;
  /** By the qualified name of the Function or alias. */
  provisions: Map<string, Provision>;
  /** By the qualified name of the Function or version. Two aliases of one version each add their own pods. */
  pods: Map<string, number>;
}

export class Provisioner {
  readonly settings: ProvisionedSettings;
  readonly #deps: ProvisionerDeps;
  /** The Functions and the aliases that have `provisionedConcurrency`, by tenant. */
  readonly #owners: Index<Owner>[];
  readonly #plans = new Map<string, TenantPlan>();
  /** The tenants whose plan may be out of date. */
  readonly #stale = new Set<string>();
  readonly #listeners: Listeners<[FunctionTarget]>;

  constructor(deps: ProvisionerDeps, settings: ProvisionedSettings) {
    const { functions, aliases, versionsInUse, environments, tenantChanges } = deps.caches;
    this.#deps = deps;
    this.settings = settings;
    this.#listeners = new Listeners(deps.log);
    const tenantKeys = (owner: Owner) => (owner.spec.provisionedConcurrency ? [namespaceOf(owner)] : []);
    this.#owners = [functions.index(tenantKeys), aliases.index(tenantKeys)];

    const onOwnerChange = ({ object, previous = object }: Change<Owner>) => {
      for (const tenant of [object, previous].flatMap(tenantKeys)) this.#invalidate(tenant);
    };
    functions.onChange(onOwnerChange);
    aliases.onChange(onOwnerChange);
    versionsInUse.onChange(({ object }) => this.#invalidate(namespaceOf(object)));
    environments.onChange(({ object }) => this.#invalidate(namespaceOf(object)));
    tenantChanges.onChange((tenant) => this.#invalidate(tenant));
  }

  /** Calls `listener` for each Function or version whose provisioned pods, or whose aliases' pods, have changed. */
  onChange(listener: (target: FunctionTarget) => void): void {
    this.#listeners.add(listener);
  }

  /** Follows the windows as they open and close, until `signal` aborts. */
  run(signal: AbortSignal): Promise<void> {
    return periodic({ name: "provisioned-windows", intervalMs: SECOND, log: this.#deps.log, signal }, () => {
      for (const [tenant, { schedules }] of this.#plans)
        if (schedules.until <= Date.now()) this.#invalidate(tenant);
    });
  }

  /** Returns the number of provisioned pods that a Function or a version should have now. */
  podsOf({ namespace, name }: FunctionTarget): number {
    return this.#planOf(namespace)?.pods.get(name) ?? 0;
  }

  provisionOf(owner: Owner): Provision | undefined {
    return this.#planOf(namespaceOf(owner))?.provisions.get(nameOf(owner));
  }

  /** Returns a sentence for the message about a full budget, or "" if the tenant has no provisioned pods. */
  budgetNote(tenant: string): string {
    const count = this.#deps.caches
      .claimedPodsIn(tenant)
      .filter((pod) => withWorkers([pod]).some(isProvisioned)).length;
    return count > 0 ? ` Provisioned concurrency keeps ${count} of them.` : "";
  }

  statusOf(owner: Owner & HasConditions): ProvisionedStatus {
    const [namespace, provision] = [namespaceOf(owner), this.provisionOf(owner)];
    const targets = [...(provision?.pods ?? [])].map(([name, wanted]) => {
      const observed = this.#observe({ namespace, name });
      const ready = Math.min(observed.serving.length, wanted);
      return { ready, blockedBy: ready < wanted ? this.#blockingCondition(namespace, observed) : undefined };
    });
    return provisionedStatus(owner, provision, {
      ready: targets.reduce((sum, { ready }) => sum + ready, 0),
      blockedBy: targets.find(({ blockedBy }) => blockedBy)?.blockedBy,
    });
  }

  /** Gives the label to as many pods as the plan has for the target, and only then takes it from the others. */
  async labelPods(target: FunctionTarget, signal: AbortSignal): Promise<void> {
    const { caches } = this.#deps;
    const { resolved, serving, outdated } = this.#observe(target);
    // A write to an assumed pod could overtake the write that takes it out of its pool.
    const written = serving.filter((pod) => !caches.pods.isAssumed(pod));
    const chosen = chooseProvisioned({ serving: written, outdated }, this.podsOf(target));
    const surplus = caches
      .podsOfFunction(target)
      .filter(
        (pod) =>
          isProvisioned(pod) && canBeProvisioned(pod) && stateOf(pod) === "serving" && !chosen.includes(pod),
      );
    await Promise.all(
      chosen.map((pod) => {
        // Fission's clients look for the provisioned pods of the present generation. A pod here outlives a
        // generation that changes no code.
        const generation = outdated.includes(pod) ? undefined : resolved?.fn.metadata.generation?.toString();
        return this.#label(
          pod,
          { [Label.provisioned]: "true", [Label.functionGeneration]: generation },
          signal,
        );
      }),
    );
    await Promise.all(surplus.map((pod) => this.#label(pod, { [Label.provisioned]: null }, signal)));
  }

  async #label(
    pod: FunctionPod,
    labels: NonNullable<MetadataPatch["labels"]>,
    signal: AbortSignal,
  ): Promise<void> {
    if (!containsFields(pod.metadata.labels, labels))
      await this.#deps.lifecycle.patch(pod, { labels }, signal);
  }

  /** Returns the state of the code that serves the target's requests. */
  #observe(target: FunctionTarget): FunctionState {
    const observed = observeFunction(target, this.#deps.caches);
    return observed.fallback ?? observed;
  }

  #blockingCondition(
    tenant: string,
    { failure, blockingCondition }: FunctionState,
  ): ConditionState | undefined {
    const { budget } = this.#deps;
    const isFull = budget.freePods(tenant, []) <= 0;
    const overBudget = isFull ? stalled(LOAD_OVER_BUDGET, budget.exceededMessage(tenant)) : undefined;
    return failure ?? blockingCondition ?? overBudget;
  }

  #invalidate(tenant: string): void {
    const isConcerned = this.#plans.has(tenant) || this.#owners.some((index) => index.has(tenant));
    if (!isConcerned || this.#stale.has(tenant)) return;
    this.#stale.add(tenant);
    setImmediate(() => this.#planOf(tenant));
  }

  #planOf(tenant: string): TenantPlan | undefined {
    const before = this.#plans.get(tenant);
    if (!this.#stale.delete(tenant)) return before;
    const plan = this.#computePlan(tenant, new Schedules(Date.now(), before?.schedules));
    if (plan.provisions.size > 0) this.#plans.set(tenant, plan);
    else this.#plans.delete(tenant);

    for (const name of new Set([...(before?.provisions.keys() ?? []), ...plan.provisions.keys()])) {
      const both = [before?.provisions.get(name), plan.provisions.get(name)];
      if (isDeepStrictEqual(both[0], both[1])) continue;
      const targets = both.flatMap((provision) => [...(provision?.pods.keys() ?? [])]);
      for (const each of [parseQualifiedName(name).fn, ...targets])
        this.#listeners.call({ namespace: tenant, name: each });
    }
    return plan;
  }

  #computePlan(tenant: string, schedules: Schedules): TenantPlan {
    const { tenants } = this.#deps.caches;
    const demands = this.#owners
      .flatMap((index) => index(tenant))
      .sort((a, b) => compareText(nameOf(a), nameOf(b)))
      .flatMap((owner) => this.#demandOf(owner, schedules) ?? []);
    const phase = tenants.phaseOf(tenant);
    const refusal = phase === "active" ? undefined : (phase === "suspended" ? suspended : notServed)(tenant);
    const { functionPods } = tenants.get(tenant)?.budget ?? {};
    const provisions = planProvisions(demands, { functionPods, refusal }, this.settings);
    const pods = new Map<string, number>();
    for (const provision of provisions.values())
      for (const [name, count] of provision.pods) pods.set(name, (pods.get(name) ?? 0) + count);
    return { schedules, provisions, pods };
  }

  #demandOf(owner: Owner, schedules: Schedules): Demand | undefined {
    const { targets, environments } = this.#deps.caches;
    const [namespace, { provisionedConcurrency }] = [namespaceOf(owner), owner.spec];
    if (!provisionedConcurrency || isDeleting(owner)) return undefined;
    const shares = isAlias(owner)
      ? requestShares(owner, currentTargets(owner))
      : new Map([[owner.metadata.name, 100]]);
    return {
      name: nameOf(owner),
      asked: schedules.askedBy(provisionedConcurrency),
      targets: [...shares].flatMap(([name, share]) => {
        const fn = targets.get({ namespace, name });
        if (!fn) return [];
        return {
          name,
          share,
          fn,
          env: environments.get({ namespace, name: fn.spec.environment.name ?? "" }),
        };
      }),
    };
  }
}

function isAlias(owner: Owner): owner is Stored<FunctionAlias> {
  return "functionName" in owner.spec;
}

function nameOf(owner: Owner): string {
  return isAlias(owner) ? qualifiedName(owner.spec.functionName, owner.metadata.name) : owner.metadata.name;
}
