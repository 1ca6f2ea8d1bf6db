/**
 * Creates the symlinks of a zip. They are created after all files and folders, so nothing is written through
 * a symlink.
 */

import { mkdirSync, symlinkSync } from "node:fs";
import { dirname, join, posix } from "node:path";
import { errorCodeOf } from "../base/errors.ts";

/** Maps the normalized name of each symlink to its target. */
export type ZipLinks = Map<string, string>;

/** The most symlinks that Linux follows in one path. */
const MAX_SYMLINK_HOPS = 40;

/** Creates the symlinks, and returns the paths that they point to, relative to `into`. */
export function makeLinks(into: string, links: ZipLinks): string[] {
  // Create the parent folders first. If a parent is itself listed as a symlink, creating that symlink then
  // fails.
  for (const name of links.keys()) mkdirSync(dirname(join(into, name)), { recursive: true });
  return [...links.keys()].map((name) => {
    const destination = resolveLink(name, links);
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
function resolveLink(name: string, links: ZipLinks): string {
  const linkError = (cause: string) => new Error(`its link "${name}" ${cause}`);
  const resolved: string[] = [];
  const remaining = name.split("/").reverse();
  let hops = 0;
  for (let part = remaining.pop(); part !== undefined; part = remaining.pop()) {
    if (part === "" || part === ".") continue;
    const target = links.get([...resolved, part].join("/"));
    if (target?.startsWith("/") || (part === ".." && resolved.length === 0))
      throw linkError(`leads outside the archive, to ${links.get(name) ?? ""}`);
    if (part === "..") resolved.pop();
    else if (target === undefined) resolved.push(part);
    else if (++hops > MAX_SYMLINK_HOPS) throw linkError("leads into a loop of links");
    else remaining.push(...target.split("/").reverse());
  }
  return resolved.join("/");
}
