/**
 * Records which links have delivered data. The records are in the ledger, under the source's namespace, because the
 * owner of a target could forge a record that is kept on the target.
 */

import { isDeepStrictEqual } from "node:util";
import { LedgerBuffer } from "../api/ledger-buffer.ts";
import { linkKey, type LinkEntry, type LinkRecord } from "../api/ledger-records.ts";
import { Ledger } from "../api/ledger.ts";
import type { Context } from "../component/context.ts";
import type { Ref } from "../kube/objects.ts";
import { HOUR, MINUTE } from "../base/time.ts";
import type { SharedKind } from "./shared-kinds.ts";

export class LinkRecords {
  readonly ledger: Ledger<LinkRecord>;
  /** A pending `undefined` removes the entry. */
  readonly buffer: LedgerBuffer<LinkEntry | undefined>;

  constructor(context: Context, kind: SharedKind) {
    this.ledger = new Ledger(context, kind.records);
    this.buffer = new LedgerBuffer(context, {
      name: `${kind.command}-link-records`,
      ledger: this.ledger,
      // With this delay, a source with a thousand new targets needs only a few writes.
      delayMs: 500,
      write: (namespace, changes, signal) => {
        const entries = Object.entries({ ...this.ledger.read(namespace), ...Object.fromEntries(changes) });
        const kept = entries.flatMap(([key, entry]) => (entry ? [[key, entry] as const] : []));
        return this.ledger.write(namespace, kept.length > 0 ? Object.fromEntries(kept) : undefined, signal);
      },
    });
  }

  get(source: Ref, target: Ref): LinkEntry | undefined {
    const [key, pending] = [linkKey(source, target), this.buffer.pendingFor(source.namespace)];
    return pending?.has(key) ? pending.get(key) : this.ledger.read(source.namespace)?.[key];
  }

  /** Returns whether the entry is older than the record that holds it, and that record has arrived within the last hour. */
  wasRestored(source: Ref, { at }: LinkEntry): boolean {
    return this.ledger.arrivedAt(source.namespace) > Math.max(at + MINUTE, Date.now() - HOUR);
  }

  /** Sets or removes the entry of a link. It writes nothing if only the timestamp would change. */
  set(source: Ref, target: Ref, entry: Omit<LinkEntry, "at"> | undefined): void {
    // A stored entry is JSON, which has no undefined fields.
    const fields =
      entry && Object.fromEntries(Object.entries<unknown>(entry).filter(([, value]) => value !== undefined));
    const before = this.get(source, target);
    if (isDeepStrictEqual(before, fields && { ...fields, at: before?.at })) return;
    this.buffer.set(source.namespace, linkKey(source, target), fields && { ...fields, at: Date.now() });
  }
}
