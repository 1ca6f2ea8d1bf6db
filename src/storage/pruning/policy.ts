/**
 * Which archives go. That no Package names an archive proves nothing: after a restore its Package may be weeks away.
 * So only an archive that we have seen uploaded or used in the Namespace as it now exists can enter quarantine.
 */
import type { ArchiveEntry, ArchiveRecord } from "../../api/ledger-records.ts";
import { MINUTE } from "../../base/time.ts";

/** How long an upload may wait for its Package before its quarantine even begins. */
export const UPLOAD_GRACE_MS = 60 * MINUTE;

/** Of one tenant, which bounds its share of the ledger. Further archives are not pruned until there is room. */
export const MAX_ENTRIES = 10_000;

/** All that one round has found out about a tenant. */
export interface ObservedArchives {
  now: number;
  /** Of its Namespace. */
  uid: string;
  stored: string[];
  /** Named by its own Packages. */
  used: Set<string>;
  /** Named by a Package anywhere. That keeps an archive, but does not show that the tenant's own have arrived. */
  usedElsewhere: Set<string>;
}

export function nextArchiveRecord(
  record: ArchiveRecord,
  { now, uid, stored, used, usedElsewhere }: ObservedArchives,
): ArchiveRecord {
  const known = new Map(Object.entries(record).filter(([, entry]) => entry.uid === uid));
  const isWaiting = (entry?: ArchiveEntry) => entry?.state === "uploaded" && now - entry.at < UPLOAD_GRACE_MS;

  // These may have come since the store was listed.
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
