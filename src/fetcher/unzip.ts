import { closeSync, createWriteStream, mkdirSync, openSync, readSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { constants, inflateRawSync } from "node:zlib";
import yauzl, { type Entry, type ZipFile } from "yauzl";
import { codeOf } from "../base/errors.ts";
import { formatBytes, MIB } from "../base/streams.ts";
import { sharedMode, UNPACKED, type Limits } from "./limits.ts";

const FILE_TYPE_MASK = 0o170000;
const SYMBOLIC_LINK = 0o120000;
const UTF8_FLAG = 0x800;
const STORED = 0;

/** A stream makes several trips to the thread pool for each 16 KiB, so a file up to this size is unpacked at once. */
const AT_ONCE = 8 * MIB;

/** Unpacks into a new folder. No entry can be written outside it: links and escaping names are refused. */
export async function unzip(path: string, into: string, limits: Limits = UNPACKED) {
  const fd = openSync(path, "r");
  // From here on the zip closes it.
  const zip = await yauzl.fromFdPromise(fd, { decodeStrings: false }).catch((error: unknown) => {
    closeSync(fd);
    throw error;
  });
  try {
    if (zip.entryCount > limits.entries) throw new Error(`it has more than ${limits.entries} entries`);
    mkdirSync(into);
    let bytes = 0;
    for (let entry = await nextEntry(zip); entry; entry = await nextEntry(zip)) {
      // A file that is longer than its entry says fails, so the stated sizes can be trusted.
      bytes += entry.uncompressedSize;
      if (bytes > limits.bytes) throw new Error(`it unpacks to more than ${formatBytes(limits.bytes)}`);
      await extract({ zip, fd }, entry, into);
    }
  } finally {
    zip.close();
  }
}

function nextEntry(zip: ZipFile): Promise<Entry | undefined> {
  return new Promise((resolve, reject) => {
    zip.removeAllListeners();
    zip.once("entry", resolve).once("end", resolve).on("error", reject).readEntry();
  });
}

async function extract({ zip, fd }: { zip: ZipFile; fd: number }, entry: Entry, into: string): Promise<void> {
  const name = nameOf(entry);
  const mode = entry.externalFileAttributes >>> 16;
  if (yauzl.validateFileName(name)) throw new Error(`its entry "${name}" lies outside the archive's folder`);
  if ((mode & FILE_TYPE_MASK) === SYMBOLIC_LINK) throw new Error(`its entry "${name}" is a symbolic link`);

  const target = join(into, name);
  mkdirSync(name.endsWith("/") ? target : dirname(target), { recursive: true });
  if (name.endsWith("/")) return;
  if (entry.canDecodeFileData() && Math.max(entry.compressedSize, entry.uncompressedSize) <= AT_ONCE) {
    const { fileDataStart } = await zip.readLocalFileHeaderPromise(entry, { minimal: true });
    const content = contentAt(fd, fileDataStart, entry);
    if (content?.length !== entry.uncompressedSize)
      throw new Error(`its entry "${name}" is not of the size that it states`);
    return writeFileSync(target, content, { mode: sharedMode(mode) });
  }
  const content = await promisify<Entry, Readable>(zip.openReadStream.bind(zip))(entry);
  await pipeline(content, createWriteStream(target, { mode: sharedMode(mode) }));
}

/** `undefined` if there is more than the entry states. */
function contentAt(fd: number, position: number, entry: Entry): Buffer | undefined {
  const buffer = Buffer.allocUnsafe(entry.compressedSize);
  const packed = buffer.subarray(0, readSync(fd, buffer, { position }));
  if (entry.compressionMethod === STORED || packed.length === 0) return packed;
  const room = Math.max(entry.uncompressedSize + 1, constants.Z_MIN_CHUNK);
  try {
    return inflateRawSync(packed, { chunkSize: room, maxOutputLength: room });
  } catch (error) {
    if (codeOf(error) === "ERR_BUFFER_TOO_LARGE") return undefined;
    throw error;
  }
}

/** The zip tools of macOS and Linux write UTF-8 names without saying so, and old Windows tools write backslashes. */
function nameOf({ generalPurposeBitFlag, fileNameRaw, extraFields }: Entry): string {
  const isUtf8 = Buffer.from(fileNameRaw.toString()).equals(fileNameRaw);
  return yauzl.getFileNameLowLevel(
    generalPurposeBitFlag | (isUtf8 ? UTF8_FLAG : 0),
    fileNameRaw,
    extraFields,
    false,
  );
}
