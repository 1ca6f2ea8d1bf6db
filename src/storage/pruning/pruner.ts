import { grantsArchives } from "../../api/identities.ts";
import { groupBy } from "../../base/data.ts";
import { poll, sleepOrAbort } from "../../base/time.ts";
import type { Context } from "../../component/context.ts";
import { listReferences } from "../references.ts";
import type { Archive, ArchiveStore } from "../store.ts";
import { Figures, type ArchiveState } from "./metrics.ts";
import type { History } from "./records.ts";
import { judge, release } from "./policy.ts";

export interface PruningSettings {
  intervalMs: number;
  quarantineMs: number;
  /** Whether we may list Packages cluster-wide, and so those of namespaces that are no longer tenants. */
  seesAllPackages: boolean;
}

/** Deletes archives that have gone unused for a whole quarantine. Whatever it cannot be sure of stays. */
export class Pruner {
  readonly #context: Context;
  readonly #store: ArchiveStore;
  readonly #history: History;
  readonly #settings: PruningSettings;
  readonly #figures: Figures;

  constructor(context: Context, store: ArchiveStore, history: History, settings: PruningSettings) {
    this.#context = context;
    this.#store = store;
    this.#history = history;
    this.#settings = settings;
    this.#figures = new Figures(context.metrics);
  }

  /** Never rejects. */
  async run(leaderSignal: AbortSignal): Promise<void> {
    await poll(() => leaderSignal.aborted || this.#history.ledger.isSynced, { timeoutMs: Infinity });
    while (!leaderSignal.aborted) {
      try {
        this.#figures.rounds[await this.#round(leaderSignal)]++;
      } catch (error) {
        if (leaderSignal.aborted) break;
        this.#figures.rounds.failed++;
        this.#context.log.warn("nothing was pruned in this round", { error });
      }
      await sleepOrAbort(this.#settings.intervalMs, leaderSignal);
    }
    this.#figures.archives.clear();
  }

  async #round(leaderSignal: AbortSignal): Promise<"complete" | "partial"> {
    const archives = await this.#store.list();
    const byOwner = groupBy(
      archives.filter((each) => !this.#isFormers(each)),
      ({ owner }) => owner,
    );
    const owners = new Set(
      [...byOwner.keys(), ...this.#history.ledger.tenants()].flatMap((each) => each ?? []),
    );
    const prunable = new Set([...owners].filter((owner) => this.#mayPrune(owner)));
    const needsAll = this.#settings.seesAllPackages && prunable.size > 0;
    const usedElsewhere = needsAll ? await this.#namesUsedIn(undefined, leaderSignal) : new Set<string>();

    const states = new Map(
      archives.map((each): [Archive, ArchiveState] => [
        each,
        this.#isFormers(each) ? "former" : each.owner ? "kept" : "unscoped",
      ]),
    );
    let result: "complete" | "partial" = "complete";
    for (const tenant of owners) {
      leaderSignal.throwIfAborted();
      const stored = byOwner.get(tenant) ?? [];
      try {
        if (!prunable.has(tenant) || !(await this.#judge(tenant, stored, usedElsewhere, leaderSignal))) {
          // Its quarantines start anew when it is back.
          await this.#history.change(tenant, (record) => release(record, Date.now()), leaderSignal);
          continue;
        }
        for (const archive of stored) {
          if (await this.#deleteIfDue(tenant, archive, leaderSignal)) states.delete(archive);
          else states.set(archive, this.#history.ledger.read(tenant)?.[archive.name]?.state ?? "kept");
        }
      } catch (error) {
        leaderSignal.throwIfAborted();
        result = "partial";
        this.#context.log.warn("a tenant's archives could not be pruned", { namespace: tenant, error });
      }
    }
    this.#figures.archives = groupBy(states.keys(), (archive) => states.get(archive) ?? "kept");
    return result;
  }

  /** An heir's Packages come with a restore, at a time that we cannot know. */
  #mayPrune(tenant: string): boolean {
    const { tenants } = this.#context;
    const identity = tenants.identities.of(tenant);
    return (
      tenants.phaseOf(tenant) === "active" &&
      !tenants
        .names()
        .some((heir) => grantsArchives(tenants.get(heir)?.archivesOf, tenant, identity)(identity.present))
    );
  }

  /** Those of an earlier tenant of the name stay until they are reclaimed or purged. */
  #isFormers({ owner, name }: Archive): boolean {
    return owner !== undefined && !this.#context.tenants.identities.of(owner).hasArchive(name);
  }

  /** Brings the tenant's record up to date, and says whether it could. */
  async #judge(tenant: string, archives: Archive[], usedElsewhere: Set<string>, leaderSignal: AbortSignal) {
    // In this order, so that no Package of an earlier Namespace can vouch for a later one.
    const uid = await this.#history.incarnationOf(tenant, leaderSignal);
    if (!uid) return false;
    const used = await this.#namesUsedIn(tenant, leaderSignal);
    const findings = { uid, used, usedElsewhere, stored: archives.map(({ name }) => name) };
    await this.#history.change(
      tenant,
      (record) => judge(record, { ...findings, now: Date.now() }),
      leaderSignal,
    );
    return true;
  }

  async #deleteIfDue(tenant: string, archive: Archive, leaderSignal: AbortSignal): Promise<boolean> {
    const since = this.#history.quarantinedAt(tenant, archive.name);
    if (since === undefined || Date.now() - since < this.#settings.quarantineMs) return false;
    if (leaderSignal.aborted || !this.#mayPrune(tenant) || this.#isFormers(archive)) return false;

    await this.#store.remove(archive);
    this.#figures.pruned.archives++;
    this.#figures.pruned.bytes += archive.size;
    this.#context.log.info("archive pruned", {
      namespace: tenant,
      name: archive.name,
      size: archive.size,
      unusedSince: new Date(since).toISOString(),
    });
    return true;
  }

  async #namesUsedIn(namespace: string | undefined, leaderSignal: AbortSignal): Promise<Set<string>> {
    return new Set(
      (await listReferences(this.#context.kube, namespace, leaderSignal)).map(({ name }) => name),
    );
  }
}
