/**
 * Records the consumer group that each MessageQueueTrigger had under Fission, so that it keeps its offsets
 * after a takeover.
 */

import type { QueueTrigger } from "../../api/kinds.ts";
import { Ledger, type LedgerOptions } from "../../api/ledger.ts";
import { GROUP_RECORDS, groupUnderFission, type GroupEntry } from "../../api/ledger-records.ts";
import { KeyedLimiter } from "../../base/limiter.ts";
import { findCondition } from "../../kube/conditions.ts";
import { refOf, type Ref, type Stored } from "../../kube/objects.ts";

export class FissionConsumerGroups {
  readonly #ledger: Ledger<Record<string, GroupEntry>>;
  readonly #writes = new KeyedLimiter(1);

  constructor(options: LedgerOptions) {
    this.#ledger = new Ledger(options, GROUP_RECORDS);
  }

  recorded({ namespace, name }: Ref): GroupEntry | undefined {
    const record = this.#ledger.read(namespace) ?? {};
    return Object.hasOwn(record, name) ? record[name] : undefined;
  }

  /**
   * Returns the trigger's group under Fission, and records it if necessary. Call this before writing the
   * trigger's status, because that status may be the only sign that Fission served the trigger.
   */
  async of(trigger: Stored<QueueTrigger>, signal: AbortSignal): Promise<GroupEntry | undefined> {
    const { namespace, name } = refOf(trigger);
    await this.#ledger.informer.whenSynced();
    return this.#writes.run(namespace, async () => {
      const recorded = this.recorded({ namespace, name });
      if (recorded || !wasServedByFission(trigger)) return recorded;
      const entry = groupUnderFission(trigger);
      await this.#ledger.write(namespace, { ...this.#ledger.read(namespace), [name]: entry }, signal);
      return entry;
    });
  }
}

/**
 * Returns whether Fission wrote the trigger's condition. This finds a trigger that was created during a
 * takeover, and so has no record. Cladding's own message for this condition must never begin with these
 * words.
 */
export function wasServedByFission(trigger: QueueTrigger): boolean {
  return findCondition(trigger, "BindingReady")?.message.startsWith("subscribed to topic ") ?? false;
}
