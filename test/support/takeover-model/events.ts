/** Defines the events that can happen in the model of a takeover. */

import { masterKeyId } from "../../../src/auth/key-id.ts";
import { MINUTE, SECOND } from "../../../src/base/time.ts";
import { awaited, STARTUP_ORDER } from "../../../src/takeover/runtime/startup-order.ts";
import { countOf, remnantsAmong } from "../../../src/takeover/fission-workloads.ts";
import { amended, awaitsProvisioning } from "../../../src/takeover/preconditions.ts";
import { beginSearch, close, provision, registerOf, rotatorOf } from "./controller.ts";
import {
  AUTH,
  FISSIONS_KEYS,
  FISSIONS_MASTER,
  Process,
  type OldPod,
  type Role,
  type Tenant,
  type World,
} from "./model.ts";

/** One possible occurrence of an event: the name of what it affects, and the function that applies it. */
type Chance = [subject: string, happen: () => unknown];
type Event = (world: World) => Chance[];

const MOST_PODS = 4;
const KEEPER: Record<Role, "executor" | "buildermgr"> = {
  pool: "executor",
  newdeploy: "executor",
  builder: "buildermgr",
};
const ROLES = Object.keys(KEEPER) as Role[];

const when = (condition: unknown, subject: string, happen: () => unknown): Chance[] =>
  condition ? [[subject, happen]] : [];

const ofProcess =
  (event: (process: Process, world: World) => Chance[]): Event =>
  (world) =>
    [...world.ours.values()].flatMap((process) => event(process, world));

const ofTenant =
  (event: (tenant: Tenant, world: World) => Chance[]): Event =>
  (world) =>
    world.tenants.flatMap((tenant) => event(tenant, world));

const ofRole = (event: (role: Role, tenant: Tenant, world: World) => [unknown, () => unknown]) =>
  ofTenant((tenant, world) =>
    ROLES.flatMap((role) => {
      const [condition, happen] = event(role, tenant, world);
      return when(condition, `${tenant.name}/${role}`, happen);
    }),
  );

const ofOldPod = (event: (pod: OldPod, tenant: Tenant, world: World) => [unknown, () => unknown]) =>
  ofTenant((tenant, world) =>
    tenant.oldPods.flatMap((pod) => {
      const [condition, happen] = event(pod, tenant, world);
      return when(condition, `${tenant.name}/${pod.object.metadata.name}`, happen);
    }),
  );

const byController =
  (event: (controller: Process, world: World) => Chance[]): Event =>
  (world) => {
    const controller = world.ours.get("tenantcontroller");
    return controller?.leads ? event(controller, world) : [];
  };

const differs = (a: unknown, b: unknown) => JSON.stringify(a) !== JSON.stringify(b);
const isClosed = (tenant: Tenant, world: World) => world.migrationWindowOf(tenant)?.closed;

function drop(tenant: Tenant, pod: OldPod): void {
  tenant.oldPods = tenant.oldPods.filter((each) => each !== pod);
}

function remount(world: World): void {
  for (const process of world.ours.values()) process.mounted = world.master.masters;
  for (const { ourPods, secrets } of world.tenants)
    for (const pod of ourPods) pod.mounted = { ...secrets.get(AUTH) };
}

/** The events that advance a takeover. Repeating only these finishes it. */
export const PROGRESS: Record<string, Event> = {
  "the hook runs": (world) =>
    when(!world.takeover, "", () => {
      const at = "2030-01-01T00:00:00.000Z";
      const window = { at, openedAt: at, master: masterKeyId(FISSIONS_MASTER) };
      const takeover = { at, from: { version: world.setting.from, mode: "" } };
      for (const tenant of world.tenants) tenant.windows = [window];
      world.takeovers = [takeover];
      world.backup = { takeover, window };
    }),

  "a component of ours starts": (world) =>
    STARTUP_ORDER.flatMap((name) =>
      when(world.takeover && !world.ours.has(name), name, () =>
        world.ours.set(name, new Process(name, world)),
      ),
    ),

  "a component of ours turns ready": ofProcess((process) =>
    when(!process.isReady && !awaited(process.name, process), process.name, () => (process.isReady = true)),
  ),

  "a component of Fission's ends": ofProcess(({ name, isReady }, { fissions }) =>
    when(isReady && fissions.has(name), name, () => fissions.delete(name)),
  ),

  "a cache of the takeover catches up": ofProcess((process, { takeover }) =>
    when(process.takeover !== takeover, process.name, () => (process.takeover = takeover)),
  ),

  "a cache of the windows catches up": ofProcess((process, world) =>
    when(
      differs([...process.windows], [...world.windows()]),
      process.name,
      () => (process.windows = world.windows()),
    ),
  ),

  "a cache of the components catches up": ofProcess((process, world) =>
    when(
      STARTUP_ORDER.some((name) => process.running(name).length > 0 !== world.fissions.has(name)),
      process.name,
      () => (process.components = world.components()),
    ),
  ),

  "a mounted master catches up": ofProcess((process, { master }) =>
    when(process.mounted !== master.masters, process.name, () => (process.mounted = master.masters)),
  ),

  "a pod's mounted keys catch up": ofTenant(({ name, ourPods, secrets }) =>
    ourPods.flatMap((pod) =>
      when(differs(pod.mounted, secrets.get(AUTH)), name, () => (pod.mounted = { ...secrets.get(AUTH) })),
    ),
  ),

  "the controller provisions or strips": byController((controller, { tenants }) =>
    tenants.map((tenant) => [tenant.name, () => provision(tenant, controller)]),
  ),

  "the controller announces the tenants": byController((controller, world) =>
    when(
      !world.takeover?.tenantsReadyAt &&
        !world.tenants.some(
          ({ name }) => controller.migrationWindowOf(name) && awaitsProvisioning(name, registerOf(world)),
        ),
      "",
      () => (world.takeovers = [amended(world.takeover!, { tenantsReadyAt: "now" })]),
    ),
  ),

  "the controller searches a window": byController((controller, world) => {
    const { search } = controller;
    if (search) return [["further", () => search.advance()]];
    return world.tenants.flatMap((tenant) =>
      when(controller.migrationWindowOf(tenant.name), tenant.name, () =>
        beginSearch(world, tenant, controller),
      ),
    );
  }),

  "an old pod is cycled": ofOldPod((pod, tenant, world) => [
    world.ours.get(KEEPER[pod.role])?.leads,
    () => {
      if (tenant.ourPods.length < MOST_PODS) world.addOurPod(tenant);
      drop(tenant, pod);
    },
  ]),

  "an old Deployment is deleted": ofRole((role, { deployments }, { ours }) => [
    deployments.has(role) && ours.get(KEEPER[role])?.leads,
    () => deployments.delete(role),
  ]),

  "an old ReplicaSet is collected": ofRole((role, { deployments, replicaSets }) => [
    replicaSets.has(role) && !deployments.has(role),
    () => replicaSets.delete(role),
  ]),

  "the operator asks for the rotation": (world) => {
    const isDone = (tenant: Tenant) =>
      isClosed(tenant, world) &&
      countOf(remnantsAmong(world.workloadsOf(tenant))) === 0 &&
      !tenant.secrets.get(AUTH)?.secret;
    const { masters, step } = world.master;
    return when(
      !step && masters[0] === FISSIONS_MASTER && world.fissions.size === 0 && world.tenants.every(isDone),
      "",
      () => (world.master = { masters, step: "requested" }),
    );
  },

  "the controller tends the rotation": byController((controller, world) =>
    when(world.master.step, world.master.step ?? "", () => {
      world.clockMs += 2 * SECOND;
      // A kubelet updates a mounted Secret within a minute.
      if (world.clockMs % MINUTE === 0) remount(world);
      return rotatorOf(world, controller).pass();
    }),
  ),
};

/** The events that delay a takeover or could break it. */
export const DISTURBANCES: Record<string, Event> = {
  "a component of ours is killed": ofProcess(({ name }, { ours }) => [[name, () => ours.delete(name)]]),

  "an old pod's container restarts": ofOldPod((pod, tenant, world) => [
    true,
    () => (pod.env = world.environmentIn(tenant)),
  ]),

  "an old pod ages out": ofOldPod((pod, tenant) => [true, () => drop(tenant, pod)]),

  "Fission makes a Deployment": ofRole((role, { deployments }, { fissions }) => [
    fissions.has(KEEPER[role]) && !deployments.has(role),
    () => deployments.add(role),
  ]),

  "an old Deployment makes a ReplicaSet": ofRole((role, { deployments, replicaSets }) => [
    deployments.has(role) && !replicaSets.has(role),
    () => replicaSets.add(role),
  ]),

  "an old template brings a pod back, as after a cold start from its pool": ofRole((role, tenant, world) => [
    tenant.replicaSets.has(role) && tenant.oldPods.length < MOST_PODS,
    () => world.addOldPod(tenant, role),
  ]),

  "a cold start takes a pod from our pool": ofTenant((tenant, world) =>
    when(world.ours.get("executor")?.leads, tenant.name, () => {
      tenant.ourPods = tenant.ourPods.slice(1 - MOST_PODS);
      world.addOurPod(tenant);
    }),
  ),

  "the operator forces a window": ofTenant((tenant, world) =>
    when(
      world.setting.forces && world.takeover && world.fissions.size === 0 && !isClosed(tenant, world),
      tenant.name,
      () => close(world, tenant, "forced"),
    ),
  ),

  "old records are restored": ofTenant((tenant, { backup, takeovers }) =>
    when(backup && !tenant.windows.includes(backup.window), tenant.name, () => {
      tenant.windows.push(backup!.window);
      takeovers.push(backup!.takeover);
    }),
  ),

  "old Secrets are restored": ofTenant((tenant, world) =>
    when(isClosed(tenant, world), tenant.name, () => {
      const { secrets } = tenant;
      if (world.setting.from === "1.27 dynamic") secrets.set(FISSIONS_KEYS, {});
      else secrets.set(AUTH, { ...secrets.get(AUTH), secret: FISSIONS_MASTER.toString("base64") });
    }),
  ),

  "an old pod is restored": ofTenant((tenant, world) =>
    when(isClosed(tenant, world) && tenant.oldPods.length === 0, tenant.name, () =>
      world.addOldPod(tenant, "pool", true),
    ),
  ),
};
