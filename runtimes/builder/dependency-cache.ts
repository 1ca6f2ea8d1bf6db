/**
 * Keeps copies of installed dependencies for later builds.
 *
 * A builder serves one Environment of one tenant, and the cache lasts only as long as the builder's process. The
 * tenant, the interpreter and the container's variables are therefore the same for every entry.
 */

import { randomUUID } from "node:crypto";
import { mkdir, rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { hashObject } from "../../src/base/data.ts";
import { messageOf } from "../../src/base/errors.ts";
import { KIB, MIB } from "../../src/base/streams.ts";
import { MINUTE } from "../../src/base/time.ts";
import { outputOf, type BuildTask } from "./task.ts";

const LIMITS = { entries: 32, bytes: 1024 * MIB, ageMs: 24 * 60 * MINUTE };

export interface Installation {
  /** Everything that decides what is installed. */
  inputs: unknown;
  /** The folder that `install` writes to. */
  into: string;
  /** Installs the dependencies, and returns the paths in `into` that hold them. */
  install: () => Promise<string[]>;
}

interface Entry {
  dir: string;
  paths: string[];
  bytes: number;
  installedAt: Date;
  /** The number of builds that are copying from `dir`, plus one while the entry is in the cache. */
  references: number;
}

export class DependencyCache {
  readonly #dir: string;
  readonly #limits: typeof LIMITS;
  /** By the hash of the inputs, with the least recently used entry first. */
  readonly #entries = new Map<string, Entry>();

  /** `dir` must be empty or absent. */
  constructor(dir: string, limits = LIMITS) {
    this.#dir = dir;
    this.#limits = limits;
  }

  /**
   * Copies the dependencies from the cache, or else installs them and caches a copy. No file is shared with a
   * build, so a build can change its dependencies without changing the cache.
   */
  async provide({ inputs, into, install }: Installation, task: BuildTask): Promise<void> {
    const key = hashObject(inputs);
    await this.#evict();
    if (task.isFresh) await this.#delete(key);
    if (await this.#restore(key, into, task)) return;
    await this.#store(key, into, await install(), task);
  }

  async #restore(key: string, into: string, task: BuildTask): Promise<boolean> {
    const entry = this.#entries.get(key);
    if (!entry) return false;
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    entry.references++;
    try {
      await copy(entry.paths, entry.dir, into, task);
      task.writeLog(
        `The dependencies are unchanged. Reusing those installed at ${entry.installedAt.toISOString()}.`,
      );
      return true;
    } catch (error) {
      task.signal.throwIfAborted();
      task.writeLog(`The cached dependencies cannot be copied: ${messageOf(error)}`);
      for (const path of entry.paths) await remove(join(into, path));
      await this.#delete(key);
      return false;
    } finally {
      await release(entry);
    }
  }

  /** An entry is added only when its copy is complete, so an aborted build leaves no partial entry. */
  async #store(key: string, from: string, paths: string[], task: BuildTask): Promise<void> {
    if (paths.length === 0) return;
    const dir = join(this.#dir, randomUUID());
    try {
      const sizes = await outputOf(["du", "-skc", ...paths.map((path) => join(from, path))], task);
      const bytes = parseInt(sizes.split("\n").at(-1) ?? "") * KIB;
      if (!(bytes <= this.#limits.bytes)) throw new Error(`they exceed ${this.#limits.bytes / MIB} MiB`);
      await copy(paths, from, dir, task);
      // Another build may have stored the same dependencies in the meantime.
      const replaced = this.#delete(key);
      this.#entries.set(key, { dir, paths, bytes, installedAt: new Date(), references: 1 });
      await replaced;
    } catch (error) {
      await remove(dir);
      task.signal.throwIfAborted();
      task.writeLog(`The dependencies are not cached: ${messageOf(error)}`);
    }
    await this.#evict();
  }

  /** Deletes the entries that have expired, and the least recently used ones that exceed the limits. */
  async #evict(): Promise<void> {
    const { entries, bytes, ageMs } = this.#limits;
    const kept = { entries: 0, bytes: 0 };
    const evicted = [...this.#entries].reverse().filter(([, entry]) => {
      if (Date.now() - entry.installedAt.getTime() > ageMs) return true;
      return ++kept.entries > entries || (kept.bytes += entry.bytes) > bytes;
    });
    await Promise.all(evicted.map(([key]) => this.#delete(key)));
  }

  async #delete(key: string): Promise<void> {
    const entry = this.#entries.get(key);
    this.#entries.delete(key);
    if (entry) await release(entry);
  }
}

async function release(entry: Entry): Promise<void> {
  if (--entry.references === 0) await remove(entry.dir);
}

function remove(path: string): Promise<void> {
  return rm(path, { recursive: true, force: true });
}

/** Uses `cp`, which is faster than Node's own copy and stops when the build is aborted. */
async function copy(paths: string[], from: string, to: string, task: BuildTask): Promise<void> {
  for (const path of paths) {
    await mkdir(dirname(join(to, path)), { recursive: true });
    await outputOf(["cp", "-a", join(from, path), join(to, path)], task);
  }
}
