/**
 * Computes the `allow` and `budget` fields that an existing tenant needs to keep working after an upgrade
 * from Cladding 0.1.0 or from Fission, which had looser defaults. Whatever cannot be measured is allowed. It
 * does no I/O.
 *
 * `api/grants.ts` has another job: it keeps an earlier tenant's grants from a new tenant with the same name.
 */

import type { HttpTrigger, QueueTrigger } from "../api/kinds.ts";
import { brokersOf, isUnchangedSinceTakeover, platformTopicsOf } from "../api/queues.ts";
import type { GroupEntry } from "../api/ledger-records.ts";
import { exposedHostsOf, isCatchAll } from "../api/routes.ts";
import { BUDGETS, type Allowed, type Amounts, type TenantSpec } from "../api/tenants.ts";
import { findCondition } from "../kube/conditions.ts";

export type RequiredGrants = Required<Pick<TenantSpec, "allow" | "budget">>;

/** What a tenant uses before the upgrade. */
export interface UsageBeforeUpgrade {
  routes: HttpTrigger[];
  queues: QueueTrigger[];
  /** The consumer groups that were taken over from Fission, by trigger name. */
  groups: Record<string, GroupEntry>;
  use: Amounts;
  /** The tenant's budgets before the upgrade. `after` has those that it would get with no grant. */
  before: Amounts;
  after: Amounts;
}

/** A tenant has nothing in the state store before the upgrade, so it needs no grant for these. */
const STORE_BUDGETS = ["queuedCalls", "storeBytes"];

const ANY_ADDRESS = ["0.0.0.0/0", "::/0"];

export function requiredGrantsFor(found: UsageBeforeUpgrade): RequiredGrants {
  return { allow: allowFor(found), budget: budgetFor(found) };
}

function allowFor({ routes, queues, groups }: UsageBeforeUpgrade): Allowed {
  const inputsOf = ({ metadata }: QueueTrigger) => ({ inherited: groups[metadata?.name ?? ""] });
  const brokersFor = (trigger: QueueTrigger) => {
    const named = brokersOf(trigger, inputsOf(trigger));
    const { secret, mqtkind } = trigger.spec;
    // The Secret may name a broker, and the installer may not read it.
    const mayBeInSecret =
      secret && mqtkind !== "keda" && !isUnchangedSinceTakeover(trigger, inputsOf(trigger).inherited);
    return named.length === 0 && mayBeInSecret ? ANY_ADDRESS : named;
  };
  const exposed = routes.filter((route) => findCondition(route, "Exposed")?.reason !== "HostNotAllowed");
  const lists = {
    exposedHosts: exposed.flatMap(({ spec }) => exposedHostsOf(spec)),
    kafkaTopics: queues.flatMap((trigger) => platformTopicsOf(trigger, inputsOf(trigger))),
    brokers: queues.flatMap(brokersFor),
  };
  return {
    // Nothing shows whether the tenant's code gets credentials from the metadata service.
    metadataService: true,
    ...(routes.some(({ spec }) => isCatchAll(spec)) && { catchAllRoutes: true }),
    ...Object.fromEntries(
      Object.entries(lists).flatMap(([name, list]) =>
        list.length > 0 ? [[name, [...new Set(list)].sort()]] : [],
      ),
    ),
  };
}

/**
 * Returns a value for each budget that gets tighter: twice the current usage, or the old limit if usage is
 * unknown.
 */
function budgetFor({ use, before, after }: UsageBeforeUpgrade): RequiredGrants["budget"] {
  return Object.fromEntries(
    BUDGETS.flatMap((name) => {
      const [was, limit, used] = [before[name] ?? Infinity, after[name] ?? Infinity, use[name]];
      if (limit >= was || STORE_BUDGETS.includes(name)) return [];
      if (used === undefined) return [[name, before[name] ?? 0]];
      return 2 * used > limit ? [[name, Math.min(2 * Math.ceil(used), was)]] : [];
    }),
  );
}

/** Returns the line that tells the operator what a tenant was granted. */
export function describeRequiredGrants(tenant: string, { allow, budget }: RequiredGrants): string {
  const parts = [
    ...Object.entries(allow).map(([name, value]) => `allow.${name}=${String(value)}`),
    ...Object.entries(budget).map(([name, value]) => `budget.${name}=${value || "0 (no limit)"}`),
  ];
  return `${tenant} is granted ${parts.join(", ")}`;
}
