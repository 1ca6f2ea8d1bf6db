/** Reads what decides the links of one kind, as far as the user may, and presents it as the propagator's own caches do. */

import { Identity, IDENTITY_RECORDS, type IdentityRecord } from "../../../api/identities.ts";
import { FissionTenants, type TenantPropagation } from "../../../api/kinds.ts";
import { linkKey, type LinkEntry, type LinkRecord } from "../../../api/ledger-records.ts";
import { recordsIn, type RecordType } from "../../../api/ledger.ts";
import { accountName, Label } from "../../../api/names.ts";
import { activeTenantAmong, selectableLabelsOf } from "../../../api/tenants.ts";
import { groupBy } from "../../../base/data.ts";
import { Cache } from "../../../kube/cache.ts";
import { ignoreStatus, type KubeClient } from "../../../kube/client.ts";
import { ConfigMaps, Namespaces, RoleBindings } from "../../../kube/kinds.ts";
import { isDeleting, keyOf, namespaceOf, selector, type Ref, type Stored } from "../../../kube/objects.ts";
import { grantsOf, sourceRefOf } from "../../../propagation/consent-annotations.ts";
import type { LinkLookup } from "../../../propagation/link-policy.ts";
import { transformSharedMetadata } from "../../../propagation/object-index.ts";
import {
  propagationSourceOf,
  propagationTargetsOf,
  type AnyPropagation,
  type SharedKind,
  type SharedObject,
} from "../../../propagation/shared-kinds.ts";
import { acceptedSourceOf, type Receiver } from "../../../propagation/tenant-shares.ts";
import { findPropagatorNamespace, listAcceptances } from "./tenants.ts";

const ALL_NAMESPACES = undefined;

export class LinkSnapshot implements LinkLookup {
  readonly kind: SharedKind;
  protected readonly kube: KubeClient;
  protected readonly objects = new Cache<SharedObject>();
  protected readonly propagations = new Cache<AnyPropagation>();
  /** They are absent unless the user is an administrator. */
  protected acceptances?: Stored<TenantPropagation>[];
  /** Whether the user could list the objects, for each namespace that was tried. */
  readonly #loaded = new Map<string | undefined, boolean>();
  /** Whether the propagator has a RoleBinding, for each namespace where the user can list them. */
  readonly #bound = new Map<string | undefined, boolean>();
  readonly #receivers = new Map<string, Receiver>();
  readonly #records = new Map<string, LinkRecord>();
  readonly #identities = new Map<string, IdentityRecord>();

  protected constructor(kube: KubeClient, kind: SharedKind) {
    this.kube = kube;
    this.kind = kind;
  }

  /**
   * Loads a namespace and the namespaces that its objects refer to, or the whole cluster if `namespace` is `undefined`.
   * Returns false if the user cannot list those objects.
   */
  protected async load(namespace: string | undefined): Promise<boolean> {
    const [canList] = await Promise.all([this.#loadNamespace(namespace), this.#loadOwnNamespace()]);
    if (!canList) return false;
    const hasAcceptedSource = this.acceptances?.some(({ spec }) => spec.source.namespace === namespace);
    if (hasAcceptedSource) await this.#loadNamespace(ALL_NAMESPACES);
    if (this.acceptances?.length) await this.#loadReceivers();
    for (let more = this.#unloaded(namespace); more.length > 0; more = this.#unloaded(namespace))
      await Promise.all(more.map((each) => this.#loadNamespace(each)));
    return true;
  }

  object(ref: Ref): Stored | undefined {
    return this.objects.get(ref);
  }

  propagationsOf(source: Ref): Stored<AnyPropagation>[] {
    return this.propagations
      .inNamespace(source.namespace)
      .filter((each) => propagationSourceOf(each).name === source.name);
  }

  propagationsFor(source: Ref, target: Ref): Stored<AnyPropagation>[] {
    return this.propagationsOf(source).filter((each) =>
      propagationTargetsOf(each).some((listed) => keyOf(listed) === keyOf(target)),
    );
  }

  acceptancesOf(source: Ref): Stored<TenantPropagation>[] {
    return this.acceptances?.filter((each) => keyOf(acceptedSourceOf(each)) === keyOf(source)) ?? [];
  }

  receiverOf(namespace: string): Receiver | undefined {
    return this.isKnownOutside(namespace) ? undefined : this.#receivers.get(namespace);
  }

  receivingNamespaces(): string[] {
    return [...this.#receivers.keys()];
  }

  access(namespace: string): "known" | "pending" | "forbidden" {
    if (this.isKnownOutside(namespace)) return "forbidden";
    return this.canList(namespace) ? "known" : "pending";
  }

  isEnrolled(namespace: string): boolean {
    return !this.isKnownOutside(namespace) && (this.#bound.has(namespace) || this.canList(namespace));
  }

  identityOf(namespace: string): Identity {
    return new Identity(this.#identities.get(namespace));
  }

  linkEntryOf(source: Ref, target: Ref): LinkEntry | undefined {
    return this.#records.get(source.namespace)?.[linkKey(source, target)];
  }

  wasRestored(): boolean {
    return false;
  }

  /** Returns whether the propagator is known to have no RoleBinding in a namespace. */
  protected isKnownOutside(namespace: string): boolean {
    return !(this.#bound.get(namespace) ?? !this.#bound.has(ALL_NAMESPACES));
  }

  protected canList(namespace: string): boolean {
    return this.#loaded.get(ALL_NAMESPACES) || (this.#loaded.get(namespace) ?? false);
  }

  /**
   * Returns the namespaces that still have to be loaded: those of all upstream sources, which are needed to detect cycles,
   * and those of the direct targets.
   */
  #unloaded(namespace: string | undefined): string[] {
    if (namespace === ALL_NAMESPACES || this.#loaded.get(ALL_NAMESPACES)) return [];
    const named = [
      ...this.objects.all().flatMap((object) => sourceRefOf(object) ?? []),
      ...this.objects
        .inNamespace(namespace)
        .map(grantsOf)
        .flatMap(({ named, plain }) => [
          ...named.values(),
          ...[...plain.values()].flatMap(({ candidates }) => candidates),
        ]),
      ...this.propagations.inNamespace(namespace).flatMap(propagationTargetsOf),
      ...(this.acceptances ?? []).map(acceptedSourceOf),
    ];
    return [...new Set(named.map(({ namespace }) => namespace))].filter((each) => !this.#loaded.has(each));
  }

  async #loadNamespace(namespace: string | undefined): Promise<boolean> {
    const [objects, propagations, bindings] = await Promise.all([
      this.kube
        .list(this.kind.objects, { namespace, metadataOnly: true }, { transform: transformSharedMetadata })
        .catch(ignoreStatus(403)),
      this.kube.list(this.kind.propagations, { namespace }).catch(ignoreStatus(403, 404)),
      this.kube.list(RoleBindings, { namespace }).catch(ignoreStatus(403)),
    ]);
    for (const object of objects?.items ?? []) this.objects.applyWatchEvent(object, false);
    for (const propagation of propagations?.items ?? [])
      this.propagations.applyWatchEvent(propagation, false);
    if (bindings) this.#bound.set(namespace, false);
    for (const binding of bindings?.items ?? [])
      if (binding.subjects?.some(({ name }) => name === accountName("propagator")))
        this.#bound.set(namespaceOf(binding), true);
    this.#loaded.set(namespace, objects !== undefined);
    return objects !== undefined;
  }

  /** Loads the ledger and the TenantPropagations, which only administrators can read. */
  async #loadOwnNamespace(): Promise<void> {
    const namespace = await findPropagatorNamespace(this.kube);
    if (!namespace) return;
    const loadRecords = async <R>(type: RecordType<R>, records: Map<string, R>) => {
      const labelSelector = selector({ [Label.ledger]: type.name });
      const entries = await this.kube.list(ConfigMaps, { namespace, labelSelector }).catch(ignoreStatus(403));
      for (const [name, record] of recordsIn(entries?.items ?? [], type)) records.set(name, record);
    };
    [this.acceptances] = await Promise.all([
      listAcceptances(this.kube, this.kind, namespace),
      loadRecords(this.kind.records, this.#records),
      loadRecords(IDENTITY_RECORDS, this.#identities),
    ]);
  }

  /** A cluster with no kind FissionTenant has only the propagator, which then selects by the labels of Namespaces. */
  async #loadReceivers(): Promise<void> {
    const tenants = await this.kube.list(FissionTenants, {}).catch(ignoreStatus(403, 404));
    const namespaces = tenants ? undefined : await this.kube.list(Namespaces, {}).catch(ignoreStatus(403));
    for (const { metadata } of namespaces?.items ?? [])
      this.#receivers.set(metadata.name, { name: metadata.name, labels: metadata.labels ?? {} });
    for (const [name, claims] of groupBy(tenants?.items ?? [], ({ spec }) => spec.namespace)) {
      const tenant = activeTenantAmong(claims);
      if (!tenant || isDeleting(tenant)) continue;
      const receiver = { name: tenant.metadata.name, labels: selectableLabelsOf(tenant) };
      for (const each of [name, ...(tenant.status?.workloadNamespaces ?? [])])
        this.#receivers.set(each, receiver);
    }
  }
}
