/**
 * The ledger stores state that must survive a restore and cannot be derived. It is a set of ConfigMaps in the
 * control plane's namespace, one or more for each record type and tenant.
 */

import type { ConfigMap } from "kubernetes-types/core/v1.js";
import { containsFields, getOrCreate, groupBy, parseJson, sha256 } from "../base/data.ts";
import type { Logger } from "../base/log.ts";
import type { Index } from "../kube/cache.ts";
import type { KubeClient } from "../kube/client.ts";
import { Informer } from "../kube/informer.ts";
import { ConfigMaps } from "../kube/kinds.ts";
import { refOf, selector, type Stored } from "../kube/objects.ts";
import { Label } from "./names.ts";

/** One type of record, such as the routes that each tenant has claimed. */
export interface RecordType<R> {
  name: string;
  /**
   * Set if the record is a map of independent entries, so that a large one can be split over several
   * ConfigMaps.
   */
  shardable?: true;
  /** Set if a record belongs to one tenant, and a later tenant of the same name must not see it. */
  perIdentity?: boolean;
  isRecord(value: unknown): value is R;
  /**
   * Combines two records, because a restore can put an old one beside a new one. Their order must not matter.
   */
  merge(a: R, b: R): R;
}

export interface LedgerOptions {
  kube: KubeClient;
  log: Logger;
  signal: AbortSignal;
  controlPlane: string;
  /** Without this, the records of all tenants of one name are merged. */
  tenants?: { identities: IdentityLookup };
}

/** The part of `Identities` that the ledger needs. */
interface IdentityLookup {
  of(name: string): { latest: string | undefined; isCurrent(key: string | undefined): boolean };
  onChange(listener: (name: string) => void): void;
}

/** On a ConfigMap of a `perIdentity` record type: the entry key of the tenant that it belongs to. */
export const IDENTITY_LABEL = "cladding.dev/identity";

/** The tenant name under which install-wide records are stored. */
export const GLOBAL_SHARD = "";

const FORMAT = "1";

/** Half of a ConfigMap's size limit, because parts are not exactly equal in size. */
const PART_BYTES = 512 * 1024;

/**
 * Reads and writes the records of one type. The ConfigMaps have random names, because a restore skips an
 * object that exists, and a running controller may have written its record before the restore.
 */
export class Ledger<R> {
  readonly informer: Informer<ConfigMap>;
  readonly #options: LedgerOptions;
  readonly #type: RecordType<R>;
  readonly #identities: IdentityLookup | undefined;
  readonly #entriesNamed: Index<Stored<ConfigMap>>;
  readonly #merged = new Map<string, R>();
  /** The UIDs of ConfigMaps that this process has deleted, until the watch reports it. */
  readonly #deleted = new Set<string>();
  readonly #parsed = new WeakMap<ConfigMap, R | undefined>();

  constructor(options: LedgerOptions, type: RecordType<R>) {
    const { kube, log, signal, controlPlane } = options;
    const scope = { labelSelector: selector({ [Label.ledger]: type.name }) };
    this.#options = options;
    this.#type = type;
    this.#identities = type.perIdentity ? options.tenants?.identities : undefined;
    this.informer = new Informer({ kube, log, signal, kind: ConfigMaps, scope }).open(controlPlane);
    this.#entriesNamed = this.informer.index((entry) => (this.#recordIn(entry) ? [tenantOf(entry)] : []));
    this.informer.onChange(({ object, deleted }) => deleted && this.#deleted.delete(object.metadata.uid));
    this.onChange((tenant) => this.#merged.delete(tenant));
  }

  get isSynced(): boolean {
    return this.informer.isSynced(this.#options.controlPlane);
  }

  /** Returns the tenants that have a record. */
  tenants(): string[] {
    return [...new Set(this.informer.all().map(tenantOf))];
  }

  read(tenant: string): R | undefined {
    const [first, ...others] = this.parts(tenant);
    if (!first || others.length === 0) return first;
    return getOrCreate(this.#merged, tenant, () => others.reduce<R>((a, b) => this.#type.merge(a, b), first));
  }

  /**
   * Returns a tenant's record unmerged, for one that is so large that merging it would block the event loop.
   */
  parts(tenant: string): R[] {
    return this.#entriesOf(tenant).flatMap((entry) => this.#recordIn(entry) ?? []);
  }

  /**
   * Returns when the tenant's newest ConfigMap was created in this cluster. After a restore, that is the time
   * of the restore.
   */
  arrivedAt(tenant: string): number {
    return Math.max(
      0,
      ...this.#entriesOf(tenant).map(({ metadata }) => Date.parse(metadata.creationTimestamp ?? "")),
    );
  }

  onChange(listener: (tenant: string) => void): void {
    this.informer.onChange(({ object }) => listener(tenantOf(object)));
    this.#identities?.onChange((tenant) => this.#entriesNamed.has(tenant) && listener(tenant));
  }

  /** Replaces a tenant's record, or deletes it. Throws a 409 if it has changed since it was read. */
  async write(tenant: string, record: R | undefined, signal: AbortSignal): Promise<void> {
    await this.writeParts(tenant, record ? this.#split(record) : [], signal);
  }

  /** Like `write`, for a record that the caller has split with `partCount` and `partOf`, and serialized. */
  async writeParts(tenant: string, parts: string[], signal: AbortSignal): Promise<void> {
    const { kube, controlPlane: namespace } = this.#options;
    const entries = new Set(this.#entriesOf(tenant));
    const key = this.#identities?.of(tenant).latest;
    const metadata = {
      namespace,
      generateName: `ledger-${this.#type.name}-${tenant && `${tenant}-`}`,
      labels: {
        [Label.ledger]: this.#type.name,
        [Label.tenant]: tenant,
        ...(key && { [IDENTITY_LABEL]: key }),
      },
    };
    // Write the last part first. When a record is split further, each entry is then in its new part before it
    // leaves the old.
    for (const [part, text] of [...parts.entries()].reverse()) {
      const data = { format: FORMAT, part: String(part), record: text };
      const kept = [...entries].find((entry) => entry.data?.part === data.part);
      if (!kept)
        this.informer.applyWatchEvent(await kube.create(ConfigMaps, { metadata, data }, { signal }), false);
      else if (entries.delete(kept) && !containsFields(kept.data, data))
        this.informer.updateFromWrite(await kube.update(ConfigMaps, { ...kept, data }, { signal }));
    }
    for (const entry of entries) {
      const { uid, resourceVersion } = entry.metadata;
      await kube.delete(ConfigMaps, refOf(entry), { uid, resourceVersion, signal });
      if (this.informer.get(refOf(entry))?.metadata.uid === uid) this.#deleted.add(uid);
      this.#merged.delete(tenant);
    }
  }

  #entriesOf(tenant: string): Stored<ConfigMap>[] {
    const identity = this.#identities?.of(tenant);
    return this.#entriesNamed(tenant).filter(
      ({ metadata }) =>
        !this.#deleted.has(metadata.uid) && (identity?.isCurrent(metadata.labels?.[IDENTITY_LABEL]) ?? true),
    );
  }

  #split(record: NonNullable<R>): string[] {
    const text = JSON.stringify(record);
    const count = partCount(text.length);
    if (count === 1 || !this.#type.shardable) return [text];
    const parts = groupBy(Object.entries(record), ([key]) => partOf(key, count));
    return Array.from({ length: count }, (_, part) =>
      JSON.stringify(Object.fromEntries(parts.get(part) ?? [])),
    );
  }

  #recordIn(entry: ConfigMap): R | undefined {
    if (!this.#parsed.has(entry)) this.#parsed.set(entry, recordIn(entry, this.#type));
    return this.#parsed.get(entry);
  }
}

/** Returns how many ConfigMaps a shardable record of this size needs. */
export function partCount(bytes: number): number {
  return 2 ** Math.max(Math.ceil(Math.log2(bytes / PART_BYTES)), 0);
}

export function partOf(key: string, count: number): number {
  return count === 1 ? 0 : parseInt(sha256(key).slice(0, 6), 16) % count;
}

/**
 * Returns the record in a ConfigMap. One that is damaged or of a later format is ignored, and never modified.
 */
export function recordIn<R>({ data }: ConfigMap, type: RecordType<R>): R | undefined {
  const value = data?.format === FORMAT ? parseJson(data.record ?? "") : undefined;
  return type.isRecord(value) ? value : undefined;
}

/** Merges listed ConfigMaps into records by tenant, for a command that needs no watch. */
export function recordsIn<R>(entries: Stored<ConfigMap>[], type: RecordType<R>): Map<string, R> {
  const records = new Map<string, R>();
  for (const entry of entries) {
    const [record, before] = [recordIn(entry, type), records.get(tenantOf(entry))];
    if (record) records.set(tenantOf(entry), before ? type.merge(before, record) : record);
  }
  return records;
}

function tenantOf({ metadata }: Stored): string {
  return metadata.labels?.[Label.tenant] ?? GLOBAL_SHARD;
}
