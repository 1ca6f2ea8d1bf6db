/**
 * Which tenant has a namespace's name. A Namespace that is made afresh is a new tenant. One that is restored brings the
 * random id that its tenant was given, and is that tenant again.
 */
import { randomBytes, randomUUID } from "node:crypto";
import type { ConfigMap } from "kubernetes-types/core/v1.js";
import { compareText, hashObject, groupBy, sha256 } from "../base/data.ts";
import { withRetry } from "../base/http-client.ts";
import { SECOND } from "../base/time.ts";
import { hasStatus } from "../kube/client.ts";
import { Ledger, type LedgerOptions } from "./ledger.ts";
import { latestEntryWins } from "./ledger-records.ts";

/** The label of a ConfigMap that holds a tenant's id, and the start of its name. */
export const ID_LABEL = "cladding.dev/tenant-id";
export const ID_PREFIX = "cladding-tenant-id-";

/** One Namespace that has been served under the name. */
export interface IdentityEntry {
  at: number;
  /** When it was first served. */
  since: number;
  /** It only ever makes us hold back: a Namespace that has lost its id is not a new tenant. */
  uid: string;
  /** The key of an earlier entry of the same tenant. */
  sameAs?: string;
  /** The digests of the ids that it has held. */
  ids: string[];
  /** The digest of the storage key of a tenant from before there were ids, whose backups have that instead. */
  key?: string;
  /** What the FissionTenant has granted it, as `grantsIn` gives that. */
  grants?: string[];
  reclaimed?: true;
  purge?: "requested" | "done";
}

/** By a key of 12 random hexadecimal digits, which is no secret. A tenant is called by the key of its first entry. */
export type IdentityRecord = Record<string, IdentityEntry>;

export const IDENTITY_RECORDS = latestEntryWins<IdentityEntry>("identities");

const KEY_LENGTH = 12;

export function newEntryKey(): string {
  return randomBytes(KEY_LENGTH / 2).toString("hex");
}

/** The ids in a namespace, as digests. One that a restore under another name has brought does not count. */
export function idsIn(namespace: string, maps: ConfigMap[]): string[] {
  return maps.flatMap(({ data }) =>
    data?.namespace === namespace && /^[0-9a-f]{64}$/.test(data.id ?? "") ? sha256(data.id ?? "") : [],
  );
}

/** What the record of one name means. Without entries, the name has its first tenant. */
export class Identity {
  readonly record: IdentityRecord;
  /** The keys of the entries, oldest first. */
  readonly keys: string[];
  /** The first tenant has the keys that derive from the name alone, and whatever was stored with no entry's key. */
  readonly first: string | undefined;
  readonly present: string | undefined;
  /** The other tenants that have not been purged, oldest first. */
  readonly former: string[];
  /** What was granted to other tenants, and so does not apply to the present one. */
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
    this.present = this.tenantOf(this.latest);
    this.former = this.tenants.filter((tenant) => tenant !== this.present);
    this.withheld = [
      ...new Set(entries.flatMap(([key, { grants = [] }]) => (this.isPresent(key) ? [] : grants))),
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

  /** Those that have not been purged, oldest first. */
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

  /** Whether what was stored with this entry's key, or with none, is the present tenant's. */
  isPresent(key: string | undefined): boolean {
    return this.tenantOf(key) === this.present;
  }

  /** Whether a consent of this date was given to the present tenant. One with no date was given to the first. */
  wasPresentAt(date: string | undefined): boolean {
    const time = Date.parse(date ?? "");
    return this.isPresent(this.keys.findLast((key) => (this.record[key]?.since ?? Infinity) <= time));
  }

  /** What the present tenant's keys derive from. The first tenant's is the name alone, as the stock CLI expects. */
  keyScope(name: string): string {
    return this.present === this.first ? name : `${name}/${this.present}`;
  }

  /** A UUID that ends in the key of the latest entry. */
  newArchiveName(): string {
    const name = randomUUID();
    return this.latest ? name.slice(0, -KEY_LENGTH) + this.latest : name;
  }

  tenantOfArchive(name: string): string | undefined {
    return this.tenantOf(name.slice(-KEY_LENGTH));
  }

  hasArchive(name: string): boolean {
    return this.tenantOfArchive(name) === this.present;
  }

  /** The tenants that a Namespace is, by its UID and by the digests of its ids or of its storage key. */
  provenBy(uid: string | undefined, digests: string[]): string[] {
    const proves = (entry: IdentityEntry | undefined) =>
      entry &&
      (entry.uid === uid || [...entry.ids, entry.key].some((each) => each && digests.includes(each)));
    return this.tenants.filter((tenant) => this.keysOf(tenant).some((key) => proves(this.record[key])));
  }

  /** With these changes to some entries. */
  with(changeOf: (entry: IdentityEntry, key: string) => Partial<IdentityEntry> | false): Identity {
    const entries = Object.entries(this.record).map(([key, entry]): [string, IdentityEntry] => {
      const changed = { ...entry, ...changeOf(entry, key) };
      const isSame = hashObject(changed) === hashObject(entry);
      return [key, isSame ? entry : { ...changed, at: Math.max(Date.now(), entry.at + 1) }];
    });
    return new Identity(Object.fromEntries(entries));
  }

  /** With the Namespace as the latest entry, and as one tenant with `tenants`. With none of those, it is a new tenant. */
  servedIn(uid: string, tenants: string[]): Identity {
    const last = this.record[this.latest ?? ""];
    const since = Math.max(Date.now(), (last?.since ?? 0) + 1);
    const served =
      last?.uid === uid && !last.purge
        ? this
        : new Identity({ ...this.record, [newEntryKey()]: { at: since, since, uid, ids: [] } });
    const joined = [...tenants, served.present];
    const [first, ...later] = served.keys.filter((key) => joined.includes(served.tenantOf(key)));
    return served.with((_, key) => later.includes(key) && { sameAs: first });
  }
}

export const UNRECORDED = new Identity();

/** The ledger's identities. */
export class Identities {
  readonly ledger: Ledger<IdentityRecord>;
  readonly #known = new WeakMap<IdentityRecord, Identity>();

  constructor(source: LedgerOptions | Ledger<IdentityRecord>) {
    this.ledger = source instanceof Ledger ? source : new Ledger(source, IDENTITY_RECORDS);
  }

  of(name: string): Identity {
    const record = this.ledger.read(name);
    if (!record) return UNRECORDED;
    if (!this.#known.has(record)) this.#known.set(record, new Identity(record));
    return this.#known.get(record) ?? UNRECORDED;
  }

  onChange(listener: (name: string) => void): void {
    this.ledger.onChange(listener);
  }

  /** Writes only a difference. `change` is called again if someone else has written first. */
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

/** An item of `spec.archivesOf` is `NAMESPACE` for the first tenant of that name, or `NAMESPACE/KEY` for any. */
export function grantsArchives(archivesOf: string[] | undefined, owner: string, identity: Identity) {
  const granted = (archivesOf ?? []).flatMap((item) => {
    const [name, key] = item.split("/");
    const isKnown = key === undefined || identity.keys.length === 0 || identity.keys.includes(key);
    return name === owner && isKnown ? [identity.tenantOf(key)] : [];
  });
  return (tenant: string | undefined) => granted.includes(tenant);
}
