/** Checks that a tenant is isolated from earlier and later tenants of the same name. It does no I/O. */

import { Identity } from "../../api/identities.ts";
import { currentCondition, findCondition } from "../../kube/conditions.ts";
import { breach, notice, unchecked, type Finding } from "./findings.ts";
import type { AuditedTenant, Snapshot } from "./snapshot.ts";

export function identityOf(name: string, { identities }: Snapshot): Identity {
  return new Identity(identities?.get(name));
}

export function identityFindings({ name, object }: AuditedTenant, snapshot: Snapshot): Finding[] {
  const { identities, namespaces } = snapshot;
  if (!identities || !namespaces)
    return [
      unchecked(
        "identity",
        "You may not list Namespaces and the ledger, which say who had this name before.",
      ),
    ];

  const { record, latest = "" } = identityOf(name, snapshot);
  const uid = namespaces.get(name)?.uid;
  if (uid && record[latest]?.uid !== uid && currentCondition(object, "Ready")?.status === "True") {
    const message = latest
      ? `Namespace ${name} is not the one that the ledger knows, and is served with that one's keys and archives.`
      : `The ledger has no id for tenant ${name}, so a namespace made afresh under its name would inherit its keys and archives.`;
    const fix = `See that the tenant controller runs, and is of this release. Then run: clad tenant enable -n ${name}`;
    return [breach("identity", message, fix)];
  }
  const said = findCondition(object, "Identified");
  return said && said.reason !== "IdRecorded" ? [notice("identity", said.message)] : [];
}
