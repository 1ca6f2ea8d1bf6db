/** A zip's symbolic links. They are made after all of its files and folders, so nothing is ever written through one. */
import { mkdirSync, symlinkSync } from "node:fs";
import { dirname, join, posix } from "node:path";
import { errorCodeOf } from "../base/errors.ts";

/** Each link's target, by the link's normalized name. */
export type Links = Map<string, string>;

/** Linux follows no more in one path. */
const MOST_HOPS = 40;

/** Gives the paths that the links lead to, counted from `into`. */
export function makeLinks(into: string, links: Links): string[] {
  // All folders first: a link that lies under another then finds that one's name taken.
  for (const name of links.keys()) mkdirSync(dirname(join(into, name)), { recursive: true });
  return [...links.keys()].map((name) => {
    const destination = destinationOf(name, links);
    try {
      // The shortest way climbs only through real folders, so it stays inside whatever other links say.
      symlinkSync(posix.relative(`/${posix.dirname(name)}`, `/${destination}`) || ".", join(into, name));
    } catch (error) {
      if (errorCodeOf(error) !== "EEXIST") throw error;
      throw new Error(`its entry "${name}" is a link, and also a file or folder`, { cause: error });
    }
    return destination;
  });
}

/** Follows a link as the kernel would, where `..` after another link starts from that one's destination. */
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
