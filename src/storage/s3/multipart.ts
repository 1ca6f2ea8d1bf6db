/** Splits an upload into the parts of an S3 multipart upload, with bounded memory. */

import { createHash, randomUUID } from "node:crypto";
import { mkdir, open, rm } from "node:fs/promises";
import { join } from "node:path";
import { Readable } from "node:stream";
import { KIB, MIB, tapped } from "../../base/streams.ts";

/** The smallest part size that S3 accepts. */
export const PART_BYTES = 5 * MIB;

const MAX_BUFFERS = 8;

/**
 * One part of an upload. It is buffered whole, because its digest is sent before its content, and because it
 * may be sent again.
 */
export interface Part {
  length: number;
  /** The MD5 digest, in base64. */
  md5: string;
  content(): Buffer | Readable;
  release(): Promise<void> | void;
}

type PartContent = Pick<Part, "content" | "release">;

/**
 * Buffers parts in memory that all uploads share. When that memory is in use, it buffers them in files, so
 * that slow senders do not block others. Buffers are reused, because the garbage collector is slow to free
 * buffers of this size.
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
      // The open file is unlinked, so that it disappears however the process ends.
      await rm(path);
      for await (const chunk of chunks) await file.appendFile(chunk);
    } catch (error) {
      await file.close();
      throw error;
    }
    // The file handle's own stream is not used, because it keeps the handle from closing until it has been
    // read to the end.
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

/**
 * Splits `size` bytes into parts, and returns the result of `send` for each part. The next part is filled
 * while one is being sent.
 */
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
    // Wait for the parts in flight, because S3 can keep a part that arrives after its upload was aborted.
    await Promise.allSettled(sent);
  }
}

/** Reads a stream in slices of given lengths. */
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

  /** Reads to the end of the stream, because the stream can still fail there. */
  async finish(): Promise<void> {
    while (await this.#read());
  }

  async #read(): Promise<Buffer | undefined> {
    const result = await this.#chunks.next();
    return result.done ? undefined : result.value;
  }
}
