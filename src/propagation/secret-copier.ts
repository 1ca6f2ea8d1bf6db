import type { Secret } from "kubernetes-types/core/v1.js";
import { Propagations } from "../api/kinds.ts";
import { Annotation } from "../api/names.ts";
import { getOrCreate } from "../base/data.ts";
import { SECOND } from "../base/time.ts";
import { ApiError, hasStatus, type KubeClient } from "../kube/client.ts";
import { Secrets } from "../kube/kinds.ts";
import { keyOf, namespaceOf, refOf, type Stored } from "../kube/objects.ts";
import type { Catalog } from "./secret-index.ts";
import { contentOf, placeholdersFor, type Content } from "./secret-digest.ts";
import type { Blocked, Grant } from "./link-policy.ts";

/** An object has changed since it was judged. The watch brings that, and with it another pass. */
export class Overtaken extends Error {}

/** Long enough for one read of a source to serve many targets. */
const HOLD_DATA_MS = 2 * SECOND;

interface Reading {
  data: Promise<Record<string, string>>;
  /** By the name of a resource: that it was still as we know it after the data had been read. */
  confirmations: Map<string, Promise<void>>;
}

/** The only part that reads and writes data. It acts on exactly the versions whose consent was judged, or not at all. */
export class Courier {
  readonly #kube: KubeClient;
  readonly #catalog: Catalog;
  /** Both by the cached object, so they go when its version does. */
  readonly #contents = new WeakMap<Stored, Content>();
  readonly #readings = new WeakMap<Stored, Reading>();

  constructor(kube: KubeClient, catalog: Catalog) {
    this.#kube = kube;
    this.#catalog = catalog;
  }

  async contentOf(known: Stored): Promise<Content> {
    if (!this.#contents.has(known)) await this.#reading(known).data;
    const content = this.#contents.get(known);
    if (!content) throw new Overtaken();
    return content;
  }

  async copy(
    source: Stored,
    grant: Grant,
    target: Stored,
    signal: AbortSignal,
  ): Promise<Blocked | undefined> {
    const reading = this.#reading(source);
    const data = await reading.data;
    // Resources have a watch of their own, which may not yet have shown a revocation that came before this data.
    if (grant.by === "resource") {
      await getOrCreate(reading.confirmations, grant.name, () =>
        this.#confirm(namespaceOf(source), grant.name),
      );
      const allowing = this.#catalog.propagationsFor(refOf(source), refOf(target));
      if (!allowing.some(({ metadata }) => metadata.name === grant.name)) throw new Overtaken();
    }
    const annotations = {
      [Annotation.filledAs]: keyOf(refOf(target)),
      // A source that has been cleared empties its own targets too.
      [Annotation.clearedAt]: source.metadata.annotations?.[Annotation.clearedAt],
    };
    return this.#write(target, data, annotations, signal);
  }

  async clear(target: Stored, signal: AbortSignal): Promise<Blocked | undefined> {
    const annotations = { [Annotation.filledAs]: null, [Annotation.clearedAt]: new Date().toISOString() };
    return this.#write(target, placeholdersFor((await this.contentOf(target)).type), annotations, signal);
  }

  async #write(target: Stored, data: Record<string, string>, annotations: object, signal: AbortSignal) {
    const { keys, type } = await this.contentOf(target);
    const { uid, resourceVersion } = target.metadata;
    const patch = {
      metadata: { uid, resourceVersion, annotations },
      data: { ...Object.fromEntries(keys.map((key) => [key, null])), ...data },
    };
    try {
      this.#remember(await this.#kube.patch(Secrets, refOf(target), patch, { signal }));
      return undefined;
    } catch (error) {
      if (hasStatus(error, 404, 409)) throw new Overtaken();
      if (error instanceof ApiError) return refusal(error, type);
      throw error;
    }
  }

  #reading(known: Stored): Reading {
    const held = this.#readings.get(known);
    if (held) return held;
    const reading = { data: this.#read(known), confirmations: new Map<string, Promise<void>>() };
    const drop = () => this.#readings.delete(known);
    this.#readings.set(known, reading);
    reading.data.then(() => setTimeout(drop, HOLD_DATA_MS).unref(), drop);
    return reading;
  }

  async #read(known: Stored): Promise<Record<string, string>> {
    const secret = await this.#kube.get(Secrets, refOf(known));
    if (!secret || this.#remember(secret) !== known) throw new Overtaken();
    return secret.data ?? {};
  }

  /** Gives the cached object of this very version, if there is one. */
  #remember(secret: Stored<Secret>): Stored | undefined {
    const content = contentOf(secret);
    this.#catalog.secrets.updateFromWrite(secret);
    const known = this.#catalog.secret(refOf(secret));
    if (known?.metadata.resourceVersion !== secret.metadata.resourceVersion) return undefined;
    this.#contents.set(known, content);
    return known;
  }

  async #confirm(namespace: string, name: string): Promise<void> {
    const { propagations } = this.#catalog;
    const known = propagations.get({ namespace, name })?.metadata;
    const live = (await this.#kube.get(Propagations, { namespace, name }))?.metadata;
    if (!live || live.uid !== known?.uid || live.generation !== known.generation) throw new Overtaken();
  }
}

/** The server's own words are left out, since a webhook or a policy may quote the data in them. */
function refusal({ status, message }: ApiError, type: string): Blocked {
  const [, guard] =
    /(admission webhook "[\w.-]+"|calling webhook "[\w.-]+"|ValidatingAdmissionPolicy '[\w.-]+'|exceeded quota)/.exec(
      message,
    ) ?? [];
  if (status === 422 && !guard)
    return {
      reason: "Rejected",
      message: `The source's data does not suit a Secret of type ${type}. Create it again with the source's type.`,
    };
  return {
    reason: "WriteRefused",
    message: `The API server answers ${status} to a write of this Secret${guard ? ` (${guard})` : ""}. Mend that, and it is tried again.`,
  };
}
