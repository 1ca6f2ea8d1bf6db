/** The `clad tenant purge` command, which permanently deletes the data of former tenants. */

import { DISABLED_RECORDS } from "../../../api/disabled-tenants.ts";
import { grantsArchives, type Identity } from "../../../api/identities.ts";
import { IDENTITY_LABEL } from "../../../api/ledger.ts";
import { Label } from "../../../api/names.ts";
import { CANARY_RECORDS, GROUP_RECORDS, ROUTE_RECORDS } from "../../../api/ledger-records.ts";
import { UserError } from "../../../base/errors.ts";
import { MINUTE, poll } from "../../../base/time.ts";
import { ConfigMaps } from "../../../kube/kinds.ts";
import { refOf } from "../../../kube/objects.ts";
import { OWNER_RECORDS } from "../../../storage/fission/archive-owners.ts";
import { action, toggle } from "../../framework/flags.ts";
import { chosenAmong, describeTenant, IDENTITY, tenantsIn, withIdentities } from "./identities.ts";
import { findControlPlane } from "../../client/discovery.ts";
import { NO_WAIT } from "../../resources/common-flags.ts";
import type { Connection } from "../../framework/context.ts";
import { allTenants, tenantsNaming, connectToTenant } from "../../resources/tenants.ts";
import { print } from "../../output/terminal.ts";

const RECORD_TYPES = [ROUTE_RECORDS, CANARY_RECORDS, GROUP_RECORDS, OWNER_RECORDS, DISABLED_RECORDS].map(
  ({ name }) => name,
);

export const purge = action({
  names: ["purge"],
  summary: "permanently delete the archives and records of the former tenants of a namespace",
  flags: {
    ...IDENTITY,
    force: toggle("purge even if the namespace still exists, or if another tenant reads the archives", "f"),
    ...NO_WAIT,
  },
  async run(flags, session) {
    const connection = await connectToTenant(session);
    const { namespace } = connection;
    await withIdentities(connection, async (identities, signal) => {
      const now = () => identities.of(namespace);
      const isInProgress = () => Object.values(now().record).some(({ purge }) => purge === "requested");
      const chosen =
        isInProgress() && now().former.length === 0 ? [] : await choose(connection, now(), flags);

      const request = (identity: Identity) =>
        identity.with(
          (_, key) =>
            chosen.includes(identity.tenantOf(key) ?? "") && { purge: "requested", ids: [], key: undefined },
        );
      await identities.change(namespace, request, signal);
      await deleteRecords(connection, now());
      if (flags.nowait) return print(`The former tenants of "${namespace}" are being purged`);
      if (!(await poll(() => !isInProgress(), { timeoutMs: 10 * MINUTE })))
        throw new UserError(
          "The archives are not all deleted yet. The deletion continues in the background: see the log of storagesvc.",
        );
      for (const tenant of chosen)
        print(`Former tenant of "${namespace}" purged: ${describeTenant(tenant, now())}`);
    });
  },
});

async function choose(
  connection: Connection,
  identity: Identity,
  { identity: given, force }: { identity?: string; force?: boolean },
): Promise<string[]> {
  const { kube, namespace } = connection;
  const here = await tenantsIn(connection, identity);
  const isServed = (await tenantsNaming(connection)).length > 0;
  const gone = identity.tenants.filter((tenant) => !here.includes(tenant));
  const candidates = force && !isServed ? identity.tenants : gone;
  if (candidates.length === 0) {
    const fix = isServed
      ? `To purge the current tenant, first run "clad tenant disable -n ${namespace}".`
      : "The disabled tenant's namespace still exists, and may need its archives. Delete the namespace, or pass --force.";
    throw new UserError(`${namespace} has no former tenant.${here.length > 0 ? ` ${fix}` : ""}`);
  }
  const chosen = given === undefined ? candidates : [chosenAmong(candidates, identity, given)];

  const grantee = (await allTenants(kube)).find(({ spec }) =>
    chosen.some(grantsArchives(spec.archivesOf, namespace, identity)),
  );
  if (grantee && !force)
    throw new UserError(
      `Tenant ${grantee.spec.namespace} reads these archives. Take ${namespace} out of its spec.archivesOf, or pass --force.`,
    );
  return chosen;
}

async function deleteRecords({ kube, namespace }: Connection, identity: Identity): Promise<void> {
  const labelSelector = `${Label.tenant}=${namespace},${Label.ledger} in (${RECORD_TYPES.join(",")})`;
  const { items } = await kube.list(ConfigMaps, { namespace: await findControlPlane(kube), labelSelector });
  for (const entry of items)
    if (identity.isPurged(identity.tenantOf(entry.metadata.labels?.[IDENTITY_LABEL])))
      await kube.delete(ConfigMaps, refOf(entry));
}
