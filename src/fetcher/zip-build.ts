/**
 * Zips the output of a build.
 *
 * The fetcher can read the tenant's keys and its own token, so it never follows a symlink out of the shared
 * folder.
 */

import {
  closeSync,
  constants,
  createReadStream,
  fstatSync,
  lstatSync,
  openSync,
  readSync,
  realpathSync,
} from "node:fs";
import { readdir, realpath, stat } from "node:fs/promises";
import { basename, join, posix, relative } from "node:path";
import type { Readable } from "node:stream";
import { UserError } from "../base/errors.ts";
import { KIB } from "../base/streams.ts";
import { isBelow, writeZip, type ZipItem } from "../base/zip.ts";
import { REGULAR_FILE, readableMode } from "./limits.ts";

const MAX_BUFFERED_BYTES = 256 * KIB;

interface Build {
  /** The build's output: a file, or a folder whose content is zipped. */
  artifact: string;
  /** The folder that the builder and the fetcher share. Nothing outside it is read. */
  shared: string;
  /** If set, a folder's content is put under this name in the zip. */
  topFolder?: string;
}

/**
 * Writes the zip to `destination`. A symlink into the artifact is kept, a symlink to another place in
 * `shared` is followed, and any other symlink is left out.
 */
export async function zipBuild({ artifact, shared, topFolder = "" }: Build, destination: string) {
  const [root, sharedRoot] = await Promise.all([realpath(artifact), realpath(shared)]);
  const items = new Map<string, ZipItem>();

  const collect = async (path: string, name: string, ancestors: string[]): Promise<void> => {
    const found = lstatSync(path);
    if (found.isFile()) items.set(name, { real: path, mode: REGULAR_FILE | readableMode(found.mode) });
    else if (found.isDirectory()) {
      if (ancestors.includes(path))
        throw new UserError(`${name} links to a folder that holds it. Remove the link.`);
      const children = (await readdir(path)).sort();
      if (children.length === 0 && name) items.set(name, { isEmpty: true });
      for (const child of children)
        await collect(join(path, child), posix.join(name, child), [...ancestors, path]);
    } else if (found.isSymbolicLink()) {
      const real = realPathOrEmpty(path);
      if (isBelow(root, real)) items.set(name, { target: posix.join(topFolder, relative(root, real)) });
      else if (isBelow(sharedRoot, real)) await collect(real, name, ancestors);
    }
  };
  await collect(root, (await stat(root)).isDirectory() ? topFolder : basename(artifact), []);
  if (![...items.values()].some((item) => "real" in item))
    throw new UserError("There is no file in $DEPLOY_PKG.");
  await writeZip(items, destination, (path) => contentWithin(shared, path));
}

/** Returns the real path, or an empty string for a symlink that is dangling, circular or not accessible. */
function realPathOrEmpty(path: string): string {
  try {
    return realpathSync.native(path);
  } catch {
    return "";
  }
}

export function isInside(folder: string, path: string): boolean {
  return isBelow(realpathSync.native(folder), realPathOrEmpty(path));
}

export function readWithin(folder: string, path: string): Readable {
  return createReadStream("", { fd: openWithin(folder, path).fd });
}

/** Reads a small file synchronously, because the thread pool takes longer than the read. */
function contentWithin(folder: string, path: string): Buffer | Readable {
  const { fd, size } = openWithin(folder, path);
  if (size > MAX_BUFFERED_BYTES) return createReadStream("", { fd });
  try {
    const content = Buffer.allocUnsafe(size);
    return content.subarray(0, readSync(fd, content));
  } finally {
    closeSync(fd);
  }
}

/**
 * Opens a regular file inside `folder`. It checks the open descriptor and not the path, because the build can
 * replace a file with a symlink at any time.
 */
function openWithin(folder: string, path: string): { fd: number; size: number } {
  const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK);
  const stats = fstatSync(fd);
  if (stats.isFile() && isInside(folder, `/proc/self/fd/${fd}`)) return { fd, size: stats.size };
  closeSync(fd);
  throw new UserError(`${basename(path)} is not a file of the folder that is being packed.`);
}
