/** Lists, reads and hashes the files that decide what a build installs. */

import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { ignoreMissing } from "../../src/base/errors.ts";

export interface Listing {
  /** The files and symlinks outside `node_modules`. */
  files: string[];
  /** The outermost `node_modules` folders. */
  moduleFolders: string[];
}

/** Lists everything below `root`, as sorted relative paths. It does not follow symlinks. */
export async function listSource(root: string): Promise<Listing> {
  const [folders, files, moduleFolders] = [[""], [] as string[], [] as string[]];
  for (const folder of folders)
    for (const entry of await readdir(join(root, folder), { withFileTypes: true })) {
      const path = join(folder, entry.name);
      if (entry.name === "node_modules") moduleFolders.push(path);
      else (entry.isDirectory() ? folders : files).push(path);
    }
  return { files: files.sort(), moduleFolders: moduleFolders.sort() };
}

/** Returns a file's text without a byte order mark, or an empty string if there is no such file. */
export async function readText(path: string): Promise<string> {
  return new TextDecoder().decode(await readFile(path).catch(ignoreMissing));
}

/** Returns each path with the hash of its content. A missing file or a folder has an empty hash. */
export async function hashFiles(root: string, paths: string[]): Promise<Record<string, string>> {
  const hashes: [string, string][] = [];
  for (const path of paths) hashes.push([path, await hashFile(resolve(root, path)).catch(() => "")]);
  return Object.fromEntries(hashes);
}

async function hashFile(path: string): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path)) hash.update(chunk as Buffer);
  return hash.digest("hex");
}
