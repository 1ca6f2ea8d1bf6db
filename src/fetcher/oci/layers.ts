/**
 * Merges the layers of an OCI image into one folder.
 *
 * The tree is built in memory, with file content in numbered temporary files, and is written out at the end.
 * This way no path or symlink from the image is ever followed on disk.
 */

import { createWriteStream } from "node:fs";
import { link, mkdir, symlink } from "node:fs/promises";
import { join, posix } from "node:path";
import { pipeline as connect } from "node:stream";
import { pipeline } from "node:stream/promises";
import { extract, type Header } from "tar-stream";
import { formatBytes, tapped } from "../../base/streams.ts";
import { entryWeight, MAX_PATH_LENGTH, readableMode, type UnpackLimits } from "../limits.ts";
import { decompressed } from "./decompress.ts";

type Folder = Map<string, TreeNode>;
/** A folder, a file or a symlink. A file outside the sub-path is skipped, and has no `content`. */
type TreeNode = Folder | { content: string | undefined } | { target: string };

/**
 * The needed fields of a tar header. The whole header is not kept, because its extensions can be megabytes.
 */
interface LayerEntry extends Pick<Header, "name" | "type"> {
  linkname: string;
  content: string | undefined;
}

const WHITEOUT = ".wh.";
const OPAQUE = ".wh..wh..opq";

/** A file tree to which layers are added, from the lowest to the highest. */
export class Overlay {
  readonly #root: Folder = new Map();
  readonly #tempDir: string;
  readonly #subPath: string[];
  readonly #limits: UnpackLimits;
  #bytes = 0;
  #entries = 0;

  /** `tempDir` is an empty folder on the same volume as the destination, so that files can be hard-linked. */
  constructor(tempDir: string, subPath: string, limits: UnpackLimits) {
    this.#tempDir = tempDir;
    this.#subPath = splitPath(subPath);
    this.#limits = limits;
  }

  async add(layer: string, signal: AbortSignal): Promise<void> {
    const tar = extract();
    const counted = tapped(decompressed(layer, signal), ({ length }) => this.#count(length, 0));
    // An error in either stream is thrown by the loop below, so the callback can ignore it.
    connect(counted, tar, () => undefined);

    const additions: LayerEntry[] = [];
    for await (const entry of tar) {
      const { name, type } = entry.header;
      const [path, linkname] = [splitPath(name), entry.header.linkname ?? ""];
      this.#count(0, entryWeight(name, linkname));
      // A whiteout hides only files of lower layers, so this layer's files are added after all of its
      // whiteouts.
      if (path.at(-1)?.startsWith(WHITEOUT)) this.#applyWhiteout(path);
      else if (path.length > 0) {
        const content = await this.#saveContent(path, entry.header, entry as AsyncIterable<Buffer>);
        additions.push({ name, type, linkname, content });
      }
      entry.resume();
    }
    for (const addition of additions) this.#put(addition);
  }

  /** Creates the folder `into` with the files under the sub-path. */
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

  #isInSubPath(path: string[]): boolean {
    return this.#subPath.every((name, i) => name === path[i]);
  }

  async #saveContent(path: string[], { type, mode = 0 }: Header, content: AsyncIterable<Buffer>) {
    if (!isFile(type) || !this.#isInSubPath(path)) return undefined;
    const file = join(this.#tempDir, String(this.#entries));
    await pipeline(content, createWriteStream(file, { mode: readableMode(mode) }));
    return file;
  }

  #find(path: string[]): TreeNode | undefined {
    return path.reduce<TreeNode | undefined>(
      (node, name) => (node instanceof Map ? node.get(name) : undefined),
      this.#root,
    );
  }

  #applyWhiteout(path: string[]): void {
    const [folder, name = ""] = [this.#find(path.slice(0, -1)), path.at(-1)];
    if (!(folder instanceof Map)) return;
    if (name === OPAQUE) folder.clear();
    else folder.delete(name.slice(WHITEOUT.length));
  }

  /** Returns the folder at `path`. Missing folders are created, and count against the entry limit. */
  #ensureFolder(path: string[]): Folder {
    return path.reduce((parent, name) => {
      if (!(parent.get(name) instanceof Map)) this.#count(0, 1);
      return ensureChildFolder(parent, name);
    }, this.#root);
  }

  #put({ name: fullName, type, linkname, content }: LayerEntry): void {
    const path = splitPath(fullName);
    const [folder, name = ""] = [this.#ensureFolder(path.slice(0, -1)), path.at(-1)];
    if (type === "directory") ensureChildFolder(folder, name);
    else if (isFile(type)) folder.set(name, { content });
    else if (type === "symlink") folder.set(name, { target: linkname });
    else if (type === "link") {
      const original = this.#find(splitPath(linkname));
      folder.set(name, !original || original instanceof Map ? { content: undefined } : original);
    }
    // Devices and pipes are left out.
    else folder.delete(name);
  }

  async #write(node: TreeNode, path: string[], at: string): Promise<void> {
    if (node instanceof Map) {
      await mkdir(at);
      for (const [name, child] of node) await this.#write(child, [...path, name], join(at, name));
      return;
    }
    if ("content" in node && node.content) return link(node.content, at);

    // Use the shortest relative target. Its `..` segments cross only real folders and cannot leave the root.
    const from = posix.join("/", ...path.slice(0, -1));
    const target = "target" in node && posix.resolve(from, node.target);
    if (target && this.#isInSubPath(splitPath(target)))
      return symlink(posix.relative(from, target) || ".", at);
    throw new Error(`its /${path.join("/")} is a link to something outside /${this.#subPath.join("/")}`);
  }
}

function isFile(type: Header["type"]): boolean {
  return type === "file" || type === "contiguous-file";
}

/**
 * Returns the child folder `name`, and creates it if needed. It replaces a file or symlink with that name.
 */
function ensureChildFolder(parent: Folder, name: string): Folder {
  const present = parent.get(name);
  const folder = present instanceof Map ? present : new Map<string, TreeNode>();
  parent.set(name, folder);
  return folder;
}

function splitPath(path: string): string[] {
  if (path.length > MAX_PATH_LENGTH)
    throw new Error(`one of its paths is longer than ${MAX_PATH_LENGTH} characters`);
  const names = path.split("/").filter((name) => name && name !== ".");
  if (names.includes("..")) throw new Error(`the path "${path}" leads out of its folder`);
  return names;
}
