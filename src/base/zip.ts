import { constants, createWriteStream } from "node:fs";
import { open, readdir, realpath, stat } from "node:fs/promises";
import { basename, join, posix } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";

import { ZipFile } from "yazl";
import { ignoreMissing, UserError } from "./errors.ts";

/** The same files give the same bytes, so that deploying them again replaces no pod. */
const FIXED_TIME = { mtime: new Date(2000, 0, 1), forceDosTimestamp: true };

/**
 * Each path goes to the top of the zip under its own name. For `.`, that is its content.
 * Links are followed. With `within`, one that leads out of that folder or to nothing is left out.
 */
export async function zipFiles(paths: string[], destination: string, within?: string): Promise<void> {
  const files = new Map<string, { path: string; mode: number }>();

  const collect = async (path: string, name: string, ancestors: string[]): Promise<void> => {
    if (within && !(await liesIn(within, path))) return;
    const [found, real] = await Promise.all([stat(path), realpath(path)]);
    if (found.isDirectory()) {
      if (ancestors.includes(real))
        throw new UserError(`${path} links to a folder that holds it. Remove the link.`);
      for (const entry of (await readdir(path)).sort())
        await collect(join(path, entry), posix.join(name, entry), [...ancestors, real]);
    } else if (found.isFile()) {
      const other = files.get(name)?.path;
      if (other && other !== real)
        throw new UserError(`${other} and ${path} would both be ${name} in the archive. Rename one.`);
      files.set(name, { path: real, mode: found.mode & 0o111 ? 0o100755 : 0o100644 });
    }
  };
  for (const path of paths) await collect(path, basename(path) === ".." ? "." : basename(path), []);
  if (files.size === 0) throw new UserError(`There is no file in ${paths.join(", ")}.`);

  const zip = new ZipFile();
  const failed = new Promise<never>((_, reject) => zip.on("error", reject));
  for (const [name, { path, mode }] of files) {
    const options = { ...FIXED_TIME, mode };
    if (!within) zip.addFile(path, name, options);
    else
      zip.addReadStreamLazy(
        name,
        options,
        (give) =>
          void readWithin(within, path).then(
            (content) => give(null, content),
            (error: unknown) => zip.emit("error", error),
          ),
      );
  }
  zip.end();
  await Promise.race([pipeline(zip.outputStream, createWriteStream(destination)), failed]);
}

export async function liesIn(folder: string, path: string): Promise<boolean> {
  const [root, real] = await Promise.all([realpath(folder), realpath(path).catch(ignoreMissing)]);
  return `${real ?? ""}/`.startsWith(`${root}/`);
}

/** Checks what was opened, and not its name: whoever can write to the folder may swap a file for a link at any time. */
export async function readWithin(folder: string, path: string): Promise<Readable> {
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  if ((await file.stat()).isFile() && (await liesIn(folder, `/proc/self/fd/${file.fd}`)))
    return file.createReadStream();
  await file.close();
  throw new UserError(`${basename(path)} is not a file of the folder that is being packed.`);
}
