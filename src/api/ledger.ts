import type { ConfigMap } from "kubernetes-types/core/v1.js";
import { containsFields, getOrCreate, groupBy, parseJson, sha256 } from "../base/data.ts";
import type { Logger } from "../base/log.ts";
import type { Index } from "../kube/cache.ts";
import type { KubeClient } from "../kube/client.ts";
import { Informer } from "../kube/informer.ts";
import { ConfigMaps } from "../kube/kinds.ts";
import { refOf, selector, type Stored } from "../kube/objects.ts";
import { Label } from "./names.ts";

/** One kind of record. */
export interface RecordType<R> {
  name: string;
  /** Its entries stand alone, so a record that is too large for one ConfigMap can be spread over several. */
  shardable?: true;
  /** Its records are one tenant's, and a later tenant of the same name does not see them. */
  perIdentity?: boolean;
  isRecord(value: unknown): value is R;
  /** A restore can put an old record beside a new one. The result must not depend on their order. */
  merge(a: R, b: R): R;
}

export interface LedgerOptions {
  kube: KubeClient;
  log: Logger;
  signal: AbortSignal;
  controlPlane: string;
  /** Without it, the records of all tenants of a name are read as one. */
  tenants?: { identities: Holders };
}

/** Which tenant has each name. See `identities.ts`. */
interface Holders {
  of(name: string): { latest: string | undefined; isPresent(key: string | undefined): boolean };
  onChange(listener: (name: string) => void): void;
}

/** On an entry of a topic that is `perIdentity`: the key of that tenant's identity. */
export const IDENTITY_LABEL = "cladding.dev/identity";

/** The shard for what concerns no one tenant. */
export const GLOBAL_SHARD = "";

const FORMAT = "1";

/** Half of what a ConfigMap may hold, since parts are not quite even. */
const PART_BYTES = 512 * 1024;

/**
 * What must outlive a restore and cannot be derived: ConfigMaps in our own namespace, one for each topic and tenant.
 * Their names are random, because a restore skips an object that exists, and we may have written ours first.
 */
export class Ledger<R> {
  readonly informer: Informer<ConfigMap>;
  readonly #options: LedgerOptions;
  readonly #topic: RecordType<R>;
  readonly #holders: Holders | undefined;
  readonly #entriesNamed: Index<Stored<ConfigMap>>;
  readonly #merged = new Map<string, R>();
  /** The UIDs of entries that we have deleted, until the watch says so too. */
  readonly #deleted = new Set<string>();
  readonly #parsed = new WeakMap<ConfigMap, R | undefined>();

  constructor(options: LedgerOptions, topic: RecordType<R>) {
    const { kube, log, signal, controlPlane } = options;
    const scope = { labelSelector: selector({ [Label.ledger]: topic.name }) };
    this.#options = options;
    this.#topic = topic;
    this.#holders = topic.perIdentity ? options.tenants?.identities : undefined;
    this.informer = new Informer({ kube, log, signal, kind: ConfigMaps, scope }).open(controlPlane);
    this.#entriesNamed = this.informer.index((entry) => (this.#recordIn(entry) ? [tenantOf(entry)] : []));
    this.informer.onChange(({ object, deleted }) => deleted && this.#deleted.delete(object.metadata.uid));
    this.onChange((tenant) => this.#merged.delete(tenant));
  }

  get isSynced(): boolean {
    return this.informer.isSynced(this.#options.controlPlane);
  }

  /** Those that have an entry. */
  tenants(): string[] {
    return [...new Set(this.informer.all().map(tenantOf))];
  }

  read(tenant: string): R | undefined {
    const [first, ...others] = this.parts(tenant);
    if (!first || others.length === 0) return first;
    return getOrCreate(this.#merged, tenant, () =>
      others.reduce<R>((a, b) => this.#topic.merge(a, b), first),
    );
  }

  /** What `read` merges, for a record so large that merging it would block the event loop. */
  parts(tenant: string): R[] {
    return this.#entriesOf(tenant).flatMap((entry) => this.#recordIn(entry) ?? []);
  }

  /** When this cluster last gained an entry for the tenant. After a restore, that is the time of the restore. */
  arrivedAt(tenant: string): number {
    return Math.max(
      0,
      ...this.#entriesOf(tenant).map(({ metadata }) => Date.parse(metadata.creationTimestamp ?? "")),
    );
  }

  onChange(listener: (tenant: string) => void): void {
    this.informer.onChange(({ object }) => listener(tenantOf(object)));
    this.#holders?.onChange((tenant) => this.#entriesNamed.has(tenant) && listener(tenant));
  }

  /** Replaces what `read` gives. Throws a 409 if that has changed in the meantime. */
  async write(tenant: string, record: R | undefined, signal: AbortSignal): Promise<void> {
    await this.writeParts(tenant, record ? this.#divide(record) : [], signal);
  }

  /** The same for a record that the caller has divided, with `partCount` and `partOf`, and turned into JSON. */
  async writeParts(tenant: string, parts: string[], signal: AbortSignal): Promise<void> {
    const { kube, controlPlane: namespace } = this.#options;
    const entries = new Set(this.#entriesOf(tenant));
    const key = this.#holders?.of(tenant).latest;
    const metadata = {
      namespace,
      generateName: `ledger-${this.#topic.name}-${tenant && `${tenant}-`}`,
      labels: {
        [Label.ledger]: this.#topic.name,
        [Label.tenant]: tenant,
        ...(key && { [IDENTITY_LABEL]: key }),
      },
    };
    // The last first, so that when a record is spread wider, no entry leaves its part before it is in its new one.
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
    const identity = this.#holders?.of(tenant);
    return this.#entriesNamed(tenant).filter(
      ({ metadata }) =>
        !this.#deleted.has(metadata.uid) && (identity?.isPresent(metadata.labels?.[IDENTITY_LABEL]) ?? true),
    );
  }

  #divide(record: NonNullable<R>): string[] {
    const text = JSON.stringify(record);
    const count = partCount(text.length);
    if (count === 1 || !this.#topic.shardable) return [text];
    const parts = groupBy(Object.entries(record), ([key]) => partOf(key, count));
    return Array.from({ length: count }, (_, part) =>
      JSON.stringify(Object.fromEntries(parts.get(part) ?? [])),
    );
  }

  #recordIn(entry: ConfigMap): R | undefined {
    if (!this.#parsed.has(entry)) this.#parsed.set(entry, recordIn(entry, this.#topic));
    return this.#parsed.get(entry);
  }
}

/** How many ConfigMaps a divisible record of this size takes. */
export function partCount(bytes: number): number {
  return 2 ** Math.max(Math.ceil(Math.log2(bytes / PART_BYTES)), 0);
}

export function partOf(key: string, count: number): number {
  return count === 1 ? 0 : parseInt(sha256(key).slice(0, 6), 16) % count;
}

/** An entry that is damaged, or of a later format, is neither used nor touched. */
export function recordIn<R>({ data }: ConfigMap, topic: RecordType<R>): R | undefined {
  const value = data?.format === FORMAT ? parseJson(data.record ?? "") : undefined;
  return topic.isRecord(value) ? value : undefined;
}

/** By tenant, for a command that lists a topic's entries once. */
export function recordsIn<R>(entries: Stored<ConfigMap>[], topic: RecordType<R>): Map<string, R> {
  const records = new Map<string, R>();
  for (const entry of entries) {
    const [record, before] = [recordIn(entry, topic), records.get(tenantOf(entry))];
    if (record) records.set(tenantOf(entry), before ? topic.merge(before, record) : record);
  }
  return records;
}

function tenantOf({ metadata }: Stored): string {
  return metadata.labels?.[Label.tenant] ?? GLOBAL_SHARD;
}
