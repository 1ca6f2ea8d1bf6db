/**
 * Keeps each FissionTenant's labels in the ledger, because shares select tenants by them. A restore skips the saved
 * FissionTenant if Cladding has created one for the namespace first, and that one then gets the recorded labels.
 */

import { isDeepStrictEqual } from "node:util";
import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import { LABEL_RECORDS, type LabelRecord } from "../../api/ledger-records.ts";
import { Ledger } from "../../api/ledger.ts";
import { isCreatedByCladding, selectableLabelsOf } from "../../api/tenants.ts";
import { containsFields } from "../../base/data.ts";
import type { Context } from "../../component/context.ts";
import { Controller, watch } from "../../kube/controller.ts";
import { isDeleting, refOf, type Stored } from "../../kube/objects.ts";
import type { TenantInformers } from "./informers.ts";

/** Returns whether the FissionTenant should get the record's labels, or the record should get the FissionTenant's. */
export function decideLabels(
  tenant: Stored<FissionTenant>,
  record: LabelRecord | undefined,
): "restore" | "record" | undefined {
  const [labels, recorded] = [labelsToRecord(tenant), record?.labels ?? {}];
  const isOfAnother = Object.keys(recorded).length > 0 && record?.uid !== tenant.metadata.uid;
  if (isOfAnother && !isDeleting(tenant) && isCreatedByCladding(tenant) && !containsFields(labels, recorded))
    return "restore";
  return isOfAnother || !isDeepStrictEqual(labels, recorded) ? "record" : undefined;
}

/** A later tenant of the same name must not get the labels of one that has left. */
function labelsToRecord(tenant: Stored<FissionTenant>): Record<string, string> {
  return isDeleting(tenant) ? {} : selectableLabelsOf(tenant);
}

export function labelRecordsController(
  context: Context,
  informers: TenantInformers,
): Controller<FissionTenant> {
  const records = new Ledger(context, LABEL_RECORDS);
  return new Controller(context, {
    name: "tenant-labels",
    for: informers.tenants,
    watches: [watch(records, (name) => informers.byNamespace(name).map(refOf))],
    async reconcile({ object: tenant, signal }) {
      await records.informer.whenSynced();
      if (!tenant || tenant !== informers.activeTenantFor(tenant.spec.namespace)) return undefined;
      const [{ namespace }, { uid, resourceVersion }] = [tenant.spec, tenant.metadata];
      const record = records.read(namespace);
      const action = decideLabels(tenant, record);
      if (action === "restore")
        await context.kube.patch(
          FissionTenants,
          refOf(tenant),
          { metadata: { resourceVersion, labels: record?.labels } },
          { signal },
        );
      else if (action)
        await records.write(
          namespace,
          { at: new Date().toISOString(), uid, labels: labelsToRecord(tenant) },
          signal,
        );
      return undefined;
    },
  });
}
