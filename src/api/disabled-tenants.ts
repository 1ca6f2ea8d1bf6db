import { latestWins } from "./ledger-records.ts";
import type { TenantSpec } from "./tenants.ts";

/** What the FissionTenant of a disabled tenant held. */
export interface DisabledRecord {
  at: string;
  spec: Omit<TenantSpec, "namespace">;
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

export const DISABLED_RECORDS = { ...latestWins<DisabledRecord>("disabled"), perIdentity: true };
