/** The record types of the ledger. Their field names are stored, and must not change. */

import { hashObject, isRecord } from "../base/data.ts";
import { keyOf, type Ref, type Stored } from "../kube/objects.ts";
import type { QueueTrigger } from "./kinds.ts";
import type { RecordType } from "./ledger.ts";
import type { TenantSpec } from "./tenants.ts";

/** The labels of a tenant's FissionTenant, and the UID of the one that has them. */
export interface LabelRecord {
  at: string;
  uid: string;
  labels: Record<string, string>;
}

/** The record of a tenant that has been offboarded, or whose spec has more than a namespace. */
export interface TenantRecord {
  at: string;
  /**
   * The spec to use if a label or the seed Job creates the FissionTenant before a restore brings the saved
   * one.
   */
  spec?: TenantSpec;
  /**
   * `labelled` means that the namespace has had `fission.io/enabled=true` ever since, so the label is not a
   * new request.
   */
  offboarded?: { labelled: boolean };
}

/** The record of a change from `static` mode to another tenancy mode. */
export interface TenancyMigrationRecord {
  at: string;
  from: "static";
  to: string;
  /** The namespaces that would no longer have been served, and were given a FissionTenant. */
  held: string[];
  /** One sentence for each thing that the migration changes. */
  differences: string[];
}

/** When a tenant claimed each of its routes. `router/controller/precedence-format.ts` has the encoding. */
export type RouteRecord = Record<string, number>;

export interface LinkEntry {
  at: number;
  /** Absent once the target has been deleted. */
  state?: "served" | "revoked";
  /**
   * The UIDs of the source and the target. A mismatch only stops the propagator from clearing or annotating a
   * Secret.
   */
  uid?: string;
  targetUid?: string;
  /**
   * The propagation resource that allowed the link. `clearedBy` is the one that asked to clear it on
   * revocation.
   */
  resource?: string;
  clearedBy?: string;
  /** The UID of the TenantPropagation that accepted the link. */
  acceptanceUid?: string;
  /**
   * Set if the link was served through a plain consent key, which from then on refers to this target only.
   */
  pinned?: boolean;
}

/** The links whose source is in one namespace, by `linkKey`. */
export type LinkRecord = Record<string, LinkEntry>;

export function linkKey(source: Ref, target: Ref): string {
  return `${source.name} ${keyOf(target)}`;
}

export interface ArchiveEntry {
  state: "uploaded" | "used" | "quarantined";
  /** When the archive entered this state. */
  at: number;
  /** The Namespace's UID. An entry from before a restore has another UID, and is then no reason to prune. */
  uid: string;
}

/** What storage has observed of a tenant's archives, by name. See `storage/pruning/policy.ts`. */
export type ArchiveRecord = Record<string, ArchiveEntry>;

/** How a CanaryConfig has ended. */
export interface CanaryEntry {
  at: number;
  /** The hash of its spec at that time. */
  spec: string;
  status: "succeeded" | "failed" | "aborted";
  message: string;
}

/** The consumer group that a MessageQueueTrigger had under Fission. */
export interface GroupEntry {
  at: number;
  group: string;
  /** The result of `queueSettingsOf` for its spec at that time. */
  settings: string;
}

export function queueSettingsOf({ metadata, secret }: QueueTrigger["spec"]): string {
  return hashObject([metadata ?? {}, secret ?? ""]);
}

/**
 * Returns a trigger's consumer group under Fission. Its name is the trigger's UID, which a restore does not
 * keep.
 */
export function groupUnderFission({ metadata, spec }: Stored<QueueTrigger>): GroupEntry {
  return { at: Date.now(), group: metadata.uid, settings: queueSettingsOf(spec) };
}

/** Returns a record type in which the newer of two records wins a merge. */
export function latestWins<R extends { at: string }>(name: string): RecordType<R> {
  return {
    name,
    isRecord: (value): value is R => isRecord(value) && typeof value.at === "string",
    merge: (a, b) => (a.at > b.at ? a : b),
  };
}

export const TENANT_RECORDS = latestWins<TenantRecord>("tenants");
export const LABEL_RECORDS = latestWins<LabelRecord>("labels");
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

/** Returns a record type that is a map, in which the newer of two entries wins a merge. */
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
export const CONFIGMAP_LINK_RECORDS = latestEntryWins<LinkEntry>("configmap-links");
export const ARCHIVE_RECORDS = latestEntryWins<ArchiveEntry>("archives");
export const CANARY_RECORDS = { ...latestEntryWins<CanaryEntry>("canaries"), perIdentity: true };
export const GROUP_RECORDS = { ...latestEntryWins<GroupEntry>("groups"), perIdentity: true };
