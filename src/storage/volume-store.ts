import { randomUUID } from "node:crypto";
import { createWriteStream } from "node:fs";
import { mkdir, open, readdir, rename, rm, stat, unlink } from "node:fs/promises";
import { dirname, join, posix, relative } from "node:path";
import type { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { Path } from "../api/names.ts";
import { getOrCreate } from "../base/data.ts";
import { ignoreMissing } from "../base/errors.ts";
import { SECOND } from "../base/time.ts";
import type { ArchiveKey, ArchiveStore, Staged } from "./store.ts";

const ARCHIVES = "fission-functions";
const TENANTS = "_tenant_";
const RELATIVE_ID = new RegExp(`^(?:${TENANTS}/([a-z0-9-]{1,63})/)?([A-Za-z0-9][\\w.-]{0,127})$`);

/** An id is the file's path in the pod, as in Fission, so that stored URLs outlive a change of either. */
const ID_PREFIX = `${Path.archives}/${ARCHIVES}/`;

export class VolumeStore implements ArchiveStore {
  readonly type = "local";
  readonly #archives: string;
  readonly #incoming: string;
  readonly #sizes = new Map<string | undefined, Promise<number>>();

  private constructor(volume: string) {
    this.#archives = join(volume, ARCHIVES);
    this.#incoming = join(volume, "incoming");
  }

  static async open(volume: string): Promise<VolumeStore> {
    const store = new VolumeStore(volume);
    // What is still here was never acknowledged.
    await rm(store.#incoming, { recursive: true, force: true });
    await Promise.all([store.#archives, store.#incoming].map((dir) => mkdir(dir, { recursive: true })));
    return store;
  }

  idOf(key: ArchiveKey): string {
    return ID_PREFIX + relativeId(key);
  }

  keyOf(id: string): ArchiveKey | undefined {
    const [, owner, name] =
      RELATIVE_ID.exec(id.startsWith(ID_PREFIX) ? id.slice(ID_PREFIX.length) : id) ?? [];
    return name ? { owner, name } : undefined;
  }

  async stage(content: Readable): Promise<Staged> {
    const path = join(this.#incoming, randomUUID());
    const discard = () => rm(path, { force: true });
    const file = createWriteStream(path);
    const closed = new Promise<void>((resolve) => file.once("close", resolve));
    await pipeline(content, file).catch(async (error: unknown) => {
      await closed.then(discard);
      throw error;
    });

    const commit = async (key: ArchiveKey) => {
      const target = this.#pathOf(key);
      await flush(path);
      await mkdir(dirname(target), { recursive: true });
      await rename(path, target);
      this.#sizes.delete(key.owner);
      for (let dir = dirname(target); dir.startsWith(this.#archives); dir = dirname(dir)) await flush(dir);
    };
    return { size: file.bytesWritten, commit, discard };
  }

  async open(key: ArchiveKey): Promise<{ size: number; content: Readable } | undefined> {
    const found = await stat(this.#pathOf(key)).catch(ignoreMissing);
    const file = found?.isFile() ? await open(this.#pathOf(key)).catch(ignoreMissing) : undefined;
    return found && file && { size: found.size, content: file.createReadStream() };
  }

  async remove(key: ArchiveKey): Promise<boolean> {
    const removed = await unlink(this.#pathOf(key)).then(() => true, ignoreMissing);
    this.#sizes.delete(key.owner);
    return removed ?? false;
  }

  async list(owner?: string): Promise<ArchiveKey[]> {
    const dir = owner ? join(this.#archives, TENANTS, owner) : this.#archives;
    const entries = (await readdir(dir, { recursive: true, withFileTypes: true }).catch(ignoreMissing)) ?? [];
    return entries
      .filter((entry) => entry.isFile())
      .flatMap((entry) => this.keyOf(relative(this.#archives, join(entry.parentPath, entry.name))) ?? []);
  }

  /** Remembered for a moment, since anyone who can reach us can ask. */
  sizeOf(owner: string): Promise<number> {
    return getOrCreate(this.#sizes, owner, () => {
      setTimeout(() => this.#sizes.delete(owner), 10 * SECOND).unref();
      return this.#measure(owner);
    });
  }

  async #measure(owner: string): Promise<number> {
    let total = 0;
    for (const key of await this.list(owner))
      total += (await stat(this.#pathOf(key)).catch(ignoreMissing))?.size ?? 0;
    return total;
  }

  #pathOf(key: ArchiveKey): string {
    return join(this.#archives, relativeId(key));
  }
}

function relativeId({ owner, name }: ArchiveKey): string {
  return owner ? posix.join(TENANTS, owner, name) : name;
}

async function flush(path: string): Promise<void> {
  const handle = await open(path);
  await handle.sync().finally(() => handle.close());
}
