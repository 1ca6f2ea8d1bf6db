/**
 * Zips the output of a build.
 *
 * The fetcher can read the tenant's keys and its own token, so it never follows a symlink out of the shared
 * folder.
 */

import { constants } from "node:fs";
import { lstat, open, readdir, realpath, stat } from "node:fs/promises";
import { basename, join, posix, relative } from "node:path";
import type { Readable } from "node:stream";
import { UserError } from "../base/errors.ts";
import { isBelow, writeZip, type ZipItem } from "../base/zip.ts";
import { REGULAR_FILE, readableMode } from "./limits.ts";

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
    const found = await lstat(path);
    if (found.isFile()) items.set(name, { real: path, mode: REGULAR_FILE | readableMode(found.mode) });
    else if (found.isDirectory()) {
      if (ancestors.includes(path))
        throw new UserError(`${name} links to a folder that holds it. Remove the link.`);
      const children = (await readdir(path)).sort();
      if (children.length === 0 && name) items.set(name, { isEmpty: true });
      for (const child of children)
        await collect(join(path, child), posix.join(name, child), [...ancestors, path]);
    } else if (found.isSymbolicLink()) {
      const real = await realPathOrEmpty(path);
      if (isBelow(root, real)) items.set(name, { target: posix.join(topFolder, relative(root, real)) });
      else if (isBelow(sharedRoot, real)) await collect(real, name, ancestors);
    }
  };
  await collect(root, (await stat(root)).isDirectory() ? topFolder : basename(artifact), []);
  if (![...items.values()].some((item) => "real" in item))
    throw new UserError("There is no file in $DEPLOY_PKG.");
  await writeZip(items, destination, (path) => readWithin(shared, path));
}

/** Returns the real path, or an empty string for a symlink that is dangling, circular or not accessible. */
function realPathOrEmpty(path: string): Promise<string> {
  return realpath(path).catch(() => "");
}

export async function isInside(folder: string, path: string): Promise<boolean> {
  return isBelow(await realpath(folder), await realPathOrEmpty(path));
}

/**
 * Opens a regular file inside `folder`. It checks the open descriptor and not the path, because the build can
 * replace a file with a symlink at any time.
 */
export async function readWithin(folder: string, path: string): Promise<Readable> {
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  if ((await file.stat()).isFile() && (await isInside(folder, `/proc/self/fd/${file.fd}`)))
    return file.createReadStream();
  await file.close();
  throw new UserError(`${basename(path)} is not a file of the folder that is being packed.`);
}
