/** Applies the tenant controller's real decision functions to the model. */

import type { Secret } from "kubernetes-types/core/v1.js";
import { setImmediate } from "node:timers/promises";
import { componentKeyIds, fetcherKeyIds } from "../../../src/auth/keyring.ts";
import { silentLogger } from "../../../src/base/log.ts";
import type { KubeClient } from "../../../src/kube/client.ts";
import { Deployments, ReplicaSets } from "../../../src/kube/kinds.ts";
import { refOf, type Kind } from "../../../src/kube/objects.ts";
import { provisioningSteps } from "../../../src/tenancy/controller/desired.ts";
import { Rotator, type Stage } from "../../../src/tenancy/keys/rotator.ts";
import { listWorkloads, remnantsAmong } from "../../../src/takeover/fission-workloads.ts";
import {
  amended,
  namespacesToSearch,
  whatHolds,
  type Register,
} from "../../../src/takeover/preconditions.ts";
import { AUTH, keysMountedIn, type Process, type Tenant, type World } from "./model.ts";

export function registerOf(world: World): Register {
  return {
    namespace: () => ({}),
    recordOf: () => undefined,
    governorOf: (namespace) => ({
      spec: { namespace },
      status: world.tenant(namespace).isProvisioned
        ? { functionNamespace: namespace, builderNamespace: namespace }
        : {},
    }),
  };
}

export function provision(tenant: Tenant, controller: Process): void {
  const { name: namespace, secrets } = tenant;
  const steps = provisioningSteps(
    { spec: { namespace } },
    { functionNamespace: namespace, builderNamespace: namespace, away: [] },
    {
      controlPlane: "cladding",
      networkPolicy: false,
      keys: controller.keys,
      defaults: {},
      hasWindow: controller.migrationWindowOf(namespace) !== undefined,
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

export function close(world: World, tenant: Tenant, closed: "drained" | "forced"): void {
  const window = world.migrationWindowOf(tenant)!;
  const now = Date.parse(window.openedAt) + world.setting.skewMs;
  if (!window.closed) tenant.windows = [amended(window, { closed }, now)];
}

/**
 * Starts a poll of the tenant's workloads. Each `advance` answers the pending lists, so any event can happen
 * between two lists.
 */
export function beginSearch(world: World, tenant: Tenant, controller: Process): void {
  const components = world.components();
  const namespaces = namespacesToSearch(tenant.name, registerOf(world));
  if (!namespaces) return;
  const asked: (() => void)[] = [];
  const itemsOf = (kind: Kind) => {
    const { deployments, replicaSets, pods } = world.workloadsOf(tenant);
    return kind === Deployments ? deployments : kind === ReplicaSets ? replicaSets : pods;
  };
  const list = (kind: Kind) => new Promise((resolve) => asked.push(() => resolve({ items: itemsOf(kind) })));

  void listWorkloads({ list } as Pick<KubeClient, "list">, namespaces).then((workloads) => {
    controller.search = undefined;
    if (!whatHolds(components, remnantsAmong(workloads))) close(world, tenant, "drained");
  });
  controller.search = {
    advance() {
      for (const answer of asked.splice(0)) answer();
      return setImmediate();
    },
  };
}

export function rotatorOf(world: World, controller: Process): Rotator {
  const nothing = () => Promise.resolve();
  const reportOf = (uid: string) => {
    const process = [...world.ours.values()].find(({ pod }) => pod.metadata.uid === uid);
    const pod = world.tenants
      .flatMap(({ ourPods }) => ourPods)
      .find(({ object }) => object.metadata.uid === uid);
    const keys = process ? componentKeyIds(process.keys) : pod && fetcherKeyIds(keysMountedIn(pod));
    return keys && { keys, acceptsUnsigned: false };
  };
  const stage: Stage = {
    master: () => (world.master.step ? world.master : undefined),
    writeMaster: (_, to) => Promise.resolve(void (world.master = to)),
    tenants: () => world.tenants.map(({ name }) => name),
    isWindowOpen: () => world.tenants.some(({ name }) => controller.migrationWindowOf(name)),
    componentPods: () => Promise.resolve(world.components()),
    namespacesOf: (tenant) => [tenant],
    podsIn: (namespace) => Promise.resolve(world.workloadsOf(world.tenant(namespace)).pods),
    entriesIn: (namespace) => Promise.resolve(world.tenant(namespace).secrets.get(AUTH) ?? {}),
    ask: (pod) => Promise.resolve(reportOf(pod.metadata.uid)),
    isBuilding: () => Promise.resolve(false),
    fissionsMaster: () => undefined,
    rotations: () => [],
    writeEpoch: nothing,
    urge: nothing,
    restartFissions: nothing,
  };
  return (controller.rotator ??= new Rotator(stage, controller.keys, silentLogger, () => world.clockMs));
}
