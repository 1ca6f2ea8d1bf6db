/**
 * Limits the memory of all request bodies on the internal listener. A signature covers the body, so that
 * listener must read each body completely before it forwards the request.
 */

import type { IncomingMessage } from "node:http";
import { bodyOf } from "../../base/http-server.ts";
import { MIB, readLimited, tapped } from "../../base/streams.ts";
import { FairShare } from "../../base/fair-share.ts";

export class BufferFullError extends Error {}

const MAX_BODY_BYTES = 64 * MIB;

export class BodyBuffer {
  readonly #capacity: number;
  readonly #verified: FairShare;
  /** The bodies that are being read, each with its size so far, oldest first. */
  readonly #reading = new Map<IncomingMessage, number>();
  #readingBytes = 0;

  /**
   * Bodies that are being read can use `capacity` bytes, and verified bodies can use another `capacity`
   * bytes.
   */
  constructor(capacity = 4 * MAX_BODY_BYTES) {
    this.#capacity = capacity;
    this.#verified = new FairShare(capacity);
  }

  /**
   * Reads a body. Its sender is unknown until it ends, so when the buffer is full, the oldest upload is
   * aborted.
   */
  read(request: IncomingMessage, maxBytes = MAX_BODY_BYTES): Promise<Buffer> {
    const count = ({ length }: Buffer) => {
      this.#reading.set(request, (this.#reading.get(request) ?? 0) + length);
      this.#readingBytes += length;
      for (const oldest of this.#reading.keys()) {
        if (this.#readingBytes <= this.#capacity) break;
        this.#stopCounting(oldest.destroy());
      }
    };
    return readLimited(tapped(bodyOf(request), count), maxBytes).finally(() => this.#stopCounting(request));
  }

  /** Counts a verified body against the function's tenant, and returns the function that releases it. */
  reserve({ length }: Buffer, tenant: string): () => void {
    if (!this.#verified.acquire(tenant, length))
      throw new BufferFullError("The router is holding too many large request bodies.");
    return () => this.#verified.release(tenant, length);
  }

  #stopCounting(request: IncomingMessage): void {
    this.#readingBytes -= this.#reading.get(request) ?? 0;
    this.#reading.delete(request);
  }
}
