/**
 * Adds an identity record for each tenant that was offboarded under Cladding 0.1.0, which had no tenant ids. Without
 * the record, a new namespace with that name would be taken for the name's first tenant, and would get the old data.
 */

import { Identity, newEntryKey } from "../../api/identities.ts";
import type { Ledger } from "../../api/ledger.ts";
import type { TenantRecord } from "../../api/ledger-records.ts";
import { sha256 } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { Controller } from "../../kube/controller.ts";
import { clusterRef } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { TenantInformers } from "./informers.ts";

export function identityBackfillController(
  context: KeyedContext,
  informers: TenantInformers,
  records: Ledger<TenantRecord>,
) {
  const { identities } = context.tenants;
  /** By tenant: when it was offboarded. It is read at the start, because the namespace controller rewrites the records. */
  const offboardedAt = new Map<string, number>();
  return new Controller(context, {
    name: "identity-backfill",
    initialRefs() {
      const entries = identities.ledger
        .tenants()
        .flatMap((name) => Object.values(identities.of(name).record));
      const firstIdAt = entries.reduce((first, { since }) => Math.min(first, since), Date.now());
      offboardedAt.clear();
      for (const name of records.tenants()) {
        const record = records.read(name);
        const at = Date.parse(record?.at ?? "");
        // A record that arrived later than it was written came from a restore, and describes another cluster.
        if (record?.offboarded && at < firstIdAt && records.arrivedAt(name) <= at + SECOND)
          offboardedAt.set(name, at);
      }
      return [...offboardedAt.keys()].map(clusterRef);
    },
    async reconcile({ ref: { name }, signal }) {
      const { uid = "", creationTimestamp = "" } = informers.namespace(name)?.metadata ?? {};
      const storageKey = context.keys?.("storagesvc", name)[0];
      const entry = {
        at: Date.now(),
        since: Date.now(),
        uid: Date.parse(creationTimestamp) <= (offboardedAt.get(name) ?? 0) ? uid : "",
        ids: [],
        key: storageKey && sha256(storageKey),
      };
      const first = new Identity({ [newEntryKey()]: entry });
      await identities.change(name, (identity) => (identity.first ? identity : first), signal);
      return undefined;
    },
  });
}
