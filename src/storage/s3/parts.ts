import { MIB } from "../../base/streams.ts";
import type { Passing } from "./client.ts";

/** The smallest that S3 takes. */
export const PART_BYTES = 5 * MIB;

const MOST_BUFFERS = 8;

/** The memory that all uploads share. Buffers are kept, because the collector is slow to free ones this large. */
export class PartBuffers {
  readonly #spare: Buffer[] = [];
  #made = 0;

  take(): Buffer | undefined {
    if (this.#spare.length > 0 || this.#made === MOST_BUFFERS) return this.#spare.pop();
    this.#made++;
    return Buffer.allocUnsafeSlow(PART_BYTES);
  }

  giveBack(buffer: Buffer): void {
    this.#spare.push(buffer);
  }
}

/**
 * Cuts `size` bytes into parts, and gives what `send` gave for each. A part is held so that it can be sent again, and
 * the next is filled meanwhile. With no buffer free it passes straight through, so slow senders hold nobody up.
 */
export async function sendParts<T>(
  { length: size, chunks }: Passing,
  buffers: PartBuffers,
  send: (part: Buffer | Passing, number: number) => Promise<T>,
): Promise<T[]> {
  const source = new Slices(chunks);
  const sent: Promise<T>[] = [];
  try {
    for (let number = 1; number <= Math.max(1, Math.ceil(size / PART_BYTES)); number++) {
      const length = Math.min(PART_BYTES, size - (number - 1) * PART_BYTES);
      const buffer = buffers.take();
      try {
        if (buffer) await fill(buffer, source.next(length));
        await sent.at(-1);
      } catch (error) {
        if (buffer) buffers.giveBack(buffer);
        throw error;
      }
      const sending = buffer
        ? send(buffer.subarray(0, length), number).finally(() => buffers.giveBack(buffer))
        : send({ length, chunks: source.next(length) }, number);
      sent.push(sending);
      if (buffer) sending.catch(() => undefined);
      else await sending;
    }
    await source.finish();
    return await Promise.all(sent);
  } finally {
    // S3 can keep a part that arrives after its upload was aborted.
    await Promise.allSettled(sent);
  }
}

async function fill(buffer: Buffer, chunks: AsyncIterable<Buffer>): Promise<void> {
  let filled = 0;
  for await (const chunk of chunks) filled += chunk.copy(buffer, filled);
}

/** Reads a stream in stretches of chosen lengths. */
class Slices {
  readonly #chunks: AsyncIterator<Buffer>;
  #rest?: Buffer;

  constructor(chunks: AsyncIterable<Buffer>) {
    this.#chunks = chunks[Symbol.asyncIterator]();
  }

  async *next(length: number): AsyncGenerator<Buffer> {
    for (let wanted = length; wanted > 0;) {
      const chunk = this.#rest ?? (await this.#read());
      if (!chunk) throw new Error("the content is shorter than its stated size");
      this.#rest = chunk.length > wanted ? chunk.subarray(wanted) : undefined;
      yield chunk.subarray(0, wanted);
      wanted -= chunk.length;
    }
  }

  /** Reads on to the end, which is where the stream may yet fail. */
  async finish(): Promise<void> {
    while (await this.#read());
  }

  async #read(): Promise<Buffer | undefined> {
    const result = await this.#chunks.next();
    return result.done ? undefined : result.value;
  }
}
