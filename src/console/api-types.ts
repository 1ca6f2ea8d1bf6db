/** What the page asks of the command that serves it. Both sides are checked against this. */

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
  /** Both are absent where there is no limit. */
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
  troubled: number;
  page: number;
  pages: number;
  rows: TenantRow[];
  notes: string[];
}

/** Counts that only grow, unless a component restarts. */
export interface Counts {
  name: string;
  calls: number;
  errors: number;
  coldStarts: number;
  latency: number[];
}

export interface Sample {
  at: number;
  /** Of `latency`, in seconds. */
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
  isCut: boolean;
}

export interface Link {
  source: string;
  target: string;
  state: State;
}

export interface LinksPage {
  /** The one namespace that the user may see. */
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

interface Question<Field extends string, Answer> {
  fields: Record<Field, string>;
  answer: Answer;
}

export interface Questions {
  tenants: Question<"filter" | "page", TenantsPage>;
  tenant: Question<"tenant", TenantPage>;
  log: Question<"tenant" | "name", string>;
  buildLog: Question<"tenant" | "name", string>;
  call: Question<"tenant" | "name" | "method" | "path" | "body", CallResult>;
  links: Question<never, LinksPage>;
  upgrade: Question<never, UpgradePage>;
}
