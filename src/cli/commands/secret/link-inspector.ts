/**
 * Reports the state of links between Secrets, as far as the user can read them, with the same rules that the
 * propagator uses.
 */

import type { Secret } from "kubernetes-types/core/v1.js";
import { Identity, IDENTITY_RECORDS, type IdentityRecord } from "../../../api/identities.ts";
import { Propagations, type Propagation } from "../../../api/kinds.ts";
import { recordsIn, type RecordType } from "../../../api/ledger.ts";
import { accountName, Label } from "../../../api/names.ts";
import { LINK_RECORDS, linkKey, type LinkEntry, type LinkRecord } from "../../../api/ledger-records.ts";
import { compareText, getOrCreate } from "../../../base/data.ts";
import { Cache } from "../../../kube/cache.ts";
import { ignoreStatus, type KubeClient } from "../../../kube/client.ts";
import { ConfigMaps, Events, RoleBindings, Secrets } from "../../../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, selector, type Ref, type Stored } from "../../../kube/objects.ts";
import { transformSecretMetadata, propagationSourceOf } from "../../../propagation/secret-index.ts";
import { grantsOf, parseRef, sourceOf, sourceRefOf } from "../../../propagation/consent-annotations.ts";
import {
  compareSecrets,
  summarizeSecret,
  TYPE_MISMATCH,
  typeMismatch,
  type SecretSummary,
} from "../../../propagation/secret-digest.ts";
import {
  acceptCommand,
  consentOf,
  forbiddenStatus,
  granteesOf,
  evaluateLink,
  propagationTargetsOf,
  shareCommand,
  type LinkStatus,
  type LinkLookup,
} from "../../../propagation/link-policy.ts";
import { SYNCED } from "../../../propagation/link-controller.ts";
import { EVENT_SOURCE } from "../../../propagation/event-recorder.ts";

export interface LinkReport {
  source: string;
  target: string;
  /** How the source gives its consent. It is empty if there is no consent, or if the user cannot see it. */
  consent: string;
  state: string;
  message: string;
}

const ALL_NAMESPACES = undefined;

/** A snapshot of the Secrets, ConnectionSecretPropagations and ledger records that decide the links. */
export class LinkInspector implements LinkLookup {
  readonly #kube: KubeClient;
  readonly #secrets = new Cache<Secret>();
  readonly #propagations = new Cache<Propagation>();
  /** Whether the user could list Secrets, for each namespace that was tried. */
  readonly #loaded = new Map<string | undefined, boolean>();
  /** Whether the propagator has a RoleBinding, for each namespace where the user can list them. */
  readonly #bound = new Map<string | undefined, boolean>();
  readonly #records = new Map<string, LinkRecord>();
  readonly #identities = new Map<string, IdentityRecord>();
  readonly #contents = new Map<string, Promise<SecretSummary | undefined>>();

  private constructor(kube: KubeClient) {
    this.#kube = kube;
  }

  /**
   * Loads a namespace and the namespaces that its Secrets refer to, or the whole cluster if `namespace` is
   * `undefined`. It returns `undefined` if the user cannot list those Secrets.
   */
  static async of(kube: KubeClient, namespace: string | undefined): Promise<LinkInspector | undefined> {
    const inspector = new LinkInspector(kube);
    if (!(await inspector.#load(namespace))) return undefined;
    await inspector.#loadRecords();
    for (let more = inspector.#unloaded(namespace); more.length > 0; more = inspector.#unloaded(namespace))
      await Promise.all(more.map((each) => inspector.#load(each)));
    return inspector;
  }

  secret(ref: Ref): Stored | undefined {
    return this.#secrets.get(ref);
  }

  propagationsOf(source: Ref): Stored<Propagation>[] {
    return this.#propagations
      .inNamespace(source.namespace)
      .filter(({ spec }) => spec.secretRef.name === source.name);
  }

  propagationsFor(source: Ref, target: Ref): Stored<Propagation>[] {
    return this.propagationsOf(source).filter((each) =>
      propagationTargetsOf(each).some((listed) => keyOf(listed) === keyOf(target)),
    );
  }

  access(namespace: string): "known" | "pending" | "forbidden" {
    if (this.#isKnownOutside(namespace)) return "forbidden";
    return this.#canList(namespace) ? "known" : "pending";
  }

  isEnrolled(namespace: string): boolean {
    return !this.#isKnownOutside(namespace) && (this.#bound.has(namespace) || this.#canList(namespace));
  }

  identityOf(namespace: string): Identity {
    return new Identity(this.#identities.get(namespace));
  }

  linkEntryOf(source: Ref, target: Ref): LinkEntry | undefined {
    return this.#records.get(source.namespace)?.[linkKey(source, target)];
  }

  /** Returns whether the target accepts the source. Both are given as `namespace/name`. */
  accepts(target: string, source: string): boolean {
    const ref = parseRef(target);
    const asked = ref && sourceRefOf(this.secret(ref));
    return asked !== undefined && keyOf(asked) === source;
  }

  /** Returns whether the source is shared with the target. */
  allows(source: Ref, target: Ref): boolean {
    return granteesOf(source, this).some((each) => keyOf(each) === keyOf(target));
  }

  /**
   * Returns each link in which either side names the other, and each target whose annotations are invalid.
   */
  pairs(): { source: Ref | undefined; target: Ref }[] {
    const sources = [...this.#secrets.all().map(refOf), ...this.#propagations.all().map(propagationSourceOf)];
    const pairs = [
      ...this.#secrets
        .all()
        .filter(sourceOf)
        .map((target) => ({ source: sourceRefOf(target), target: refOf(target) })),
      ...sources.flatMap((source) => granteesOf(source, this).map((target) => ({ source, target }))),
    ];
    const byKey = new Map(
      pairs.map((pair) => [`${pair.source ? keyOf(pair.source) : ""} ${keyOf(pair.target)}`, pair]),
    );
    return [...byKey].sort(([a], [b]) => compareText(a, b)).map(([, pair]) => pair);
  }

  async report({ source, target }: { source: Ref | undefined; target: Ref }): Promise<LinkReport> {
    const grant = source && consentOf(this.secret(source) ?? { metadata: source }, target, this);
    const consent =
      typeof grant === "object" ? (grant.by === "resource" ? `resource ${grant.name}` : grant.by) : "";
    const { reason, message } = await this.#stateOf(source, target);
    return { source: source ? keyOf(source) : "", target: keyOf(target), consent, state: reason, message };
  }

  async #stateOf(source: Ref | undefined, ref: Ref): Promise<LinkStatus> {
    const target = this.secret(ref);
    if (this.#isKnownOutside(ref.namespace)) return forbiddenStatus(ref.namespace);
    if (!this.#canList(ref.namespace))
      return { reason: "Unknown", message: `You may not list Secrets in ${ref.namespace}. Ask its owner.` };
    if (source && !this.accepts(keyOf(ref), keyOf(source))) {
      const fix = `Its owner can run: ${acceptCommand(source, ref)}`;
      return target
        ? { reason: "NotAccepted", message: `Secret ${keyOf(ref)} has not accepted this source. ${fix}` }
        : { reason: "NoTarget", message: `Whoever creates Secret ${keyOf(ref)} can get the data. ${fix}` };
    }
    const decision = target && evaluateLink(target, this);
    if (decision?.outcome === "blocked") return decision;

    const [wanted, present] = await Promise.all([source, ref].map((each) => this.#contentOf(each)));
    const difference = wanted && present && compareSecrets(wanted, present);
    if (source && wanted && present && difference === "equal")
      return (
        typeMismatch({ ...source, type: wanted.type }, { ...ref, type: present.type }) ?? {
          reason: SYNCED,
          message: "Both sides consent, and the data is the same.",
        }
      );
    if (typeof difference === "object") return difference;
    return (
      (await this.#stateFromEvent(target, Boolean(difference))) ??
      stateWithoutEvent(source ?? ref, ref, Boolean(difference))
    );
  }

  #contentOf(ref: Ref | undefined): Promise<SecretSummary | undefined> {
    const read = async () => {
      const secret = ref && (await this.#kube.get(Secrets, ref).catch(ignoreStatus(403)));
      return secret && summarizeSecret(secret);
    };
    return getOrCreate(this.#contents, ref ? keyOf(ref) : "", read);
  }

  /**
   * Returns the state from the propagator's latest Event on the target. It covers what only the propagator
   * knows, and what the user cannot read.
   */
  async #stateFromEvent(target: Stored | undefined, differs: boolean): Promise<LinkStatus | undefined> {
    if (!target) return undefined;
    const fieldSelector = selector({ "involvedObject.uid": target.metadata.uid, source: EVENT_SOURCE });
    const events = await this.#kube
      .list(Events, { namespace: namespaceOf(target), fieldSelector })
      .catch(ignoreStatus(403));
    const [last] =
      events?.items.sort((a, b) => Number(b.metadata.resourceVersion) - Number(a.metadata.resourceVersion)) ??
      [];
    if (!last?.reason || !last.message) return undefined;
    if (differs && (last.type === "Normal" || last.reason === TYPE_MISMATCH)) return undefined;
    return { reason: last.type === "Normal" ? SYNCED : last.reason, message: last.message };
  }

  /** Returns whether the propagator is known to have no RoleBinding in a namespace. */
  #isKnownOutside(namespace: string): boolean {
    return !(this.#bound.get(namespace) ?? !this.#bound.has(ALL_NAMESPACES));
  }

  #canList(namespace: string): boolean {
    return this.#loaded.get(ALL_NAMESPACES) ?? this.#loaded.get(namespace) ?? false;
  }

  /**
   * Returns the namespaces that still have to be loaded: those of all upstream sources, which are needed to
   * detect cycles, and those of the direct targets.
   */
  #unloaded(namespace: string | undefined): string[] {
    if (namespace === ALL_NAMESPACES) return [];
    const named = [
      ...this.#secrets.all().flatMap((secret) => sourceRefOf(secret) ?? []),
      ...this.#secrets
        .inNamespace(namespace)
        .map(grantsOf)
        .flatMap(({ named, plain }) => [
          ...named.values(),
          ...[...plain.values()].flatMap(({ candidates }) => candidates),
        ]),
      ...this.#propagations.inNamespace(namespace).flatMap(propagationTargetsOf),
    ];
    return [...new Set(named.map(({ namespace }) => namespace))].filter((each) => !this.#loaded.has(each));
  }

  async #load(namespace: string | undefined): Promise<boolean> {
    const [secrets, propagations, bindings] = await Promise.all([
      this.#kube
        .list(Secrets, { namespace, metadataOnly: true }, { transform: transformSecretMetadata })
        .catch(ignoreStatus(403)),
      this.#kube.list(Propagations, { namespace }).catch(ignoreStatus(403, 404)),
      this.#kube.list(RoleBindings, { namespace }).catch(ignoreStatus(403)),
    ]);
    for (const secret of secrets?.items ?? []) this.#secrets.applyWatchEvent(secret, false);
    for (const propagation of propagations?.items ?? [])
      this.#propagations.applyWatchEvent(propagation, false);
    if (bindings) this.#bound.set(namespace, false);
    for (const binding of bindings?.items ?? [])
      if (binding.subjects?.some(({ name }) => name === accountName("propagator")))
        this.#bound.set(namespaceOf(binding), true);
    this.#loaded.set(namespace, secrets !== undefined);
    return secrets !== undefined;
  }

  /**
   * Loads the ledger records, which only administrators can read. They are read only from the namespace of
   * the propagator's own RoleBinding, because anyone can label a ConfigMap.
   */
  async #loadRecords(): Promise<void> {
    const fieldSelector = "metadata.name=cladding-propagator";
    const own = await this.#kube.list(RoleBindings, { fieldSelector }).catch(ignoreStatus(403));
    const [controlPlane, ...others] = own?.items.map(namespaceOf) ?? [];
    if (!controlPlane || others.length > 0) return;
    await this.#loadRecordType(controlPlane, LINK_RECORDS, this.#records);
    await this.#loadRecordType(controlPlane, IDENTITY_RECORDS, this.#identities);
  }

  async #loadRecordType<R>(
    controlPlane: string,
    type: RecordType<R>,
    records: Map<string, R>,
  ): Promise<void> {
    const labelSelector = selector({ [Label.ledger]: type.name });
    const entries = await this.#kube
      .list(ConfigMaps, { namespace: controlPlane, labelSelector })
      .catch(ignoreStatus(403));
    for (const [namespace, record] of recordsIn(entries?.items ?? [], type)) records.set(namespace, record);
  }
}

/** Returns the state of a link that has no usable Event from the propagator. */
function stateWithoutEvent(source: Ref, target: Ref, differs: boolean): LinkStatus {
  if (differs)
    return {
      reason: "Behind",
      message:
        'Both sides consent, but the data differs. Check that the propagator is running: "kubectl get pods -A -l svc=propagator".',
    };
  const cause = `You may not read ${keyOf(source)}, and the propagator has recorded no recent Event.`;
  return {
    reason: "Unknown",
    message: `${cause} If the data is missing, its owner can run: ${shareCommand(source, target)}`,
  };
}
