/** Records which tenants may read the archives that Fission stored without a tenant (unscoped archives). */

import { Ledger, type RecordType } from "../../api/ledger.ts";
import { isRecord } from "../../base/data.ts";
import { SECOND, sleepOrAbort } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { KeyedContext } from "../../component/context.ts";
import { listReferences } from "../references.ts";

/**
 * The names of the archives that a tenant's Packages referred to while Fission's storage service ran. That
 * service let every tenant read every unscoped archive.
 */
export type OwnerRecord = Record<string, true>;

export const OWNER_RECORDS: RecordType<OwnerRecord> = {
  name: "owners",
  perIdentity: true,
  shardable: true,
  isRecord: (value): value is OwnerRecord =>
    isRecord(value) && Object.values(value).every((entry) => entry === true),
  merge: (a, b) => ({ ...a, ...b }),
};

/**
 * Records the archives that the tenant's Packages refer to now. Call it only while Fission's storage service
 * runs, or right after it stops. Later, referring to an archive must not grant access to it.
 */
export async function recordOwner(
  kube: KubeClient,
  ledger: Ledger<OwnerRecord>,
  tenant: string,
  signal: AbortSignal,
): Promise<void> {
  const named = (await listReferences(kube, tenant, signal)).map(({ name }) => [name, true] as const);
  if (named.length > 0)
    await ledger.write(tenant, { ...ledger.read(tenant), ...Object.fromEntries(named) }, signal);
}

export class ArchiveOwners {
  readonly #context: KeyedContext;
  readonly ledger: Ledger<OwnerRecord>;
  /**
   * Only a process that has seen Fission's storage service running records anything. A restored record cannot
   * enable that.
   */
  #sawFissionStorage: boolean;

  constructor(context: KeyedContext) {
    this.#context = context;
    this.ledger = new Ledger(context, OWNER_RECORDS);
    this.#sawFissionStorage = context.fission.running("storagesvc").length > 0;
  }

  has(tenant: string, name: string): boolean {
    return this.ledger.read(tenant)?.[name] === true;
  }

  /**
   * Records the Packages that were created after the chart's hook ran. Call it as soon as Fission's storage
   * service has stopped. It never rejects.
   */
  async recordLatePackages(leaderSignal: AbortSignal): Promise<void> {
    if (!this.#sawFissionStorage) return;
    this.#sawFissionStorage = false;
    const { kube, log, fission } = this.#context;
    for (const tenant of fission.windows.tenants().filter((each) => fission.migrationWindowOf(each))) {
      const record = () => recordOwner(kube, this.ledger, tenant, leaderSignal);
      await record()
        .catch(() => sleepOrAbort(SECOND, leaderSignal).then(record))
        .catch((error: unknown) =>
          log.warn(
            "could not record the tenant's archives; Packages created during the takeover need a checksum",
            { namespace: tenant, error },
          ),
        );
    }
  }
}
