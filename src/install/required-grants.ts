/**
 * What a tenant must be granted so that it goes on working under settings that it was not served with: those of the
 * first release, or Fission's. What cannot be measured or seen is granted. No I/O.
 */
import type { HttpTrigger, QueueTrigger } from "../api/kinds.ts";
import { brokersOf, isUnchangedSinceTakeover, platformTopicsOf } from "../api/queues.ts";
import type { GroupEntry } from "../api/ledger-records.ts";
import { exposedHostsOf, isCatchAll } from "../api/routes.ts";
import { BUDGETS, type Allowed, type Amounts, type TenantSpec } from "../api/tenants.ts";
import { findCondition } from "../kube/conditions.ts";

export type Grant = Required<Pick<TenantSpec, "allow" | "budget">>;

export interface Found {
  routes: HttpTrigger[];
  queues: QueueTrigger[];
  /** By trigger. */
  groups: Record<string, GroupEntry>;
  use: Amounts;
  /** The budgets that it has had, and those that it would have. */
  before: Amounts;
  after: Amounts;
}

const ANY_ADDRESS = ["0.0.0.0/0", "::/0"];

export function grantFor(found: Found): Grant {
  return { allow: allowFor(found), budget: budgetFor(found) };
}

function allowFor({ routes, queues, groups }: Found): Allowed {
  const inputsOf = ({ metadata }: QueueTrigger) => ({ inherited: groups[metadata?.name ?? ""] });
  const brokersFor = (trigger: QueueTrigger) => {
    const named = brokersOf(trigger, inputsOf(trigger));
    const { secret, mqtkind } = trigger.spec;
    // We may not read the Secret.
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
    // Nothing shows whether its code gets credentials there.
    metadataService: true,
    ...(routes.some(({ spec }) => isCatchAll(spec)) && { catchAllRoutes: true }),
    ...Object.fromEntries(
      Object.entries(lists).flatMap(([name, list]) =>
        list.length > 0 ? [[name, [...new Set(list)].sort()]] : [],
      ),
    ),
  };
}

/** For each budget that gets tighter: room for twice the present use, or no limit if that is unknown. */
function budgetFor({ use, before, after }: Found): Grant["budget"] {
  return Object.fromEntries(
    BUDGETS.flatMap((name) => {
      const [was, limit, used] = [before[name] ?? Infinity, after[name] ?? Infinity, use[name]];
      if (limit >= was) return [];
      if (used === undefined) return [[name, before[name] ?? 0]];
      return 2 * used > limit ? [[name, Math.min(2 * Math.ceil(used), was)]] : [];
    }),
  );
}

export function describeGrant(tenant: string, { allow, budget }: Grant): string {
  const parts = [
    ...Object.entries(allow).map(([name, value]) => `allow.${name}=${String(value)}`),
    ...Object.entries(budget).map(([name, value]) => `budget.${name}=${value || "0 (no limit)"}`),
  ];
  return `${tenant} is granted ${parts.join(", ")}`;
}
