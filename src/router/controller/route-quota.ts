import type { HttpTrigger } from "../../api/kinds.ts";
import { getOrCreate } from "../../base/data.ts";
import { findCondition, stalled, type ConditionState } from "../../kube/conditions.ts";
import { refOf, type Ref, type Stored } from "../../kube/objects.ts";

const TOO_MANY = "TooManyRoutes";

interface Count {
  served: Set<string>;
  waiting: Set<string>;
}

/** Bounds each tenant's routes. One that is served is never put out for another. */
export class RouteCap {
  readonly refusal: ConditionState;
  readonly #limit: number;
  readonly #tenants = new Map<string, Count>();
  #started = false;

  constructor(limit: number) {
    this.#limit = limit;
    this.refusal = stalled(
      TOO_MANY,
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
    const yields = !this.#started && findCondition(trigger, "RouteAdmitted")?.reason === TOO_MANY;
    const fits = served.has(name) || (served.size < this.#limit && !yields);
    (fits ? served : waiting).add(name);
    if (fits) waiting.delete(name);
    return fits;
  }

  /** The trigger wants no route any more. Says whether another waits for its place. */
  release({ namespace, name }: Ref): boolean {
    const count = this.#tenants.get(namespace);
    if (!count) return false;
    count.waiting.delete(name);
    const wasServed = count.served.delete(name);
    if (count.served.size + count.waiting.size === 0) this.#tenants.delete(namespace);
    return wasServed && count.waiting.size > 0;
  }

  /** The tenant's triggers that wait, for as long as there is a place. By name, so that all routers choose alike. */
  *nextInLine(namespace: string): Generator<Ref> {
    const count = this.#tenants.get(namespace);
    if (!count || count.served.size >= this.#limit) return;
    for (const name of [...count.waiting].sort()) {
      if (count.served.size >= this.#limit) return;
      yield { namespace, name };
    }
  }

  /** Call it once every trigger has been seen. Gives the tenants. */
  start(): string[] {
    this.#started = true;
    return [...this.#tenants.keys()];
  }
}
