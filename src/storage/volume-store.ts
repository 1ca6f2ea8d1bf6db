/** Stores archives as files on a volume. */

import { createWriteStream } from "node:fs";
import { mkdir, open, readdir, rename, rm, stat, statfs, unlink } from "node:fs/promises";
import { dirname, join, relative } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { Path } from "../api/names.ts";
import { errorCodeOf, ignoreMissing } from "../base/errors.ts";
import { HttpError } from "../base/http-server.ts";
import { KIB } from "../base/streams.ts";
import { folderOf, keyUnder, relativePathOf } from "./ids.ts";
import type { ArchiveInfo, ArchiveKey, ArchiveStore, StagedArchive } from "./store.ts";

const ARCHIVES = "fission-functions";

/** Reads are large, because each read goes through the thread pool and a cold start waits for all of them. */
const READ_SIZE = 512 * KIB;

export class VolumeStore implements ArchiveStore {
  /**
   * As in Fission, an ID is the file's path in the pod, so stored URLs keep working after a takeover or a
   * rollback.
   */
  readonly idPrefix = `${Path.archives}/${ARCHIVES}/`;
  readonly #volume: string;
  readonly #archives: string;
  readonly #incoming: string;

  private constructor(volume: string) {
    this.#archives = join(volume, ARCHIVES);
    this.#incoming = join(volume, "incoming");
    this.#volume = dirname(this.#archives);
  }

  /**
   * Opens the store. `isShared` means that the process being replaced may still be receiving uploads on this
   * volume.
   */
  static async open(volume: string, isShared = false): Promise<VolumeStore> {
    const store = new VolumeStore(volume);
    // Any upload that is still in this folder was never acknowledged.
    if (!isShared) await rm(store.#incoming, { recursive: true, force: true });
    await Promise.all([store.#archives, store.#incoming].map((dir) => mkdir(dir, { recursive: true })));
    await flush(store.#volume);
    return store;
  }

  async stage(key: ArchiveKey, content: AsyncIterable<Buffer>): Promise<StagedArchive> {
    const [path, target] = [join(this.#incoming, key.name), this.#pathOf(key)];
    const discard = async () => {
      for (const each of [path, target]) await rm(each, { force: true });
    };
    const file = createWriteStream(path);
    const closed = new Promise<void>((resolve) => file.once("close", resolve));
    await pipeline(content, file).catch(async (error: unknown) => {
      await closed.then(discard);
      rethrowAsHttpError(error);
    });

    const commit = async () => {
      await flush(path);
      await mkdir(dirname(target), { recursive: true });
      await rename(path, target);
      for (let dir = dirname(target); dir !== this.#volume; dir = dirname(dir)) await flush(dir);
    };
    return { commit: () => commit().catch(rethrowAsHttpError), discard };
  }

  async freeBytes(): Promise<number> {
    const { bavail, bsize } = await statfs(this.#incoming);
    return bavail * bsize;
  }

  async sizeOf(key: ArchiveKey): Promise<number | undefined> {
    const stats = await stat(this.#pathOf(key)).catch(ignoreMissing);
    return stats?.isFile() ? stats.size : undefined;
  }

  async open(key: ArchiveKey): Promise<{ size: number; content: Readable } | undefined> {
    const size = await this.sizeOf(key);
    if (size === undefined) return undefined;
    const file = await open(this.#pathOf(key)).catch(ignoreMissing);
    return file && { size, content: file.createReadStream({ highWaterMark: READ_SIZE }) };
  }

  async remove(key: ArchiveKey): Promise<boolean> {
    if ((await this.sizeOf(key)) === undefined) return false;
    return (await unlink(this.#pathOf(key)).then(() => true, ignoreMissing)) ?? false;
  }

  async list(owner?: string): Promise<ArchiveInfo[]> {
    const dir = join(this.#archives, folderOf(owner));
    const entries = (await readdir(dir, { recursive: true, withFileTypes: true }).catch(ignoreMissing)) ?? [];
    const archives = [];
    for (const { parentPath, name } of entries) {
      const key = keyUnder("", relative(this.#archives, join(parentPath, name)));
      const size = key && (await this.sizeOf(key));
      if (key && size !== undefined) archives.push({ ...key, size });
    }
    return archives;
  }

  #pathOf(key: ArchiveKey): string {
    return join(this.#archives, relativePathOf(key));
  }
}

/** Turns a full disk into a 507. Some file systems report a full disk only when the file is flushed. */
function rethrowAsHttpError(cause: unknown): never {
  if (!["ENOSPC", "EDQUOT", "EFBIG"].includes(errorCodeOf(cause) ?? "")) throw cause;
  throw new HttpError(507, "The storage volume has no room for this archive. Enlarge it.", { cause });
}

async function flush(path: string): Promise<void> {
  const handle = await open(path);
  await handle.sync().finally(() => handle.close());
}
