/**
 * The files on the state store's volume: each store's database in `live/`, and a snapshot of it in `snapshots/`. A
 * backup that copies files while they are written has sound snapshots, but its live files may be torn.
 */

import { copyFile, mkdir, open, readdir, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { STORE_NAME } from "../../api/store-protocol.ts";
import { ignoreMissing } from "../../base/errors.ts";
import type { Logger } from "../../base/log.ts";

export class Volume {
  readonly dir: string;
  /**
   * Exists while the store runs, and holds its own inode number and time of creation. A copy of it has other ones,
   * which tells a restore from a crash.
   */
  readonly #marker: string;

  constructor(dir: string) {
    this.dir = dir;
    this.#marker = join(dir, "running");
  }

  liveFile(store: string): string {
    return join(this.dir, "live", `${store}.db`);
  }

  snapshotFile(store: string): string {
    return join(this.dir, "snapshots", `${store}.db`);
  }

  /** Prepares the volume, restores from its snapshots where needed, and returns the names of its stores. */
  async open(log: Logger): Promise<string[]> {
    const marked = await readFile(this.#marker, "utf8").catch(ignoreMissing);
    const live = join(this.dir, "live");
    if (marked && marked !== (await this.#markerIdentity())) {
      const keptIn = join(this.dir, "replaced-by-snapshots");
      await rm(keptIn, { recursive: true, force: true });
      await rename(live, keptIn).catch(ignoreMissing);
      log.warn("the volume was copied while the store ran; restoring its snapshots", { keptIn });
      await rm(this.#marker);
    }
    for (const name of ["live", "snapshots"])
      await mkdir(join(this.dir, name), { recursive: true, mode: 0o700 });
    const stores = new Set(await storesIn(live));
    for (const store of await storesIn(join(this.dir, "snapshots"))) {
      if (stores.has(store)) continue;
      await replaceFile(this.liveFile(store), (path) => copyFile(this.snapshotFile(store), path));
      log.info("restored a store from its snapshot", { store });
      stores.add(store);
    }
    // After a crash the marker is right as it is, so a full disk does not keep the store from starting.
    await writeFile(this.#marker, "", { flag: "a" });
    if (marked !== (await this.#markerIdentity()))
      await writeFile(this.#marker, await this.#markerIdentity(), { flush: true });
    return [...stores];
  }

  /** Call this after the last write. Any copy of the volume is then sound. */
  close(): Promise<void> {
    return rm(this.#marker, { force: true });
  }

  /** The snapshot goes first, or a crash in between would bring the store back from it. */
  async remove(store: string): Promise<void> {
    const [live, replaced] = [this.liveFile(store), join(this.dir, "replaced-by-snapshots", `${store}.db`)];
    for (const file of [this.snapshotFile(store), replaced, live])
      for (const suffix of ["-wal", "-shm", ".new", ""]) await rm(file + suffix, { force: true });
  }

  async #markerIdentity(): Promise<string> {
    const { ino, birthtimeNs } = await stat(this.#marker, { bigint: true });
    return `${ino} ${birthtimeNs}`;
  }
}

async function storesIn(dir: string): Promise<string[]> {
  const names = (await readdir(dir)).filter((name) => name.endsWith(".db"));
  return names.map((name) => name.slice(0, -".db".length)).filter((name) => STORE_NAME.test(name));
}

/** Has `create` write a new file, and then puts it in place of `path`. A crash leaves the old file or the new one. */
export async function replaceFile(path: string, create: (path: string) => Promise<unknown>): Promise<void> {
  const next = `${path}.new`;
  await rm(next, { force: true });
  try {
    await create(next);
    await flush(next);
    await rename(next, path);
    await flush(dirname(path));
  } finally {
    await rm(next, { force: true });
  }
}

async function flush(path: string): Promise<void> {
  const file = await open(path);
  await file.sync().finally(() => file.close());
}
