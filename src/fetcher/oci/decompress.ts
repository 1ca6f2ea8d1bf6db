/** Decompresses the layers of an OCI image. */

import { createReadStream } from "node:fs";
import { open, type FileHandle } from "node:fs/promises";
import { pipeline, type Transform } from "node:stream";
import { buffer as readAll } from "node:stream/consumers";
import { promisify } from "node:util";
import zlib, { type Zlib } from "node:zlib";
import { KIB } from "../../base/streams.ts";

type Decoder = Transform & Zlib;

const GZIP = /^1f8b/;
/** The magic number of a zstd content frame or skippable frame. */
const ZSTD = /^(28b52ffd|5.2a4d18)/;

/**
 * Yields a layer's tar stream. The compression is detected from the content, because tools disagree on media
 * types.
 */
export async function* decompressed(layer: string, signal: AbortSignal): AsyncGenerator<Buffer, void> {
  const magic = (await readAll(createReadStream(layer, { end: 3 }))).toString("hex");
  if (ZSTD.test(magic)) return yield* zstdFrames(layer, signal);
  const content = createReadStream(layer, { signal });
  // An error in either stream is thrown by the last stream, so the callback can ignore it.
  yield* GZIP.test(magic) ? pipeline(content, zlib.createGunzip(), () => undefined) : content;
}

/**
 * Decodes every frame of a zstd file. Node's decoder silently stops after the first frame, and Podman's
 * `zstd:chunked` format has one frame for each file.
 */
async function* zstdFrames(layer: string, signal: AbortSignal): AsyncGenerator<Buffer, void> {
  const { createZstdDecompress } = zlib as { createZstdDecompress?: () => Decoder };
  if (!createZstdDecompress)
    throw new Error(
      `a layer is compressed with zstd, which Node.js ${process.version} cannot read. Use gzip`,
    );
  const file = await open(layer);
  try {
    const { size } = await file.stat();
    for (let start = 0; start < size;) {
      const decoder = createZstdDecompress();
      feed(decoder, file, start, signal).catch((error: Error) => decoder.destroy(error));
      yield* decoder;
      start += decoder.bytesWritten;
    }
  } finally {
    await file.close();
  }
}

/**
 * Writes the file to the decoder one chunk at a time, and stops as soon as the decoder leaves input
 * unconsumed.
 */
async function feed(decoder: Decoder, file: FileHandle, start: number, signal: AbortSignal): Promise<void> {
  const write = promisify(
    (chunk: Buffer, done: (error?: Error | null) => void) => void decoder.write(chunk, done),
  );
  const buffer = Buffer.allocUnsafe(64 * KIB);
  for (let written = 0; decoder.bytesWritten === written;) {
    signal.throwIfAborted();
    const { bytesRead } = await file.read({ buffer, position: start + written });
    if (bytesRead === 0) return void decoder.end();
    await write(buffer.subarray(0, bytesRead));
    written += bytesRead;
  }
}
