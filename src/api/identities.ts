/**
 * Tells apart the tenants that have had one namespace name. A newly created Namespace is a new tenant. A
 * restored Namespace contains the random id that its tenant was given, and so is the same tenant.
 */

import { randomBytes, randomUUID } from "node:crypto";
import type { ConfigMap } from "kubernetes-types/core/v1.js";
import { compareText, hashObject, groupBy, sha256 } from "../base/data.ts";
import { withRetry } from "../base/http-client.ts";
import { SECOND } from "../base/time.ts";
import { hasStatus } from "../kube/client.ts";
import { Ledger, type LedgerOptions } from "./ledger.ts";
import { latestEntryWins } from "./ledger-records.ts";

/** The label and the name prefix of the ConfigMap that holds a tenant's id. */
export const ID_LABEL = "cladding.dev/tenant-id";
export const ID_PREFIX = "cladding-tenant-id-";

/** One Namespace that has been served under the name. These fields are stored in the ledger. */
export interface IdentityEntry {
  at: number;
  /** When it was first served. */
  since: number;
  /**
   * The Namespace's UID. Its only use is to recognize a Namespace that has lost its id, which is not a new
   * tenant.
   */
  uid: string;
  /** The key of an earlier entry of the same tenant. */
  sameAs?: string;
  /** The digests of the ids that the Namespace has held. */
  ids: string[];
  /** The digest of the storage key of a tenant from 0.1.0, whose backups have that key but no id. */
  key?: string;
  /** The grants of its FissionTenant, as `grantsIn` returns them. */
  grants?: string[];
  reclaimed?: true;
  purge?: "requested" | "done";
}

/**
 * The entries by key. A key is 12 random hexadecimal digits and is not secret. A tenant is named by its first
 * entry's key.
 */
export type IdentityRecord = Record<string, IdentityEntry>;

export const IDENTITY_RECORDS = latestEntryWins<IdentityEntry>("identities");

const KEY_LENGTH = 12;

export function newEntryKey(): string {
  return randomBytes(KEY_LENGTH / 2).toString("hex");
}

/**
 * Returns the digests of the ids in a namespace. An id that was restored from a namespace of another name is
 * ignored.
 */
export function idsIn(namespace: string, maps: ConfigMap[]): string[] {
  return maps.flatMap(({ data }) =>
    data?.namespace === namespace && /^[0-9a-f]{64}$/.test(data.id ?? "") ? sha256(data.id ?? "") : [],
  );
}

/**
 * Answers questions about the identity record of one namespace name. With no entries, the name has had only
 * one tenant.
 */
export class Identity {
  readonly record: IdentityRecord;
  /** The keys of the entries, oldest first. */
  readonly keys: string[];
  /**
   * The first tenant. Its keys derive from the name alone, and it owns whatever was stored without an entry
   * key.
   */
  readonly first: string | undefined;
  /** The current tenant. */
  readonly current: string | undefined;
  /** The other tenants that have not been purged, oldest first. */
  readonly former: string[];
  /** The grants that were given to other tenants, and so do not apply to the current one. */
  readonly withheld: string[];
  readonly #tenantOf = new Map<string, string>();
  readonly #keysOf: Map<string | undefined, string[]>;

  constructor(record: IdentityRecord = {}) {
    const entries = Object.entries(record).sort(([a, x], [b, y]) => x.since - y.since || compareText(a, b));
    for (const [key, { sameAs = "" }] of entries) this.#tenantOf.set(key, this.#tenantOf.get(sameAs) ?? key);
    this.record = record;
    this.keys = entries.map(([key]) => key);
    this.#keysOf = groupBy(this.keys, (key) => this.#tenantOf.get(key));
    this.first = this.keys[0];
    this.current = this.tenantOf(this.latest);
    this.former = this.tenants.filter((tenant) => tenant !== this.current);
    this.withheld = [
      ...new Set(entries.flatMap(([key, { grants = [] }]) => (this.isCurrent(key) ? [] : grants))),
    ];
  }

  /** The key of the entry for the Namespace that was served last. */
  get latest(): string | undefined {
    return this.keys.at(-1);
  }

  /** Whether the name has had more than one tenant. */
  get isReused(): boolean {
    return this.#keysOf.size > 1;
  }

  /** The tenants that have not been purged, oldest first. */
  get tenants(): string[] {
    return this.keys.filter((key) => this.tenantOf(key) === key && !this.isPurged(key));
  }

  tenantOf(key: string | undefined): string | undefined {
    return this.#tenantOf.get(key ?? "") ?? this.first;
  }

  isPurged(tenant: string | undefined): boolean {
    return this.record[tenant ?? ""]?.purge !== undefined;
  }

  keysOf(tenant: string | undefined): string[] {
    return this.#keysOf.get(tenant) ?? [];
  }

  /**
   * Returns whether data that was stored with this entry key, or with none, belongs to the current tenant.
   */
  isCurrent(key: string | undefined): boolean {
    return this.tenantOf(key) === this.current;
  }

  /**
   * Returns whether consent given on this date was given to the current tenant. Undated consent is for the
   * first tenant.
   */
  wasCurrentAt(date: string | undefined): boolean {
    const time = Date.parse(date ?? "");
    return this.isCurrent(this.keys.findLast((key) => (this.record[key]?.since ?? Infinity) <= time));
  }

  /**
   * Returns the string that the current tenant's keys derive from. For the first tenant it is the name, as
   * Fission's CLI expects.
   */
  keyScope(name: string): string {
    return this.current === this.first ? name : `${name}/${this.current}`;
  }

  /** Returns a name for a new archive: a UUID that ends in the key of the latest entry. */
  newArchiveName(): string {
    const name = randomUUID();
    return this.latest ? name.slice(0, -KEY_LENGTH) + this.latest : name;
  }

  tenantOfArchive(name: string): string | undefined {
    return this.tenantOf(name.slice(-KEY_LENGTH));
  }

  hasArchive(name: string): boolean {
    return this.tenantOfArchive(name) === this.current;
  }

  /** Returns the tenants that a Namespace matches, by its UID or by the digests of its ids or storage key. */
  tenantsMatching(uid: string | undefined, digests: string[]): string[] {
    const proves = (entry: IdentityEntry | undefined) =>
      entry &&
      (entry.uid === uid || [...entry.ids, entry.key].some((each) => each && digests.includes(each)));
    return this.tenants.filter((tenant) => this.keysOf(tenant).some((key) => proves(this.record[key])));
  }

  /** Returns a copy with the changes that `changeOf` gives for each entry. */
  with(changeOf: (entry: IdentityEntry, key: string) => Partial<IdentityEntry> | false): Identity {
    const entries = Object.entries(this.record).map(([key, entry]): [string, IdentityEntry] => {
      const changed = { ...entry, ...changeOf(entry, key) };
      const isSame = hashObject(changed) === hashObject(entry);
      return [key, isSame ? entry : { ...changed, at: Math.max(Date.now(), entry.at + 1) }];
    });
    return new Identity(Object.fromEntries(entries));
  }

  /**
   * Returns a copy in which the Namespace is the latest entry and is merged with `tenants`. With no
   * `tenants`, it is a new tenant.
   */
  withNamespace(uid: string, tenants: string[]): Identity {
    const last = this.record[this.latest ?? ""];
    const since = Math.max(Date.now(), (last?.since ?? 0) + 1);
    const served =
      last?.uid === uid && !last.purge
        ? this
        : new Identity({ ...this.record, [newEntryKey()]: { at: since, since, uid, ids: [] } });
    const joined = [...tenants, served.current];
    const [first, ...later] = served.keys.filter((key) => joined.includes(served.tenantOf(key)));
    return served.with((_, key) => later.includes(key) && { sameAs: first });
  }
}

export const UNRECORDED = new Identity();

/** Reads and updates the identity records in the ledger. */
export class Identities {
  readonly ledger: Ledger<IdentityRecord>;
  readonly #parsed = new WeakMap<IdentityRecord, Identity>();

  constructor(source: LedgerOptions | Ledger<IdentityRecord>) {
    this.ledger = source instanceof Ledger ? source : new Ledger(source, IDENTITY_RECORDS);
  }

  of(name: string): Identity {
    const record = this.ledger.read(name);
    if (!record) return UNRECORDED;
    if (!this.#parsed.has(record)) this.#parsed.set(record, new Identity(record));
    return this.#parsed.get(record) ?? UNRECORDED;
  }

  onChange(listener: (name: string) => void): void {
    this.ledger.onChange(listener);
  }

  /** Updates a record if `change` alters it. After a write conflict, `change` is called again. */
  change(name: string, change: (identity: Identity) => Identity, signal: AbortSignal): Promise<void> {
    const attempt = async () => {
      const before = this.of(name);
      const { record } = change(before);
      if (hashObject(record) !== hashObject(before.record)) await this.ledger.write(name, record, signal);
    };
    return withRetry(attempt, {
      retryForMs: 10 * SECOND,
      isRetryable: (error) => hasStatus(error, 409),
      signal,
    });
  }
}

/**
 * Returns a function that tests whether `spec.archivesOf` grants the archives of one of the tenants named
 * `owner`. An item is `NAMESPACE` for the first tenant of that name, or `NAMESPACE/KEY` for any of them.
 */
export function grantsArchives(archivesOf: string[] | undefined, owner: string, identity: Identity) {
  const granted = (archivesOf ?? []).flatMap((item) => {
    const [name, key] = item.split("/");
    const isKnown = key === undefined || identity.keys.length === 0 || identity.keys.includes(key);
    return name === owner && isKnown ? [identity.tenantOf(key)] : [];
  });
  return (tenant: string | undefined) => granted.includes(tenant);
}
