/**
 * Lays an image's layers over each other. The tree is put together in memory, with the files' content under numbers,
 * and is written out at the end. So no name or link of the image is ever followed on disk.
 */
import { createWriteStream } from "node:fs";
import { link, mkdir, symlink } from "node:fs/promises";
import { join, posix } from "node:path";
import { pipeline as connect } from "node:stream";
import { pipeline } from "node:stream/promises";
import { extract, type Header } from "tar-stream";
import { formatBytes, tapped } from "../../base/streams.ts";
import { entriesFor, LONGEST_PATH, sharedMode, type Limits } from "../limits.ts";
import { decompressed } from "./decompress.ts";

type Folder = Map<string, Node>;
/** A file has no `content` if it was passed over for lying outside the sub-path. */
type Node = Folder | { content: string | undefined } | { target: string };

/** Not the whole header, whose extensions may be megabytes. */
interface Addition extends Pick<Header, "name" | "type"> {
  linkname: string;
  content: string | undefined;
}

const WHITEOUT = ".wh.";
const OPAQUE = ".wh..wh..opq";

export class Overlay {
  readonly #root: Folder = new Map();
  readonly #store: string;
  readonly #subPath: string[];
  readonly #limits: Limits;
  #bytes = 0;
  #entries = 0;

  /** `store` is an empty folder on the volume that the tree is for. */
  constructor(store: string, subPath: string, limits: Limits) {
    this.#store = store;
    this.#subPath = namesOf(subPath);
    this.#limits = limits;
  }

  async add(layer: string, signal: AbortSignal): Promise<void> {
    const tar = extract();
    const counted = tapped(decompressed(layer, signal), ({ length }) => this.#count(length, 0));
    // A failure of either comes out of the loop.
    connect(counted, tar, () => undefined);

    const additions: Addition[] = [];
    for await (const entry of tar) {
      const { name, type } = entry.header;
      const [path, linkname] = [namesOf(name), entry.header.linkname ?? ""];
      this.#count(0, entriesFor(name, linkname));
      // A whiteout hides only what lower layers have, wherever it stands in its own.
      if (path.at(-1)?.startsWith(WHITEOUT)) this.#hide(path);
      else if (path.length > 0) {
        const content = await this.#keep(path, entry.header, entry as AsyncIterable<Buffer>);
        additions.push({ name, type, linkname, content });
      }
      entry.resume();
    }
    for (const addition of additions) this.#put(addition);
  }

  /** Makes the folder `into`, with what lies under the sub-path. */
  async writeTo(into: string): Promise<void> {
    const top = this.#find(this.#subPath);
    if (!(top instanceof Map)) throw new Error(`it has no folder /${this.#subPath.join("/")}`);
    await this.#write(top, this.#subPath, into);
  }

  #count(bytes: number, entries: number): void {
    const limits = this.#limits;
    if ((this.#bytes += bytes) > limits.bytes)
      throw new Error(`it unpacks to more than ${formatBytes(limits.bytes)}`);
    if ((this.#entries += entries) > limits.entries)
      throw new Error(`it has more than ${limits.entries} entries`);
  }

  #isWanted(path: string[]): boolean {
    return this.#subPath.every((name, i) => name === path[i]);
  }

  async #keep(path: string[], { type, mode = 0 }: Header, content: AsyncIterable<Buffer>) {
    if (!isFile(type) || !this.#isWanted(path)) return undefined;
    const file = join(this.#store, String(this.#entries));
    await pipeline(content, createWriteStream(file, { mode: sharedMode(mode) }));
    return file;
  }

  #find(path: string[]): Node | undefined {
    return path.reduce<Node | undefined>(
      (node, name) => (node instanceof Map ? node.get(name) : undefined),
      this.#root,
    );
  }

  #hide(path: string[]): void {
    const [folder, name = ""] = [this.#find(path.slice(0, -1)), path.at(-1)];
    if (!(folder instanceof Map)) return;
    if (name === OPAQUE) folder.clear();
    else folder.delete(name.slice(WHITEOUT.length));
  }

  /** A folder that has no entry of its own is made, and counts as one. */
  #folderAt(path: string[]): Folder {
    return path.reduce((parent, name) => {
      if (!(parent.get(name) instanceof Map)) this.#count(0, 1);
      return folderIn(parent, name);
    }, this.#root);
  }

  #put({ name: fullName, type, linkname, content }: Addition): void {
    const path = namesOf(fullName);
    const [folder, name = ""] = [this.#folderAt(path.slice(0, -1)), path.at(-1)];
    if (type === "directory") folderIn(folder, name);
    else if (isFile(type)) folder.set(name, { content });
    else if (type === "symlink") folder.set(name, { target: linkname });
    else if (type === "link") {
      const original = this.#find(namesOf(linkname));
      folder.set(name, !original || original instanceof Map ? { content: undefined } : original);
    }
    // Devices and pipes hold no code.
    else folder.delete(name);
  }

  async #write(node: Node, path: string[], at: string): Promise<void> {
    if (node instanceof Map) {
      await mkdir(at);
      for (const [name, child] of node) await this.#write(child, [...path, name], join(at, name));
      return;
    }
    if ("content" in node && node.content) return link(node.content, at);

    // Rewritten as the shortest way, which climbs only through real folders and never above the top.
    const from = posix.join("/", ...path.slice(0, -1));
    const target = "target" in node && posix.resolve(from, node.target);
    if (target && this.#isWanted(namesOf(target))) return symlink(posix.relative(from, target) || ".", at);
    throw new Error(`its /${path.join("/")} is a link to something outside /${this.#subPath.join("/")}`);
  }
}

function isFile(type: Header["type"]): boolean {
  return type === "file" || type === "contiguous-file";
}

/** Whatever else has that name gives way, a link too. */
function folderIn(parent: Folder, name: string): Folder {
  const present = parent.get(name);
  const folder = present instanceof Map ? present : new Map<string, Node>();
  parent.set(name, folder);
  return folder;
}

function namesOf(path: string): string[] {
  if (path.length > LONGEST_PATH)
    throw new Error(`one of its paths is longer than ${LONGEST_PATH} characters`);
  const names = path.split("/").filter((name) => name && name !== ".");
  if (names.includes("..")) throw new Error(`the path "${path}" leads out of its folder`);
  return names;
}
