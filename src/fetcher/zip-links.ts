/**
 * Creates the symlinks of a zip. They are created after all files and folders, so nothing is written through
 * a symlink.
 */

import { mkdirSync, symlinkSync } from "node:fs";
import { dirname, join, posix } from "node:path";
import { errorCodeOf } from "../base/errors.ts";

/** Maps the normalized name of each symlink to its target. */
export type Links = Map<string, string>;

/** The most symlinks that Linux follows in one path. */
const MOST_HOPS = 40;

/** Creates the symlinks, and returns the paths that they point to, relative to `into`. */
export function makeLinks(into: string, links: Links): string[] {
  // Create the parent folders first. If a parent is itself listed as a symlink, creating that symlink then
  // fails.
  for (const name of links.keys()) mkdirSync(dirname(join(into, name)), { recursive: true });
  return [...links.keys()].map((name) => {
    const destination = destinationOf(name, links);
    try {
      // Use the shortest relative target. Its `..` segments cross only real folders, so it cannot leave
      // `into`.
      symlinkSync(posix.relative(`/${posix.dirname(name)}`, `/${destination}`) || ".", join(into, name));
    } catch (error) {
      if (errorCodeOf(error) !== "EEXIST") throw error;
      throw new Error(`its entry "${name}" is a link, and also a file or folder`, { cause: error });
    }
    return destination;
  });
}

/** Resolves a symlink as the kernel does: `..` after another symlink is relative to that symlink's target. */
function destinationOf(name: string, links: Links): string {
  const refusal = (cause: string) => new Error(`its link "${name}" ${cause}`);
  const reached: string[] = [];
  const ahead = name.split("/").reverse();
  let hops = 0;
  for (let part = ahead.pop(); part !== undefined; part = ahead.pop()) {
    if (part === "" || part === ".") continue;
    const target = links.get([...reached, part].join("/"));
    if (target?.startsWith("/") || (part === ".." && reached.length === 0))
      throw refusal(`leads outside the archive, to ${links.get(name) ?? ""}`);
    if (part === "..") reached.pop();
    else if (target === undefined) reached.push(part);
    else if (++hops > MOST_HOPS) throw refusal("leads into a loop of links");
    else ahead.push(...target.split("/").reverse());
  }
  return reached.join("/");
}
