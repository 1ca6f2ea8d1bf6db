/**
 * Builds and parses archive IDs. An ID is a prefix that depends on the store, followed by
 * `[_tenant_/<owner>/]<name>`.
 */

import { unescape } from "node:querystring";
import type { ArchiveKey } from "./store.ts";

const TENANTS_FOLDER = "_tenant_";
const UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
const RELATIVE_PATH = new RegExp(`^(?:${TENANTS_FOLDER}/([a-z0-9-]{1,63})/)?([A-Za-z0-9][\\w.-]{0,127})$`);
const GENERATED_NAME = new RegExp(`^${UUID}$`);

/**
 * Returns the folder of a tenant's archives, with a trailing slash. Without a tenant, it returns an empty
 * string.
 */
export function folderOf(owner: string | undefined): string {
  return owner ? `${TENANTS_FOLDER}/${owner}/` : "";
}

export function relativePathOf({ owner, name }: ArchiveKey): string {
  return folderOf(owner) + name;
}

/** Returns the key of the archive at `path`, if `path` is `prefix` followed by a valid archive path. */
export function keyUnder(prefix: string, path: string): ArchiveKey | undefined {
  const [, owner, name] = (path.startsWith(prefix) && RELATIVE_PATH.exec(path.slice(prefix.length))) || [];
  return name ? { owner, name } : undefined;
}

/** Returns whether the name is a UUID, as the names that Cladding and Fission generate are. */
export function hasGeneratedName({ name }: ArchiveKey): boolean {
  return GENERATED_NAME.test(name);
}

/**
 * Parses an ID. It also accepts an ID with the prefix of another store or folder, so that archives can be
 * moved without changing Packages.
 */
export function parseId(id: string, prefix: string): ArchiveKey | undefined {
  const direct = keyUnder(prefix, id) ?? keyUnder("", id);
  if (direct) return direct;
  const segments = id.split("/");
  if (segments.includes("..")) return undefined;
  const moved = keyUnder("", segments.slice(segments.indexOf(TENANTS_FOLDER)).join("/"));
  return moved && hasGeneratedName(moved) ? moved : undefined;
}

/**
 * Returns the name of every archive that a URL may refer to. The URL can point to storagesvc, to the bucket,
 * or to a cache in front of the bucket.
 */
export function archiveNamesIn(url = ""): string[] {
  return unescape(url).match(new RegExp(UUID, "g")) ?? [];
}
