/**
 * Caches and indexes the metadata of the Secrets or the ConfigMaps in enrolled namespaces, and the resources that consent
 * to their links. It never holds their data.
 */

import type { Identity } from "../api/identities.ts";
import type { TenantPropagation } from "../api/kinds.ts";
import { Annotation, Label } from "../api/names.ts";
import type { LinkEntry } from "../api/ledger-records.ts";
import { createLimiter } from "../base/limiter.ts";
import { Listeners } from "../base/listeners.ts";
import { debounce } from "../base/time.ts";
import type { Index } from "../kube/cache.ts";
import { hasStatus } from "../kube/client.ts";
import type { Informer } from "../kube/informer.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { Context } from "../component/context.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";
import { grantsOf, isConsentAnnotation, sourceRefOf } from "./consent-annotations.ts";
import type { LinkRecords } from "./link-records.ts";
import type { LinkLookup } from "./link-policy.ts";
import type { Receivers } from "./receivers.ts";
import {
  propagationSourceOf,
  propagationTargetsOf,
  type AnyPropagation,
  type SharedKind,
  type SharedObject,
} from "./shared-kinds.ts";
import { acceptedSourceOf, byName, type Receiver } from "./tenant-shares.ts";

export interface IndexOptions {
  kind: SharedKind;
  /** The namespaces that take part without being tenants. */
  namespaces: string[];
  records: LinkRecords;
  receivers: Receivers;
  /** Those of both kinds. */
  tenantPropagations: Informer<TenantPropagation>;
}

export class ObjectIndex implements LinkLookup {
  readonly kind: SharedKind;
  readonly receivers: Receivers;
  readonly tenantPropagations: Informer<TenantPropagation>;
  readonly objects: Informer<SharedObject>;
  readonly propagations: Informer<AnyPropagation>;
  /** Reports an object that has changed, or that is the source of a resource whose spec has changed. */
  readonly sources = { onChange: (listener: (source: Ref) => void) => this.#sourceListeners.add(listener) };
  /** Reports the namespaces whose tenant or whose watch's health has changed, or whose link records a restore has brought. */
  readonly resync = {
    onChange: (listener: (namespaces: Set<string>) => void) => this.#resyncListeners.add(listener),
  };
  readonly #sourceListeners = new Listeners<[source: Ref]>();
  readonly #resyncListeners = new Listeners<[namespaces: Set<string>]>();
  readonly #tenants: TenantSet;
  readonly #extraNamespaces: string[];
  readonly #records: LinkRecords;
  readonly #targets: Index<Stored>;
  readonly #withGrants: Index<Stored>;
  readonly #shareable: Index<Stored>;
  readonly #propagations: Index<Stored<AnyPropagation>>;
  readonly #acceptances: Index<Stored<TenantPropagation>>;

  constructor(
    { tenants }: Context,
    { kind, namespaces: extraNamespaces, records, receivers, tenantPropagations }: IndexOptions,
  ) {
    this.kind = kind;
    this.receivers = receivers;
    this.tenantPropagations = tenantPropagations;
    this.#tenants = tenants;
    this.#extraNamespaces = extraNamespaces;
    this.#records = records;
    // The last-applied annotation can make the metadata as large as the data, so pages are small and few are
    // read at a time.
    this.objects = tenants.lazyInformerFor({
      kind: kind.objects,
      scope: { metadataOnly: true },
      transform: transformSharedMetadata,
      pageSize: 25,
      limiter: createLimiter(3),
    });
    this.propagations = tenants.lazyInformerFor({ kind: kind.propagations });

    this.#targets = this.objects.index((object) => {
      const source = sourceRefOf(object);
      return source ? [keyOf(source)] : [];
    });
    this.#withGrants = this.objects.index((object) => (hasGrants(object) ? [""] : []));
    this.#shareable = this.objects.index((object) =>
      kind.isReserved(object.metadata.name) ? [] : [namespaceOf(object)],
    );
    this.#propagations = this.propagations.index((propagation) => {
      const source = keyOf(propagationSourceOf(propagation));
      return [source, ...propagationTargetsOf(propagation).map((target) => `${source} ${keyOf(target)}`)];
    });
    this.#acceptances = tenantPropagations.index((each) =>
      each.spec.source.kind === kind.name ? ["", keyOf(acceptedSourceOf(each))] : [],
    );

    for (const namespace of extraNamespaces) this.#adjustWatches(namespace);
    tenants.onChange((_, namespaces) => namespaces.forEach((namespace) => this.#adjustWatches(namespace)));
    for (const informer of [this.objects, this.propagations])
      informer.onChange(({ object }) => this.#adjustWatches(namespaceOf(object)));

    this.objects.onChange(({ object }) => this.#sourceListeners.call(refOf(object)));
    this.propagations.onChange(({ object, previous, deleted }) => {
      if (deleted || object.metadata.generation !== previous?.metadata.generation)
        for (const each of [object, previous ?? object])
          this.#sourceListeners.call(propagationSourceOf(each));
    });
    tenantPropagations.onChange(({ object, previous, deleted }) => {
      if (deleted || object.metadata.generation !== previous?.metadata.generation)
        for (const each of [object, previous ?? object]) this.#sourceListeners.call(acceptedSourceOf(each));
    });
    const changed: string[] = [];
    const flush = debounce(() => this.#resyncListeners.call(new Set(changed.splice(0))), 200);
    const resyncSoon = (namespace: string) => {
      changed.push(namespace);
      flush();
    };
    receivers.onChange(resyncSoon);
    tenants.identities.onChange((name) => [name, ...tenants.namespacesOf(name)].forEach(resyncSoon));
    for (const informer of [this.objects, this.propagations]) informer.onSyncChange(resyncSoon);
    records.ledger.informer.onChange(
      ({ object, previous }) => previous ?? resyncSoon(object.metadata.labels?.[Label.tenant] ?? ""),
    );
  }

  object(ref: Ref): Stored | undefined {
    return this.objects.get(ref);
  }

  /** Returns the objects that ask for this source. */
  targetsOf(source: Ref): Stored[] {
    return this.#targets(keyOf(source));
  }

  /** Returns the objects that have grant annotations. */
  objectsWithGrants(): Stored[] {
    return this.#withGrants("");
  }

  propagationsOf(source: Ref): Stored<AnyPropagation>[] {
    return this.#propagations(keyOf(source));
  }

  propagationsFor(source: Ref, target: Ref): Stored<AnyPropagation>[] {
    return this.#propagations(`${keyOf(source)} ${keyOf(target)}`);
  }

  /** Returns the TenantPropagations of this kind, in the order of their names. */
  acceptances(): Stored<TenantPropagation>[] {
    return this.#acceptances("").toSorted(byName);
  }

  acceptancesOf(source: Ref): Stored<TenantPropagation>[] {
    return this.#acceptances(keyOf(source)).toSorted(byName);
  }

  receiverOf(namespace: string): Receiver | undefined {
    return this.receivers.of(namespace);
  }

  receivingNamespaces(): string[] {
    return this.receivers.namespaces();
  }

  wasRestored(source: Ref, entry: LinkEntry): boolean {
    return this.#records.wasRestored(source, entry);
  }

  linkEntryOf(source: Ref, target: Ref): LinkEntry | undefined {
    return this.#records.get(source, target);
  }

  identityOf(namespace: string): Identity {
    return this.#tenants.identities.of(this.#tenants.tenantOf(namespace));
  }

  isEnrolled(namespace: string): boolean {
    return (
      this.#extraNamespaces.includes(namespace) || this.#tenants.serves(this.#tenants.tenantOf(namespace))
    );
  }

  access(namespace: string): "known" | "pending" | "forbidden" {
    if (!this.isEnrolled(namespace) || hasStatus(this.objects.errorIn(namespace), 403)) return "forbidden";
    // A 404 means that the CRD is not installed, so there are no resources to wait for.
    const awaitsResources =
      this.propagations.isListing(namespace) && !hasStatus(this.propagations.errorIn(namespace), 404);
    return this.objects.isSynced(namespace) && !awaitsResources ? "known" : "pending";
  }

  /** Returns the namespaces in which a watch is failing. */
  stalledNamespaces(): string[] {
    const ofTenants = this.#tenants.names().flatMap((name) => this.#tenants.namespacesOf(name));
    const namespaces = [...new Set([...this.#extraNamespaces, ...ofTenants])];
    return namespaces.filter((each) => this.objects.errorIn(each) ?? this.propagations.errorIn(each));
  }

  #adjustWatches(namespace: string): void {
    const isExtra = this.#extraNamespaces.includes(namespace);
    const allowed = isExtra || (this.isEnrolled(namespace) && this.#tenants.hasRoleBindings(namespace));
    // A propagation resource has no effect without its source, so a namespace with no object to share needs no watch.
    const inUse = isExtra || this.#shareable.has(namespace) || this.propagations.inNamespace.has(namespace);
    this.objects.setOpen(namespace, allowed);
    this.propagations.setOpen(namespace, allowed && inUse);
  }
}

function hasGrants(object: Stored): boolean {
  if (!object.metadata.annotations) return false;
  const { named, plain, malformed } = grantsOf(object);
  return named.size + plain.size + malformed.length > 0;
}

/**
 * Keeps only an object's identity and its propagation annotations. Most objects take no part in propagation,
 * so the cache stays small.
 */
export function transformSharedMetadata({
  metadata: { name, namespace, uid, resourceVersion, annotations },
}: Stored) {
  const kept = Object.entries(annotations ?? {}).filter(
    ([key]) => isConsentAnnotation(key) || key === Annotation.filledAs || key === Annotation.clearedAt,
  );
  const metadata = { name, namespace, uid, resourceVersion };
  return { metadata: { ...metadata, annotations: kept.length > 0 ? Object.fromEntries(kept) : undefined } };
}
