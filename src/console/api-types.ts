/**
 * Defines the API between the console's page and the command that serves it. Both sides are type-checked
 * against it.
 */

export interface State {
  status: "True" | "False" | "Unknown";
  reason: string;
  message: string;
}

export interface Row {
  name: string;
  cells: string[];
  state: State;
}

export interface BudgetView {
  name: string;
  used: string;
  /** `limit` and `share` (the used fraction of the limit) are absent if there is no limit. */
  limit?: string;
  share?: number;
}

export interface TenantRow {
  name: string;
  conditions: (State & { type: string })[];
  budgets: BudgetView[];
}

export interface TenantsPage {
  total: number;
  unhealthy: number;
  page: number;
  pages: number;
  rows: TenantRow[];
  notes: string[];
}

/** The counters of one function. They only increase, unless a component restarts. */
export interface Counts {
  name: string;
  calls: number;
  errors: number;
  coldStarts: number;
  latency: number[];
}

export interface Sample {
  at: number;
  /** The upper bounds of the `latency` buckets, in seconds. */
  bounds: number[];
  functions: Counts[];
}

export interface TenantPage extends Omit<TenantRow, "name"> {
  functions: Row[];
  routes: Row[];
  builds: Row[];
  pods: Row[];
  activity?: Sample;
  notes: string[];
}

export interface CallResult {
  status: number;
  type: string;
  text: string;
  isTruncated: boolean;
}

export interface Link {
  source: string;
  target: string;
  state: State;
}

export interface LinksPage {
  /** Set if the user may see only this namespace. */
  only?: string;
  links: Link[];
}

export interface UpgradePage {
  headline: string;
  next: string;
  windows?: { open: number; all: number };
  components: Row[];
  namespaces: Row[];
}

interface ApiMethod<Field extends string, Result> {
  fields: Record<Field, string>;
  response: Result;
}

export interface ConsoleApi {
  tenants: ApiMethod<"filter" | "page", TenantsPage>;
  tenant: ApiMethod<"tenant", TenantPage>;
  log: ApiMethod<"tenant" | "name", string>;
  buildLog: ApiMethod<"tenant" | "name", string>;
  call: ApiMethod<"tenant" | "name" | "method" | "path" | "body", CallResult>;
  links: ApiMethod<never, LinksPage>;
  upgrade: ApiMethod<never, UpgradePage>;
}
