import { HttpError } from "../base/http-server.ts";
import type { ArchiveStore } from "./store.ts";

/** Holds each tenant's archives to its `archiveBytes`. */
export class ArchiveBudgets {
  readonly #store: ArchiveStore;
  readonly #budgetOf: (tenant: string) => number | undefined;
  readonly #turns = new Map<string | undefined, Promise<unknown>>();

  constructor(store: ArchiveStore, budgetOf: (tenant: string) => number | undefined) {
    this.#store = store;
    this.#budgetOf = budgetOf;
  }

  /** Throws a 429 unless there is room for `size` more bytes. */
  async check(tenant: string | undefined, size: number): Promise<void> {
    const budget = tenant && this.#budgetOf(tenant);
    if (!budget || (await this.#store.sizeOf(tenant)) + size <= budget) return;
    const fix = `Remove some with "clad archive delete -n ${tenant}", or ask for a larger budget.`;
    throw new HttpError(
      429,
      `This would take the archives of ${tenant} over its archiveBytes budget. ${fix}`,
      { retryAfter: 60 },
    );
  }

  /** One at a time for each tenant, so that two uploads cannot both take the last of the room. */
  async spend(tenant: string | undefined, size: number, commit: () => Promise<void>): Promise<void> {
    const mine = (this.#turns.get(tenant) ?? Promise.resolve())
      .catch(() => undefined)
      .then(() => this.check(tenant, size))
      .then(commit);
    this.#turns.set(tenant, mine);
    await mine.finally(() => this.#turns.get(tenant) === mine && this.#turns.delete(tenant));
  }
}
