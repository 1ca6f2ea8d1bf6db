import type { IncomingMessage } from "node:http";
import { bodyOf } from "../../base/http-server.ts";
import { MIB, readLimited, tapped } from "../../base/streams.ts";
import { FairShare } from "./fair-share.ts";

export class NoRoomError extends Error {}

const BODY_LIMIT = 64 * MIB;

/** A signature covers the body, so the internal listener has each in memory. This bounds them all together. */
export class HeldBodies {
  readonly #capacity: number;
  readonly #verified: FairShare;
  /** With their sizes so far, the oldest first. */
  readonly #arriving = new Map<IncomingMessage, number>();
  #arrived = 0;

  /** `capacity` is for those that are arriving, and as much again for those that have been verified. */
  constructor(capacity = 4 * BODY_LIMIT) {
    this.#capacity = capacity;
    this.#verified = new FairShare(capacity);
  }

  /** Who has sent a body is not known before its end. So when there is no room, the one that has taken longest is cut off. */
  read(request: IncomingMessage): Promise<Buffer> {
    const count = ({ length }: Buffer) => {
      this.#arriving.set(request, (this.#arriving.get(request) ?? 0) + length);
      this.#arrived += length;
      for (const oldest of this.#arriving.keys()) {
        if (this.#arrived <= this.#capacity) break;
        this.#forget(oldest.destroy());
      }
    };
    return readLimited(tapped(bodyOf(request), count), BODY_LIMIT).finally(() => this.#forget(request));
  }

  /** From then on, it counts against the function's tenant, until the function that this gives is called. */
  keep({ length }: Buffer, tenant: string): () => void {
    if (!this.#verified.take(tenant, length)) throw new NoRoomError("Too many large bodies are under way.");
    return () => this.#verified.giveBack(tenant, length);
  }

  #forget(request: IncomingMessage): void {
    this.#arrived -= this.#arriving.get(request) ?? 0;
    this.#arriving.delete(request);
  }
}
