/** Makes FissionTenants for namespaces: those with the label in `dynamic` mode, and all others too in `cluster` mode. */
import type { Namespace } from "kubernetes-types/core/v1.js";
import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import type { Ledger } from "../../api/ledger.ts";
import { Annotation, Label } from "../../api/names.ts";
import type { TenantRecord } from "../../api/ledger-records.ts";
import { isReservedNamespace, isAutoCreated } from "../../api/tenants.ts";
import { containsFields, hashObject, getOrCreate } from "../../base/data.ts";
import { SECOND } from "../../base/time.ts";
import { Namespaces } from "../../kube/kinds.ts";
import { clusterRef, controlledBy, isDeleting, refOf, type Stored } from "../../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../../kube/work-queue.ts";
import type { Context } from "../../component/context.ts";
import type { Directory } from "./informers.ts";
import type { Rules } from "./status.ts";

/** Whoever labels a namespace may be about to create its FissionTenant, and must not find the name taken. */
const HEAD_START_MS = 5 * SECOND;

type Mode = "static" | "dynamic" | "cluster";

export interface Observed {
  namespace: Stored<Namespace> | undefined;
  tenant: Stored<FissionTenant> | undefined;
  record: TenantRecord | undefined;
  /** When the record came into this cluster. */
  recordArrivedAt: number;
  /** Whether a tenant's pods run in the namespace, or are meant to. */
  hostsPods: boolean;
}

export type Move =
  "enrol" | "remove" | { adopt: FissionTenant["spec"] } | { record: Omit<TenantRecord, "at"> };

export function nextMove(observed: Observed, mode: Mode): Move | undefined {
  const { namespace, tenant } = observed;
  if (!tenant) return namespace && mode !== "static" ? withoutTenant(namespace, observed, mode) : undefined;
  if (isDeleting(tenant)) return undefined;
  if (mode === "cluster" && namespace?.metadata.labels?.[Label.enabled] === "false") return "remove";
  return withTenant(tenant, observed, mode);
}

function withTenant(
  tenant: Stored<FissionTenant>,
  { record, recordArrivedAt }: Observed,
  mode: Mode,
): Move | undefined {
  const { spec: saved, offboarded } = record ?? {};
  // A restore skips the FissionTenant that was saved if we have made one first. Ours then gives way to the record.
  if (isAutoCreated(tenant)) {
    if (saved) return containsFields(tenant.spec, saved) ? undefined : { adopt: saved };
    const cameFirst = Date.parse(tenant.metadata.creationTimestamp ?? "") <= recordArrivedAt;
    const wasAskedFor = tenant.metadata.annotations?.[Annotation.madeBy] === "label" && !offboarded?.labelled;
    if (offboarded && mode === "dynamic" && cameFirst && !wasAskedFor) return "remove";
    return offboarded ? { record: {} } : undefined;
  }
  const spec = Object.keys(tenant.spec).length > 1 ? tenant.spec : undefined;
  return offboarded || hashObject([saved]) !== hashObject([spec]) ? { record: { spec } } : undefined;
}

function withoutTenant(
  namespace: Stored<Namespace>,
  { record, hostsPods }: Observed,
  mode: "dynamic" | "cluster",
): Move | undefined {
  const { labels = {}, annotations = {} } = namespace.metadata;
  const available = !isDeleting(namespace) && !hostsPods && !labels[Label.tenant];
  if (mode === "cluster") return available && labels[Label.enabled] !== "false" ? "enrol" : undefined;

  // A label that was there when the tenant was removed asks for nothing, until it has been taken off once.
  const isStale = record ? record.offboarded?.labelled : Annotation.seeded in annotations;
  if (labels[Label.enabled] === "true" && !isDeleting(namespace))
    return available && !isStale ? "enrol" : undefined;
  return isStale ? { record: { offboarded: { labelled: false } } } : undefined;
}

/** Gives the work for the leader. */
export function enrolment(
  { kube, log }: Context,
  { directory, records, rules }: { directory: Directory; records: Ledger<TenantRecord>; rules: Rules },
): (leaderSignal: AbortSignal) => void {
  const mode = rules.enrolAll ? "cluster" : rules.source.mode;
  const askedAt = new Map<string, number>();

  const reconcile: Reconciler = async ({ name }, signal) => {
    if (isReservedNamespace(name, rules.controlPlane)) return undefined;
    const [namespace, tenant] = [directory.namespace(name), directory.governorOf(name)];
    for (const other of directory
      .claiming(name)
      .filter((each) => each !== tenant && isAutoCreated(each) && !isDeleting(each)))
      await kube.delete(FissionTenants, refOf(other), { uid: other.metadata.uid, signal });
    const hostsPods = directory.concerning.has(name);
    const move = nextMove(
      { namespace, tenant, hostsPods, record: records.read(name), recordArrivedAt: records.arrivedAt(name) },
      mode,
    );
    if (move !== "enrol") askedAt.delete(name);

    if (move === "enrol" && namespace) {
      const waitedMs = performance.now() - getOrCreate(askedAt, name, () => performance.now());
      if (mode === "dynamic" && waitedMs < HEAD_START_MS) return { requeueAfterMs: HEAD_START_MS - waitedMs };
      const metadata = {
        name,
        annotations: { [Annotation.madeBy]: "label" },
        ownerReferences: controlledBy(Namespaces, namespace),
      };
      await kube.create(FissionTenants, { metadata, spec: { namespace: name } }, { signal });
      log.info("made a tenant of a namespace", { namespace: name });
    } else if (move === "remove" && tenant) {
      await kube.delete(FissionTenants, refOf(tenant), { uid: tenant.metadata.uid, signal });
    } else if (typeof move === "object" && "record" in move) {
      await records.write(name, { at: new Date().toISOString(), ...move.record }, signal);
    } else if (typeof move === "object" && tenant) {
      const { resourceVersion } = tenant.metadata;
      await kube.patch(
        FissionTenants,
        refOf(tenant),
        { metadata: { resourceVersion }, spec: move.adopt },
        { signal },
      );
      log.info("gave a tenant the spec that the ledger has for it", { namespace: name });
    }
    return undefined;
  };

  const queue = new WorkQueue({ reconcile, log });
  directory.namespaces.onChange(({ object }) => queue.add(refOf(object)));
  directory.tenants.onChange(({ object }) => queue.add(clusterRef(object.spec.namespace)));
  records.onChange((name) => queue.add(clusterRef(name)));
  return (leaderSignal) => queue.run(leaderSignal, directory.namespaces.all().map(refOf));
}
