import type { HttpTrigger } from "../../api/kinds.ts";
import { getOrCreate } from "../../base/data.ts";
import { findCondition, stalled, type ConditionState } from "../../kube/conditions.ts";
import { refOf, type Ref, type Stored } from "../../kube/objects.ts";

const TOO_MANY_ROUTES = "TooManyRoutes";

interface TenantRoutes {
  served: Set<string>;
  waiting: Set<string>;
}

/** Bounds each tenant's routes. One that is served is never put out for another. */
export class RouteQuota {
  readonly exceededCondition: ConditionState;
  readonly #limit: number;
  readonly #tenants = new Map<string, TenantRoutes>();
  #started = false;

  constructor(limit: number) {
    this.#limit = limit;
    this.exceededCondition = stalled(
      TOO_MANY_ROUTES,
      `A tenant may have ${limit} routes. Delete some, or ask an administrator to raise router.maxRoutesPerTenant.`,
    );
  }

  /** Says whether the trigger may have a route. If not, it waits for a place. */
  admit(trigger: Stored<HttpTrigger>): boolean {
    const { namespace, name } = refOf(trigger);
    const { served, waiting } = getOrCreate(this.#tenants, namespace, () => ({
      served: new Set<string>(),
      waiting: new Set<string>(),
    }));
    // At our start triggers come in any order, so those that waited before must not take the others' places.
    const mustWait = !this.#started && findCondition(trigger, "RouteAdmitted")?.reason === TOO_MANY_ROUTES;
    const fits = served.has(name) || (served.size < this.#limit && !mustWait);
    (fits ? served : waiting).add(name);
    if (fits) waiting.delete(name);
    return fits;
  }

  /** The trigger wants no route any more. Says whether another waits for its place. */
  release({ namespace, name }: Ref): boolean {
    const routes = this.#tenants.get(namespace);
    if (!routes) return false;
    routes.waiting.delete(name);
    const wasServed = routes.served.delete(name);
    if (routes.served.size + routes.waiting.size === 0) this.#tenants.delete(namespace);
    return wasServed && routes.waiting.size > 0;
  }

  /** The tenant's triggers that wait, for as long as there is a place. By name, so that all routers choose alike. */
  *nextWaiting(namespace: string): Generator<Ref> {
    const routes = this.#tenants.get(namespace);
    if (!routes || routes.served.size >= this.#limit) return;
    for (const name of [...routes.waiting].sort()) {
      if (routes.served.size >= this.#limit) return;
      yield { namespace, name };
    }
  }

  /** Call it once every trigger has been seen. Gives the tenants. */
  start(): string[] {
    this.#started = true;
    return [...this.#tenants.keys()];
  }
}
