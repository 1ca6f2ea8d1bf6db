import { Ledger, type LedgerOptions, type RecordType } from "./ledger.ts";
import { messageOf, UserError } from "../base/errors.ts";
import { silentLogger as log } from "../base/log.ts";
import { linkedAbortController } from "../base/time.ts";

/** For a Job. It waits out a refusal, since its rights may be only a moment old. */
export async function openLedger<R>(home: LedgerOptions, topic: RecordType<R>): Promise<Ledger<R>> {
  const ledger = new Ledger(home, topic);
  await ledger.informer.whenSynced();
  return ledger;
}

/** For a command, whose user is told of a refusal at once. What `use` opens is followed until it ends. */
export async function withLedgers<T>(
  { kube, controlPlane }: Pick<LedgerOptions, "kube" | "controlPlane">,
  use: (open: <R>(topic: RecordType<R>) => Promise<Ledger<R>>, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const scope = linkedAbortController();
  const open = async <R>(topic: RecordType<R>) => {
    const ledger = new Ledger({ kube, log, signal: scope.signal, controlPlane }, topic);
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
