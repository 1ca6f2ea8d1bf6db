import { createReadStream } from "node:fs";
import { open, type FileHandle } from "node:fs/promises";
import { pipeline, type Transform } from "node:stream";
import { promisify } from "node:util";
import zlib, { type Zlib } from "node:zlib";
import { KIB, readLimited } from "../../base/streams.ts";

type Decoder = Transform & Zlib;

const GZIP = /^1f8b/;
/** A frame of content, or one that is to be skipped. */
const ZSTD = /^(28b52ffd|5.2a4d18)/;

/** A layer's tar file. The compression is told by content, since tools disagree about media types. */
export async function* decompressed(layer: string, signal: AbortSignal): AsyncGenerator<Buffer, void> {
  const magic = (await readLimited(createReadStream(layer, { end: 3 }))).toString("hex");
  if (ZSTD.test(magic)) return yield* zstdFrames(layer, signal);
  const content = createReadStream(layer, { signal });
  // A failure of either comes out of the last.
  yield* GZIP.test(magic) ? pipeline(content, zlib.createGunzip(), () => undefined) : content;
}

/** Node's decoder stops after one frame without a word, and Podman's `zstd:chunked` has one for each file. */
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

/** One piece at a time, so that nothing more is written once the decoder has left some over. */
async function feed(decoder: Decoder, file: FileHandle, start: number, signal: AbortSignal): Promise<void> {
  const write = promisify(
    (piece: Buffer, done: (error?: Error | null) => void) => void decoder.write(piece, done),
  );
  const buffer = Buffer.allocUnsafe(64 * KIB);
  for (let given = 0; decoder.bytesWritten === given;) {
    signal.throwIfAborted();
    const { bytesRead } = await file.read({ buffer, position: start + given });
    if (bytesRead === 0) return void decoder.end();
    await write(buffer.subarray(0, bytesRead));
    given += bytesRead;
  }
}
