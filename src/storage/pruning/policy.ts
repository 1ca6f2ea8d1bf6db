/**
 * Decides which archives enter and leave quarantine. An archive that no Package refers to may still be
 * needed, because a restore can bring its Package weeks later. So an archive enters quarantine only if
 * storagesvc has seen it uploaded or used since the tenant's Namespace was created.
 */

import type { ArchiveEntry, ArchiveRecord } from "../../api/ledger-records.ts";
import { MINUTE } from "../../base/time.ts";

/** How long a new upload may be without a Package before its quarantine begins. */
export const UPLOAD_GRACE_MS = 60 * MINUTE;

/**
 * The limit for one tenant's record, which bounds its share of the ledger. Further archives are not pruned
 * until there is room.
 */
export const MAX_ENTRIES = 10_000;

/** What one round of the pruner has observed about a tenant. Archives are given by name. */
export interface ObservedArchives {
  now: number;
  /** The UID of the tenant's Namespace. */
  uid: string;
  stored: string[];
  /** The archives that the tenant's own Packages refer to. */
  used: Set<string>;
  /**
   * The archives that a Package in any namespace refers to. Such a reference keeps an archive, but does not
   * show that the tenant's own Packages have been restored.
   */
  usedElsewhere: Set<string>;
}

/** Returns the tenant's record after a round of the pruner. */
export function nextArchiveRecord(
  record: ArchiveRecord,
  { now, uid, stored, used, usedElsewhere }: ObservedArchives,
): ArchiveRecord {
  const known = new Map(Object.entries(record).filter(([, entry]) => entry.uid === uid));
  const isWaiting = (entry?: ArchiveEntry) => entry?.state === "uploaded" && now - entry.at < UPLOAD_GRACE_MS;

  // Recent uploads are kept even if they are not in `stored`, because they may have arrived after the store
  // was listed.
  const next = new Map([...known].filter(([, entry]) => isWaiting(entry)));
  for (const name of stored) {
    const entry = known.get(name);
    const setState = (state: ArchiveEntry["state"]) =>
      next.set(name, entry?.state === state ? entry : { state, at: now, uid });
    if (used.has(name) || (entry && usedElsewhere.has(name))) setState("used");
    else if (entry && !isWaiting(entry)) setState("quarantined");
  }
  const knownFirst = [...next].sort(([a], [b]) => Number(known.has(b)) - Number(known.has(a)));
  return Object.fromEntries(knownFirst.slice(0, MAX_ENTRIES));
}

/** Ends the quarantine of the archives that `isSelected` accepts. */
export function endQuarantine(
  record: ArchiveRecord,
  now: number,
  isSelected: (name: string) => boolean = () => true,
): ArchiveRecord {
  return Object.fromEntries(
    Object.entries(record).map(([name, entry]) => [
      name,
      entry.state === "quarantined" && isSelected(name) ? { ...entry, state: "used", at: now } : entry,
    ]),
  );
}
