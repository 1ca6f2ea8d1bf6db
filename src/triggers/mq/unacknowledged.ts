import { MIB } from "../../base/streams.ts";
import type { Settlement } from "./worker/protocol.ts";
import type { Settle } from "./deliver.ts";

/** Past either, the oldest is forgotten. Some are never acknowledged here, as when a partition goes to another member. */
const MOST_KEPT = { messages: 256, bytes: 8 * MIB };

/**
 * The results of one trigger's messages that the broker has yet to acknowledge. If the connection fails first, the
 * broker delivers the message again, and it gets the same result without another call.
 */
export class Unacknowledged {
  readonly #settlements = new Map<string, Settlement>();
  #bytes = 0;

  remembering(settle: Settle): Settle {
    return async (message, limits) => {
      const settlement = this.#settlements.get(message.id) ?? (await settle(message, limits));
      if (settlement.settled) this.#keep(message.id, settlement);
      return settlement;
    };
  }

  forget(id: string): void {
    this.#bytes -= sizeOf(this.#settlements.get(id));
    this.#settlements.delete(id);
  }

  #keep(id: string, settlement: Settlement): void {
    this.forget(id);
    this.#settlements.set(id, settlement);
    this.#bytes += sizeOf(settlement);
    for (const oldest of this.#settlements.keys()) {
      if (this.#settlements.size <= MOST_KEPT.messages && this.#bytes <= MOST_KEPT.bytes) return;
      this.forget(oldest);
    }
  }
}

function sizeOf(settlement: Settlement | undefined): number {
  return settlement?.settled ? (settlement.reply?.body.length ?? 0) : 0;
}
