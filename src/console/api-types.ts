/** Defines the API between the console's page and the command that serves it. Both sides are type-checked against it. */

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

/** Every page has `notes`, which say what it leaves out and why. */
interface Page {
  notes: string[];
}

export type ObjectKind = "Tenant" | "Function" | "Route" | "Trigger" | "Environment" | "Build";

export interface FoundObject {
  kind: ObjectKind;
  tenant: string;
  name: string;
  /** For a route: its path. For a trigger: its kind. */
  detail?: string;
  state?: State;
}

export interface OverviewPage extends Page {
  counts: { kind: ObjectKind; all: number; broken: number }[];
  /** The first of the objects that do not work, with causes before their effects. */
  problems: FoundObject[];
  /** Cladding's own Deployments that lack a ready pod. */
  components: Row[];
}

export interface SearchPage extends Page {
  total: number;
  found: FoundObject[];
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
  /** It is absent for a member, who may not read the FissionTenant. */
  state?: State;
  /** The conditions other than `Ready` that need attention. */
  warnings: State[];
  /** Sentences such as "2 of 5 functions do not work". */
  problems: string[];
  budgets: BudgetView[];
}

export interface TenantsPage extends Page {
  total: number;
  unhealthy: number;
  page: number;
  pages: number;
  rows: TenantRow[];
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

export interface TenantPage extends Page, TenantRow {
  functions: Row[];
  routes: Row[];
  triggers: Row[];
  builds: Row[];
  pods: Row[];
  activity?: Sample;
}

export interface FunctionPage extends Page {
  state: State;
  fields: Record<string, string>;
  routes: Row[];
  pods: Row[];
  activity?: Sample;
}

/** Says that an object does not exist, or that the viewer may not see it. */
export interface Absent {
  absent: string;
}

export interface VersionsPage extends Page {
  versions: {
    name: string;
    publishedAt: string;
    commit: string;
    description: string;
    state: string;
    serves: string[];
    isLive: boolean;
  }[];
}

export interface LogPage extends Page {
  lines: { time: string; text: string }[];
}

export interface BuildPage {
  state: State;
  log: string;
}

export interface CallResult {
  status: number;
  type: string;
  ms: number;
  text: string;
  isTruncated: boolean;
}

export interface AsyncCallsPage extends Page {
  calls: { id: string; state: string; attempts: number; acceptedAt: string; error: string }[];
}

export interface UsagePage {
  columns: string[];
  /** The first `keys` cells of each row are names, and the others are numbers. */
  keys: number;
  rows: string[][];
  csv: string;
}

export interface AuditPage {
  result: "breach" | "incomplete" | "clean";
  findings: {
    level: "breach" | "notice" | "unchecked";
    check: string;
    tenant?: string;
    message: string;
    fix?: string;
  }[];
}

export interface Link {
  kind: string;
  source: string;
  /** An object, or the tenants that a share selects. */
  target: string;
  keys?: string[];
  state: State;
}

export interface LinksPage extends Page {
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

type OfFunction = "tenant" | "name";

export interface ConsoleApi {
  overview: ApiMethod<never, OverviewPage>;
  search: ApiMethod<"text", SearchPage>;
  tenants: ApiMethod<"filter" | "page", TenantsPage>;
  tenant: ApiMethod<"tenant", TenantPage | Absent>;
  function: ApiMethod<OfFunction, FunctionPage | Absent>;
  versions: ApiMethod<OfFunction, VersionsPage>;
  log: ApiMethod<OfFunction | "filter" | "hours", LogPage>;
  asyncCalls: ApiMethod<OfFunction | "state", AsyncCallsPage>;
  build: ApiMethod<OfFunction, BuildPage | Absent>;
  /** Without a tenant, it covers all that the viewer may see. The times are in milliseconds since 1970. */
  usage: ApiMethod<"tenant" | "from" | "to", UsagePage>;
  audit: ApiMethod<never, AuditPage>;
  links: ApiMethod<never, LinksPage>;
  upgrade: ApiMethod<never, UpgradePage | Absent>;
  call: ApiMethod<OfFunction | "method" | "path" | "headers" | "body", CallResult>;
  /** These two make a change, and return what the same command of `clad` would print. */
  rollback: ApiMethod<OfFunction | "version", string[]>;
  redrive: ApiMethod<OfFunction | "id", string[]>;
}
