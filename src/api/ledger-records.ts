/** The topics of the ledger. */
import { hashObject, isRecord } from "../base/data.ts";
import { keyOf, type Ref, type Stored } from "../kube/objects.ts";
import type { QueueTrigger } from "./kinds.ts";
import type { RecordType } from "./ledger.ts";
import type { TenantSpec } from "./tenants.ts";

/** Only a tenant that has left, or that has more than a namespace in its spec, has one. */
export interface TenantRecord {
  at: string;
  /** For when the label or the seed makes a tenant during a restore, in the place of the FissionTenant that was saved. */
  spec?: TenantSpec;
  /** `labelled` means that `fission.io/enabled=true` has been on the namespace ever since, so it is no new request. */
  offboarded?: { labelled: boolean };
}

export interface TenancyMigrationRecord {
  at: string;
  from: "static";
  to: string;
  /** Namespaces that would have been dropped, and were given a FissionTenant. */
  held: string[];
  /** What the flip changes, a sentence each. */
  differences: string[];
}

/** Since when a tenant has had each of its routes. See `router/seniority.ts`. */
export type RouteRecord = Record<string, number>;

export interface LinkEntry {
  at: number;
  /** Absent once the target has gone. */
  state?: "served" | "revoked";
  /** The source's and the target's. They only ever make us hold back, from clearing a Secret or from telling it why. */
  uid?: string;
  targetUid?: string;
  /** The ConnectionSecretPropagation that allowed it, and the one that asked for it to be cleared on revoking. */
  resource?: string;
  clearedBy?: string;
  /** It was served through a plain key, which therefore means this target for good. */
  pinned?: boolean;
}

/** The links whose source is in one namespace, by `linkKey`. */
export type LinkRecord = Record<string, LinkEntry>;

export function linkKey(source: Ref, target: Ref): string {
  return `${source.name} ${keyOf(target)}`;
}

export interface ArchiveEntry {
  state: "uploaded" | "used" | "quarantined";
  /** Since when. */
  at: number;
  /** Of the Namespace. It only ever makes us hold back: what was seen before a restore says nothing of what is here now. */
  uid: string;
}

/** What we have seen of a tenant's archives, by name. See `storage/pruning/judge.ts`. */
export type ArchiveRecord = Record<string, ArchiveEntry>;

/** How a CanaryConfig has ended. */
export interface CanaryEntry {
  at: number;
  /** The fingerprint of the spec that it had. */
  spec: string;
  status: "succeeded" | "failed" | "aborted";
  message: string;
}

/** The consumer group that a MessageQueueTrigger had under Fission. */
export interface GroupEntry {
  at: number;
  group: string;
  /** The `queueSettingsOf` the spec that it had. */
  settings: string;
}

export function queueSettingsOf({ metadata, secret }: QueueTrigger["spec"]): string {
  return hashObject([metadata ?? {}, secret ?? ""]);
}

/** Fission names it after the trigger's UID, which a restore does not keep. */
export function groupUnderFission({ metadata, spec }: Stored<QueueTrigger>): GroupEntry {
  return { at: Date.now(), group: metadata.uid, settings: queueSettingsOf(spec) };
}

export function latestWins<R extends { at: string }>(name: string): RecordType<R> {
  return {
    name,
    isRecord: (value): value is R => isRecord(value) && typeof value.at === "string",
    merge: (a, b) => (a.at > b.at ? a : b),
  };
}

export const TENANT_RECORDS = latestWins<TenantRecord>("tenants");
export const TENANCY_MIGRATION_RECORDS = latestWins<TenancyMigrationRecord>("flip");

export const ROUTE_RECORDS: RecordType<RouteRecord> = {
  name: "routes",
  perIdentity: true,
  shardable: true,
  isRecord: (value): value is RouteRecord => isRecord(value) && Object.values(value).every(Number.isFinite),
  merge: (a, b) => ({
    ...a,
    ...Object.fromEntries(Object.entries(b).map(([key, since]) => [key, Math.min(since, a[key] ?? since)])),
  }),
};

export function latestEntryWins<E extends { at: number }>(name: string): RecordType<Record<string, E>> {
  return {
    name,
    shardable: true,
    isRecord: (value): value is Record<string, E> =>
      isRecord(value) && Object.values(value).every((entry) => isRecord(entry) && Number.isFinite(entry.at)),
    merge: (a, b) => ({
      ...a,
      ...Object.fromEntries(Object.entries(b).filter(([key, { at }]) => at > (a[key]?.at ?? 0))),
    }),
  };
}

export const LINK_RECORDS = latestEntryWins<LinkEntry>("links");
export const ARCHIVE_RECORDS = latestEntryWins<ArchiveEntry>("archives");
export const CANARY_RECORDS = { ...latestEntryWins<CanaryEntry>("canaries"), perIdentity: true };
export const GROUP_RECORDS = { ...latestEntryWins<GroupEntry>("groups"), perIdentity: true };
