/**
 * Stores the result of each finished rollout in the ledger. A restore drops status, so without this record a restored
 * CanaryConfig would send traffic to a function that has already failed.
 */

import type { CanaryConfig } from "../../api/kinds.ts";
import { CANARY_RECORDS, type CanaryEntry } from "../../api/ledger-records.ts";
import { Ledger } from "../../api/ledger.ts";
import { hashObject } from "../../base/data.ts";
import type { Context } from "../../component/context.ts";
import type { Informer } from "../../kube/informer.ts";
import { keyOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { CanaryResult } from "./status.ts";

export class CanaryResults {
  readonly ledger: Ledger<Record<string, CanaryEntry>>;
  /** The deleted canaries whose results must be removed before a new canary of the same name is reconciled. */
  readonly #deleted = new Map<string, Ref>();

  constructor(context: Context, canaries: Informer<CanaryConfig>, isLeading: () => boolean) {
    this.ledger = new Ledger(context, CANARY_RECORDS);
    canaries.onChange(({ object, deleted }) => {
      const ref = refOf(object);
      // A canary that disappears with its namespace keeps its result, because a restore may bring it back.
      if (!deleted || !canaries.isSynced(ref.namespace) || !context.tenants.hasRoleBindings(ref.namespace))
        return;
      // The leader may be saving the result at this moment, so it tracks the deletion even if there is no entry yet.
      if (isLeading() || this.#entryOf(ref)) this.#deleted.set(keyOf(ref), ref);
    });
    this.ledger.onChange(() => {
      // Another replica tracks a deletion only until the leader has removed the entry.
      for (const [key, ref] of this.#deleted)
        if (!isLeading() && !this.#entryOf(ref)) this.#deleted.delete(key);
    });
  }

  deletedCanaries(): Ref[] {
    return [...this.#deleted.values()];
  }

  /** Returns the stored result, if it is for the canary's current spec. */
  get(canary: Stored<CanaryConfig>): CanaryResult | undefined {
    const entry = this.#entryOf(refOf(canary));
    return entry?.spec === hashObject(canary.spec) ? entry : undefined;
  }

  /** Stores the result, unless the canary's current spec already has one. */
  async save(canary: Stored<CanaryConfig>, result: CanaryResult, signal: AbortSignal): Promise<void> {
    const { status, message } = result;
    const entry = { at: Date.now(), spec: hashObject(canary.spec), status, message };
    if (!this.get(canary)) await this.#write(refOf(canary), entry, signal);
  }

  /** Removes the stored result if a canary of this name has been deleted since the last call. */
  async removeIfDeleted(ref: Ref, signal: AbortSignal): Promise<void> {
    if (this.#deleted.has(keyOf(ref)) && this.#entryOf(ref)) await this.#write(ref, undefined, signal);
    this.#deleted.delete(keyOf(ref));
  }

  #entryOf({ namespace, name }: Ref): CanaryEntry | undefined {
    const entries = this.ledger.read(namespace) ?? {};
    return Object.hasOwn(entries, name) ? entries[name] : undefined;
  }

  async #write({ namespace, name }: Ref, entry: CanaryEntry | undefined, signal: AbortSignal): Promise<void> {
    const { [name]: _, ...others } = this.ledger.read(namespace) ?? {};
    const entries = entry ? { ...others, [name]: entry } : others;
    await this.ledger.write(namespace, Object.keys(entries).length > 0 ? entries : undefined, signal);
  }
}
