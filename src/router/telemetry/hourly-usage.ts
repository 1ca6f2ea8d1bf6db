/** Counts each function's calls by the hour, for the state store. */

import { randomUUID } from "node:crypto";
import { noUsage, storeNameOf } from "../../api/store-protocol.ts";
import type { UsageRecord } from "../../api/store-requests.ts";
import { getOrCreate } from "../../base/data.ts";
import { HOUR } from "../../base/time.ts";
import type { UsageSender } from "../../component/usage-sender.ts";
import type { Ref } from "../../kube/objects.ts";
import type { TenantSet } from "../../tenancy/tenant-set.ts";

export class HourlyUsage {
  readonly #sender: Pick<UsageSender, "add">;
  readonly #identities: Pick<TenantSet["identities"], "of" | "onChange">;
  /** This hour's records, by namespace and function. */
  readonly #tenants = new Map<string, { store: string; records: Map<string, UsageRecord> }>();
  #hour = 0;

  constructor(
    sender: Pick<UsageSender, "add">,
    identities: Pick<TenantSet["identities"], "of" | "onChange">,
  ) {
    this.#sender = sender;
    this.#identities = identities;
    identities.onChange((name) => this.#tenants.delete(name));
  }

  count({ namespace, name }: Ref, status: number, seconds: number): void {
    const hour = Math.floor(Date.now() / HOUR) * HOUR;
    if (hour !== this.#hour) this.#tenants.clear();
    this.#hour = hour;
    const { store, records } = getOrCreate(this.#tenants, namespace, () => ({
      store: storeNameOf(namespace, this.#identities.of(namespace)),
      records: new Map<string, UsageRecord>(),
    }));
    // Each record is a source of its own, so the store adds it to those of other routers and earlier runs.
    const record = getOrCreate(records, name, () => ({
      hour,
      function: name,
      source: randomUUID(),
      ...noUsage(),
    }));
    record.calls++;
    if (status >= 400) record.errors++;
    record.durationSeconds += seconds;
    this.#sender.add(store, record);
  }
}
