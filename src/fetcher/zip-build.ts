/** Packs what a build has made. We can read the tenant's keys and token, so no link may have us pack those. */
import { constants, createWriteStream } from "node:fs";
import { lstat, open, readdir, realpath, stat } from "node:fs/promises";
import { basename, join, posix, relative } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { ZipFile } from "yazl";
import { UserError } from "../base/errors.ts";
import { REGULAR_FILE, sharedMode, SYMBOLIC_LINK } from "./limits.ts";

/** The same files give the same bytes, so that building them again replaces no pod. */
const FIXED_TIME = { mtime: new Date(2000, 0, 1), forceDosTimestamp: true };

type Entry = { name: string } & ({ path: string; mode: number } | { target: string } | { isEmpty: true });

interface Build {
  /** A file, or a folder whose content is packed. */
  artifact: string;
  /** The folder that the builder shares with us. Nothing outside it is read. */
  shared: string;
  /** The name to put a folder's content under. */
  topFolder?: string;
}

/** A link is kept if it leads into the artifact, followed if it leads elsewhere in `shared`, and else left out. */
export async function zipBuild({ artifact, shared, topFolder = "" }: Build, destination: string) {
  const [root, limit] = await Promise.all([realpath(artifact), realpath(shared)]);
  const entries: Entry[] = [];

  const collect = async (path: string, name: string, ancestors: string[]): Promise<void> => {
    const found = await lstat(path);
    if (found.isFile()) entries.push({ name, path, mode: REGULAR_FILE | sharedMode(found.mode) });
    else if (found.isDirectory()) {
      if (ancestors.includes(path))
        throw new UserError(`${name} links to a folder that holds it. Remove the link.`);
      const children = (await readdir(path)).sort();
      if (children.length === 0 && name) entries.push({ name, isEmpty: true });
      for (const child of children)
        await collect(join(path, child), posix.join(name, child), [...ancestors, path]);
    } else if (found.isSymbolicLink()) {
      const real = await destinationOf(path);
      if (isUnder(root, real)) {
        const target = posix.join("/", topFolder, relative(root, real));
        entries.push({ name, target: posix.relative(`/${posix.dirname(name)}`, target) || "." });
      } else if (isUnder(limit, real)) await collect(real, name, ancestors);
    }
  };
  await collect(root, (await stat(root)).isDirectory() ? topFolder : basename(artifact), []);
  if (!entries.some((entry) => "path" in entry)) throw new UserError("There is no file in $DEPLOY_PKG.");
  await write(entries, shared, destination);
}

async function write(entries: Entry[], shared: string, destination: string): Promise<void> {
  const zip = new ZipFile();
  const failed = new Promise<never>((_, reject) => zip.on("error", reject));
  for (const entry of entries) {
    if ("isEmpty" in entry) zip.addEmptyDirectory(entry.name, FIXED_TIME);
    else if ("target" in entry)
      zip.addBuffer(Buffer.from(entry.target), entry.name, {
        ...FIXED_TIME,
        mode: SYMBOLIC_LINK | 0o777,
        compress: false,
      });
    else
      zip.addReadStreamLazy(
        entry.name,
        { ...FIXED_TIME, mode: entry.mode },
        (give) =>
          void readWithin(shared, entry.path).then(
            (content) => give(null, content),
            (error: unknown) => zip.emit("error", error),
          ),
      );
  }
  zip.end();
  await Promise.race([pipeline(zip.outputStream, createWriteStream(destination)), failed]);
}

/** Empty for a link that leads to nothing, into a loop, or where we may not look. */
function destinationOf(path: string): Promise<string> {
  return realpath(path).catch(() => "");
}

function isUnder(folder: string, path: string): boolean {
  return `${path}/`.startsWith(`${folder}/`);
}

export async function liesIn(folder: string, path: string): Promise<boolean> {
  return isUnder(await realpath(folder), await destinationOf(path));
}

/** Checks what was opened, and not its name: whoever can write to the folder may swap a file for a link at any time. */
export async function readWithin(folder: string, path: string): Promise<Readable> {
  const file = await open(path, constants.O_RDONLY | constants.O_NONBLOCK);
  if ((await file.stat()).isFile() && (await liesIn(folder, `/proc/self/fd/${file.fd}`)))
    return file.createReadStream();
  await file.close();
  throw new UserError(`${basename(path)} is not a file of the folder that is being packed.`);
}
