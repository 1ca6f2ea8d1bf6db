/**
 * Saves a disabled tenant's settings in the ledger, where no tenant can write, and restores them when it is
 * enabled.
 */

import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import { DISABLED_RECORDS, type DisabledRecord } from "../../api/disabled-tenants.ts";
import { Ledger } from "../../api/ledger.ts";
import { Annotation, Label } from "../../api/names.ts";
import { isAutoCreated } from "../../api/tenants.ts";
import type { WriteContext } from "../../kube/children.ts";
import { Namespaces } from "../../kube/kinds.ts";
import { LAST_APPLIED } from "../../kube/metadata.ts";
import { clusterRef, isDeleting, refOf, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { TenantInformers } from "./informers.ts";

type Tenant = Stored<FissionTenant>;

/** The labels and annotations that describe one FissionTenant object, and are not settings. */
const NOT_SAVED: string[] = [Label.overBudget, Annotation.madeBy, Annotation.checkRequested, LAST_APPLIED];

export class DisabledSettings {
  readonly ledger: Ledger<DisabledRecord>;
  readonly #informers: TenantInformers;

  constructor(context: Context, informers: TenantInformers) {
    this.ledger = new Ledger(context, DISABLED_RECORDS);
    this.#informers = informers;
  }

  /**
   * Saves the settings of a tenant that is being offboarded, if its namespace is disabled or gone. Deleting
   * only the FissionTenant deletes its settings.
   */
  async save({ kube, signal }: WriteContext, tenant: Tenant): Promise<void> {
    const { namespace: name, ...spec } = this.#informers.specOf(tenant);
    const [labels, annotations] = [
      settingsAmong(tenant.metadata.labels),
      settingsAmong(tenant.metadata.annotations),
    ];
    if (Object.keys({ ...spec, ...labels, ...annotations }).length === 0) return;
    // The Namespace is not read from the cache, because the label is set only a moment before the deletion.
    const namespace = await kube.get(Namespaces, clusterRef(name), { signal });
    if (namespace && !isDeleting(namespace) && namespace.metadata.labels?.[Label.enabled] !== "false") return;
    await this.ledger.write(name, { at: new Date().toISOString(), spec, labels, annotations }, signal);
  }

  /**
   * Fills in the saved settings that the FissionTenant does not set itself, and returns whether that changed
   * it. A FissionTenant that a user applied as a manifest is left as it was written.
   */
  async restore({ kube, signal }: WriteContext, tenant: Tenant): Promise<boolean> {
    const { metadata, spec } = tenant;
    const record = this.ledger.read(spec.namespace);
    if (!record) return false;
    const wasEnabledByUser =
      metadata.annotations?.[Annotation.checkRequested] !== undefined ||
      metadata.annotations?.[Annotation.madeBy] === "label";
    // A FissionTenant that the chart created during a restore may be about to be deleted again, so keep the
    // record.
    if (!wasEnabledByUser && isAutoCreated(tenant)) return false;

    let latest = tenant;
    if (wasEnabledByUser) {
      const { budget, allow } = record.spec;
      const patch = {
        metadata: {
          resourceVersion: metadata.resourceVersion,
          labels: { ...record.labels, ...metadata.labels },
          annotations: { ...record.annotations, ...metadata.annotations },
        },
        spec: {
          ...record.spec,
          ...spec,
          budget: budget && { ...budget, ...spec.budget },
          allow: allow && { ...allow, ...spec.allow },
        },
      };
      latest = await kube.patch(FissionTenants, refOf(tenant), patch, { signal });
      this.#informers.tenants.updateFromWrite(latest);
    }
    await this.ledger.write(spec.namespace, undefined, signal);
    return latest.metadata.resourceVersion !== metadata.resourceVersion;
  }
}

function settingsAmong(entries: Record<string, string> = {}): Record<string, string> {
  return Object.fromEntries(Object.entries(entries).filter(([key]) => !NOT_SAVED.includes(key)));
}
