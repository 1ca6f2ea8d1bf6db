import { createHash } from "node:crypto";
import { getOrCreate } from "../../base/data.ts";
import { KeyedLimiter } from "../../base/limiter.ts";
import type { ArchiveReference } from "../references.ts";
import type { ArchiveStore } from "../store.ts";

/**
 * Decides who reads an archive that was uploaded for no tenant, as by `fission spec apply`: one whose Package gives its
 * SHA-256. Only someone who has had the content can know that, whereas a URL proves nothing.
 */
export class UnscopedArchives {
  readonly #store: ArchiveStore;
  readonly #referencesOf: (tenant: string) => Promise<ArchiveReference[]>;
  /** One list of Packages at a time for each tenant, however often it asks. */
  readonly #mutex = new KeyedLimiter(1);
  /** By name, since an archive never changes. */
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

  /** The name may have another tenant now. */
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
