/**
 * Accepts and delivers the async calls of one store. Whatever has happened since its last transaction goes into the
 * next one, so that one write to the disk covers many calls.
 */

import { randomUUID } from "node:crypto";
import type { Acceptance } from "../../api/store-protocol.ts";
import type { NewInvocation } from "../../api/store-requests.ts";
import { messageOf } from "../../base/errors.ts";
import type { FairShare } from "../../base/fair-share.ts";
import type { Fields } from "../../base/log.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import type { InvokeOutcome } from "../../invoke/request.ts";
import type { Write } from "../database/database.ts";
import type { QueueRow } from "../database/tables.ts";
import type { Limits } from "../limits.ts";
import { decide, reasonToDrop, type Outcome } from "./decide.ts";
import {
  admit,
  claim,
  dueTimes,
  evictResults,
  insertQueued,
  nextCalls,
  renew,
  settle,
  type Ended,
} from "./queue-writes.ts";
import { newQueueRow } from "./rows.ts";
import { Slots, SLOTS_PER_TENANT } from "./slots.ts";

export interface DispatcherOptions {
  store: string;
  write: <T>(work: (tx: Write) => Promise<T>) => Promise<T>;
  limits: () => Limits;
  /** Whether calls may start. Call `wake` when this becomes true. */
  mayDeliver: () => boolean;
  /** Makes one attempt. It never rejects. */
  deliver: (row: QueueRow, signal: AbortSignal) => Promise<InvokeOutcome>;
  capacity: FairShare;
  /** After a crash, a call that was running is sent again when its lease ends. */
  leaseMs: number;
  onSettled: (ended: Ended[]) => void;
  warn: (message: string, fields: Fields) => void;
}

interface Batch {
  rows: QueueRow[];
  resolve: (answers: Acceptance[]) => void;
  reject: (error: unknown) => void;
}

/** The attempts that one transaction starts. */
interface Starts {
  now: number;
  lease: string;
  rows: QueueRow[];
  releases: Map<string, () => void>;
}

/** How soon a call that has found no room in the replica is looked at again. */
const NO_SLOT_RETRY_MS = SECOND / 4;

export class Dispatcher {
  readonly #options: DispatcherOptions;
  readonly #slots: Slots;
  readonly #running = new Map<QueueRow, AbortController>();
  #batches: Batch[] = [];
  #ended: Ended[] = [];
  /** By target, a time before which none of its calls is due. It is read from the database while it is absent. */
  #due: Map<string, number> | undefined;
  #renewAt = 0;
  #wroteAt = 0;
  #timer: NodeJS.Timeout | undefined;
  #isWriting = false;
  #isWoken = false;
  #isStale = false;
  #isStopped = false;

  constructor(options: DispatcherOptions) {
    this.#options = options;
    this.#slots = new Slots(options.store, options.capacity);
  }

  get running(): number {
    return this.#running.size;
  }

  /** Whether no call runs or waits to be written. */
  get isIdle(): boolean {
    return !this.#isWriting && this.#running.size + this.#ended.length + this.#batches.length === 0;
  }

  /** Resolves when the calls are on disk. */
  enqueue(calls: NewInvocation[]): Promise<Acceptance[]> {
    const rows = calls.map((call) => newQueueRow(this.#options.store, call, Date.now()));
    return new Promise((resolve, reject) => {
      this.#batches.push({ rows, resolve, reject });
      this.wake();
    });
  }

  /** Call this after anything else has changed the queue. An attempt whose call is gone is aborted. */
  reload(): void {
    this.#isStale = true;
    this.wake();
  }

  wake(): void {
    this.#isWoken = true;
    if (this.#isWriting || this.#isStopped) return;
    this.#isWriting = true;
    clearTimeout(this.#timer);
    setImmediate(() => void this.#run());
  }

  /** Aborts the running attempts. Each is repeated after its backoff, as after any lost connection. */
  abort(): void {
    for (const controller of this.#running.values())
      controller.abort(new Error("the state store has stopped"));
  }

  stop(): void {
    this.abort();
    this.#isStopped = true;
    clearTimeout(this.#timer);
    for (const { reject } of this.#batches.splice(0)) reject(new Error("the store has been closed"));
  }

  async #run(): Promise<void> {
    this.#isWoken = false;
    const hasWritten = !this.#isStopped && (await this.#write());
    this.#isWriting = false;
    if (this.#isStopped) return;
    if (hasWritten ? this.#isWoken : this.#batches.length > 0) return this.wake();
    const waitMs = hasWritten ? this.#nextWakeAt() - Date.now() : SECOND;
    if (waitMs < Infinity)
      this.#timer = setTimeout(() => this.wake(), Math.min(Math.max(waitMs, 0), 10 * MINUTE));
  }

  /** Runs one transaction, and returns whether it has been committed. */
  async #write(): Promise<boolean> {
    const [batches, ended] = [this.#batches.splice(0), this.#ended.splice(0)];
    const starts: Starts = { now: 0, lease: randomUUID().slice(24), rows: [], releases: new Map() };
    try {
      const arrived = batches.flatMap(({ rows }) => rows);
      const answers = await this.#options.write((tx) => this.#transact(tx, arrived, ended, starts));
      for (const { rows, resolve } of batches) resolve(answers.splice(0, rows.length));
      for (const row of starts.rows) void this.#attempt(row, starts.releases.get(row.id));
      this.#options.onSettled(ended);
      return true;
    } catch (error) {
      this.#options.warn("cannot write to a store; will retry", {
        store: this.#options.store,
        error: messageOf(error),
      });
      for (const { reject } of batches) reject(error);
      for (const release of starts.releases.values()) release();
      this.#ended.unshift(...ended);
      this.#isStale = true;
      return false;
    }
  }

  async #transact(tx: Write, arrived: QueueRow[], ended: Ended[], starts: Starts): Promise<Acceptance[]> {
    const { limits, leaseMs, mayDeliver } = this.#options;
    const isStale = this.#isStale;
    this.#isStale = false;
    const now = (starts.now = this.#wroteAt = Date.now());
    if (this.#running.size === 0) this.#renewAt = now + leaseMs / 3;
    else if (isStale || now >= this.#renewAt) await this.#renew(tx, now);
    const due = (this.#due = !isStale && this.#due ? this.#due : await dueTimes(tx));

    const following = await settle(tx, ended);
    const { answers, admitted } = await admit(tx, arrived, limits());
    const delivers = mayDeliver();
    const inserted = [...following, ...admitted].map((row) => {
      // A call with none before it starts with the same write that accepts it.
      const isFirst = delivers && row.run_at <= now && (due.get(row.target) ?? Infinity) > now;
      const starting = isFirst && this.#takeSlot(starts, row.target, row);
      const next = starting
        ? { ...row, lease: starts.lease, run_at: now + leaseMs, attempts: row.attempts + 1 }
        : row;
      if (starting) starts.rows.push(next);
      due.set(row.target, Math.min(due.get(row.target) ?? Infinity, next.run_at));
      return next;
    });
    await insertQueued(tx, inserted);
    if (delivers) await this.#claimDue(tx, due, starts);
    await evictResults(tx, limits().resultBytes);
    return answers;
  }

  async #renew(tx: Write, now: number): Promise<void> {
    const running = [...this.#running];
    const held = await renew(tx, [...this.#running.keys()], now + this.#options.leaseMs);
    for (const [{ id }, controller] of running) if (!held.has(id)) controller.abort();
    this.#renewAt = now + this.#options.leaseMs / 3;
  }

  async #claimDue(tx: Write, due: Map<string, number>, starts: Starts): Promise<void> {
    const { now } = starts;
    const leaseEnd = now + this.#options.leaseMs;
    const ids: string[] = [];
    for (const [target, time] of [...due]) {
      if (time > now || !this.#slots.hasRoom(target, now)) continue;
      const rows = await nextCalls(tx, target, SLOTS_PER_TENANT / 2 + 1);
      const taken = rows.findIndex((row) => row.run_at > now || !this.#takeSlot(starts, target, row));
      ids.push(...rows.slice(0, taken < 0 ? undefined : taken).map(({ id }) => id));
      // The target moves to the end of the map, so that targets get free slots in turn.
      due.delete(target);
      if (rows.length === 0) this.#slots.resume(target);
      else due.set(target, Math.min(rows[taken]?.run_at ?? Infinity, taken === 0 ? Infinity : leaseEnd));
    }
    starts.rows.push(...(await claim(tx, ids, starts.lease, leaseEnd)));
  }

  #takeSlot(
    { now, releases }: Starts,
    target: string,
    { id, bytes }: Pick<QueueRow, "id" | "bytes">,
  ): boolean {
    const release = this.#slots.acquire(target, bytes, now);
    if (release) releases.set(id, release);
    return release !== undefined;
  }

  async #attempt(claimed: QueueRow, release?: () => void): Promise<void> {
    const controller = new AbortController();
    this.#running.set(claimed, controller);
    const reason = reasonToDrop(claimed, Date.now());
    const outcome: Outcome = reason
      ? { result: "dead", reason }
      : await this.#options.deliver(claimed, controller.signal);
    this.#running.delete(claimed);
    release?.();
    if (outcome.result === "notDelivered") this.#slots.onNotDelivered(claimed.target, Date.now());
    else this.#slots.resume(claimed.target);
    this.#ended.push({ claimed, ...decide(claimed, outcome, Date.now(), Math.random()) });
    this.wake();
  }

  #nextWakeAt(): number {
    const now = Date.now();
    let next = this.#running.size > 0 ? this.#renewAt : Infinity;
    if (!this.#options.mayDeliver()) return next;
    for (const [target, time] of this.#due ?? []) {
      const at = Math.max(time, this.#slots.pausedUntil(target));
      if (at > this.#wroteAt) next = Math.min(next, at);
      else if (this.#slots.hasRoom(target, now)) next = Math.min(next, now + NO_SLOT_RETRY_MS);
    }
    return next;
  }
}
