/**
 * Caches and indexes the metadata of the Secrets in enrolled namespaces, and their
 * ConnectionSecretPropagations. It never holds a Secret's data.
 */

import type { Secret } from "kubernetes-types/core/v1.js";
import type { Identity } from "../api/identities.ts";
import { Propagations, type Propagation } from "../api/kinds.ts";
import { Annotation, RESERVED_SECRETS } from "../api/names.ts";
import type { LinkEntry } from "../api/ledger-records.ts";
import { createLimiter } from "../base/limiter.ts";
import { Listeners } from "../base/listeners.ts";
import { debounce } from "../base/time.ts";
import type { Index } from "../kube/cache.ts";
import { hasStatus } from "../kube/client.ts";
import type { Informer } from "../kube/informer.ts";
import { Secrets } from "../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type Ref, type Stored } from "../kube/objects.ts";
import type { Context } from "../component/context.ts";
import type { TenantSet } from "../tenancy/tenant-set.ts";
import { grantsOf, isConsentAnnotation, sourceRefOf } from "./consent-annotations.ts";
import type { LinkRecords } from "./link-records.ts";
import { propagationTargetsOf, type LinkLookup } from "./link-policy.ts";

export class SecretIndex implements LinkLookup {
  readonly secrets: Informer<Secret>;
  readonly propagations: Informer<Propagation>;
  /** Reports a Secret that has changed, or that is the source of a ConnectionSecretPropagation whose spec has changed. */
  readonly sources = { onChange: (listener: (source: Ref) => void) => this.#sourceListeners.add(listener) };
  /** Reports a change that can affect any link: in the tenants, in a watch's health, or in the ledger after a restore. */
  readonly resync = { onChange: (listener: () => void) => this.#resyncListeners.add(listener) };
  readonly #sourceListeners = new Listeners<[source: Ref]>();
  readonly #resyncListeners = new Listeners<[]>();
  readonly #tenants: TenantSet;
  readonly #extraNamespaces: string[];
  readonly #records: LinkRecords;
  readonly #targets: Index<Stored>;
  readonly #withGrants: Index<Stored>;
  readonly #shareable: Index<Stored>;
  readonly #propagations: Index<Stored<Propagation>>;

  /** `extraNamespaces` are the namespaces that take part without being tenants. */
  constructor({ tenants }: Context, extraNamespaces: string[], records: LinkRecords) {
    this.#tenants = tenants;
    this.#extraNamespaces = extraNamespaces;
    this.#records = records;
    // The last-applied annotation can make the metadata as large as the data, so pages are small and few are
    // read at a time.
    this.secrets = tenants.lazyInformerFor({
      kind: Secrets,
      scope: { metadataOnly: true },
      transform: transformSecretMetadata,
      pageSize: 25,
      limiter: createLimiter(3),
    });
    this.propagations = tenants.lazyInformerFor({ kind: Propagations });

    this.#targets = this.secrets.index((secret) => {
      const source = sourceRefOf(secret);
      return source ? [keyOf(source)] : [];
    });
    this.#withGrants = this.secrets.index((secret) => (hasGrants(secret) ? [""] : []));
    this.#shareable = this.secrets.index((secret) =>
      RESERVED_SECRETS.includes(secret.metadata.name) ? [] : [namespaceOf(secret)],
    );
    this.#propagations = this.propagations.index((propagation) => {
      const source = keyOf(propagationSourceOf(propagation));
      return [source, ...propagationTargetsOf(propagation).map((target) => `${source} ${keyOf(target)}`)];
    });

    for (const namespace of extraNamespaces) this.#adjustWatches(namespace);
    tenants.onChange((_, namespaces) => namespaces.forEach((namespace) => this.#adjustWatches(namespace)));
    for (const informer of [this.secrets, this.propagations])
      informer.onChange(({ object }) => this.#adjustWatches(namespaceOf(object)));

    this.secrets.onChange(({ object }) => this.#sourceListeners.call(refOf(object)));
    this.propagations.onChange(({ object, previous, deleted }) => {
      if (deleted || object.metadata.generation !== previous?.metadata.generation)
        for (const each of [object, previous ?? object])
          this.#sourceListeners.call(propagationSourceOf(each));
    });
    const resyncSoon = debounce(() => this.#resyncListeners.call(), 200);
    tenants.onChange(resyncSoon);
    for (const informer of [this.secrets, this.propagations]) informer.onSyncChange(resyncSoon);
    records.ledger.informer.onChange(({ previous }) => previous ?? resyncSoon());
  }

  secret(ref: Ref): Stored | undefined {
    return this.secrets.get(ref);
  }

  /** Returns the Secrets that ask for this source. */
  targetsOf(source: Ref): Stored[] {
    return this.#targets(keyOf(source));
  }

  /** Returns the Secrets that have grant annotations. */
  secretsWithGrants(): Stored[] {
    return this.#withGrants("");
  }

  propagationsOf(source: Ref): Stored<Propagation>[] {
    return this.#propagations(keyOf(source));
  }

  propagationsFor(source: Ref, target: Ref): Stored<Propagation>[] {
    return this.#propagations(`${keyOf(source)} ${keyOf(target)}`);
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
    if (!this.isEnrolled(namespace) || hasStatus(this.secrets.errorIn(namespace), 403)) return "forbidden";
    // A 404 means that the CRD is not installed, so there are no ConnectionSecretPropagations to wait for.
    const awaitsResources =
      this.propagations.isListing(namespace) && !hasStatus(this.propagations.errorIn(namespace), 404);
    return this.secrets.isSynced(namespace) && !awaitsResources ? "known" : "pending";
  }

  /** Returns the namespaces in which a watch is failing. */
  stalledNamespaces(): string[] {
    const ofTenants = this.#tenants.names().flatMap((name) => this.#tenants.namespacesOf(name));
    const namespaces = [...new Set([...this.#extraNamespaces, ...ofTenants])];
    return namespaces.filter((each) => this.secrets.errorIn(each) ?? this.propagations.errorIn(each));
  }

  #adjustWatches(namespace: string): void {
    const isExtra = this.#extraNamespaces.includes(namespace);
    const allowed = isExtra || (this.isEnrolled(namespace) && this.#tenants.hasRoleBindings(namespace));
    // A ConnectionSecretPropagation has no effect without a Secret in its namespace, so such a namespace
    // needs no watch.
    const inUse = isExtra || this.#shareable.has(namespace) || this.propagations.inNamespace.has(namespace);
    this.secrets.setOpen(namespace, allowed);
    this.propagations.setOpen(namespace, allowed && inUse);
  }
}

export function propagationSourceOf(propagation: Stored<Propagation>): Ref {
  return { namespace: namespaceOf(propagation), name: propagation.spec.secretRef.name };
}

function hasGrants(secret: Stored): boolean {
  if (!secret.metadata.annotations) return false;
  const { named, plain, malformed } = grantsOf(secret);
  return named.size + plain.size + malformed.length > 0;
}

/**
 * Keeps only a Secret's identity and its propagation annotations. Most Secrets take no part in propagation,
 * so the cache stays small.
 */
export function transformSecretMetadata({
  metadata: { name, namespace, uid, resourceVersion, annotations },
}: Stored) {
  const kept = Object.entries(annotations ?? {}).filter(
    ([key]) => isConsentAnnotation(key) || key === Annotation.filledAs || key === Annotation.clearedAt,
  );
  const metadata = { name, namespace, uid, resourceVersion };
  return { metadata: { ...metadata, annotations: kept.length > 0 ? Object.fromEntries(kept) : undefined } };
}
