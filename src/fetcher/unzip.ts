/** Unpacks a zip archive safely and within limits. */

import { closeSync, createWriteStream, mkdirSync, openSync, readSync, writeFileSync } from "node:fs";
import { dirname, join, posix } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { constants, inflateRawSync } from "node:zlib";
import yauzl, { type Entry, type ZipFile } from "yauzl";
import { errorCodeOf } from "../base/errors.ts";
import { formatBytes, MIB } from "../base/streams.ts";
import {
  entryWeight,
  FILE_TYPE_MASK,
  MAX_PATH_LENGTH,
  readableMode,
  SYMBOLIC_LINK,
  UNPACK_LIMITS,
  type UnpackLimits,
} from "./limits.ts";
import { makeLinks, type ZipLinks } from "./zip-links.ts";

const UTF8_FLAG = 0x800;
const STORED = 0;

/**
 * Files up to this size are unpacked in memory. A stream is slower: it uses the thread pool for every 16 KiB.
 */
const MAX_BUFFERED_BYTES = 8 * MIB;

/** The metadata files that the macOS Finder adds to a zip. */
const FINDER_METADATA = /^__MACOSX(\/|$)|(^|\/)\.DS_Store$/;

interface OpenZip {
  zip: ZipFile;
  fd: number;
}

/**
 * Unpacks a zip into the new folder `into`, and returns the relative paths that its symlinks point to. It
 * throws if an entry or a symlink points outside that folder.
 */
export async function unzip(
  path: string,
  into: string,
  limits: UnpackLimits = UNPACK_LIMITS,
): Promise<string[]> {
  const fd = openSync(path, "r");
  // Once the zip is open, `zip.close()` closes the descriptor.
  const zip = await yauzl.fromFdPromise(fd, { decodeStrings: false }).catch((error: unknown) => {
    closeSync(fd);
    throw error;
  });
  try {
    let [entries, bytes] = [zip.entryCount, 0];
    const tooMany = () => new Error(`it has more than ${limits.entries} entries`);
    if (entries > limits.entries) throw tooMany();
    mkdirSync(into);
    const links: ZipLinks = new Map();
    for (let entry = await nextEntry(zip); entry; entry = await nextEntry(zip)) {
      // The declared sizes can be trusted, because extraction fails for a file that is larger than declared.
      bytes += entry.uncompressedSize;
      if (bytes > limits.bytes) throw new Error(`it unpacks to more than ${formatBytes(limits.bytes)}`);
      const name = nameOf(entry);
      if (yauzl.validateFileName(name))
        throw new Error(`its entry "${name}" lies outside the archive's folder`);
      if (FINDER_METADATA.test(name)) continue;
      if ((modeOf(entry) & FILE_TYPE_MASK) === SYMBOLIC_LINK) {
        const target = await readLinkTarget({ zip, fd }, entry);
        if ((entries += entryWeight(name, target) - 1) > limits.entries) throw tooMany();
        links.set(posix.normalize(name).replace(/\/$/, ""), target);
      } else await extract({ zip, fd }, entry, join(into, name));
    }
    return makeLinks(into, links);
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

function modeOf(entry: Entry): number {
  return entry.externalFileAttributes >>> 16;
}

async function extract(open: OpenZip, entry: Entry, path: string): Promise<void> {
  const isFolder = path.endsWith("/");
  mkdirSync(isFolder ? path : dirname(path), { recursive: true });
  if (isFolder) return;
  const options = { mode: readableMode(modeOf(entry)) };
  if (fits(entry, MAX_BUFFERED_BYTES)) return writeFileSync(path, await readEntry(open, entry), options);
  const content = await promisify<Entry, Readable>(open.zip.openReadStream.bind(open.zip))(entry);
  await pipeline(content, createWriteStream(path, options));
}

async function readLinkTarget(open: OpenZip, entry: Entry): Promise<string> {
  const target = fits(entry, MAX_PATH_LENGTH) ? (await readEntry(open, entry)).toString() : "";
  if (!target || target.includes("\0")) throw new Error(`its link "${nameOf(entry)}" does not hold a path`);
  return target;
}

function fits(entry: Entry, size: number): boolean {
  return entry.canDecodeFileData() && Math.max(entry.compressedSize, entry.uncompressedSize) <= size;
}

async function readEntry({ zip, fd }: OpenZip, entry: Entry): Promise<Buffer> {
  const { fileDataStart } = await zip.readLocalFileHeaderPromise(entry, { minimal: true });
  const content = contentAt(fd, fileDataStart, entry);
  if (content?.length === entry.uncompressedSize) return content;
  throw new Error(`its entry "${nameOf(entry)}" is not of the size that it states`);
}

/** Returns the entry's decompressed content, or `undefined` if it is larger than declared. */
function contentAt(fd: number, position: number, entry: Entry): Buffer | undefined {
  const buffer = Buffer.allocUnsafe(entry.compressedSize);
  const compressed = buffer.subarray(0, readSync(fd, buffer, { position }));
  if (entry.compressionMethod === STORED || compressed.length === 0) return compressed;
  const maxBytes = Math.max(entry.uncompressedSize + 1, constants.Z_MIN_CHUNK);
  try {
    return inflateRawSync(compressed, { chunkSize: maxBytes, maxOutputLength: maxBytes });
  } catch (error) {
    if (errorCodeOf(error) === "ERR_BUFFER_TOO_LARGE") return undefined;
    throw error;
  }
}

/**
 * Decodes an entry's name. Zip tools on macOS and Linux omit the UTF-8 flag, and old Windows tools use
 * backslashes.
 */
function nameOf({ generalPurposeBitFlag, fileNameRaw, extraFields }: Entry): string {
  const isUtf8 = Buffer.from(fileNameRaw.toString()).equals(fileNameRaw);
  const flags = generalPurposeBitFlag | (isUtf8 ? UTF8_FLAG : 0);
  return yauzl.getFileNameLowLevel(flags, fileNameRaw, extraFields, false);
}
