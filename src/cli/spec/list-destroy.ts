/** Implements `spec list` and `spec destroy`, which act on the cluster objects that a spec directory owns. */

import { findCondition } from "../../kube/conditions.ts";
import { namespaceOf, refOf } from "../../kube/objects.ts";
import { asManifest, printData, table } from "../output/printers.ts";
import type { Session } from "../framework/context.ts";
import { warnOnce, print, warn } from "../output/terminal.ts";
import { Diagnostics, titleOf, type Specs } from "./model.ts";
import {
  findObjects,
  hasOwnerAnnotations,
  ownerAnnotation,
  namespacesOf,
  describeOwner,
  ownershipOf,
  type ClusterObject,
} from "./ownership.ts";
import { readSpecs, type SpecLocation } from "./read.ts";
import { assignNamespace } from "./references.ts";
import { dryRunDelete, deleteAll, warnOtherOrigin } from "./prune.ts";

type LocationFlags = SpecLocation & { "force-namespace"?: boolean };

/** Reads the specs without checking references, because these commands need only names and namespaces. */
async function load(flags: LocationFlags, namespace: string): Promise<Specs> {
  const specs = await readSpecs(flags, new Diagnostics({ strict: false }));
  assignNamespace(specs, namespace, flags["force-namespace"] ?? false, new Diagnostics());
  return specs;
}

export async function list(
  flags: LocationFlags & { deployid?: string; "all-namespaces"?: boolean; output?: string },
  session: Session,
): Promise<void> {
  const { kube, namespace } = await session.connect();
  const specs = flags.deployid ? undefined : await load(flags, namespace);
  const namespaces = flags["all-namespaces"] ? [undefined] : specs ? namespacesOf(specs) : [namespace];
  const found = await findObjects(kube, namespaces);
  const ownership = specs && (await ownershipOf(specs, found));
  const own = found.filter(({ object }) =>
    ownership ? ownership.isOwn(object) : ownerAnnotation(object, "uid") === flags.deployid,
  );

  const manifests = own.map(({ kind, object }) => asManifest(kind, object));
  if (await printData(manifests, flags.output)) return;
  if (own.length === 0) return warnOnce("Nothing has been applied from these specs.");
  const isWide = flags.output === "wide";
  const rows = own.map(({ kind, object }) => {
    const { status = "-", reason = "-", message = "-" } = findCondition(object, "Ready") ?? {};
    return [kind.kind, namespaceOf(object), refOf(object).name, status, reason, ...(isWide ? [message] : [])];
  });
  print(table([["KIND", "NAMESPACE", "NAME", "READY", "REASON", ...(isWide ? ["MESSAGE"] : [])], ...rows]));
}

export async function destroy(
  flags: LocationFlags & { force?: boolean; "dry-run"?: boolean },
  session: Session,
): Promise<void> {
  const { kube, namespace } = await session.connect();
  const specs = await load(flags, namespace);
  const found = (await findObjects(kube, namespacesOf(specs))).reverse();
  const ownership = await ownershipOf(specs, found);
  const named = new Set(specs.entries.map(titleOf));
  const hasOwner = ({ object }: ClusterObject) => hasOwnerAnnotations(specs.deployment, object);
  const candidates = found.filter((each) => named.has(titleOf(each)) || (flags.force && hasOwner(each)));

  for (const each of candidates.filter((candidate) => !hasOwner(candidate)))
    warn(`${titleOf(each)} is kept, because it belongs to ${describeOwner(each.object)}.`);
  warnOtherOrigin(candidates.filter((each) => hasOwner(each) && !ownership.isOwn(each.object)));
  const toDelete = candidates.filter(({ object }) => ownership.isOwn(object));
  await dryRunDelete(kube, toDelete);
  await deleteAll(kube, toDelete, flags["dry-run"] ?? false);
  if (toDelete.length === 0) print("Nothing to delete.");
}
