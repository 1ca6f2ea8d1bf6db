/** Reads and writes the data of Secrets. No other part of the propagator sees that data. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { Propagations } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import { getOrCreate } from "../base/data.ts";
import { SECOND } from "../base/time.ts";
import { ApiError, hasStatus, type KubeClient } from "../kube/client.ts";
import { Secrets } from "../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../kube/objects.ts";
import type { SecretIndex } from "./secret-index.ts";
import { summarizeSecret, placeholdersFor, type SecretSummary } from "./secret-digest.ts";
import type { LinkStatus, SourceGrant } from "./link-policy.ts";

/**
 * An object has changed since its consent was checked. The watch will report the change, which causes another
 * reconcile.
 */
export class StaleCacheError extends Error {}

/** How long a Secret's data stays in memory, so that one read of a source can serve many targets. */
const DATA_TTL_MS = 2 * SECOND;

/** Matches the part of an API server's message that says which webhook, policy or quota rejected a write. */
const REJECTED_BY =
  /(admission|calling) webhook "[\w.-]+"|ValidatingAdmissionPolicy '[\w.-]+'|exceeded quota/;

interface SecretRead {
  data: Promise<Record<string, string>>;
  /**
   * By the name of a ConnectionSecretPropagation: the check, made after the data was read, that it has not
   * changed.
   */
  confirmations: Map<string, Promise<void>>;
}

/** Reads and writes only the exact versions whose consent was checked. For any other, it throws a `StaleCacheError`. */
export class SecretCopier {
  readonly #kube: KubeClient;
  readonly #index: SecretIndex;
  /**
   * Both maps are keyed by the cached object, so an entry is dropped when a new version replaces that object.
   */
  readonly #summaries = new WeakMap<Stored, SecretSummary>();
  readonly #reads = new WeakMap<Stored, SecretRead>();

  constructor(kube: KubeClient, index: SecretIndex) {
    this.#kube = kube;
    this.#index = index;
  }

  async summaryOf(cached: Stored): Promise<SecretSummary> {
    if (!this.#summaries.has(cached)) await this.#sharedRead(cached).data;
    const summary = this.#summaries.get(cached);
    if (!summary) throw new StaleCacheError();
    return summary;
  }

  /**
   * Replaces the target's data with the source's. It returns the reason if the API server rejects the write.
   */
  async copy(source: Stored, grant: SourceGrant, target: Stored, signal: AbortSignal) {
    const read = this.#sharedRead(source);
    const data = await read.data;
    // ConnectionSecretPropagations have a separate watch, which may not have reported a revocation that
    // preceded this data.
    if (grant.by === "resource") {
      await getOrCreate(read.confirmations, grant.name, () => this.#confirm(namespaceOf(source), grant.name));
      const allowing = this.#index.propagationsFor(refOf(source), refOf(target));
      if (!allowing.some(({ metadata }) => metadata.name === grant.name)) throw new StaleCacheError();
    }
    const annotations = {
      [Annotation.filledAs]: keyOf(refOf(target)),
      // If the source has been cleared, its own targets are emptied too, and get the same annotation.
      [Annotation.clearedAt]: source.metadata.annotations?.[Annotation.clearedAt],
    };
    return this.#write(target, data, annotations, signal);
  }

  /** Removes the target's data. It returns the reason if the API server rejects the write. */
  async clear(target: Stored, signal: AbortSignal): Promise<LinkStatus | undefined> {
    const annotations = { [Annotation.filledAs]: null, [Annotation.clearedAt]: new Date().toISOString() };
    return this.#write(target, placeholdersFor((await this.summaryOf(target)).type), annotations, signal);
  }

  async #write(target: Stored, data: Record<string, string>, annotations: object, signal: AbortSignal) {
    const { keys, type } = await this.summaryOf(target);
    const { uid, resourceVersion } = target.metadata;
    const patch = {
      metadata: { uid, resourceVersion, annotations },
      data: { ...Object.fromEntries(keys.map((key) => [key, null])), ...data },
    };
    try {
      this.#cacheSummary(await this.#kube.patch(Secrets, refOf(target), patch, { signal }));
      return undefined;
    } catch (error) {
      if (hasStatus(error, 404, 409)) throw new StaleCacheError();
      if (error instanceof ApiError) return rejectionOf(error, type);
      throw error;
    }
  }

  #sharedRead(cached: Stored): SecretRead {
    const existing = this.#reads.get(cached);
    if (existing) return existing;
    const read = { data: this.#read(cached), confirmations: new Map<string, Promise<void>>() };
    const drop = () => this.#reads.delete(cached);
    this.#reads.set(cached, read);
    read.data.then(() => setTimeout(drop, DATA_TTL_MS).unref(), drop);
    return read;
  }

  async #read(cached: Stored): Promise<Record<string, string>> {
    const secret = await this.#kube.get(Secrets, refOf(cached));
    if (!secret || this.#cacheSummary(secret) !== cached) throw new StaleCacheError();
    return secret.data ?? {};
  }

  /** Stores the summary of a Secret. It returns the cached object if the cache has exactly this version. */
  #cacheSummary(secret: Stored<Secret>): Stored | undefined {
    const summary = summarizeSecret(secret);
    this.#index.secrets.updateFromWrite(secret);
    const cached = this.#index.secret(refOf(secret));
    if (cached?.metadata.resourceVersion !== secret.metadata.resourceVersion) return undefined;
    this.#summaries.set(cached, summary);
    return cached;
  }

  async #confirm(namespace: string, name: string): Promise<void> {
    const { propagations } = this.#index;
    const cached = propagations.get({ namespace, name })?.metadata;
    const live = (await this.#kube.get(Propagations, { namespace, name }))?.metadata;
    if (!live || live.uid !== cached?.uid || live.generation !== cached.generation)
      throw new StaleCacheError();
  }
}

/**
 * Describes a rejected write. The API server's message is left out, because a webhook or a policy may quote
 * the data in it.
 */
function rejectionOf({ status, message }: ApiError, type: string): LinkStatus {
  const rejectedBy = REJECTED_BY.exec(message)?.[0];
  if (status === 422 && !rejectedBy) {
    const cause = `The source's data is not valid for a Secret of type ${type}.`;
    return { reason: "Rejected", message: `${cause} Create this Secret again with the source's type.` };
  }
  const cause = `The API server answers ${status} to a write of this Secret${rejectedBy ? ` (${rejectedBy})` : ""}.`;
  return { reason: "WriteRefused", message: `${cause} Fix the cause. Cladding keeps retrying.` };
}
