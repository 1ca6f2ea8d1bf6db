/** Reads and writes the data of Secrets or ConfigMaps. No other part of the propagator sees that data. */

import { Annotation } from "../api/names.ts";
import { getOrCreate } from "../base/data.ts";
import { SECOND } from "../base/time.ts";
import { ApiError, hasStatus, type KubeClient } from "../kube/client.ts";
import type { Informer } from "../kube/informer.ts";
import type { Labels } from "../kube/selectors.ts";
import { keyOf, refOf, type KubeObject, type Ref, type Stored } from "../kube/objects.ts";
import type { ObjectIndex } from "./object-index.ts";
import { limitedTo, placeholdersFor, protectedStatus, summarize, type Summary } from "./summary.ts";
import { withSource, type Annotations } from "./consent-annotations.ts";
import type { LinkStatus } from "./link-messages.ts";
import { consentOf, keysOf, type SourceGrant } from "./link-policy.ts";
import type { SharedObject } from "./shared-kinds.ts";
import { isSelected, usesLabels, type TenantShare } from "./tenant-shares.ts";

/**
 * An object has changed since its consent was checked. The watch will report the change, which causes another
 * reconcile.
 */
export class StaleCacheError extends Error {}

/** How long an object's data stays in memory after its last use, so that one read of a source can serve many targets. */
const DATA_TTL_MS = 2 * SECOND;

/** Matches the part of an API server's message that says which webhook, policy or quota rejected a write. */
const REJECTED_BY =
  /(admission|calling) webhook "[\w.-]+"|ValidatingAdmissionPolicy '[\w.-]+'|exceeded quota/;

type Content = Pick<SharedObject, "data" | "binaryData">;

interface SourceRead {
  content: Promise<Content>;
  /** By the UID and generation of a resource that consents: the check, made after the content was read, that it has not changed. */
  confirmations: Map<string, Promise<void>>;
  /** The labels of all tenants, if a list of them, which is also made after the content was read, is worth its cost. */
  labels?: Promise<Map<string, Labels> | undefined>;
  expiry?: NodeJS.Timeout;
}

/** Reads and writes only the exact versions whose consent was checked. For any other, it throws a `StaleCacheError`. */
export class Copier {
  readonly #kube: KubeClient;
  readonly #index: ObjectIndex;
  /**
   * Both maps are keyed by the cached object, so an entry is dropped when a new version replaces that object.
   */
  readonly #summaries = new WeakMap<Stored, Summary>();
  readonly #reads = new WeakMap<Stored, SourceRead>();

  constructor(kube: KubeClient, index: ObjectIndex) {
    this.#kube = kube;
    this.#index = index;
  }

  /** Returns the digest of the cached version's data, if that version has been read or written. */
  knownDigestOf(ref: Ref): string | undefined {
    const cached = this.#index.object(ref);
    return cached && this.#summaries.get(cached)?.digest;
  }

  async summaryOf(cached: Stored): Promise<Summary> {
    if (!this.#summaries.has(cached)) await this.#sharedRead(cached).content;
    const summary = this.#summaries.get(cached);
    if (!summary) throw new StaleCacheError();
    return summary;
  }

  /**
   * Replaces the target's data with the source's. It returns the reason if the API server rejects the write.
   */
  async copy(source: Stored, grant: SourceGrant, target: Stored, signal: AbortSignal) {
    const content = await this.#allowedContent(source, grant, refOf(target));
    return this.#write(target, content, annotationsOfCopy(source, refOf(target)), signal);
  }

  /** Creates a target that asks for the source, and has its data and type. It returns the reason if that is not possible. */
  async create(
    source: Stored,
    grant: SourceGrant,
    target: Ref,
    signal: AbortSignal,
  ): Promise<LinkStatus | undefined> {
    const { kind, objects } = this.#index;
    const { type, isProtected } = limitedTo(await this.summaryOf(source), keysOf(grant));
    if (isProtected || kind.isReserved(target.name)) return protectedStatus(kind);
    const content = await this.#allowedContent(source, grant, target);
    const annotations = {
      ...withSource({}, refOf(source)),
      ...annotationsOfCopy(source, target),
    } as Annotations;
    const copy = {
      metadata: { ...target, annotations },
      ...(kind.name === "Secret" && { type }),
      ...content,
    };
    return this.#rejectionOf(
      type,
      objects.recordWrite(target, this.#kube.create(kind.objects, copy, { signal })),
    );
  }

  /**
   * Returns the part of the source that the grant covers. Resources and tenants have their own watches, which may not
   * have reported a revocation that preceded this data. So each is read once more.
   */
  async #allowedContent(source: Stored, grant: SourceGrant, target: Ref): Promise<Content> {
    const read = this.#sharedRead(source);
    const content = await read.content;
    if (grant.by !== "resource") return content;
    const { propagations, tenantPropagations } = this.#index;
    const currentGrant = () => {
      const current = consentOf(source, target, this.#index);
      const resource = propagations.get({ namespace: refOf(source).namespace, name: grant.name });
      if (
        typeof current !== "object" ||
        current.by !== "resource" ||
        current.name !== grant.name ||
        !resource
      )
        throw new StaleCacheError();
      return { ...current, resource };
    };
    const { resource, share, keys } = currentGrant();
    await Promise.all([
      this.#confirm(read, propagations, resource),
      share && this.#confirm(read, tenantPropagations, share.acceptance),
      share && this.#confirmLabels(read, share),
    ]);
    if (currentGrant().resource.metadata.generation !== resource.metadata.generation)
      throw new StaleCacheError();
    const limit = (entries: Content["data"]) =>
      entries && keys
        ? Object.fromEntries(Object.entries(entries).filter(([key]) => keys.includes(key)))
        : entries;
    return { data: limit(content.data), binaryData: limit(content.binaryData) };
  }

  /** Removes the target's data. It returns the reason if the API server rejects the write. */
  async clear(target: Stored, signal: AbortSignal): Promise<LinkStatus | undefined> {
    const annotations = { [Annotation.filledAs]: null, [Annotation.clearedAt]: new Date().toISOString() };
    return this.#write(
      target,
      { data: placeholdersFor((await this.summaryOf(target)).type) },
      annotations,
      signal,
    );
  }

  async #write(target: Stored, { data, binaryData }: Content, annotations: object, signal: AbortSignal) {
    const [{ values, type }, { kind }] = [await this.summaryOf(target), this.#index];
    const { uid, resourceVersion } = target.metadata;
    const removed = Object.fromEntries([...values.keys()].map((key) => [key, null]));
    const patch = {
      metadata: { uid, resourceVersion, annotations },
      data: { ...removed, ...data },
      ...(kind.name === "ConfigMap" && { binaryData: { ...removed, ...binaryData } }),
    };
    return this.#rejectionOf(type, this.#kube.patch(kind.objects, refOf(target), patch, { signal }));
  }

  /** Awaits a write. The API server's message is left out of a rejection, because a webhook or a policy may quote the data. */
  async #rejectionOf(type: string, write: Promise<Stored<SharedObject>>): Promise<LinkStatus | undefined> {
    try {
      return void this.#cacheSummary(await write);
    } catch (error) {
      if (hasStatus(error, 404, 409)) throw new StaleCacheError();
      if (!(error instanceof ApiError)) throw error;
      const [rejectedBy, { name }] = [REJECTED_BY.exec(error.message)?.[0], this.#index.kind];
      if (error.status === 422 && !rejectedBy && name === "Secret") {
        const cause = `The source's data is not valid for a Secret of type ${type}.`;
        return { reason: "Rejected", message: `${cause} Create this Secret again with the source's type.` };
      }
      const cause = `The API server answers ${error.status} to a write of this ${name}${rejectedBy ? ` (${rejectedBy})` : ""}.`;
      return { reason: "WriteRefused", message: `${cause} Fix the cause. Cladding keeps retrying.` };
    }
  }

  #sharedRead(cached: Stored): SourceRead {
    const existing = this.#reads.get(cached);
    existing?.expiry?.refresh();
    if (existing) return existing;
    const read: SourceRead = { content: this.#read(cached), confirmations: new Map() };
    const drop = () => this.#reads.delete(cached);
    this.#reads.set(cached, read);
    read.content.then(() => (read.expiry = setTimeout(drop, DATA_TTL_MS).unref()), drop);
    return read;
  }

  async #read(cached: Stored): Promise<Content> {
    const object = await this.#kube.get(this.#index.kind.objects, refOf(cached));
    if (!object || this.#cacheSummary(object) !== cached) throw new StaleCacheError();
    return { data: object.data, binaryData: object.binaryData };
  }

  /** Stores the summary of an object. It returns the cached object if the cache has exactly this version. */
  #cacheSummary(object: Stored<SharedObject>): Stored | undefined {
    const summary = summarize(this.#index.kind, object);
    this.#index.objects.updateFromWrite(object);
    const cached = this.#index.object(refOf(object));
    if (cached?.metadata.resourceVersion !== object.metadata.resourceVersion) return undefined;
    this.#summaries.set(cached, summary);
    return cached;
  }

  /** Checks that the tenant's labels on the API server still match. In a list, a tenant costs a third of a request for it. */
  async #confirmLabels(read: SourceRead, { source, target, offer, acceptance }: TenantShare): Promise<void> {
    const [index, selectors] = [this.#index, [offer.spec.tenants, acceptance.spec.tenants]];
    if (!usesLabels(...selectors)) return;
    const { receivers } = index;
    const matches = (labels: Labels | undefined) => selectors.every((each) => isSelected(each, labels));
    const list = async () =>
      3 * index.targetsOf(source).length > receivers.namespaces().length ? receivers.listLabels() : undefined;
    // A copy that does not exist yet is usually that of one new tenant.
    const listed = index.object(target) && (await (read.labels ??= list().catch(() => undefined)));
    if (matches(listed?.get(receivers.of(target.namespace)?.name ?? ""))) return;
    if (!matches(await receivers.readLabels(target.namespace))) throw new StaleCacheError();
  }

  /** Checks once for each read that the API server has the same spec as the cache. */
  #confirm<T extends KubeObject>(
    { confirmations }: SourceRead,
    { kind }: Informer<T>,
    cached: Stored<T>,
  ): Promise<void> {
    const { uid, generation } = cached.metadata;
    const key = `${uid} ${generation}`;
    return getOrCreate(confirmations, key, async () => {
      try {
        const live = (await this.#kube.get(kind, refOf(cached)))?.metadata;
        if (live?.uid !== uid || live.generation !== generation) throw new StaleCacheError();
      } catch (error) {
        // Retries keep the read in memory, so each must ask again.
        confirmations.delete(key);
        throw error;
      }
    });
  }
}

function annotationsOfCopy(source: Stored, target: Ref) {
  return {
    [Annotation.filledAs]: keyOf(target),
    // If the source has been cleared, its own targets are emptied too, and get the same annotation.
    [Annotation.clearedAt]: source.metadata.annotations?.[Annotation.clearedAt],
  };
}
