/** Reads and writes where code comes from: its Git commit, and whether `clad dev` deployed it. */

import { hashObject } from "../base/data.ts";
import { MINUTE } from "../base/time.ts";
import type { KubeObject } from "../kube/objects.ts";
import { hasContent } from "./defaults.ts";
import type { Archive, Package } from "./kinds.ts";
import { Annotation } from "./names.ts";
import { builtFrom } from "./packages.ts";

/** On a Package: a hash of the code that its commit annotation describes. Other clients change only the code. */
const COMMIT_CODE = "cladding.dev/commit-code";

/**
 * On a Function: when `clad dev` last deployed it. On a FunctionVersion: `clad dev` made it, so it is kept only
 * until a newer version has loaded, and does not count toward `retain`.
 */
export const DEV_ANNOTATION = "cladding.dev/dev";

/** How long a Function's dev annotation counts, because a `clad dev` that is killed cannot remove it. */
const DEV_TIMEOUT_MS = 10 * MINUTE;

function hashOf({ literal, checksum, url, oci }: Archive = {}): string {
  return hashObject([literal, checksum?.sum || url, oci?.image, oci?.digest].map((part) => part ?? "")).slice(
    0,
    16,
  );
}

/** Returns a hash of the code that the user gave. A build does not change it. */
export function givenCodeHash({ spec }: Package): string {
  return hashOf(hasContent(spec.source) ? spec.source : spec.deployment);
}

/** Returns the commit of the code that a Package runs. The Package must have its real literals. */
export function commitOf(pkg: Package): string | undefined {
  const { [Annotation.commit]: commit, [COMMIT_CODE]: code } = pkg.metadata?.annotations ?? {};
  const running = hashOf(builtFrom(pkg) ? pkg.spec.source : pkg.spec.deployment);
  return code === undefined || code === running ? commit : undefined;
}

/** Records the commit of the code that a Package has now. Without a commit, it removes the earlier one. */
export function setCommit(pkg: Package, commit: string | undefined): void {
  const { [Annotation.commit]: _commit, [COMMIT_CODE]: _code, ...others } = pkg.metadata?.annotations ?? {};
  const own = commit && { [Annotation.commit]: commit, [COMMIT_CODE]: givenCodeHash(pkg) };
  pkg.metadata = { ...pkg.metadata, annotations: { ...others, ...own } };
}

/** Returns the annotations that a new version gets from its Function and from the Package that is copied. */
export function originAnnotations(
  fn: KubeObject,
  pkg: Package | undefined,
  now: number,
): Record<string, string> {
  const annotations = fn.metadata?.annotations ?? {};
  const commit = (pkg && commitOf(pkg)) ?? annotations[Annotation.commit];
  const isDev = now - Date.parse(annotations[DEV_ANNOTATION] ?? "") < DEV_TIMEOUT_MS;
  return { ...(commit && { [Annotation.commit]: commit }), ...(isDev && { [DEV_ANNOTATION]: "true" }) };
}

export function isDevVersion({ metadata }: KubeObject): boolean {
  return metadata?.annotations?.[DEV_ANNOTATION] !== undefined;
}
