/** Sends a process's usage records to the state store, and keeps them while the store is unavailable. */

import type { StoreClient } from "../api/store-protocol.ts";
import type { UsageRecord } from "../api/store-requests.ts";
import { groupBy, inGroupsOf } from "../base/data.ts";
import { createLimiter } from "../base/limiter.ts";
import { throttled } from "../base/log.ts";
import { periodic } from "../base/periodic.ts";
import { MINUTE, poll, SECOND } from "../base/time.ts";
import type { Context } from "./context.ts";
import { secondsSetting } from "./env.ts";
import { isRefused } from "./store-client.ts";

/** A process that is killed loses what it has counted since it last sent its records. */
const SEND_INTERVAL_MS = 5 * SECOND;

/** About 30 MiB. Above this limit, the oldest record is dropped. */
const MAX_UNSENT_RECORDS = 100_000;

export class UsageSender {
  readonly #client: StoreClient;
  readonly #warn: ReturnType<typeof throttled>;
  /** The records that have changed since they were last sent, each with the name of its store. */
  #unsent = new Map<UsageRecord, string>();
  readonly #oneAtATime = createLimiter(1);
  #dropped = 0;

  constructor({ log, signal, metrics }: Pick<Context, "log" | "signal" | "metrics">, client: StoreClient) {
    this.#client = client;
    this.#warn = throttled(log, MINUTE);
    metrics.counter(
      "cladding_usage_records_dropped_total",
      "Usage records that were lost because the state store was unavailable for too long.",
      () => [[{}, this.#dropped]],
      [],
    );
    void periodic({ name: "send-usage", intervalMs: SEND_INTERVAL_MS, log, signal }, () => this.send());
  }

  /** Call this after each change to a record. */
  add(store: string, record: UsageRecord): void {
    this.#unsent.set(record, store);
    if (this.#unsent.size <= MAX_UNSENT_RECORDS) return;
    const [oldest = record] = this.#unsent.keys();
    this.#unsent.delete(oldest);
    this.#dropped++;
  }

  /** Returns whether every record has been stored. */
  send(): Promise<boolean> {
    return this.#oneAtATime(async () => {
      const byStore = groupBy(this.#unsent, ([, store]) => store);
      this.#unsent = new Map();
      const limit = createLimiter(8);
      const requests = [...byStore].flatMap(([store, entries]) =>
        inGroupsOf(1000, entries).map((group) => limit(() => this.#sendTo(store, group))),
      );
      return (await Promise.all(requests)).every(Boolean);
    });
  }

  /** Sends the last records before the process exits. An upgrade restarts the store at the same time, so it retries. */
  async stop(): Promise<void> {
    const timeoutMs = secondsSetting("CLADDING_USAGE_RETRY", 0) * SECOND;
    await poll(() => this.send(), { timeoutMs, everyMs: SECOND / 2 });
  }

  async #sendTo(store: string, entries: [UsageRecord, string][]): Promise<boolean> {
    const records = entries.map(([record]) => record);
    try {
      await this.#client("recordUsage", store, { records });
      return true;
    } catch (error) {
      this.#warn("usage", "cannot store usage", { store, error });
      if (isRefused(error)) return true;
      for (const record of records) this.add(store, record);
      return false;
    }
  }
}
