import { POOL_SELECTOR } from "../api/function-pods.ts";
import { FissionTenants, type FissionTenant } from "../api/kinds.ts";
import { TENANT_FINALIZER } from "../api/names.ts";
import { contains } from "../base/data.ts";
import { messageOf } from "../base/errors.ts";
import { retrying } from "../base/http-client.ts";
import { jitter, MINUTE, SECOND } from "../base/time.ts";
import { hasStatus, ignoreStatus, type KubeClient } from "../kube/client.ts";
import { findCondition, progressing, stalled, writeStatus, type Verdict } from "../kube/conditions.ts";
import { CLUSTER_SCOPE, Informer } from "../kube/informer.ts";
import { Deployments, kindOf, Namespaces, Pods, type Manifest } from "../kube/kinds.ts";
import { clusterRef, isDeleting, refOf, type KubeObject, type Stored } from "../kube/objects.ts";
import { WorkQueue, type Reconciler } from "../kube/work-queue.ts";
import type { KeyedContext, Running } from "./component.ts";
import { awaitConfinement } from "./confinement.ts";
import { obstacle, provisioningSteps, servingVerdicts, type Step, type TenantPolicy } from "./desired.ts";
import { enrolEveryNamespace } from "./enrol-all.ts";
import { governing, isReservedNamespace } from "./tenant-set.ts";

/** What we provision is not watched, which would cost every idle tenant three watches. It is read this often. */
const RECHECK_MS = 10 * MINUTE;

/** A leaving tenant's pods get this long to drain. After that, its rights go anyway. */
const DRAIN_LIMIT_MS = 10 * MINUTE;

interface Pass {
  kube: KubeClient;
  kind: typeof FissionTenants;
  signal: AbortSignal;
}

export interface TenantSettings extends Omit<TenantPolicy, "controlPlane" | "keys"> {
  /** In `cluster` mode. */
  enrolAll: boolean;
  /** In `static` mode: the namespaces that are served, whatever FissionTenants there are. */
  listed: string[] | undefined;
}

/** Gives each FissionTenant its RoleBindings, ServiceAccounts and keys, and takes them back when it goes. */
export async function startTenantController(
  { kube, log, signal, keys, controlPlane }: Omit<KeyedContext, "tenants">,
  { enrolAll, listed, ...settings }: TenantSettings,
): Promise<Running> {
  await awaitConfinement({ kube, log, signal, controlPlane });
  const policy = { controlPlane, keys, ...settings };
  const tenants = new Informer({ kube, log, signal, kind: FissionTenants }).open(CLUSTER_SCOPE);
  const namespaces = new Informer({ kube, log, signal, kind: Namespaces, scope: { metadataOnly: true } });
  namespaces.open(CLUSTER_SCOPE);
  const claiming = tenants.index((tenant) => [tenant.spec.namespace]);

  const reconcile: Reconciler = async (ref, signal) => {
    const tenant = tenants.get(ref);
    if (!tenant) return undefined;
    const pass = { kube, kind: FissionTenants, signal };
    const name = tenant.spec.namespace;
    const namespace = namespaces.get(clusterRef(name));
    const governor = governing(claiming(name))?.metadata.name ?? "";
    const steps = provisioningSteps(name, policy);

    if (isDeleting(tenant)) {
      const inCharge = governor === ref.name && namespace && !isReservedNamespace(name, controlPlane);
      // A listed namespace goes on being served, and needs what it has. No executor looks after one that is not listed.
      return offboard(pass, tenant, inCharge && !listed?.includes(name) ? steps : [], listed !== undefined);
    }
    const blocked = obstacle(tenant, { namespace, governor }, policy);
    if (!blocked) return onboard(pass, tenant, steps, servingVerdicts(name, listed));

    // What was provisioned stays until its namespace goes.
    const lost = namespace ? [] : steps.map(({ condition }): [string, undefined] => [condition, undefined]);
    await writeStatus(pass, tenant, { ...Object.fromEntries(lost), Ready: blocked });
    return undefined;
  };

  const queue = new WorkQueue({ reconcile, log });
  const requeue = (namespace: string) => claiming(namespace).forEach((tenant) => queue.add(refOf(tenant)));
  namespaces.onChange(({ object }) => requeue(object.metadata.name));
  tenants.onChange(({ object, previous, deleted }) => {
    // A change to status or metadata is usually our own, and needs no second pass.
    if (deleted || object.metadata.generation !== previous?.metadata.generation)
      requeue(object.spec.namespace);
  });

  await Promise.all([tenants.whenSynced(), namespaces.whenSynced()]);
  const enrol = enrolAll ? enrolEveryNamespace({ kube, log, controlPlane }, namespaces, tenants) : undefined;
  return {
    lead(term) {
      queue.run(term, tenants.all().map(refOf));
      enrol?.(term);
    },
  };
}

async function onboard(
  pass: Pass,
  observed: Stored<FissionTenant>,
  steps: Step[],
  serving: Record<string, Verdict | undefined>,
) {
  const tenant = await setFinalizer(pass, observed, true);
  const verdicts: Record<string, Verdict> = {};

  for (const { condition, done, objects, unwanted = [] } of steps) {
    try {
      await Promise.all([
        ...objects.map((object) => ensure(pass, object, true)),
        ...unwanted.map((object) => ensure(pass, object, false)),
      ]);
      verdicts[condition] = done;
    } catch (error) {
      // Only a refusal says something about the tenant. A busy or absent API server must not take it out of service.
      if (!hasStatus(error, 400, 403, 422)) throw error;
      const failed = stalled("ProvisioningFailed", `${messageOf(error)}. Mend that, and it is tried again.`);
      await writeStatus(pass, tenant, {
        ...verdicts,
        Ready: failed,
        ...(!wasDone(tenant, condition) && { [condition]: failed }),
      });
      throw error;
    }
  }
  // With internal authentication off there are no keys, and no condition for them.
  await writeStatus(pass, tenant, {
    AuthKeyProvisioned: undefined,
    ...verdicts,
    ...serving,
  });
  return { againInMs: jitter(RECHECK_MS) };
}

/** A failed repair leaves a working tenant's condition alone: other components stop using a tenant without it. */
function wasDone(tenant: FissionTenant, condition: string): boolean {
  return findCondition(tenant, condition)?.status === "True";
}

async function ensure({ kube, signal }: Pass, object: Manifest, wanted: boolean): Promise<void> {
  const attempt = async () => {
    const actual = await kube.get(kindOf(object), refOf(object), { signal });
    if (wanted && !contains(actual, object)) await kube.apply(object, { signal });
    if (!wanted && actual) await kube.delete(kindOf(object), refOf(object), { signal });
  };
  // A new RoleBinding or namespace label takes a moment to reach the API server's own caches.
  await retrying(attempt, { patienceMs: 3 * SECOND, isPassing: (error) => hasStatus(error, 403), signal });
}

async function offboard(pass: Pass, tenant: Stored<FissionTenant>, steps: Step[], unattended: boolean) {
  const { kube, signal } = pass;
  if (!tenant.metadata.finalizers?.includes(TENANT_FINALIZER)) return undefined;

  const waitedMs = Date.now() - Date.parse(tenant.metadata.deletionTimestamp ?? "");
  if (
    steps.length > 0 &&
    waitedMs < DRAIN_LIMIT_MS &&
    (await hasWorkloads(pass, tenant.spec.namespace, unattended))
  ) {
    await writeStatus(pass, tenant, {
      Ready: progressing("Offboarding", "Waiting for function pods to drain."),
    });
    return { againInMs: SECOND / 2 };
  }

  // In reverse, so that our own binding goes last. A 403 means that an earlier pass got that far.
  for (const object of steps.flatMap(({ objects, unwanted = [] }) => [...objects, ...unwanted]).reverse()) {
    await kube.delete(kindOf(object), refOf(object), { signal }).catch(ignoreStatus(403));
  }
  await setFinalizer(pass, tenant, false);
  return undefined;
}

/** Pods that are already terminating do not count: their kubelet finishes with them, and needs none of our rights. */
async function hasWorkloads({ kube, signal }: Pass, namespace: string, remove: boolean): Promise<boolean> {
  const scope = { namespace, labelSelector: POOL_SELECTOR, metadataOnly: true };
  let found = false;
  for (const kind of [Deployments, Pods]) {
    const listed = await kube.list<KubeObject>(kind, scope, { signal }).catch(ignoreStatus(403));
    for (const object of listed?.items.filter((each) => !isDeleting(each)) ?? []) {
      found = true;
      if (remove) await kube.delete(kind, refOf(object), { signal });
    }
  }
  return found;
}

async function setFinalizer({ kube, kind, signal }: Pass, tenant: Stored<FissionTenant>, wanted: boolean) {
  const { finalizers = [], resourceVersion } = tenant.metadata;
  if (finalizers.includes(TENANT_FINALIZER) === wanted) return tenant;
  const changed = wanted
    ? [...finalizers, TENANT_FINALIZER]
    : finalizers.filter((name) => name !== TENANT_FINALIZER);
  return kube.patch(kind, refOf(tenant), { metadata: { finalizers: changed, resourceVersion } }, { signal });
}
