/** Checks that a tenant is isolated from earlier and later tenants of the same name. It does no I/O. */

import { Identity } from "../../api/identities.ts";
import { currentCondition, findCondition } from "../../kube/conditions.ts";
import { breach, notice, unchecked, type Finding } from "./findings.ts";
import type { AuditedTenant, ClusterSnapshot } from "./snapshot.ts";

export function identityOf(name: string, { identities }: ClusterSnapshot): Identity {
  return new Identity(identities?.get(name));
}

export function identityFindings({ name, object }: AuditedTenant, snapshot: ClusterSnapshot): Finding[] {
  const { identities, namespaces } = snapshot;
  if (!identities || !namespaces)
    return [
      unchecked(
        "identity",
        "You may not list Namespaces and the ledger, so earlier tenants of this name were not checked.",
      ),
    ];

  const { record, latest = "" } = identityOf(name, snapshot);
  const uid = namespaces.get(name)?.uid;
  if (uid && record[latest]?.uid !== uid && currentCondition(object, "Ready")?.status === "True") {
    const message = latest
      ? `Namespace ${name} was recreated after the ledger recorded it, but it still uses the keys and archives of the earlier namespace.`
      : `The ledger has no id for tenant ${name}, so a new namespace with the same name would inherit its keys and archives.`;
    const fix = `Check that the tenant controller is running and has this release's version. Then run: clad tenant enable -n ${name}`;
    return [breach("identity", message, fix)];
  }
  const condition = findCondition(object, "Identified");
  return condition && condition.reason !== "IdRecorded" ? [notice("identity", condition.message)] : [];
}
