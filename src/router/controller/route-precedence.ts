/** Tracks, for each trigger and method, since when the trigger has had its host and path. The earliest claim wins. */

import { methodsOf } from "../../api/defaults.ts";
import type { HttpTrigger } from "../../api/kinds.ts";
import { getOrCreate } from "../../base/data.ts";
import { namespaceOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import { comparePrecedence, type MethodPrecedence, type Precedence } from "../routing/precedence.ts";
import { decidePrecedence } from "./decide.ts";
import { encodeRecord, recordIdOf, type LedgerEntry, type PrecedenceRecord } from "./precedence-format.ts";
import type { PrecedenceStore } from "./precedence-store.ts";

type Trigger = Stored<HttpTrigger>;

/** The records of one trigger, by record id. */
type TriggerRecords = [id: string, record: PrecedenceRecord][];

export class RoutePrecedence {
  /** True until the route table is complete. Until then, a trigger without a record may be older than this router. */
  isStarting = true;
  readonly #store: PrecedenceStore;
  /** The records of the triggers that this router has seen, by tenant and trigger name. The ledger overrides them. */
  readonly #records = new Map<string, Map<string, TriggerRecords>>();

  constructor(store: PrecedenceStore) {
    this.#store = store;
  }

  /** Returns the tenants that have a record in the ledger, or that should have one. */
  tenants(): string[] {
    return [...new Set([...this.#records.keys(), ...this.#store.tenants()])];
  }

  triggerCount(tenant: string): number {
    return this.#records.get(tenant)?.size ?? 0;
  }

  *ledgerEntries(tenant: string): Generator<LedgerEntry> {
    for (const records of this.#records.get(tenant)?.values() ?? [])
      for (const [id, record] of records) yield* encodeRecord(id, record);
  }

  /** Returns whether the ledger has another precedence for the trigger than the route table has. */
  differsFromLedger({ namespace, name }: Ref): boolean {
    return (this.#records.get(namespace)?.get(name) ?? []).some(([id, record]) => {
      const stored = this.#store.read(namespace, id, record) ?? record;
      const hasOtherPause = record.pausedAt !== undefined && record.pausedAt !== stored.pausedAt;
      return hasOtherPause || comparePrecedence(stored, record) !== 0;
    });
  }

  /** Returns whether the trigger has been served before with its current host and path. */
  wasServed(trigger: Trigger): boolean {
    return this.#lookUp(trigger).some(({ record }) => record);
  }

  isPaused(trigger: Trigger): boolean {
    return this.#lookUp(trigger).some(({ record }) => record?.pausedAt);
  }

  /** Records that the trigger has a route, and returns its precedence. See `decidePrecedence` for the rules. */
  claim(trigger: Trigger, canServe: boolean, wasTakenAfter: (time: number) => boolean): MethodPrecedence {
    const methods: MethodPrecedence = new Map();
    const records: TriggerRecords = [];
    for (const { method, id, record } of this.#lookUp(trigger)) {
      const action = decidePrecedence(record, canServe, wasTakenAfter);
      this.#store.expire(namespaceOf(trigger), id, action === "keep" ? "pause" : "record");
      if (action === "drop") continue;
      const { claimedAt, inheritedFromFission } =
        record && action === "keep" ? record : this.#newPrecedence(trigger);
      const precedence = { claimedAt, inheritedFromFission };
      methods.set(method, precedence);
      records.push([id, precedence]);
    }
    this.#set(refOf(trigger), records);
    return methods;
  }

  /** Records that the trigger has no route for now. It keeps its precedence unless another route takes its path. */
  pause(trigger: Trigger, hadRoute: boolean): void {
    const now = hadRoute ? Math.max(Date.now(), this.#store.latest) : undefined;
    const records = this.#lookUp(trigger).flatMap(({ id, record }): TriggerRecords =>
      record ? [[id, { ...record, pausedAt: record.pausedAt ?? now }]] : [],
    );
    this.#set(refOf(trigger), records);
  }

  /** Drops a deleted trigger's precedence. If it is created again, it ranks last among its tenant's triggers. */
  release(trigger: Ref): void {
    this.#set(trigger, []);
  }

  /** Drops a removed tenant from memory. Its record stays in the ledger, in case the tenant returns. */
  forget(tenant: string): void {
    this.#records.delete(tenant);
  }

  #lookUp(trigger: Trigger) {
    const { namespace, name } = refOf(trigger);
    const inMemory = new Map(this.#records.get(namespace)?.get(name));
    return methodsOf(trigger).map((method) => {
      const id = recordIdOf(trigger, method);
      return { method, id, record: this.#store.read(namespace, id, inMemory.get(id)) };
    });
  }

  #set({ namespace, name }: Ref, records: TriggerRecords): void {
    const triggers = this.#records.get(namespace);
    for (const [id] of triggers?.get(name) ?? [])
      if (!records.some(([kept]) => kept === id)) this.#store.expire(namespace, id, "record");
    if (records.length > 0) getOrCreate(this.#records, namespace, () => new Map()).set(name, records);
    else if (triggers?.delete(name) && triggers.size === 0) this.#records.delete(namespace);
  }

  /**
   * Returns a rank after every known route. At startup, triggers are read in any order, so each is ranked only against
   * the ledger: by its creation time, or as new if it has been edited, because the edit may have changed its path.
   */
  #newPrecedence({ metadata }: Trigger): Precedence {
    const time = metadata.generation === 1 ? Date.parse(metadata.creationTimestamp ?? "") : Date.now();
    const claimedAt = this.isStarting ? Math.max(time, this.#store.latest + 1) : this.#store.nextTime();
    return { claimedAt, inheritedFromFission: false };
  }
}
