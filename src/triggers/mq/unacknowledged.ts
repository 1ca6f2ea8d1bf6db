/**
 * Remembers the result of each message until the broker has its acknowledgement. If the connection fails
 * before that, the broker delivers the message again, and the stored result is used without calling the
 * function again.
 */

import { MIB } from "../../base/streams.ts";
import type { AckDecision } from "./worker/protocol.ts";
import type { MessageHandler } from "./deliver.ts";

/**
 * Above either limit, the oldest result is dropped. A message is never acknowledged here if its partition
 * moves to another consumer.
 */
const CACHE_LIMITS = { messages: 256, bytes: 8 * MIB };

export class Unacknowledged {
  readonly #decisions = new Map<string, AckDecision>();
  #bytes = 0;

  wrap(handleMessage: MessageHandler): MessageHandler {
    return async (message, signals) => {
      const decision = this.#decisions.get(message.id) ?? (await handleMessage(message, signals));
      if (decision.ack) this.#keep(message.id, decision);
      return decision;
    };
  }

  forget(id: string): void {
    this.#bytes -= sizeOf(this.#decisions.get(id));
    this.#decisions.delete(id);
  }

  #keep(id: string, decision: AckDecision): void {
    this.forget(id);
    this.#decisions.set(id, decision);
    this.#bytes += sizeOf(decision);
    for (const oldest of this.#decisions.keys()) {
      if (this.#decisions.size <= CACHE_LIMITS.messages && this.#bytes <= CACHE_LIMITS.bytes) return;
      this.forget(oldest);
    }
  }
}

function sizeOf(decision: AckDecision | undefined): number {
  return decision?.ack ? (decision.reply?.body.length ?? 0) : 0;
}
