import { getOrCreate } from "../base/data.ts";
import { HttpError } from "../base/http-server.ts";
import { KeyedLimiter } from "../base/limiter.ts";
import { SECOND } from "../base/time.ts";
import { bytesIn, type ArchiveStore } from "./store.ts";

const CACHE_TTL_MS = 2 * SECOND;

/** How long after an upload the store is listed again, where the upload did not wait for that. */
const RECOUNT_AFTER_MS = 10 * SECOND;

/** The part of what was free at the last count that may be stored without another. Other replicas do the same. */
const UNCOUNTED_SHARE = 1 / 16;

interface UsageCount {
  listed: number;
  /** What we have stored since that list began. */
  added: number;
}

/** Holds each tenant's archives to its `archiveBytes`. Only near that does an upload wait for the store to be listed. */
export class ArchiveBudgets {
  readonly #store: ArchiveStore;
  readonly #budgetOf: (tenant: string) => number | undefined;
  readonly #mutex = new KeyedLimiter(1);
  readonly #cachedUsage = new Map<string, Promise<number>>();
  readonly #counts = new Map<string, UsageCount>();
  readonly #recounting = new Set<string>();
  /** The stated sizes of each tenant's uploads that are arriving. */
  readonly #reserved = new Map<string, number>();

  constructor(store: ArchiveStore, budgetOf: (tenant: string) => number | undefined) {
    this.#store = store;
    this.#budgetOf = budgetOf;
  }

  /** Remembered for a moment, since anyone who can reach us can ask. */
  usageOf(tenant: string): Promise<number> {
    return getOrCreate(this.#cachedUsage, tenant, async () => {
      setTimeout(() => this.invalidate(tenant), CACHE_TTL_MS).unref();
      const addedBefore = this.#counts.get(tenant)?.added ?? 0;
      const listed = bytesIn(await this.#store.list(tenant));
      const added = Math.max((this.#counts.get(tenant)?.added ?? 0) - addedBefore, 0);
      this.#counts.set(tenant, { listed, added });
      return listed;
    });
  }

  /** The tenant's archives have changed. */
  invalidate(tenant = ""): void {
    this.#cachedUsage.delete(tenant);
  }

  /** Throws a 429 unless there is room for `size` more bytes. */
  async check(tenant: string | undefined, size: number): Promise<void> {
    if (tenant && !this.#isFarBelow(tenant, size)) await this.#checkListed(tenant, size);
  }

  /**
   * For an upload that is known to be the tenant's: those that are arriving must fit its budget together, or it could
   * fill the store with ones that never end. Gives the way to say that it has ended.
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
   * Commits if there is room. If it throws, the caller must discard. Near its budget a tenant's uploads take turns.
   * Replicas share no lock, so each looks again after its commit: of two that race, at least the later sees the other.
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
    throw new HttpError(
      429,
      `This would take the archives of ${tenant} over its archiveBytes budget. ${fix}`,
      { headers: { "retry-after": "60" } },
    );
  }

  #add(tenant: string, size: number): void {
    const count = this.#counts.get(tenant);
    if (!count) return;
    count.added += size;
    if (this.#recounting.has(tenant)) return;
    this.#recounting.add(tenant);
    setTimeout(() => {
      this.#recounting.delete(tenant);
      // After a failure the next upload lists for itself, and reports it.
      this.usageOf(tenant).catch(() => this.#counts.delete(tenant));
    }, RECOUNT_AFTER_MS).unref();
  }
}
