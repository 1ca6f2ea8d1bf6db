/** Implements `spec list` and `spec destroy`, which act on the cluster objects that a spec directory owns. */

import { findCondition } from "../../kube/conditions.ts";
import { namespaceOf } from "../../kube/objects.ts";
import { asManifest, printData, table } from "../output/printers.ts";
import type { Session } from "../framework/context.ts";
import { note, print, remark } from "../output/terminal.ts";
import { Findings, titleOf, type Specs } from "./model.ts";
import {
  findObjects,
  isMarkedFor,
  markOf,
  namespacesOf,
  ownerOf,
  ownershipOf,
  type Found,
} from "./ownership.ts";
import { readSpecs, type SpecLocation } from "./read.ts";
import { placeIn } from "./references.ts";
import { rehearseRemoval, removeAll, spareCopies } from "./prune.ts";

type Where = SpecLocation & { "force-namespace"?: boolean };

/** Reads the specs without checking references, because these commands need only names and namespaces. */
async function load(flags: Where, namespace: string): Promise<Specs> {
  const specs = await readSpecs(flags, new Findings({ strict: false }));
  placeIn(specs, namespace, flags["force-namespace"] ?? false, new Findings());
  return specs;
}

export async function list(
  flags: Where & { deployid?: string; "all-namespaces"?: boolean; output?: string },
  session: Session,
): Promise<void> {
  const { kube, namespace } = await session.connect();
  const specs = flags.deployid ? undefined : await load(flags, namespace);
  const namespaces = flags["all-namespaces"] ? [undefined] : specs ? namespacesOf(specs) : [namespace];
  const found = await findObjects(kube, namespaces);
  const ownership = specs && (await ownershipOf(specs, found));
  const own = found.filter(({ object }) =>
    ownership ? ownership.isOwn(object) : markOf(object, "uid") === flags.deployid,
  );

  if (
    await printData(
      own.map(({ kind, object }) => asManifest(kind, object)),
      flags.output,
    )
  )
    return;
  if (own.length === 0) return note("Nothing has been applied from these specs.");
  const readiness = ({ object }: Found) => findCondition(object, "Ready");
  const isWide = flags.output === "wide";
  const rows = own.map((each) => {
    const { status = "-", reason = "-", message = "-" } = readiness(each) ?? {};
    return [
      each.kind.kind,
      namespaceOf(each.object),
      each.object.metadata.name,
      status,
      reason,
      ...(isWide ? [message] : []),
    ];
  });
  print(table([["KIND", "NAMESPACE", "NAME", "READY", "REASON", ...(isWide ? ["MESSAGE"] : [])], ...rows]));
}

export async function destroy(
  flags: Where & { force?: boolean; "dry-run"?: boolean },
  session: Session,
): Promise<void> {
  const { kube, namespace } = await session.connect();
  const specs = await load(flags, namespace);
  const found = (await findObjects(kube, namespacesOf(specs))).reverse();
  const ownership = await ownershipOf(specs, found);
  const named = new Set(specs.entries.map(titleOf));
  const isMarked = ({ object }: Found) => isMarkedFor(specs.deployment, object);
  const meant = found.filter((each) => named.has(titleOf(each)) || (flags.force && isMarked(each)));

  for (const each of meant.filter((one) => !isMarked(one)))
    remark(`${titleOf(each)} stays, because it belongs to ${ownerOf(each.object)}.`);
  spareCopies(meant.filter((each) => isMarked(each) && !ownership.isOwn(each.object)));
  const doomed = meant.filter(({ object }) => ownership.isOwn(object));
  await rehearseRemoval(kube, doomed);
  await removeAll(kube, doomed, flags["dry-run"] ?? false);
  if (doomed.length === 0) print("Nothing to delete.");
}
