/**
 * Limits the number of each tenant's routes. A route that is served is never removed to make room for
 * another.
 */

import type { HttpTrigger } from "../../api/kinds.ts";
import { getOrCreate } from "../../base/data.ts";
import { findCondition, stalled, type ConditionState } from "../../kube/conditions.ts";
import { refOf, type Ref, type Stored } from "../../kube/objects.ts";

const TOO_MANY_ROUTES = "TooManyRoutes";

export class RouteQuota {
  readonly exceededCondition: ConditionState;
  readonly #limit: number;
  readonly #tenants = new Map<string, { served: Set<string>; waiting: Set<string> }>();
  #started = false;

  constructor(limit: number) {
    this.#limit = limit;
    this.exceededCondition = stalled(
      TOO_MANY_ROUTES,
      `A tenant may have ${limit} routes. Delete some, or ask an administrator to raise router.maxRoutesPerTenant.`,
    );
  }

  /** Counts the trigger against the quota and returns true. If there is no room, the trigger waits. */
  admit(trigger: Stored<HttpTrigger>): boolean {
    const { namespace, name } = refOf(trigger);
    const { served, waiting } = getOrCreate(this.#tenants, namespace, () => ({
      served: new Set<string>(),
      waiting: new Set<string>(),
    }));
    // At startup, triggers arrive in any order. One that was over the quota must not displace one that was
    // served.
    const mustWait = !this.#started && findCondition(trigger, "RouteAdmitted")?.reason === TOO_MANY_ROUTES;
    const fits = served.has(name) || (served.size < this.#limit && !mustWait);
    (fits ? served : waiting).add(name);
    if (fits) waiting.delete(name);
    return fits;
  }

  /** Stops counting the trigger, and returns whether that makes room for a waiting trigger. */
  release({ namespace, name }: Ref): boolean {
    const routes = this.#tenants.get(namespace);
    if (!routes) return false;
    routes.waiting.delete(name);
    const wasServed = routes.served.delete(name);
    if (routes.served.size + routes.waiting.size === 0) this.#tenants.delete(namespace);
    return wasServed && routes.waiting.size > 0;
  }

  /**
   * Yields the waiting triggers while there is room. They are sorted by name, so that all routers choose the
   * same.
   */
  *nextWaiting(namespace: string): Generator<Ref> {
    const routes = this.#tenants.get(namespace);
    if (!routes || routes.served.size >= this.#limit) return;
    for (const name of [...routes.waiting].sort()) {
      if (routes.served.size >= this.#limit) return;
      yield { namespace, name };
    }
  }

  /**
   * Ends the startup phase and returns the tenants. Call it when every trigger has been passed to `admit`.
   */
  start(): string[] {
    this.#started = true;
    return [...this.#tenants.keys()];
  }
}
