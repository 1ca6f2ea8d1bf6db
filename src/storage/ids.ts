/** An archive's id is a prefix that depends on the store, and then its place: `[_tenant_/<owner>/]<name>`. */
import { unescape } from "node:querystring";
import type { ArchiveKey } from "./store.ts";

const TENANTS_FOLDER = "_tenant_";
const UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}";
const ARCHIVE_PATH_PATTERN = new RegExp(
  `^(?:${TENANTS_FOLDER}/([a-z0-9-]{1,63})/)?([A-Za-z0-9][\\w.-]{0,127})$`,
);
const GENERATED_NAME = new RegExp(`^${UUID}$`);

/** The folder of a tenant's archives, with a slash at its end. Without a tenant it is empty. */
export function folderOf(owner: string | undefined): string {
  return owner ? `${TENANTS_FOLDER}/${owner}/` : "";
}

export function relativePathOf({ owner, name }: ArchiveKey): string {
  return folderOf(owner) + name;
}

/** The key of what lies directly under `prefix`, if it can be an archive. */
export function keyUnder(prefix: string, path: string): ArchiveKey | undefined {
  const [, owner, name] =
    (path.startsWith(prefix) && ARCHIVE_PATH_PATTERN.exec(path.slice(prefix.length))) || [];
  return name ? { owner, name } : undefined;
}

/** Whether we or Fission could have chosen this name. */
export function hasGeneratedName({ name }: ArchiveKey): boolean {
  return GENERATED_NAME.test(name);
}

/** An id that another store or another folder issued counts too, so that archives can move and Packages need not. */
export function parseId(id: string, prefix: string): ArchiveKey | undefined {
  const direct = keyUnder(prefix, id) ?? keyUnder("", id);
  if (direct) return direct;
  const segments = id.split("/");
  if (segments.includes("..")) return undefined;
  const moved = keyUnder("", segments.slice(segments.indexOf(TENANTS_FOLDER)).join("/"));
  return moved && hasGeneratedName(moved) ? moved : undefined;
}

/** Every archive that a URL may mean, whether it leads to us, straight to the bucket or to a cache in front of it. */
export function namesIn(url = ""): string[] {
  return unescape(url).match(new RegExp(UUID, "g")) ?? [];
}
