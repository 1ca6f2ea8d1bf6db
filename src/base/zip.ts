/** Creates reproducible zip archives from files, folders and symbolic links. */

import { createWriteStream } from "node:fs";
import { lstat, readdir, realpath, stat } from "node:fs/promises";
import { basename, join, posix, relative, sep } from "node:path";
import { addAbortSignal, Readable } from "node:stream";
import { pipeline } from "node:stream/promises";

import { ZipFile, type Options } from "yazl";
import { errorCodeOf, ignoreMissing, UserError } from "./errors.ts";

/** Makes the same files produce the same bytes, so that deploying or building them again replaces no pod. */
const FIXED_TIME = { mtime: new Date(2000, 0, 1), forceDosTimestamp: true };

const LINK_MODE = 0o120777;

/** Limits the files in memory, because yazl accepts buffers faster than it writes them. */
const MAX_BUFFERED_FILES = 32;

export interface FoundFile {
  path: string;
  /** The path with all links resolved. It is absent for a broken link. */
  real: string | undefined;
  isFolder: boolean;
  size: number;
}

/**
 * A file or folder to add at the top of the zip under its own name. For `.`, the folder's content is added.
 */
export interface ZipInput {
  path: string;
  /** Returns whether to include a file or folder. It is called for `path` and for everything below it. */
  keeps(found: FoundFile): boolean;
}

export interface ZipEntry {
  real: string;
  mode: number;
  size: number;
  /** For a link, the name in the zip of the file or folder that it points to. */
  target?: string;
}

/** The entries of a zip, by their name in it. */
export type ZipEntries = Map<string, ZipEntry>;

/** Zips the paths with all of their content. */
export async function zipFiles(paths: string[], destination: string): Promise<void> {
  await writeZip(await zipEntries(paths.map((path) => ({ path, keeps: () => true }))), destination);
}

/**
 * Lists the entries of a zip. Links are followed, except those that `staysLink` accepts and that point to
 * another entry.
 */
export async function zipEntries(
  inputs: ZipInput[],
  staysLink: (name: string) => boolean = () => false,
): Promise<ZipEntries> {
  const entries: ZipEntries = new Map();
  const tops = await Promise.all(
    inputs.map(async (input) => ({
      ...input,
      name: basename(input.path) === ".." ? "." : basename(input.path),
      found: await inspect(input.path),
    })),
  );
  const nameOf = (real: string) => {
    const top = tops.find(({ found }) => !found.isLink && found.real && isBelow(found.real, real));
    return top && posix.join(top.name, ...relative(top.found.real ?? "", real).split(sep));
  };

  type Inspected = Awaited<ReturnType<typeof inspect>>;
  const collect = async (input: ZipInput, found: Inspected, name: string, ancestors: string[]) => {
    const { path, real, size, mode } = found;
    if (!input.keeps(found) || !real) return;
    const target = found.isLink && staysLink(name) ? nameOf(real) : undefined;
    if (found.isFolder && !target) {
      if (ancestors.includes(real))
        throw new UserError(`${path} links to a folder that holds it. Remove the link.`);
      const names = (await readdir(path)).sort();
      for (const each of await Promise.all(names.map((each) => inspect(join(path, each), join(real, each)))))
        await collect(input, each, posix.join(name, basename(each.path)), [...ancestors, real]);
    } else if (found.isFile || target) {
      const other = entries.get(name)?.real;
      if (other && other !== real)
        throw new UserError(`${other} and ${path} would both be ${name} in the archive. Rename one.`);
      entries.set(name, target ? { real, mode: LINK_MODE, size: 0, target } : { real, mode, size });
    }
  };
  for (const top of tops) await collect(top, top.found, top.name, []);
  return withoutBrokenLinks(entries);
}

/** Returns a path's type, size and mode. Pass `realUnlessLink` to save a `realpath` call. */
async function inspect(path: string, realUnlessLink?: string) {
  const own = await lstat(path);
  const isLink = own.isSymbolicLink();
  const ignoreBroken = (error: unknown) =>
    errorCodeOf(error) === "ELOOP" ? undefined : ignoreMissing(error);
  const real = (!isLink && realUnlessLink) || (await realpath(path).catch(ignoreBroken));
  const stats = isLink && real ? await stat(real) : own;
  const mode = stats.mode & 0o111 ? 0o100755 : 0o100644;
  return {
    path,
    real,
    isLink,
    isFolder: stats.isDirectory(),
    isFile: stats.isFile(),
    size: stats.size,
    mode,
  };
}

/**
 * Removes links whose target is not in the zip. Folders have no entries, so a folder without files is absent.
 */
function withoutBrokenLinks(entries: ZipEntries): ZipEntries {
  const present = new Set(["."]);
  for (const [name, { target }] of entries)
    for (let each = name; !target && !present.has(each); each = posix.dirname(each)) present.add(each);
  return new Map([...entries].filter(([, { target }]) => !target || present.has(target)));
}

/** A file, a link, or an empty folder. */
export type ZipItem = Pick<ZipEntry, "real" | "mode" | "target"> | { target: string } | { isEmpty: true };

/**
 * Writes a zip file. Pass `read` to open each file yourself. It should return a small file as a buffer, which is
 * much faster to add than a stream.
 */
export async function writeZip(
  items: Iterable<[name: string, item: ZipItem]>,
  destination: string,
  read?: (real: string) => Buffer | Readable,
): Promise<void> {
  const zip = new ZipFile();
  const failed = new Promise<never>((_, reject) => zip.on("error", reject));
  // Closes the open files after a failure.
  const stop = new AbortController();
  const addItems = async () => {
    let count = 0;
    for (const [name, item] of items) {
      if ("isEmpty" in item) zip.addEmptyDirectory(name, FIXED_TIME);
      else if (!("real" in item) || item.target) {
        const text = posix.relative(`/${posix.dirname(name)}`, `/${item.target ?? ""}`) || ".";
        zip.addBuffer(Buffer.from(text), name, { ...FIXED_TIME, mode: LINK_MODE, compress: false });
      } else if (read) {
        const [content, options] = [read(item.real), { ...FIXED_TIME, mode: item.mode }];
        if (Buffer.isBuffer(content) && ++count % MAX_BUFFERED_FILES > 0)
          zip.addBuffer(content, name, options);
        else await addWhenWritten(zip, name, options, addAbortSignal(stop.signal, asStream(content)));
      } else zip.addFile(item.real, name, { ...FIXED_TIME, mode: item.mode });
    }
    zip.end();
  };
  try {
    const written = pipeline(zip.outputStream, createWriteStream(destination), { signal: stop.signal });
    await Promise.race([Promise.all([written, addItems()]), failed]);
  } finally {
    stop.abort();
  }
}

function asStream(content: Buffer | Readable): Readable {
  return Buffer.isBuffer(content) ? Readable.from(content) : content;
}

/** Adds a stream, and resolves when all earlier entries have been written. */
function addWhenWritten(
  zip: ZipFile,
  name: string,
  options: Partial<Options>,
  content: Readable,
): Promise<void> {
  content.on("error", (error) => zip.emit("error", error));
  return new Promise((resolve) =>
    zip.addReadStreamLazy(name, options, (callback) => {
      callback(null, content);
      resolve();
    }),
  );
}

/** Returns whether `path` is `folder` or is inside it. Both must be absolute. */
export function isBelow(folder: string, path: string): boolean {
  return (path + sep).startsWith(folder.endsWith(sep) ? folder : folder + sep);
}
