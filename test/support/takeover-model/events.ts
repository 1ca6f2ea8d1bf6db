/** Defines the events that can happen in the model of a takeover. */

import { masterKeyId } from "../../../src/auth/key-id.ts";
import { MINUTE, SECOND } from "../../../src/base/time.ts";
import { startupBlocker, STARTUP_ORDER } from "../../../src/takeover/runtime/startup-order.ts";
import { countWorkloads, fissionWorkloadsAmong } from "../../../src/takeover/fission-workloads.ts";
import { updatedRecord, needsProvisioning } from "../../../src/takeover/preconditions.ts";
import { beginSearch, close, provision, tenantLookupOf, rotatorOf } from "./controller.ts";
import {
  AUTH,
  FISSION_KEYS_SECRET,
  FISSION_MASTER_KEY,
  Process,
  type FissionPod,
  type Role,
  type Tenant,
  type ClusterModel,
} from "./model.ts";

/** One possible occurrence of an event: the name of what it affects, and the function that applies it. */
type Occurrence = [subject: string, happen: () => unknown];
type Event = (model: ClusterModel) => Occurrence[];

const MAX_PODS = 4;
const MANAGER_OF: Record<Role, "executor" | "buildermgr"> = {
  pool: "executor",
  newdeploy: "executor",
  builder: "buildermgr",
};
const ROLES = Object.keys(MANAGER_OF) as Role[];

const when = (condition: unknown, subject: string, apply: () => unknown): Occurrence[] =>
  condition ? [[subject, apply]] : [];

const ofProcess =
  (event: (process: Process, model: ClusterModel) => Occurrence[]): Event =>
  (model) =>
    [...model.claddingComponents.values()].flatMap((process) => event(process, model));

const ofTenant =
  (event: (tenant: Tenant, model: ClusterModel) => Occurrence[]): Event =>
  (model) =>
    model.tenants.flatMap((tenant) => event(tenant, model));

const ofRole = (event: (role: Role, tenant: Tenant, model: ClusterModel) => [unknown, () => unknown]) =>
  ofTenant((tenant, model) =>
    ROLES.flatMap((role) => {
      const [condition, apply] = event(role, tenant, model);
      return when(condition, `${tenant.name}/${role}`, apply);
    }),
  );

const ofFissionPod = (
  event: (pod: FissionPod, tenant: Tenant, model: ClusterModel) => [unknown, () => unknown],
) =>
  ofTenant((tenant, model) =>
    tenant.fissionPods.flatMap((pod) => {
      const [condition, apply] = event(pod, tenant, model);
      return when(condition, `${tenant.name}/${pod.object.metadata.name}`, apply);
    }),
  );

const byController =
  (event: (controller: Process, model: ClusterModel) => Occurrence[]): Event =>
  (model) => {
    const controller = model.claddingComponents.get("tenantcontroller");
    return controller?.leads ? event(controller, model) : [];
  };

const differs = (a: unknown, b: unknown) => JSON.stringify(a) !== JSON.stringify(b);
const isClosed = (tenant: Tenant, model: ClusterModel) => model.migrationWindowOf(tenant)?.closed;

function drop(tenant: Tenant, pod: FissionPod): void {
  tenant.fissionPods = tenant.fissionPods.filter((each) => each !== pod);
}

function remount(model: ClusterModel): void {
  for (const process of model.claddingComponents.values()) process.mounted = model.master.masters;
  for (const { claddingPods, secrets } of model.tenants)
    for (const pod of claddingPods) pod.mounted = { ...secrets.get(AUTH) };
}

/** The events that advance a takeover. Repeating only these finishes it. */
export const PROGRESS: Record<string, Event> = {
  "the hook runs": (model) =>
    when(!model.takeover, "", () => {
      const at = "2030-01-01T00:00:00.000Z";
      const window = { at, openedAt: at, master: masterKeyId(FISSION_MASTER_KEY) };
      const takeover = { at, from: { version: model.setting.from, mode: "" } };
      for (const tenant of model.tenants) tenant.windows = [window];
      model.takeovers = [takeover];
      model.backup = { takeover, window };
    }),

  "a Cladding component starts": (model) =>
    STARTUP_ORDER.flatMap((name) =>
      when(model.takeover && !model.claddingComponents.has(name), name, () =>
        model.claddingComponents.set(name, new Process(name, model)),
      ),
    ),

  "a Cladding component turns ready": ofProcess((process) =>
    when(
      !process.isReady && !startupBlocker(process.name, process),
      process.name,
      () => (process.isReady = true),
    ),
  ),

  "a Fission component ends": ofProcess(({ name, isReady }, { fissionComponents }) =>
    when(isReady && fissionComponents.has(name), name, () => fissionComponents.delete(name)),
  ),

  "a cache of the takeover catches up": ofProcess((process, { takeover }) =>
    when(process.takeover !== takeover, process.name, () => (process.takeover = takeover)),
  ),

  "a cache of the migration windows catches up": ofProcess((process, model) =>
    when(
      differs([...process.windows], [...model.windows()]),
      process.name,
      () => (process.windows = model.windows()),
    ),
  ),

  "a cache of the components catches up": ofProcess((process, model) =>
    when(
      STARTUP_ORDER.some((name) => process.running(name).length > 0 !== model.fissionComponents.has(name)),
      process.name,
      () => (process.components = model.components()),
    ),
  ),

  "a mounted master catches up": ofProcess((process, { master }) =>
    when(process.mounted !== master.masters, process.name, () => (process.mounted = master.masters)),
  ),

  "a pod's mounted keys catch up": ofTenant(({ name, claddingPods, secrets }) =>
    claddingPods.flatMap((pod) =>
      when(differs(pod.mounted, secrets.get(AUTH)), name, () => (pod.mounted = { ...secrets.get(AUTH) })),
    ),
  ),

  "the controller provisions a tenant, or removes its master key": byController((controller, { tenants }) =>
    tenants.map((tenant) => [tenant.name, () => provision(tenant, controller)]),
  ),

  "the controller records that the tenants are ready": byController((controller, model) =>
    when(
      !model.takeover?.tenantsReadyAt &&
        !model.tenants.some(
          ({ name }) => controller.migrationWindowOf(name) && needsProvisioning(name, tenantLookupOf(model)),
        ),
      "",
      () => (model.takeovers = [updatedRecord(model.takeover!, { tenantsReadyAt: "now" })]),
    ),
  ),

  "the controller polls a tenant": byController((controller, model) => {
    const { search } = controller;
    if (search) return [["further", () => search.advance()]];
    return model.tenants.flatMap((tenant) =>
      when(controller.migrationWindowOf(tenant.name), tenant.name, () =>
        beginSearch(model, tenant, controller),
      ),
    );
  }),

  "a Fission pod is cycled": ofFissionPod((pod, tenant, model) => [
    model.claddingComponents.get(MANAGER_OF[pod.role])?.leads,
    () => {
      if (tenant.claddingPods.length < MAX_PODS) model.addCladdingPod(tenant);
      drop(tenant, pod);
    },
  ]),

  "a Fission Deployment is deleted": ofRole((role, { deployments }, { claddingComponents }) => [
    deployments.has(role) && claddingComponents.get(MANAGER_OF[role])?.leads,
    () => deployments.delete(role),
  ]),

  "a Fission ReplicaSet is garbage-collected": ofRole((role, { deployments, replicaSets }) => [
    replicaSets.has(role) && !deployments.has(role),
    () => replicaSets.delete(role),
  ]),

  "the operator asks for the rotation": (model) => {
    const isDone = (tenant: Tenant) =>
      isClosed(tenant, model) &&
      countWorkloads(fissionWorkloadsAmong(model.workloadsOf(tenant))) === 0 &&
      !tenant.secrets.get(AUTH)?.secret;
    const { masters, step } = model.master;
    return when(
      !step &&
        masters[0] === FISSION_MASTER_KEY &&
        model.fissionComponents.size === 0 &&
        model.tenants.every(isDone),
      "",
      () => (model.master = { masters, step: "requested" }),
    );
  },

  "the controller advances the rotation": byController((controller, model) =>
    when(model.master.step, model.master.step ?? "", () => {
      model.clockMs += 2 * SECOND;
      // A kubelet updates a mounted Secret within a minute.
      if (model.clockMs % MINUTE === 0) remount(model);
      return rotatorOf(model, controller).reconcile();
    }),
  ),
};

/** The events that delay a takeover or could break it. */
export const DISTURBANCES: Record<string, Event> = {
  "a Cladding component is killed": ofProcess(({ name }, { claddingComponents }) => [
    [name, () => claddingComponents.delete(name)],
  ]),

  "a Fission pod's container restarts": ofFissionPod((pod, tenant, model) => [
    true,
    () => (pod.env = model.environmentIn(tenant)),
  ]),

  "a Fission pod ages out": ofFissionPod((pod, tenant) => [true, () => drop(tenant, pod)]),

  "Fission makes a Deployment": ofRole((role, { deployments }, { fissionComponents }) => [
    fissionComponents.has(MANAGER_OF[role]) && !deployments.has(role),
    () => deployments.add(role),
  ]),

  "a Fission Deployment makes a ReplicaSet": ofRole((role, { deployments, replicaSets }) => [
    deployments.has(role) && !replicaSets.has(role),
    () => replicaSets.add(role),
  ]),

  "a Fission ReplicaSet creates a pod, as after a cold start from its pool": ofRole((role, tenant, model) => [
    tenant.replicaSets.has(role) && tenant.fissionPods.length < MAX_PODS,
    () => model.addFissionPod(tenant, role),
  ]),

  "a cold start takes a pod from Cladding's pool": ofTenant((tenant, model) =>
    when(model.claddingComponents.get("executor")?.leads, tenant.name, () => {
      tenant.claddingPods = tenant.claddingPods.slice(1 - MAX_PODS);
      model.addCladdingPod(tenant);
    }),
  ),

  "the operator forces a migration window shut": ofTenant((tenant, model) =>
    when(
      model.setting.forces &&
        model.takeover &&
        model.fissionComponents.size === 0 &&
        !isClosed(tenant, model),
      tenant.name,
      () => close(model, tenant, "forced"),
    ),
  ),

  "old records are restored": ofTenant((tenant, { backup, takeovers }) =>
    when(backup && !tenant.windows.includes(backup.window), tenant.name, () => {
      tenant.windows.push(backup!.window);
      takeovers.push(backup!.takeover);
    }),
  ),

  "old Secrets are restored": ofTenant((tenant, model) =>
    when(isClosed(tenant, model), tenant.name, () => {
      const { secrets } = tenant;
      if (model.setting.from === "1.27 dynamic") secrets.set(FISSION_KEYS_SECRET, {});
      else secrets.set(AUTH, { ...secrets.get(AUTH), secret: FISSION_MASTER_KEY.toString("base64") });
    }),
  ),

  "a Fission pod is restored": ofTenant((tenant, model) =>
    when(isClosed(tenant, model) && tenant.fissionPods.length === 0, tenant.name, () =>
      model.addFissionPod(tenant, "pool", true),
    ),
  ),
};
