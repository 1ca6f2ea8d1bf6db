import type { IncomingMessage } from "node:http";
import { bodyOf } from "../../base/http-server.ts";
import { MIB, readLimited, tapped } from "../../base/streams.ts";
import { FairShare } from "./fair-share.ts";

export class BufferFullError extends Error {}

const MAX_BODY_BYTES = 64 * MIB;

/** A signature covers the body, so the internal listener has each in memory. This bounds them all together. */
export class BodyBuffer {
  readonly #capacity: number;
  readonly #verified: FairShare;
  /** With their sizes so far, the oldest first. */
  readonly #reading = new Map<IncomingMessage, number>();
  #readingBytes = 0;

  /** `capacity` is for those that are arriving, and as much again for those that have been verified. */
  constructor(capacity = 4 * MAX_BODY_BYTES) {
    this.#capacity = capacity;
    this.#verified = new FairShare(capacity);
  }

  /** Who has sent a body is not known before its end. So when there is no room, the one that has taken longest is cut off. */
  read(request: IncomingMessage): Promise<Buffer> {
    const count = ({ length }: Buffer) => {
      this.#reading.set(request, (this.#reading.get(request) ?? 0) + length);
      this.#readingBytes += length;
      for (const oldest of this.#reading.keys()) {
        if (this.#readingBytes <= this.#capacity) break;
        this.#stopCounting(oldest.destroy());
      }
    };
    return readLimited(tapped(bodyOf(request), count), MAX_BODY_BYTES).finally(() =>
      this.#stopCounting(request),
    );
  }

  /** From then on, it counts against the function's tenant, until the function that this gives is called. */
  reserve({ length }: Buffer, tenant: string): () => void {
    if (!this.#verified.acquire(tenant, length))
      throw new BufferFullError("Too many large bodies are under way.");
    return () => this.#verified.release(tenant, length);
  }

  #stopCounting(request: IncomingMessage): void {
    this.#readingBytes -= this.#reading.get(request) ?? 0;
    this.#reading.delete(request);
  }
}
