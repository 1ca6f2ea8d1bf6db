/**
 * Keeps the code of the small Packages that have changed last. The executor sends it with a load, which saves the fetcher
 * a read from the API server. The cache of Packages holds no code, because that would grow with the tenants.
 */

import { archiveDigestOf } from "../../api/archive-digest.ts";
import type { Package } from "../../api/kinds.ts";
import { KIB, MIB } from "../../base/streams.ts";
import { namespaceOf, type Stored } from "../../kube/objects.ts";

const MAX_LITERAL_LENGTH = 64 * KIB;
const MAX_TOTAL_LENGTH = 2 * MIB;

/** About what an entry takes besides its code. */
const ENTRY_LENGTH = 200;

export class RecentLiterals {
  /** By namespace and `archiveDigestOf`, oldest first. */
  readonly #literals = new Map<string, string>();
  #totalLength = 0;

  /** `cached` is the Package after its transform. */
  add(cached: Stored<Package>, literal: string | undefined): void {
    const { deployment } = cached.spec;
    if (!literal || literal.length > MAX_LITERAL_LENGTH || deployment?.oci) return;
    const key = `${namespaceOf(cached)}/${archiveDigestOf(deployment)}`;
    this.#delete(key);
    this.#literals.set(key, literal);
    this.#totalLength += literal.length + ENTRY_LENGTH;
    for (const oldest of this.#literals.keys()) {
      if (this.#totalLength <= MAX_TOTAL_LENGTH) break;
      this.#delete(oldest);
    }
  }

  get(namespace: string, archiveDigest = ""): string | undefined {
    return this.#literals.get(`${namespace}/${archiveDigest}`);
  }

  #delete(key: string): void {
    const literal = this.#literals.get(key);
    if (literal) this.#totalLength -= literal.length + ENTRY_LENGTH;
    this.#literals.delete(key);
  }
}
