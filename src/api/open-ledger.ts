/** Opens the ledger from a Job or a command, which run once and have no tenant set. */

import { Ledger, type LedgerOptions, type RecordType } from "./ledger.ts";
import { messageOf, UserError } from "../base/errors.ts";
import { silentLogger as log } from "../base/log.ts";
import { linkedAbortController } from "../base/time.ts";

/**
 * Opens a ledger for a Job. It keeps retrying after a 403, because the Job's RoleBinding may have only just
 * been created.
 */
export async function openLedger<R>(options: LedgerOptions, type: RecordType<R>): Promise<Ledger<R>> {
  const ledger = new Ledger(options, type);
  await ledger.informer.whenSynced();
  return ledger;
}

/**
 * Runs `use` with a function that opens ledgers, and closes them afterwards. It fails at once if one cannot
 * be read.
 */
export async function withLedgers<T>(
  { kube, controlPlane }: Pick<LedgerOptions, "kube" | "controlPlane">,
  use: (open: <R>(type: RecordType<R>) => Promise<Ledger<R>>, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const scope = linkedAbortController();
  const open = async <R>(type: RecordType<R>) => {
    const ledger = new Ledger({ kube, log, signal: scope.signal, controlPlane }, type);
    await ledger.informer.whenSynced(Boolean);
    if (ledger.isSynced) return ledger;
    throw new UserError(`Cannot read the ledger: ${messageOf(ledger.informer.errorIn(controlPlane))}`);
  };
  try {
    return await use(open, scope.signal);
  } finally {
    scope.abort();
  }
}
