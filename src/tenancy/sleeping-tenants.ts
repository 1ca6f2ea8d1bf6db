/** Tracks the tenants that have had no pods and no activity for a while, so that a component can close their watches. */

import type { Logger } from "../base/log.ts";
import { periodic } from "../base/periodic.ts";
import { SECOND } from "../base/time.ts";
import type { TenantSet } from "./tenant-set.ts";

export interface SleepRules {
  /** Returns how long the tenant must have been quiet, or `Infinity` while it needs its watches. */
  quietMsOf: (tenant: string) => number;
  /** Runs for each of a tenant's namespaces, when the tenant falls asleep or wakes. */
  adjustWatches: (namespace: string) => void;
}

export class SleepingTenants {
  readonly #tenants: TenantSet;
  readonly #rules: SleepRules;
  /** When each tenant that is awake was last active. */
  readonly #activeAt = new Map<string, number>();
  readonly #asleep = new Set<string>();

  constructor(
    { tenants, log, signal }: { tenants: TenantSet; log: Logger; signal: AbortSignal },
    rules: SleepRules,
  ) {
    this.#tenants = tenants;
    this.#rules = rules;
    tenants.onChange((tenant) => this.wake(tenant));
    void periodic(
      { name: "sleeping-tenants", intervalMs: 2 * SECOND, initialDelayMs: 2 * SECOND, log, signal },
      () => {
        for (const [tenant, activeAt] of this.#activeAt) this.#check(tenant, performance.now() - activeAt);
      },
    );
  }

  has(tenant: string): boolean {
    return this.#asleep.has(tenant);
  }

  wake(tenant: string): void {
    this.#activeAt.set(tenant, performance.now());
    if (this.#asleep.delete(tenant)) this.#adjust(tenant);
  }

  #check(tenant: string, quietMs: number): void {
    if (!this.#tenants.get(tenant)) return void this.#activeAt.delete(tenant);
    const neededMs = this.#rules.quietMsOf(tenant);
    if (neededMs === Infinity) return this.wake(tenant);
    if (quietMs < neededMs) return;
    this.#activeAt.delete(tenant);
    this.#asleep.add(tenant);
    this.#adjust(tenant);
  }

  #adjust(tenant: string): void {
    for (const namespace of this.#tenants.namespacesOf(tenant)) this.#rules.adjustWatches(namespace);
  }
}
