import { createHash, randomUUID } from "node:crypto";
import { mkdir, open, rm } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { KIB, MIB, tapped } from "../../base/streams.ts";

/** The smallest that S3 takes. */
export const PART_BYTES = 5 * MIB;

const MAX_BUFFERS = 8;

/** It is held whole, since its digest goes before it, and so that it can be sent again. */
export interface Part {
  length: number;
  /** In base64. */
  md5: string;
  content(): Buffer | Readable;
  release(): Promise<void> | void;
}

type PartContent = Pick<Part, "content" | "release">;

/**
 * Holds parts in the memory that all uploads share, and when that is taken in files, so that slow senders hold nobody
 * up. Buffers are kept, because the collector is slow to free ones this large.
 */
export class PartStore {
  readonly #folder: string;
  readonly #freeBuffers: Buffer[] = [];
  #allocated = 0;

  constructor(folder: string) {
    this.#folder = folder;
  }

  async store(chunks: AsyncIterable<Buffer>, length: number): Promise<Part> {
    const hash = createHash("md5");
    const hashed = tapped(chunks, (chunk) => hash.update(chunk));
    const hasRoom = this.#freeBuffers.length > 0 || this.#allocated < MAX_BUFFERS;
    const content = await (hasRoom ? this.#inMemory(hashed, length) : this.#inFile(hashed, length));
    return { ...content, length, md5: hash.digest("base64") };
  }

  async #inMemory(chunks: AsyncIterable<Buffer>, length: number): Promise<PartContent> {
    if (this.#freeBuffers.length === 0) this.#allocated++;
    const buffer = this.#freeBuffers.pop() ?? Buffer.allocUnsafeSlow(PART_BYTES);
    const release = () => void this.#freeBuffers.push(buffer);
    try {
      let filled = 0;
      for await (const chunk of chunks) filled += chunk.copy(buffer, filled);
    } catch (error) {
      release();
      throw error;
    }
    return { content: () => buffer.subarray(0, length), release };
  }

  async #inFile(chunks: AsyncIterable<Buffer>, length: number): Promise<PartContent> {
    const path = join(this.#folder, `part-${randomUUID()}`);
    await mkdir(this.#folder, { recursive: true });
    const file = await open(path, "wx+", 0o600);
    try {
      // With no name it leaves nothing behind, however the process ends.
      await rm(path);
      for await (const chunk of chunks) await file.appendFile(chunk);
    } catch (error) {
      await file.close();
      throw error;
    }
    // Not the handle's own stream, which keeps it from closing until that has been read to its end.
    async function* read() {
      for (let position = 0; position < length;) {
        const { buffer, bytesRead } = await file.read({ buffer: Buffer.allocUnsafe(64 * KIB), position });
        if (bytesRead === 0) throw new Error("a part's file is shorter than what was written to it");
        position += bytesRead;
        yield buffer.subarray(0, bytesRead);
      }
    }
    // A failed request may leave its stream reading from the closed file.
    const content = () => Readable.from(read(), { objectMode: false }).on("error", () => undefined);
    return { content, release: () => file.close() };
  }
}

/** Cuts `size` bytes into parts, and gives what `send` gave for each. While one is sent, the next is filled. */
export async function sendParts<T>(
  chunks: AsyncIterable<Buffer>,
  size: number,
  store: PartStore,
  send: (part: Part, number: number) => Promise<T>,
): Promise<T[]> {
  const source = new SliceReader(chunks);
  const sent: Promise<T>[] = [];
  try {
    for (let number = 1; number <= Math.max(1, Math.ceil(size / PART_BYTES)); number++) {
      const length = Math.min(PART_BYTES, size - (number - 1) * PART_BYTES);
      const part = await store.store(source.next(length), length);
      try {
        await sent.at(-1);
      } catch (error) {
        await part.release();
        throw error;
      }
      const sending = send(part, number).finally(() => part.release());
      sending.catch(() => undefined);
      sent.push(sending);
    }
    await source.finish();
    return await Promise.all(sent);
  } finally {
    // S3 can keep a part that arrives after its upload was aborted.
    await Promise.allSettled(sent);
  }
}

/** Reads a stream in stretches of chosen lengths. */
class SliceReader {
  readonly #chunks: AsyncIterator<Buffer>;
  #rest?: Buffer;

  constructor(chunks: AsyncIterable<Buffer>) {
    this.#chunks = chunks[Symbol.asyncIterator]();
  }

  async *next(length: number): AsyncGenerator<Buffer> {
    for (let remaining = length; remaining > 0;) {
      const chunk = this.#rest ?? (await this.#read());
      if (!chunk) throw new Error("the content is shorter than its stated size");
      this.#rest = chunk.length > remaining ? chunk.subarray(remaining) : undefined;
      yield chunk.subarray(0, remaining);
      remaining -= chunk.length;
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
