/**
 * Keeps the code that a packed pod has fetched, so that a function starts again without a download. Each worker has a
 * symbolic link to its code, and those links show which code is in use, also after the fetcher has restarted.
 */

import {
  existsSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  renameSync,
  rmSync,
  statSync,
  symlinkSync,
  utimesSync,
} from "node:fs";
import { rm } from "node:fs/promises";
import { basename, join } from "node:path";
import { WORKER_NAME } from "../../api/worker-protocol.ts";
import { KeyedLimiter } from "../../base/limiter.ts";
import { MINUTE } from "../../base/time.ts";

const FOLDER = "cache";
export const CODE_KEY = /^\w{1,64}$/;

/** The limits on code that no worker uses. */
const MAX_UNUSED = 16;
const MAX_UNUSED_MS = 30 * MINUTE;

export class CodeCache {
  readonly #root: string;
  readonly #oneAtATime = new KeyedLimiter(1);

  /** `root` is the code volume. */
  constructor(root: string) {
    this.#root = root;
    mkdirSync(join(root, FOLDER), { recursive: true });
  }

  /** Makes the code appear under the worker's name. `fetchTo` runs only if the code is not in the cache. */
  async link(worker: string, key: string, fetchTo: (path: string) => Promise<unknown>): Promise<void> {
    symlinkSync(join(FOLDER, key), join(this.#root, worker));
    const path = this.#pathOf(key);
    if (!existsSync(path)) await this.#oneAtATime.run(key, async () => existsSync(path) || fetchTo(path));
  }

  /** Removes the links of workers for which `isRunning` is false, and then the code that is over the limits. */
  async prune(isRunning: (worker: string) => boolean): Promise<void> {
    const [used, now] = [new Set<string>(), new Date()];
    for (const entry of readdirSync(this.#root, { withFileTypes: true })) {
      if (!entry.isSymbolicLink() || !WORKER_NAME.test(entry.name)) continue;
      const link = join(this.#root, entry.name);
      if (isRunning(entry.name)) used.add(basename(readlinkSync(link)));
      else {
        if (existsSync(link)) utimesSync(link, now, now);
        rmSync(link);
      }
    }
    const unused = readdirSync(join(this.#root, FOLDER))
      .filter((key) => CODE_KEY.test(key) && !used.has(key))
      .map((key) => ({ path: this.#pathOf(key), usedAt: statSync(this.#pathOf(key)).mtimeMs }))
      .sort((a, b) => b.usedAt - a.usedAt);
    const removed = unused.filter(
      ({ usedAt }, rank) => rank >= MAX_UNUSED || now.getTime() - usedAt > MAX_UNUSED_MS,
    );
    await Promise.all(
      removed.map(({ path }) => {
        // No worker may find a folder that is half removed.
        const aside = `${path}.${now.getTime()}`;
        renameSync(path, aside);
        return rm(aside, { recursive: true, force: true });
      }),
    );
  }

  #pathOf(key: string): string {
    return join(this.#root, FOLDER, key);
  }
}
