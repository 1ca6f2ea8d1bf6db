/** Sends chunks of pods' logs to the state store in order, and keeps them while the store is unavailable. */

import type { StoreClient } from "../../api/store-protocol.ts";
import type { RequestOf } from "../../api/store-requests.ts";
import { getOrCreate, sumOf } from "../../base/data.ts";
import { FairShare } from "../../base/fair-share.ts";
import { KeyedLimiter } from "../../base/limiter.ts";
import { throttled } from "../../base/log.ts";
import { periodic } from "../../base/periodic.ts";
import { MIB } from "../../base/streams.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import { isRefused } from "../../component/store-client.ts";

export type Chunk = RequestOf<"appendLog">;

const RETRY_MS = 5 * SECOND;

const sizeOf = ({ lines }: Chunk) => sumOf(lines, (line) => line.length + 50);

export class LogOutbox {
  readonly #client: StoreClient;
  readonly #warn: ReturnType<typeof throttled>;
  readonly #unsent = new Map<string, Chunk[]>();
  readonly #memory = new FairShare(32 * MIB);
  readonly #inOrder = new KeyedLimiter(1);
  #dropped = 0;

  constructor({ log, signal, metrics }: Pick<Context, "log" | "signal" | "metrics">, client: StoreClient) {
    this.#client = client;
    this.#warn = throttled(log, MINUTE);
    metrics.counter(
      "cladding_log_lines_dropped_total",
      "Lines of pods' logs that were not stored, because the state store was unavailable for too long.",
      () => [[{}, this.#dropped]],
      [],
    );
    void periodic({ name: "send-logs", intervalMs: RETRY_MS, log, signal }, () => this.sendAll());
  }

  /** It waits for the store, which slows the reading of a large log, unless earlier chunks are waiting. */
  async add(store: string, chunk: Chunk): Promise<void> {
    if (!this.#memory.acquire(store, sizeOf(chunk))) return void (this.#dropped += chunk.lines.length);
    if (getOrCreate(this.#unsent, store, () => []).push(chunk) === 1) await this.#send(store);
  }

  async sendAll(): Promise<void> {
    for (const store of [...this.#unsent.keys()]) await this.#send(store);
  }

  #send(store: string): Promise<void> {
    return this.#inOrder.run(store, async () => {
      const chunks = this.#unsent.get(store) ?? [];
      for (let chunk = chunks[0]; chunk; chunk = chunks[0]) {
        try {
          await this.#client("appendLog", store, chunk);
        } catch (error) {
          this.#warn("logs", "cannot store a log", { store, error });
          if (!isRefused(error)) return;
        }
        chunks.shift();
        this.#memory.release(store, sizeOf(chunk));
      }
      this.#unsent.delete(store);
    });
  }
}
