/** Decides who may read an archive that was uploaded without a tenant, as `fission spec apply` does. */

import { createHash } from "node:crypto";
import { getOrCreate } from "../../base/data.ts";
import { KeyedLimiter } from "../../base/limiter.ts";
import type { ArchiveReference } from "../references.ts";
import type { ArchiveStore } from "../store.ts";

/**
 * A tenant may read such an archive if one of its Packages has the archive's SHA-256. Only someone who has
 * had the content can know the digest, whereas knowing the URL proves nothing.
 */
export class UnscopedArchives {
  readonly #store: ArchiveStore;
  readonly #referencesOf: (tenant: string) => Promise<ArchiveReference[]>;
  /** Allows one list of Packages at a time for each tenant, however many requests the tenant sends. */
  readonly #mutex = new KeyedLimiter(1);
  /** The digests are cached by name, because an archive never changes. */
  readonly #digests = new Map<string, Promise<string | undefined>>();
  readonly #granted = new Set<string>();

  constructor(store: ArchiveStore, referencesOf: (tenant: string) => Promise<ArchiveReference[]>) {
    this.#store = store;
    this.#referencesOf = referencesOf;
  }

  async isGranted(tenant: string, name: string): Promise<boolean> {
    const grant = `${tenant}/${name}`;
    if (this.#granted.has(grant)) return true;
    if ((await this.#store.sizeOf({ name })) === undefined) return false;

    const references = await this.#mutex.run(tenant, () => this.#referencesOf(tenant));
    const claims = references.flatMap((each) => (each.name === name && each.sha256?.toLowerCase()) || []);
    const digest = claims.length > 0 && (await this.#digestOf(name));
    if (digest && claims.includes(digest)) this.#granted.add(grant);
    return this.#granted.has(grant);
  }

  /** Drops a tenant's cached grants, because another tenant may have that name now. */
  forget(tenant: string): void {
    for (const grant of this.#granted) if (grant.startsWith(`${tenant}/`)) this.#granted.delete(grant);
  }

  async #digestOf(name: string): Promise<string | undefined> {
    let digest;
    try {
      return (digest = await getOrCreate(this.#digests, name, () => this.#hash(name)));
    } finally {
      if (!digest) this.#digests.delete(name);
    }
  }

  async #hash(name: string): Promise<string | undefined> {
    const archive = await this.#store.open({ name });
    if (!archive) return undefined;
    const hash = createHash("sha256");
    for await (const chunk of archive.content) hash.update(chunk as Buffer);
    return hash.digest("hex");
  }
}
