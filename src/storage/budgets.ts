import { getOrCreate } from "../base/data.ts";
import { HttpError } from "../base/http-server.ts";
import { SECOND } from "../base/time.ts";
import { Lanes } from "../base/lanes.ts";
import { bytesIn, type ArchiveStore } from "./store.ts";

const REMEMBERED_MS = 2 * SECOND;

/** Holds each tenant's archives to its `archiveBytes`. */
export class ArchiveBudgets {
  readonly #store: ArchiveStore;
  readonly #budgetOf: (tenant: string) => number | undefined;
  readonly #lanes = new Lanes();
  readonly #recent = new Map<string, Promise<number>>();

  constructor(store: ArchiveStore, budgetOf: (tenant: string) => number | undefined) {
    this.#store = store;
    this.#budgetOf = budgetOf;
  }

  /** Remembered for a moment, since anyone who can reach us can ask. */
  useOf(tenant: string): Promise<number> {
    return getOrCreate(this.#recent, tenant, () => {
      setTimeout(() => this.forget(tenant), REMEMBERED_MS).unref();
      return this.#store.list(tenant).then(bytesIn);
    });
  }

  /** The tenant's archives have changed. */
  forget(tenant = ""): void {
    this.#recent.delete(tenant);
  }

  /** Throws a 429 unless there is room for `size` more bytes. */
  async check(tenant: string | undefined, size: number): Promise<void> {
    const budget = tenant && this.#budgetOf(tenant);
    if (!budget || (await this.useOf(tenant)) + size <= budget) return;
    const fix = `Remove some with "clad archive delete -n ${tenant}", or ask for a larger budget.`;
    throw new HttpError(
      429,
      `This would take the archives of ${tenant} over its archiveBytes budget. ${fix}`,
      { headers: { "retry-after": "60" } },
    );
  }

  /**
   * Commits if there is room. If it throws, the caller must discard. Here a tenant's uploads take turns. Replicas
   * share no lock, so each looks again after its commit: of two that race, at least the later sees the other.
   */
  async spend(tenant: string | undefined, size: number, commit: () => Promise<void>): Promise<void> {
    if (!tenant || !this.#budgetOf(tenant)) return commit().then(() => this.forget(tenant));
    const checkAfresh = (more: number) => {
      this.forget(tenant);
      return this.check(tenant, more);
    };
    await this.#lanes.run(tenant, async () => {
      await checkAfresh(size);
      await commit();
      await checkAfresh(0).finally(() => this.forget(tenant));
    });
  }
}
