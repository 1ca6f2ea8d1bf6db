/** Recognizes objects that a restore has just brought back. Their other objects may still be on the way. */

import type { Fn } from "../../api/kinds.ts";
import type { Version } from "../../api/versions/history.ts";
import type { Stored } from "../../kube/objects.ts";

export function ageMsOf({ metadata }: Stored): number {
  return Date.now() - Date.parse(metadata.creationTimestamp ?? "");
}

/** Returns whether a version was published under another UID of its Function. It only ever causes a wait. */
export function isRestored({ spec }: Version, { metadata }: Stored<Fn>): boolean {
  return spec.functionUID !== metadata.uid;
}
