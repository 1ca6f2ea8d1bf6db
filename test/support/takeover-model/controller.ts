/** Applies the tenant controller's real decision functions to the model. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { setImmediate } from "node:timers/promises";
import { componentKeyIds, fetcherKeyIds } from "../../../src/auth/keyring.ts";
import { silentLogger } from "../../../src/base/log.ts";
import type { KubeClient } from "../../../src/kube/client.ts";
import { Deployments, ReplicaSets } from "../../../src/kube/kinds.ts";
import { refOf, type Kind } from "../../../src/kube/objects.ts";
import { provisioningSteps } from "../../../src/tenancy/controller/desired.ts";
import { Rotator, type RotationStore } from "../../../src/tenancy/keys/rotator.ts";
import { listWorkloads, fissionWorkloadsAmong } from "../../../src/takeover/fission-workloads.ts";
import {
  updatedRecord,
  namespacesToSearch,
  migrationWindowBlocker,
  type TenantLookup,
} from "../../../src/takeover/preconditions.ts";
import { AUTH, keysMountedIn, type Process, type Tenant, type ClusterModel } from "./model.ts";

export function tenantLookupOf(model: ClusterModel): TenantLookup {
  return {
    namespace: () => ({}),
    recordOf: () => undefined,
    activeTenantFor: (namespace) => ({
      spec: { namespace },
      status: model.tenant(namespace).isProvisioned
        ? { functionNamespace: namespace, builderNamespace: namespace }
        : {},
    }),
  };
}

export function provision(tenant: Tenant, controller: Process): void {
  const { name: namespace, secrets } = tenant;
  const steps = provisioningSteps(
    { spec: { namespace } },
    { functionNamespace: namespace, builderNamespace: namespace, workloadNamespaces: [] },
    {
      controlPlane: "cladding",
      networkPolicy: false,
      keys: controller.keys,
      defaults: {},
      hasMigrationWindow: controller.migrationWindowOf(namespace) !== undefined,
    },
  );
  for (const { objects, unwanted, isBanned } of steps) {
    for (const secret of objects.filter(({ kind }) => kind === "Secret") as Secret[]) {
      const entries = Object.entries({ ...secrets.get(refOf(secret).name), ...secret.data });
      secrets.set(refOf(secret).name, Object.fromEntries(entries.filter(([entry]) => !isBanned?.(entry))));
    }
    for (const secret of unwanted.filter(({ kind }) => kind === "Secret")) secrets.delete(refOf(secret).name);
  }
  tenant.isProvisioned = true;
}

export function close(model: ClusterModel, tenant: Tenant, closed: "drained" | "forced"): void {
  const record = model.migrationWindowOf(tenant)!;
  const now = Date.parse(record.openedAt) + model.setting.skewMs;
  if (!record.closed) tenant.windows = [updatedRecord(record, { closed }, now)];
}

/**
 * Starts a poll of the tenant's workloads. Each `advance` answers the pending lists, so any event can happen
 * between two lists.
 */
export function beginSearch(model: ClusterModel, tenant: Tenant, controller: Process): void {
  const components = model.components();
  const namespaces = namespacesToSearch(tenant.name, tenantLookupOf(model));
  if (!namespaces) return;
  const pending: (() => void)[] = [];
  const itemsOf = (kind: Kind) => {
    const { deployments, replicaSets, pods } = model.workloadsOf(tenant);
    return kind === Deployments ? deployments : kind === ReplicaSets ? replicaSets : pods;
  };
  const list = (kind: Kind) =>
    new Promise((resolve) => pending.push(() => resolve({ items: itemsOf(kind) })));

  void listWorkloads({ list } as Pick<KubeClient, "list">, namespaces).then((workloads) => {
    controller.search = undefined;
    if (!migrationWindowBlocker(components, fissionWorkloadsAmong(workloads)))
      close(model, tenant, "drained");
  });
  controller.search = {
    advance() {
      for (const respond of pending.splice(0)) respond();
      return setImmediate();
    },
  };
}

export function rotatorOf(model: ClusterModel, controller: Process): Rotator {
  const nothing = () => Promise.resolve();
  const reportOf = (uid: string) => {
    const process = [...model.claddingComponents.values()].find(({ pod }) => pod.metadata.uid === uid);
    const pod = model.tenants
      .flatMap(({ claddingPods }) => claddingPods)
      .find(({ object }) => object.metadata.uid === uid);
    const keys = process ? componentKeyIds(process.keys) : pod && fetcherKeyIds(keysMountedIn(pod));
    return keys && { keys, acceptsUnsigned: false };
  };
  const stage: RotationStore = {
    master: () => (model.master.step ? model.master : undefined),
    writeMaster: (_, to) => Promise.resolve(void (model.master = to)),
    tenants: () => model.tenants.map(({ name }) => name),
    isMigrationWindowOpen: () => model.tenants.some(({ name }) => controller.migrationWindowOf(name)),
    componentPods: () => Promise.resolve(model.components()),
    namespacesOf: (tenant) => [tenant],
    podsIn: (namespace) => Promise.resolve(model.workloadsOf(model.tenant(namespace)).pods),
    secretDataIn: (namespace) => Promise.resolve(model.tenant(namespace).secrets.get(AUTH) ?? {}),
    requestKeyReport: (pod) => Promise.resolve(reportOf(pod.metadata.uid)),
    isBuilding: () => Promise.resolve(false),
    fissionMasterKeyId: () => undefined,
    rotations: () => [],
    writeEpoch: nothing,
    triggerSecretRefresh: nothing,
    restartFissionComponents: nothing,
  };
  return (controller.rotator ??= new Rotator(stage, controller.keys, silentLogger, () => model.clockMs));
}
