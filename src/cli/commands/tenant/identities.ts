/** Looks up the tenants that have used a namespace's name, for the commands that act on a former tenant. */

import { ID_LABEL, Identities, IDENTITY_RECORDS, idsIn, type Identity } from "../../../api/identities.ts";
import { UserError } from "../../../base/errors.ts";
import { ConfigMaps, Namespaces } from "../../../kube/kinds.ts";
import { clusterRef } from "../../../kube/objects.ts";
import { text } from "../../framework/flags.ts";
import { findControlPlane } from "../../client/discovery.ts";
import { withLedgers } from "../../../api/open-ledger.ts";
import type { Connection } from "../../framework/context.ts";

export const IDENTITY = {
  identity: text("the ID of the tenant to use, if several tenants have had this namespace name"),
};

/** Opens the ledger's identity records for the duration of `use`. */
export async function withIdentities<T>(
  { kube }: Pick<Connection, "kube">,
  use: (identities: Identities, signal: AbortSignal) => Promise<T>,
): Promise<T> {
  return withLedgers({ kube, controlPlane: await findControlPlane(kube) }, async (open, signal) =>
    use(new Identities(await open(IDENTITY_RECORDS)), signal),
  );
}

/**
 * Returns the recorded tenants that the current Namespace matches, even if the tenant controller has not seen
 * the Namespace yet.
 */
export async function tenantsIn({ kube, namespace }: Connection, identity: Identity): Promise<string[]> {
  const { items } = await kube.list(ConfigMaps, { namespace, labelSelector: ID_LABEL });
  const found = await kube.get(Namespaces, clusterRef(namespace));
  return found ? identity.tenantsMatching(found.metadata.uid, idsIn(namespace, items)) : [];
}

/**
 * Returns the tenant that `--identity` names, or the only tenant. Otherwise it throws an error that lists the
 * choices.
 */
export function chosenAmong(tenants: string[], identity: Identity, given: string | undefined): string {
  const named = given !== undefined && identity.keys.includes(given) ? identity.tenantOf(given) : undefined;
  const [only, ...others] = given === undefined ? tenants : tenants.filter((tenant) => tenant === named);
  if (only && others.length === 0) return only;
  const cause = given === undefined ? "Several tenants have had this name." : `${given} is none of these.`;
  const lines = tenants.map((tenant) => `  --identity ${describeTenant(tenant, identity)}`);
  throw new UserError([`${cause} Choose one:`, ...lines].join("\n"));
}

export function describeTenant(tenant: string, { record }: Identity): string {
  return `${tenant} (on record since ${new Date(record[tenant]?.since ?? 0).toISOString()})`;
}
