/** The ledger record that lets `clad tenant enable` restore a disabled tenant's settings. */

import { latestWins } from "./ledger-records.ts";
import type { TenantSpec } from "./tenants.ts";

/** The content of a FissionTenant at the time it was disabled. */
export interface DisabledRecord {
  at: string;
  spec: Omit<TenantSpec, "namespace">;
  labels: Record<string, string>;
  annotations: Record<string, string>;
}

export const DISABLED_RECORDS = { ...latestWins<DisabledRecord>("disabled"), perIdentity: true };
