import { createWriteStream } from "node:fs";
import { mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import yauzl, { type Entry, type Options, type ZipFile } from "yauzl";
import { formatBytes } from "../base/streams.ts";
import { sharedMode, UNPACKED, type Limits } from "./limits.ts";

const FILE_TYPE_MASK = 0o170000;
const SYMBOLIC_LINK = 0o120000;
const UTF8_FLAG = 0x800;

/** Unpacks into a new folder. No entry can be written outside it: links and escaping names are refused. */
export async function unzip(path: string, into: string, limits: Limits = UNPACKED) {
  const zip = await promisify<string, Options, ZipFile>(yauzl.open)(path, {
    lazyEntries: true,
    decodeStrings: false,
  });
  try {
    if (zip.entryCount > limits.entries) throw new Error(`it has more than ${limits.entries} entries`);
    await mkdir(into);
    let bytes = 0;
    for (let entry = await nextEntry(zip); entry; entry = await nextEntry(zip)) {
      // yauzl fails a stream that is longer than its entry says, so the stated sizes can be trusted.
      bytes += entry.uncompressedSize;
      if (bytes > limits.bytes) throw new Error(`it unpacks to more than ${formatBytes(limits.bytes)}`);
      await extract(zip, entry, into);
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

async function extract(zip: ZipFile, entry: Entry, into: string): Promise<void> {
  const name = nameOf(entry);
  const mode = entry.externalFileAttributes >>> 16;
  if (yauzl.validateFileName(name)) throw new Error(`its entry "${name}" lies outside the archive's folder`);
  if ((mode & FILE_TYPE_MASK) === SYMBOLIC_LINK) throw new Error(`its entry "${name}" is a symbolic link`);

  const target = join(into, name);
  await mkdir(name.endsWith("/") ? target : dirname(target), { recursive: true });
  if (name.endsWith("/")) return;
  const content = await promisify<Entry, Readable>(zip.openReadStream.bind(zip))(entry);
  await pipeline(content, createWriteStream(target, { mode: sharedMode(mode) }));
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
