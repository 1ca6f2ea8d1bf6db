import { createWriteStream } from "node:fs";
import { lstat, readdir, realpath, stat } from "node:fs/promises";
import { basename, join, posix, relative, sep } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";

import { ZipFile } from "yazl";
import { errorCodeOf, ignoreMissing, UserError } from "./errors.ts";

/** The same files give the same bytes, so that deploying or building them again replaces no pod. */
const FIXED_TIME = { mtime: new Date(2000, 0, 1), forceDosTimestamp: true };

const LINK_MODE = 0o120777;

export interface FoundFile {
  path: string;
  /** With no link in it. Absent if a link leads to nothing. */
  real: string | undefined;
  isFolder: boolean;
  size: number;
}

/** It goes to the top of the zip under its own name. For `.`, that is its content. */
export interface ZipInput {
  path: string;
  /** Asked of the path itself, and of everything below it. */
  keeps(found: FoundFile): boolean;
}

export interface ZipEntry {
  real: string;
  mode: number;
  size: number;
  /** For a link: the name of the file or folder in the zip that it leads to. */
  target?: string;
}

/** By name in the zip. */
export type ZipEntries = Map<string, ZipEntry>;

/** With nothing left out. */
export async function zipFiles(paths: string[], destination: string): Promise<void> {
  await writeZip(await zipEntries(paths.map((path) => ({ path, keeps: () => true }))), destination);
}

/** A link is followed, unless `staysLink` says so of its name and it leads to something else in the zip. */
export async function zipEntries(
  inputs: ZipInput[],
  staysLink: (name: string) => boolean = () => false,
): Promise<ZipEntries> {
  const entries: ZipEntries = new Map();
  const tops = await Promise.all(
    inputs.map(async (input) => ({
      ...input,
      name: basename(input.path) === ".." ? "." : basename(input.path),
      found: await look(input.path),
    })),
  );
  const nameOf = (real: string) => {
    const top = tops.find(({ found }) => !found.isLink && found.real && isBelow(found.real, real));
    return top && posix.join(top.name, ...relative(top.found.real ?? "", real).split(sep));
  };

  type Looked = Awaited<ReturnType<typeof look>>;
  const collect = async (input: ZipInput, found: Looked, name: string, ancestors: string[]) => {
    const { path, real, size, mode } = found;
    if (!input.keeps(found) || !real) return;
    const target = found.isLink && staysLink(name) ? nameOf(real) : undefined;
    if (found.isFolder && !target) {
      if (ancestors.includes(real))
        throw new UserError(`${path} links to a folder that holds it. Remove the link.`);
      const names = (await readdir(path)).sort();
      for (const each of await Promise.all(names.map((each) => look(join(path, each), join(real, each)))))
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

/** `realUnlessLink` spares a lookup. */
async function look(path: string, realUnlessLink?: string) {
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

/** A zip of ours has no entry for a folder, so one without files is not there. */
function withoutBrokenLinks(entries: ZipEntries): ZipEntries {
  const present = new Set(["."]);
  for (const [name, { target }] of entries)
    for (let each = name; !target && !present.has(each); each = posix.dirname(each)) present.add(each);
  return new Map([...entries].filter(([, { target }]) => !target || present.has(target)));
}

/** A file, a link, or an empty folder. */
export type ZipItem = Pick<ZipEntry, "real" | "mode" | "target"> | { target: string } | { isEmpty: true };

/** `read` is for a caller that must open each file itself. */
export async function writeZip(
  items: Iterable<[name: string, item: ZipItem]>,
  destination: string,
  read?: (real: string) => Promise<Readable>,
): Promise<void> {
  const zip = new ZipFile();
  const failed = new Promise<never>((_, reject) => zip.on("error", reject));
  for (const [name, item] of items) {
    if ("isEmpty" in item) zip.addEmptyDirectory(name, FIXED_TIME);
    else if (!("real" in item) || item.target) {
      const text = posix.relative(`/${posix.dirname(name)}`, `/${item.target ?? ""}`) || ".";
      zip.addBuffer(Buffer.from(text), name, { ...FIXED_TIME, mode: LINK_MODE, compress: false });
    } else if (read)
      zip.addReadStreamLazy(name, { ...FIXED_TIME, mode: item.mode }, (give) => {
        read(item.real).then(
          (content) => give(null, content),
          (error: unknown) => zip.emit("error", error),
        );
      });
    else zip.addFile(item.real, name, { ...FIXED_TIME, mode: item.mode });
  }
  zip.end();
  await Promise.race([pipeline(zip.outputStream, createWriteStream(destination)), failed]);
}

/** Or is that folder. Both paths are absolute. */
export function isBelow(folder: string, path: string): boolean {
  return (path + sep).startsWith(folder.endsWith(sep) ? folder : folder + sep);
}
