/** Divides a tenant's `storeBytes` budget, so that neither logs nor results can keep a call from being accepted. */

import type { Amounts } from "../api/tenants.ts";

export interface Limits {
  queuedCalls: number;
  /** For queued calls and dead letters. Above it, new calls are refused. */
  callBytes: number;
  /** Above these, the oldest results or logs are deleted. */
  resultBytes: number;
  logBytes: number;
}

export function limitsOf({ queuedCalls = Infinity, storeBytes = Infinity }: Amounts = {}): Limits {
  return { queuedCalls, callBytes: storeBytes / 2, resultBytes: storeBytes / 4, logBytes: storeBytes / 4 };
}
