/** Builds the data for the console's page about shared Secrets and ConfigMaps. */

import type { Link, LinksPage } from "../../console/api-types.ts";
import { SYNCED } from "../../propagation/link-messages.ts";
import { SHARED_KINDS, type SharedKind } from "../../propagation/shared-kinds.ts";
import { linkReports, tenantReports } from "../commands/sharing/inspect.ts";
import { LinkInspector, type LinkReport } from "../commands/sharing/link-inspector.ts";
import type { Connection } from "../framework/context.ts";

/** In these states, no tenant waits for data, or another link has the cause. */
const NO_FAULT = ["Unknown", "NoTarget", "NotAccepted", "Forbidden", "TargetsBehind"];

/** Returns all links if the user may see them, and otherwise those of the user's namespace. */
export async function linksView(connection: Connection): Promise<LinksPage> {
  const pages = await Promise.all(SHARED_KINDS.map((kind) => linksOf(connection, kind)));
  return {
    links: pages.flatMap(({ links }) => links),
    notes: [...new Set(pages.flatMap(({ notes }) => notes))],
  };
}

async function linksOf({ kube, namespace }: Connection, kind: SharedKind): Promise<LinksPage> {
  const clusterWide = await LinkInspector.of(kube, kind, undefined);
  const inspector = clusterWide ?? (await LinkInspector.of(kube, kind, namespace));
  if (!inspector)
    return { links: [], notes: [`Your role in ${namespace} does not let you see its ${kind.name}s.`] };
  const matches = clusterWide ? undefined : (end: { namespace: string }) => end.namespace === namespace;
  // One link stands for all copies of an offer that are in sync, because there can be thousands.
  const offers = tenantReports(inspector, matches).filter(
    ({ consent, state }) => consent.startsWith("offer") || state === "NotOffered",
  );
  const others = await linkReports(inspector, matches, (pair) => !inspector.isListedAsSynced(pair));
  return {
    links: [...offers, ...others].map((report) => linkOf(kind, report)),
    notes: clusterWide
      ? []
      : [`You see what ${namespace} shares and receives. Cluster administrators see all namespaces.`],
  };
}

function linkOf(kind: SharedKind, { source, target, keys, synced, state, message }: LinkReport): Link {
  const status = state === SYNCED ? "True" : NO_FAULT.includes(state) ? "Unknown" : "False";
  const reason = synced && [SYNCED, "TargetsBehind"].includes(state) ? `${synced} in sync` : state;
  return { kind: kind.name, source, target, keys, state: { status, reason, message } };
}
