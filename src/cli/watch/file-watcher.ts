/**
 * Detects changes to a set of files. It compares file metadata, because file system events miss renames,
 * mounts and network drives. An event only makes it compare sooner.
 */

import { watch, type FSWatcher } from "node:fs";
import { stat } from "node:fs/promises";
import { basename, dirname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { linkedAbortController, sleepOrAbort } from "../../base/time.ts";

const POLL_INTERVAL_MS = 200;

/** How long the files must stay the same. An editor saves in several steps, and may save several files. */
const SETTLE_MS = 10;

/** The same for a file that is now missing or empty, which is the state in the middle of most saves. */
const INCOMPLETE_SETTLE_MS = 250;

/** A file that changes all the time must not prevent the deploy. */
const MAX_SETTLE_MS = 2000;

/** The system limits the watches of each user. Further folders are only polled. */
const MAX_WATCHED_FOLDERS = 500;

/** The swap, lock and backup files of Vim, Emacs, JetBrains IDEs, gedit, Kate and macOS. */
const EDITOR_FILE =
  /^(4913|\.#.*|#.*#|\..*\.(sw[a-px]|kate-swp)|.*~|.*___jb_\w+___|\.goutputstream-.*|\.DS_Store)$/;

/** The metadata of each file, by path. A missing file has the size 0 and no other field. */
type Snapshot = Map<string, { size: number; ino?: number; ctimeMs?: number }>;

export class FileWatcher {
  readonly #list: () => Promise<string[]>;
  readonly #folders = new Map<string, FSWatcher>();
  /** The files as they were before the current deploy began. */
  #seen: Snapshot = new Map();
  #onEvent?: () => void;

  /**
   * `list` returns the paths to watch, which need not exist. It is called again for each comparison. If it throws,
   * the paths of its last result are compared.
   */
  constructor(list: () => Promise<string[]>) {
    this.#list = list;
  }

  /** Records the present state of the files. Call it once, before the first deploy. */
  async start(): Promise<void> {
    this.#seen = await this.#listAndRead();
  }

  /** Resolves when the files have changed since the last call, or when `signal` aborts. */
  async waitForChange(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      const pause = linkedAbortController(signal);
      try {
        this.#onEvent = () => pause.abort();
        await this.#settle(signal);
        const [before, startedAt] = [this.#seen, performance.now()];
        this.#seen = await this.#listAndRead();
        if (!isDeepStrictEqual(before, this.#seen)) return;
        // Polling takes at most a fifth of the time, however many files there are. Events get a shorter pause,
        // because a file that is not watched, such as a log, can cause them without end.
        const readMs = performance.now() - startedAt;
        await sleepOrAbort(Math.max(SETTLE_MS, readMs), signal);
        await sleepOrAbort(Math.max(POLL_INTERVAL_MS, 4 * readMs), pause.signal);
      } finally {
        pause.abort();
      }
    }
  }

  close(): void {
    this.#watchFolders([]);
  }

  /** Waits until the known files have stopped changing. It does not list them again, because that may bundle them. */
  async #settle(signal: AbortSignal): Promise<void> {
    const startedAt = performance.now();
    let [last, changedAt] = [this.#seen, -Infinity];
    while (!signal.aborted && performance.now() - startedAt < MAX_SETTLE_MS) {
      const current = await read([...this.#seen.keys()]);
      const isIncomplete = [...current].some(([path, { size }]) => !size && this.#seen.get(path)?.size);
      if (!isDeepStrictEqual(last, current)) [last, changedAt] = [current, performance.now()];
      else if (!isIncomplete || performance.now() - changedAt > INCOMPLETE_SETTLE_MS) return;
      await sleepOrAbort(SETTLE_MS, signal);
    }
  }

  async #listAndRead(): Promise<Snapshot> {
    const listed = await this.#list().catch(() => [...this.#seen.keys()]);
    const paths = listed.filter((path) => !EDITOR_FILE.test(basename(path)));
    this.#watchFolders(paths.map((path) => dirname(path)));
    return read(paths);
  }

  #watchFolders(folders: string[]): void {
    const wanted = new Set([...new Set(folders)].slice(0, MAX_WATCHED_FOLDERS));
    for (const [folder, watcher] of this.#folders) {
      if (wanted.delete(folder)) continue;
      watcher.close();
      this.#folders.delete(folder);
    }
    for (const folder of wanted) {
      try {
        const watcher = watch(folder, () => this.#onEvent?.());
        this.#folders.set(
          folder,
          watcher.on("error", () => undefined),
        );
      } catch {
        // The folder does not exist, or the system has no more watches. Polling still finds the change.
      }
    }
  }
}

async function read(paths: string[]): Promise<Snapshot> {
  const entries = paths.map(async (path) => {
    const stats = await stat(path).catch(() => undefined);
    return [path, { size: stats?.size ?? 0, ino: stats?.ino, ctimeMs: stats?.ctimeMs }] as const;
  });
  return new Map(await Promise.all(entries));
}
