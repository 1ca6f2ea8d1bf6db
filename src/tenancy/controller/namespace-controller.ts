/**
 * Creates FissionTenants for namespaces: in `dynamic` mode for those labelled `fission.io/enabled=true`, and
 * in `cluster` mode for all that are not labelled `false`. It also keeps each tenant's spec in the ledger for
 * a restore.
 */

import type { Namespace } from "kubernetes-types/core/v1.js";
import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import type { Ledger } from "../../api/ledger.ts";
import { Annotation, Label } from "../../api/names.ts";
import type { TenantRecord } from "../../api/ledger-records.ts";
import { isReservedNamespace, isAutoCreated } from "../../api/tenants.ts";
import { containsFields, hashObject, getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { deleteChildren } from "../../kube/children.ts";
import { Controller, watch, type ReconcileRequest } from "../../kube/controller.ts";
import { Namespaces } from "../../kube/kinds.ts";
import { clusterRef, controlledBy, isDeleting, refOf, type Stored } from "../../kube/objects.ts";
import type { Context } from "../../component/context.ts";
import type { TenantInformers } from "./informers.ts";
import type { TenancyRules } from "./decide.ts";

/**
 * A user who labels a namespace may be about to create its FissionTenant, and must not find the name taken.
 */
const CREATE_DELAY_MS = 5 * SECOND;

type TenancyMode = "static" | "dynamic" | "cluster";

export interface ObservedNamespace {
  namespace: Stored<Namespace> | undefined;
  tenant: Stored<FissionTenant> | undefined;
  record: TenantRecord | undefined;
  /** When the record was created in this cluster. For a restored record, that is the time of the restore. */
  recordArrivedAt: number;
  /** Whether a tenant runs its pods in the namespace, or its spec asks to. */
  isWorkloadNamespace: boolean;
}

export type NamespaceAction =
  | { type: "createTenant" | "deleteTenant" }
  /** Gives the FissionTenant the spec that the ledger has for it. */
  | { type: "restoreSpec"; spec: FissionTenant["spec"] }
  | { type: "writeRecord"; record: Omit<TenantRecord, "at"> };

/** Returns the next thing to do for a namespace, if there is any. It does no I/O. */
export function decideNamespaceAction(
  observed: ObservedNamespace,
  mode: TenancyMode,
): NamespaceAction | undefined {
  const { namespace, tenant } = observed;
  if (!tenant)
    return namespace && mode !== "static" ? decideWithoutTenant(namespace, observed, mode) : undefined;
  if (isDeleting(tenant)) return undefined;
  if (mode === "cluster" && namespace?.metadata.labels?.[Label.enabled] === "false")
    return { type: "deleteTenant" };
  return decideWithTenant(tenant, observed, mode);
}

function decideWithTenant(
  tenant: Stored<FissionTenant>,
  { record, recordArrivedAt }: ObservedNamespace,
  mode: TenancyMode,
): NamespaceAction | undefined {
  const { spec: saved, offboarded } = record ?? {};
  // A restore skips the backed-up FissionTenant if Cladding has created one first, so the ledger's record
  // wins.
  if (isAutoCreated(tenant)) {
    if (saved) return containsFields(tenant.spec, saved) ? undefined : { type: "restoreSpec", spec: saved };
    const predatesRecord = Date.parse(tenant.metadata.creationTimestamp ?? "") <= recordArrivedAt;
    const wasLabelledAgain =
      tenant.metadata.annotations?.[Annotation.madeBy] === "label" && !offboarded?.labelled;
    if (offboarded && mode === "dynamic" && predatesRecord && !wasLabelledAgain)
      return { type: "deleteTenant" };
    return offboarded ? { type: "writeRecord", record: {} } : undefined;
  }
  const spec = Object.keys(tenant.spec).length > 1 ? tenant.spec : undefined;
  return offboarded || hashObject([saved]) !== hashObject([spec])
    ? { type: "writeRecord", record: { spec } }
    : undefined;
}

function decideWithoutTenant(
  namespace: Stored<Namespace>,
  { record, isWorkloadNamespace }: ObservedNamespace,
  mode: "dynamic" | "cluster",
): NamespaceAction | undefined {
  const { labels = {}, annotations = {} } = namespace.metadata;
  const available = !isDeleting(namespace) && !isWorkloadNamespace && !labels[Label.tenant];
  if (mode === "cluster")
    return available && labels[Label.enabled] !== "false" ? { type: "createTenant" } : undefined;

  // A label that was already set when the tenant was offboarded is ignored until it has been removed once.
  const isStale = record ? record.offboarded?.labelled : Annotation.seeded in annotations;
  if (labels[Label.enabled] === "true" && !isDeleting(namespace))
    return available && !isStale ? { type: "createTenant" } : undefined;
  return isStale ? { type: "writeRecord", record: { offboarded: { labelled: false } } } : undefined;
}

export function namespaceController(
  context: Context,
  {
    informers,
    records,
    rules,
  }: { informers: TenantInformers; records: Ledger<TenantRecord>; rules: TenancyRules },
): Controller<Namespace> {
  const { kube, log } = context;
  const mode = rules.onboardsAllNamespaces ? "cluster" : rules.source.mode;
  /** By namespace: when it was first seen to need a FissionTenant. */
  const firstSeenAt = new Map<string, number>();

  const reconcile = async ({ ref: { name }, object: namespace, signal }: ReconcileRequest<Namespace>) => {
    if (isReservedNamespace(name, rules.controlPlane)) return undefined;
    const tenant = informers.activeTenantFor(name);
    const duplicates = informers.byNamespace(name).filter((each) => each !== tenant && isAutoCreated(each));
    await deleteChildren({ kube, signal }, FissionTenants, duplicates);
    const isWorkloadNamespace = informers.byAnyNamespace.has(name);
    const [record, recordArrivedAt] = [records.read(name), records.arrivedAt(name)];
    const observed = { namespace, tenant, isWorkloadNamespace, record, recordArrivedAt };
    const action = decideNamespaceAction(observed, mode);
    if (action?.type !== "createTenant") firstSeenAt.delete(name);

    if (action?.type === "createTenant" && namespace) {
      const waitedMs = performance.now() - getOrCreate(firstSeenAt, name, () => performance.now());
      if (mode === "dynamic" && waitedMs < CREATE_DELAY_MS)
        return { requeueAfterMs: CREATE_DELAY_MS - waitedMs };
      const metadata = {
        name,
        annotations: { [Annotation.madeBy]: "label" },
        ownerReferences: controlledBy(Namespaces, namespace),
      };
      await kube.create(FissionTenants, { metadata, spec: { namespace: name } }, { signal });
      log.info("created a FissionTenant for a namespace", { namespace: name });
    } else if (action?.type === "deleteTenant" && tenant) {
      await deleteChildren({ kube, signal }, FissionTenants, [tenant]);
    } else if (action?.type === "writeRecord") {
      await records.write(name, { at: new Date().toISOString(), ...action.record }, signal);
    } else if (action?.type === "restoreSpec" && tenant) {
      const patch = { metadata: { resourceVersion: tenant.metadata.resourceVersion }, spec: action.spec };
      await kube.patch(FissionTenants, refOf(tenant), patch, { signal });
      log.info("restored the spec of a FissionTenant from the ledger", { namespace: name });
    }
    return undefined;
  };

  return new Controller(context, {
    name: "namespace",
    for: informers.namespaces,
    watches: [
      watch(informers.tenants, ({ object }) => [clusterRef(object.spec.namespace)]),
      watch(records, (name) => [clusterRef(name)]),
    ],
    reconcile,
  });
}
