/** Keeps each store in a SQLite file of its own. Only one replica may use the volume. */

import { stat, statfs, utimes } from "node:fs/promises";
import { CompiledQuery } from "kysely";
import { sumOf } from "../../base/data.ts";
import { ignoreMissing } from "../../base/errors.ts";
import { createLimiter, KeyedLimiter } from "../../base/limiter.ts";
import type { Logger } from "../../base/log.ts";
import { periodic } from "../../base/periodic.ts";
import { MIB } from "../../base/streams.ts";
import { linkedAbortController, MINUTE, SECOND } from "../../base/time.ts";
import type { Database } from "./database.ts";
import { migrate } from "./migrations.ts";
import { sqliteQueries, SqliteThread } from "./sqlite-dialect.ts";
import type { Queries } from "./tables.ts";
import { replaceFile, Volume } from "./volume.ts";

export interface SqliteSettings {
  dir: string;
  /** The bundle of `sqlite-worker.ts`. */
  worker: URL;
  snapshotIntervalMs: number;
}

/** An open file takes three file descriptors and up to 2 MiB of memory. */
const MAX_OPEN_FILES = 64;
const CLOSE_AFTER_MS = MINUTE;

/** New data is refused below this much free space. */
const RESERVED_BYTES = 32 * MIB;

interface OpenFile {
  db: Queries;
  thread: SqliteThread;
  usedAt: number;
}

export class SqliteDatabase implements Database {
  readonly #volume: Volume;
  readonly #worker: URL;
  readonly #stores: Set<string>;
  /** With two, a slow statement on one file does not hold up all others. */
  readonly #threads: SqliteThread[];
  /** The least recently used is first. */
  readonly #open = new Map<string, OpenFile>();
  readonly #migrated = new Set<string>();
  readonly #oneUseAtATime = new KeyedLimiter(1);
  readonly #oneSnapshotAtATime = createLimiter(1);
  readonly #lifetime = linkedAbortController();
  #freeBytes = Infinity;

  private constructor(volume: Volume, worker: URL, stores: string[]) {
    this.#volume = volume;
    this.#worker = worker;
    this.#stores = new Set(stores);
    this.#threads = [new SqliteThread(worker), new SqliteThread(worker)];
  }

  static async open(
    { dir, worker, snapshotIntervalMs }: SqliteSettings,
    log: Logger,
  ): Promise<SqliteDatabase> {
    const volume = new Volume(dir);
    const database = new SqliteDatabase(volume, worker, await volume.open(log));
    const every = (name: string, intervalMs: number, work: () => unknown, initialDelayMs?: number) =>
      void periodic({ name, intervalMs, initialDelayMs, log, signal: database.#lifetime.signal }, work);
    every("close-idle-files", 10 * SECOND, () => database.#closeUnused());
    every("read-free-space", SECOND / 2, async () => {
      const { bavail, bsize } = await statfs(dir);
      database.#freeBytes = bavail * bsize;
    });
    every("snapshot", snapshotIntervalMs, () => database.snapshot(), snapshotIntervalMs);
    return database;
  }

  use<T>(store: string, work: (db: Queries) => Promise<T>): Promise<T> {
    return this.#oneUseAtATime.run(store, async () => {
      const file = this.#open.get(store) ?? this.#newFile(store);
      this.#open.delete(store);
      this.#open.set(store, Object.assign(file, { usedAt: performance.now() }));
      if (this.#open.size > MAX_OPEN_FILES) void this.#closeUnused().catch(() => undefined);
      if (!this.#migrated.has(store)) await migrate(file.db);
      this.#migrated.add(store);
      this.#stores.add(store);
      return work(file.db);
    });
  }

  has(store: string): Promise<boolean> {
    return Promise.resolve(this.#stores.has(store));
  }

  names(): Promise<string[]> {
    return Promise.resolve([...this.#stores]);
  }

  drop(store: string): Promise<void> {
    return this.#oneSnapshotAtATime(() =>
      this.#oneUseAtATime.run(store, async () => {
        await this.#closeFile(store);
        await this.#volume.remove(store);
        this.#stores.delete(store);
        this.#migrated.delete(store);
      }),
    );
  }

  hasRoom(): boolean {
    return this.#freeBytes > RESERVED_BYTES;
  }

  async shrink(store: string): Promise<void> {
    const run = (sql: string) =>
      this.use(
        store,
        async (db) => (await db.executeQuery<Record<string, number>>(CompiledQuery.raw(sql))).rows,
      );
    const pages = (await run("pragma freelist_count"))[0]?.freelist_count ?? 0;
    // In steps, so that other queries run in between.
    for (let left = pages; left > 0; left -= 500) await run("pragma incremental_vacuum(500)");
  }

  snapshot(): Promise<number> {
    return this.#oneSnapshotAtATime(async () => {
      // On a thread and connections of its own, so that writes go on meanwhile.
      const thread = new SqliteThread(this.#worker);
      const results = [];
      for (const store of this.#stores)
        results.push(...(await Promise.allSettled([this.#snapshot(thread, store)])));
      await thread.stop();
      const failure = results.find((result) => result.status === "rejected");
      if (failure) throw failure.reason;
      return sumOf(results, (result) => Number(result.status === "fulfilled" && result.value));
    });
  }

  async close(): Promise<void> {
    this.#lifetime.abort();
    await this.#oneSnapshotAtATime(() => Promise.resolve());
    for (const store of [...this.#open.keys()])
      await this.#oneUseAtATime.run(store, () => this.#closeFile(store));
    for (const thread of this.#threads) await thread.stop();
    await this.#volume.close();
  }

  /** Returns whether it has written one. A snapshot's time of modification is when it began. */
  async #snapshot(thread: SqliteThread, store: string): Promise<boolean> {
    const [path, snapshot] = [this.#volume.liveFile(store), this.#volume.snapshotFile(store)];
    const [database, log, last] = await Promise.all(
      [path, `${path}-wal`, snapshot].map((file) => stat(file).catch(ignoreMissing)),
    );
    const changedAt = Math.max(database?.mtimeMs ?? 0, log?.size ? log.mtimeMs : 0);
    if (last && last.mtimeMs > changedAt) return false;
    // The clock of a file system can be a few milliseconds behind.
    const began = new Date(Date.now() - 50);
    await replaceFile(snapshot, async (next) => {
      await thread
        .send({ path, statements: [{ sql: "vacuum into ?", parameters: [next] }] })
        .finally(() => thread.send({ path }));
      await utimes(next, began, began);
    });
    return true;
  }

  #newFile(store: string): OpenFile {
    const files = (thread: SqliteThread) =>
      [...this.#open.values()].filter((file) => file.thread === thread).length;
    const thread = this.#threads.reduce((a, b) => (files(b) < files(a) ? b : a));
    return { thread, db: sqliteQueries(thread, this.#volume.liveFile(store)), usedAt: 0 };
  }

  async #closeUnused(): Promise<void> {
    const excess = this.#open.size - MAX_OPEN_FILES;
    const unused = [...this.#open].filter(
      ([, { usedAt }], i) => i < excess || performance.now() - usedAt > CLOSE_AFTER_MS,
    );
    for (const [store] of unused) await this.#oneUseAtATime.run(store, () => this.#closeFile(store));
  }

  async #closeFile(store: string): Promise<void> {
    const { thread } = this.#open.get(store) ?? {};
    await thread?.send({ path: this.#volume.liveFile(store) });
    this.#open.delete(store);
    // A thread takes about 10 MiB.
    if (![...this.#open.values()].some((file) => file.thread === thread)) await thread?.stop();
  }
}
