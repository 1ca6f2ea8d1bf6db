/** Reads streams with size limits, and formats byte counts. */

import type { Readable } from "node:stream";

export class TooLargeError extends Error {}

/** Yields the source's chunks, and throws `TooLargeError` after more than `limit` bytes. */
export async function* limited(source: AsyncIterable<Buffer>, limit: number): AsyncGenerator<Buffer> {
  let size = 0;
  for await (const chunk of source) {
    size += chunk.length;
    if (size > limit) throw new TooLargeError(`more than the limit of ${formatBytes(limit)}`);
    yield chunk;
  }
}

/** Yields the source's chunks, and passes each to `observe` first. */
export async function* tapped(
  source: AsyncIterable<Buffer>,
  observe: (chunk: Buffer) => unknown,
): AsyncGenerator<Buffer> {
  for await (const chunk of source) {
    observe(chunk);
    yield chunk;
  }
}

export async function readLimited(source: AsyncIterable<Buffer>, limit = Infinity): Promise<Buffer> {
  const chunks = [];
  for await (const chunk of limited(source, limit)) chunks.push(chunk);
  return Buffer.concat(chunks);
}

/** Yields the complete lines of a stream. A last line with no newline is dropped. */
export async function* lines(source: Readable): AsyncGenerator<string> {
  let rest = "";
  for await (const chunk of source.setEncoding("utf8") as AsyncIterable<string>) {
    const parts = chunk.split("\n");
    parts[0] = rest + (parts[0] ?? "");
    rest = parts.pop() ?? "";
    yield* parts;
  }
}

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;

export function formatBytes(bytes: number): string {
  const [unit, name] = bytes >= GIB ? [GIB, "GiB"] : bytes >= MIB ? [MIB, "MiB"] : [KIB, "KiB"];
  return `${Number((bytes / unit).toFixed(1))} ${name}`;
}
