/** Tracks which hosts and path prefixes an administrator has assigned to which tenants. */

import type { RouteClaim } from "../../api/tenants.ts";
import { getOrCreate } from "../../base/data.ts";

const MAX_CLAIM_LENGTH = 2048;

export class RouteClaims {
  readonly #claims = new Map<string, RouteClaim[]>();
  /**
   * The tenants by host, and then by path. There are several only if an administrator has assigned one twice.
   */
  readonly #owners = new Map<string, Map<string, Set<string>>>();

  readonly #onChange: () => void;

  constructor(onChange: () => void) {
    this.#onChange = onChange;
  }

  /** Replaces a tenant's claims, and returns whether they have changed. */
  set(tenant: string, claims: RouteClaim[]): boolean {
    const before = this.#claims.get(tenant) ?? [];
    if (JSON.stringify(before) === JSON.stringify(claims)) return false;
    for (const { host, path } of before) {
      const paths = this.#owners.get(host);
      if (paths?.get(path)?.delete(tenant) && paths.get(path)?.size === 0) paths.delete(path);
      if (paths?.size === 0) this.#owners.delete(host);
    }
    for (const { host, path } of claims) {
      const paths = getOrCreate(this.#owners, host, () => new Map<string, Set<string>>());
      getOrCreate(paths, path, () => new Set()).add(tenant);
    }
    if (claims.length > 0) this.#claims.set(tenant, claims);
    else this.#claims.delete(tenant);
    this.#onChange();
    return true;
  }

  /**
   * Returns the owners of the narrowest claim that covers a request, by host first. `host` must be
   * normalized.
   */
  ownersOf(host: string, path: string): ReadonlySet<string> | undefined {
    if (this.#owners.size === 0) return undefined;
    for (const pattern of hostPatterns(host)) {
      let longest: Set<string> | undefined;
      const paths = this.#owners.get(pattern);
      for (let end = 0; paths && end >= 0 && end <= MAX_CLAIM_LENGTH; end = nextBoundary(path, end)) {
        longest = paths.get(path.slice(0, end)) ?? longest;
      }
      if (longest) return longest;
    }
    return undefined;
  }
}

function nextBoundary(path: string, after: number): number {
  if (after >= path.length) return -1;
  const slash = path.indexOf("/", after + 1);
  return slash < 0 ? path.length : slash;
}

function hostPatterns(host: string): string[] {
  const labels = host.slice(-254).split(".");
  const wildcards = labels.slice(1).map((_, i) => `*.${labels.slice(i + 1).join(".")}`);
  return host ? [labels.join("."), ...wildcards, ""] : [""];
}
