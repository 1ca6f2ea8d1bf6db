import { Ledger, type RecordType } from "../../api/ledger.ts";
import { isRecord } from "../../base/data.ts";
import { SECOND, sleepOrAbort } from "../../base/time.ts";
import type { KubeClient } from "../../kube/client.ts";
import type { KeyedContext } from "../../component/context.ts";
import { listReferences } from "../references.ts";

/** The archives that a tenant's Packages named while Fission's storage ran, which let it read every unscoped one. */
export type OwnerRecord = Record<string, true>;

export const OWNER_RECORDS: RecordType<OwnerRecord> = {
  name: "owners",
  perIdentity: true,
  shardable: true,
  isRecord: (value): value is OwnerRecord =>
    isRecord(value) && Object.values(value).every((entry) => entry === true),
  merge: (a, b) => ({ ...a, ...b }),
};

/** Only for as long as Fission's storage runs, and as it stops. Later, naming an archive must grant nothing. */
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

/** Who may read which of the archives that Fission stored for no tenant. */
export class ArchiveOwners {
  readonly #context: KeyedContext;
  readonly #ledger: Ledger<OwnerRecord>;
  /** Only a process that has seen Fission's storage run records anything. No restored record can make it so. */
  #sawFissionStorage: boolean;

  private constructor(context: KeyedContext) {
    this.#context = context;
    this.#ledger = new Ledger(context, OWNER_RECORDS);
    this.#sawFissionStorage = context.fission.running("storagesvc").length > 0;
  }

  static async open(context: KeyedContext): Promise<ArchiveOwners> {
    const owners = new ArchiveOwners(context);
    await owners.#ledger.informer.whenSynced();
    return owners;
  }

  has(tenant: string, name: string): boolean {
    return this.#ledger.read(tenant)?.[name] === true;
  }

  /** Adds the Packages that were made after the chart's hook. Call it as soon as Fission's storage has gone. Never rejects. */
  async recordLatePackages(leaderSignal: AbortSignal): Promise<void> {
    if (!this.#sawFissionStorage) return;
    this.#sawFissionStorage = false;
    const { kube, log, fission } = this.#context;
    for (const tenant of fission.windows.tenants().filter((each) => fission.migrationWindowOf(each))) {
      const record = () => recordOwner(kube, this.#ledger, tenant, leaderSignal);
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
