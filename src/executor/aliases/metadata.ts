/** Computes the metadata that the executor adds to an alias: its label, its owner and the copy of its history. */

import * as z from "zod/mini";
import { isVersionName } from "../../api/function-target.ts";
import type { Fn, FunctionAlias } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { functionOwnerOf, ownersWithFunction } from "../../api/versions/target-cache.ts";
import { containsFields, parseJson } from "../../base/data.ts";
import { isDeleting, type Stored } from "../../kube/objects.ts";
import { MAX_HISTORY, type History } from "./resolve.ts";

/** A copy of `status.history` as JSON, because a restore drops the status. */
export const HISTORY_ANNOTATION = "cladding.dev/history";

const SavedHistory = z.catch(
  z.array(
    z.object({
      version: z.string(),
      packageDigest: z.optional(z.string()),
      switchedAt: z.iso.datetime(),
    }),
  ),
  [],
);

/** Returns the versions of its present Function that the alias has left, from the status or else from the copy. */
export function historyOf({ metadata, spec, status }: FunctionAlias): History {
  const history =
    status?.history ?? SavedHistory.parse(parseJson(metadata?.annotations?.[HISTORY_ANNOTATION] ?? ""));
  return history.filter(({ version }) => isVersionName(spec.functionName, version)).slice(-MAX_HISTORY);
}

/** Returns the merge patch for the alias's metadata, or `undefined` if that is up to date. */
export function metadataPatch(alias: Stored<FunctionAlias>, fn: Stored<Fn> | undefined): object | undefined {
  const history = historyOf(alias);
  const wanted = {
    labels: { [Label.versionOf]: alias.spec.functionName },
    annotations: history.length > 0 ? { [HISTORY_ANNOTATION]: JSON.stringify(history) } : undefined,
    ownerReferences: ownersOf(alias, fn),
  };
  if (isDeleting(alias) || containsFields(alias.metadata, wanted)) return undefined;
  return { ...wanted, resourceVersion: alias.metadata.resourceVersion };
}

/** Returns the alias's owners with its Function among them, or `undefined` if they stay as they are. */
function ownersOf(alias: Stored<FunctionAlias>, fn: Stored<Fn> | undefined) {
  // An owner of this name with another UID has been deleted, and the garbage collector deletes the alias too.
  return functionOwnerOf(alias)?.name === alias.spec.functionName ? undefined : ownersWithFunction(alias, fn);
}
