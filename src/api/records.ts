/** The topics of the ledger. */
import { isRecord } from "../base/data.ts";
import type { Topic } from "./ledger.ts";
import type { TenantSpec } from "./tenants.ts";

/** Only a tenant that has left, or that has more than a namespace in its spec, has one. */
export interface TenantRecord {
  at: string;
  /** For when the label or the seed makes a tenant during a restore, in the place of the FissionTenant that was saved. */
  spec?: TenantSpec;
  /** `labelled` means that `fission.io/enabled=true` has been on the namespace ever since, so it is no new request. */
  offboarded?: { labelled: boolean };
}

export interface FlipRecord {
  at: string;
  from: "static";
  to: string;
  /** Namespaces that would have been dropped, and were given a FissionTenant. */
  held: string[];
  /** What the flip changes, a sentence each. */
  differences: string[];
}

/** Since when a tenant has had each of its routes. See `router/seniority.ts`. */
export type RouteRecord = Record<string, number>;

function latestWins<R extends { at: string }>(name: string): Topic<R> {
  return {
    name,
    isRecord: (value): value is R => isRecord(value) && typeof value.at === "string",
    merge: (a, b) => (a.at > b.at ? a : b),
  };
}

export const TENANT_RECORDS = latestWins<TenantRecord>("tenants");
export const FLIP_RECORDS = latestWins<FlipRecord>("flip");

export const ROUTE_RECORDS: Topic<RouteRecord> = {
  name: "routes",
  isRecord: (value): value is RouteRecord => isRecord(value) && Object.values(value).every(Number.isFinite),
  merge: (a, b) => ({
    ...a,
    ...Object.fromEntries(Object.entries(b).map(([key, since]) => [key, Math.min(since, a[key] ?? since)])),
  }),
};
