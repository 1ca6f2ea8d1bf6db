/** Enforces each tenant's `archiveBytes` budget. */

import { getOrCreate } from "../base/data.ts";
import { HttpError } from "../base/http-server.ts";
import { KeyedLimiter } from "../base/limiter.ts";
import { SECOND } from "../base/time.ts";
import { bytesIn, type ArchiveStore } from "./store.ts";

const CACHE_TTL_MS = 2 * SECOND;

/** How long after an upload the store is listed again, if the upload did not wait for a list. */
const RECOUNT_AFTER_MS = 10 * SECOND;

/**
 * The fraction of the remaining budget that a replica may use before it lists the store again. It is small
 * because other replicas do the same.
 */
const UNCOUNTED_SHARE = 1 / 16;

interface UsageCount {
  listed: number;
  /** The bytes that this replica has stored since that list began. */
  added: number;
}

/** An upload waits for a list of the store only when the tenant is near its budget. */
export class ArchiveBudgets {
  readonly #list: ArchiveStore["list"];
  readonly #budgetOf: (tenant: string) => number | undefined;
  readonly #mutex = new KeyedLimiter(1);
  readonly #cachedUsage = new Map<string, Promise<number>>();
  readonly #counts = new Map<string, UsageCount>();
  readonly #recounting = new Set<string>();
  /** For each tenant, the sum of the declared sizes of the uploads in progress. */
  readonly #reserved = new Map<string, number>();

  constructor(list: ArchiveStore["list"], budgetOf: (tenant: string) => number | undefined) {
    this.#list = list;
    this.#budgetOf = budgetOf;
  }

  /**
   * Returns the bytes that a tenant has stored. The result is cached briefly, because unauthenticated
   * requests can cause this call.
   */
  usageOf(tenant: string): Promise<number> {
    return getOrCreate(this.#cachedUsage, tenant, async () => {
      setTimeout(() => this.invalidate(tenant), CACHE_TTL_MS).unref();
      const addedBefore = this.#counts.get(tenant)?.added ?? 0;
      const listed = bytesIn(await this.#list(tenant));
      const added = Math.max((this.#counts.get(tenant)?.added ?? 0) - addedBefore, 0);
      this.#counts.set(tenant, { listed, added });
      return listed;
    });
  }

  /** Drops the cached usage. Call it when the tenant's archives have changed. */
  invalidate(tenant = ""): void {
    this.#cachedUsage.delete(tenant);
  }

  /** Throws a 429 unless there is room for `size` more bytes. */
  async check(tenant: string | undefined, size: number): Promise<void> {
    if (tenant && !this.#isFarBelow(tenant, size)) await this.#checkListed(tenant, size);
  }

  /**
   * Reserves budget for an upload whose signature has been verified, and returns the function that releases
   * it. A tenant's uploads in progress must fit its budget together, or the tenant could fill the store with
   * uploads that never end.
   */
  async reserve(tenant: string | undefined, size: number): Promise<() => void> {
    if (!tenant) return () => undefined;
    const add = (bytes: number) => {
      const total = (this.#reserved.get(tenant) ?? 0) + bytes;
      if (total > 0) this.#reserved.set(tenant, total);
      else this.#reserved.delete(tenant);
      return total;
    };
    await this.check(tenant, add(size)).catch((error: unknown) => {
      add(-size);
      throw error;
    });
    return () => void add(-size);
  }

  /**
   * Calls `commit` if the upload fits the budget. If this throws, the caller must discard the upload. Near
   * the budget, a tenant's uploads are committed one at a time. Replicas share no lock, so each checks again
   * after its commit: if two race, at least the later one sees both uploads.
   */
  async commitWithinBudget(
    tenant: string | undefined,
    size: number,
    commit: () => Promise<void>,
  ): Promise<void> {
    if (!tenant || this.#isFarBelow(tenant, size)) {
      if (tenant) this.#add(tenant, size);
      return commit().then(() => this.invalidate(tenant));
    }
    const checkUncached = (extraBytes: number) => {
      this.invalidate(tenant);
      return this.#checkListed(tenant, extraBytes);
    };
    await this.#mutex.run(tenant, async () => {
      await checkUncached(size);
      await commit();
      await checkUncached(0).finally(() => this.invalidate(tenant));
    });
  }

  #isFarBelow(tenant: string, size: number): boolean {
    const [budget, count] = [this.#budgetOf(tenant), this.#counts.get(tenant)];
    if (!budget) return true;
    return count !== undefined && count.added + size <= (budget - count.listed) * UNCOUNTED_SHARE;
  }

  async #checkListed(tenant: string, size: number): Promise<void> {
    const budget = this.#budgetOf(tenant);
    if (!budget || (await this.usageOf(tenant)) + size <= budget) return;
    const fix = `Remove some with "clad archive delete -n ${tenant}", or ask for a larger budget.`;
    const message = `This would take the archives of ${tenant} over its archiveBytes budget. ${fix}`;
    throw new HttpError(429, message, { headers: { "retry-after": "60" } });
  }

  #add(tenant: string, size: number): void {
    const count = this.#counts.get(tenant);
    if (!count) return;
    count.added += size;
    if (this.#recounting.has(tenant)) return;
    this.#recounting.add(tenant);
    setTimeout(() => {
      this.#recounting.delete(tenant);
      // If the list fails, the next upload lists the store itself and reports the error.
      this.usageOf(tenant).catch(() => this.#counts.delete(tenant));
    }, RECOUNT_AFTER_MS).unref();
  }
}
