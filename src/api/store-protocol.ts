/**
 * The HTTP protocol of the state store. Each operation is a POST of JSON to `STORE_PATH` and the operation's name.
 * `?store=` names one tenant's store. The router's internal listener forwards the same requests for `clad`.
 */

import type { Identity } from "./identities.ts";
import type { Invocation, InvocationDetails } from "./invocations.ts";
import type { ExportedRow, Operation, RequestOf, UsageRecord } from "./store-requests.ts";
import type { BudgetName } from "./tenants.ts";

export const STORE_SERVICE = "statestore";
export const STORE_PATH = "/cladding/v1/store/";

/** What a tenant's members may do with their own store. */
export const MEMBER_OPERATIONS: Operation[] = [
  ...(["getInvocation", "listInvocations", "cancel", "redrive", "purge"] as const),
  ...(["readLog", "readUsage"] as const),
];

/** What else an administrator may do. The remaining operations are for Cladding's components. */
export const ADMIN_OPERATIONS: Operation[] = ["listStores", "exportRows", "importRows", "snapshot"];

/**
 * Returns the name of the store of a namespace's current tenant: `NAMESPACE.IDENTITY`, or `NAMESPACE` while the
 * ledger has no identity for it.
 */
export function storeNameOf(namespace: string, { current }: Pick<Identity, "current">): string {
  return current ? `${namespace}.${current}` : namespace;
}

export const STORE_NAME = /^[a-z0-9][-a-z0-9]{0,62}(\.[0-9a-f]{12})?$/;

export function parseStoreName(store: string): { namespace: string; key?: string } {
  const [namespace = "", key] = store.split(".");
  return { namespace, key };
}

/** The id of a call that is on disk, or the budget that has no room for it. */
export type Acceptance = { id: string } | { overBudget: BudgetName };

export interface StoredLine {
  time: string;
  pod: string;
  version?: string;
  text: string;
}

export const USAGE_AMOUNTS = [
  "calls",
  "errors",
  "coldStarts",
  "podSeconds",
  "durationSeconds",
  "cpuSeconds",
  "memoryGibSeconds",
] as const;

export type UsageAmounts = Pick<UsageRecord, (typeof USAGE_AMOUNTS)[number]>;

export function noUsage(): UsageAmounts {
  return Object.fromEntries(USAGE_AMOUNTS.map((name) => [name, 0])) as UsageAmounts;
}

export interface UsageRow extends UsageAmounts {
  /** The namespace, followed by `/IDENTITY` for an earlier tenant of that name. */
  tenant: string;
  function?: string;
  hour?: number;
}

export interface StoreSummary {
  name: string;
  /** Whether the store belongs to the latest tenant of its namespace. */
  isCurrent: boolean;
  queued: number;
  deadLetters: number;
  bytes: number;
}

export interface Responses extends Record<Operation, unknown> {
  enqueue: Acceptance[];
  getInvocation: InvocationDetails | null;
  listInvocations: Invocation[];
  cancel: { count: number };
  redrive: { count: number };
  purge: { count: number };
  appendLog: null;
  /** The lines are oldest first. `searchedFrom` is set if the search has stopped at a limit of time or size. */
  readLog: { lines: StoredLine[]; searchedFrom?: string };
  recordUsage: null;
  /** Without a store, it covers all stores. */
  readUsage: UsageRow[];
  listStores: StoreSummary[];
  /** `next` is the `after` of the next request. It is absent after the last row. */
  exportRows: { rows: ExportedRow[]; next?: RequestOf<"exportRows">["after"] };
  importRows: { count: number };
  snapshot: { count: number };
}

/** Sends an operation. It throws an `HttpError` that has the store's status, or 503 if there is no response. */
export type StoreClient = <O extends Operation>(
  operation: O,
  store: string | undefined,
  request: RequestOf<O>,
) => Promise<Responses[O]>;
