/**
 * Models a cluster during a takeover, in memory. The model holds only state and delays. Cladding's own code
 * makes every decision.
 */

import type { Pod } from "kubernetes-types/core/v1.js";
import type { RecordType } from "../../../src/api/ledger.ts";
import type { Component } from "../../../src/api/names.ts";
import {
  TAKEOVER_RECORDS,
  MIGRATION_WINDOW_RECORDS,
  type TakeoverRecord,
  type MigrationWindowRecord,
} from "../../../src/api/fission-compat.ts";
import { keyringOf, type Keys, type MasterKeyring, type TenantKeyring } from "../../../src/auth/keyring.ts";
import { decodeKey, TENANT_KEY_ENTRIES, type Service } from "../../../src/auth/derive.ts";
import type { Stored } from "../../../src/kube/objects.ts";
import type { MasterState, Rotator } from "../../../src/tenancy/keys/rotator.ts";
import { openMigrationWindow, runningAmong } from "../../../src/takeover/runtime/fission-state.ts";
import type { Workloads } from "../../../src/takeover/fission-workloads.ts";
import { memoize } from "./memoize.ts";

export const ORIGINS = ["1.26", "1.27 static", "1.27 dynamic"] as const;
export const FISSION_MASTER_KEY = Buffer.from("0123456789abcdef0123456789abcdef");
export const AUTH = "fission-internal-auth";
export const FISSION_KEYS_SECRET = "fission-internal-auth-keys";

export interface Setting {
  from: (typeof ORIGINS)[number];
  acceptStockCli: boolean;
  /** Whether the operator uses `--force`. */
  forces: boolean;
  /** How far the clock of the process that closes a migration window is ahead of the hook's clock. */
  skewMs: number;
}

export type Entries = Record<string, string>;
export type Role = "pool" | "newdeploy" | "builder";

export interface FissionPod {
  role: Role;
  object: Stored<Pod>;
  /** The keys that its fetcher read from its environment when it last started. */
  env: { master?: Buffer; hasOwnKeys: boolean };
  /**
   * Whether it was restored from a backup after its migration window had closed. Such a pod is allowed to
   * fail.
   */
  isRestored?: boolean;
}

export interface CladdingPod {
  object: Stored<Pod>;
  mounted: Entries;
}

export interface Tenant {
  name: string;
  isProvisioned: boolean;
  /** The records of its migration window. A restore adds an old record beside the current one. */
  windows: MigrationWindowRecord[];
  secrets: Map<string, Entries>;
  deployments: Set<Role>;
  replicaSets: Set<Role>;
  fissionPods: FissionPod[];
  claddingPods: CladdingPod[];
}

const LABELS: Record<Role, Entries> = {
  pool: { executorType: "poolmgr" },
  newdeploy: { executorType: "newdeploy" },
  builder: { owner: "buildermgr" },
};

export const keysUnder = memoize((masters: Keys, service: Service, tenant?: string) =>
  keyringOf(() => masters)(service, tenant),
);

const merged = <R>(recordType: RecordType<R>, [first, ...others]: R[]) =>
  first && others.reduce((a, b) => recordType.merge(a, b), first);

/** One of Cladding's components. Each of its caches can be out of date independently. */
export class Process {
  readonly name: Component;
  readonly pod: Stored<Pod>;
  readonly keys: MasterKeyring = (service, tenant) => keysUnder(this.mounted, service, tenant);
  mounted: Keys;
  takeover: TakeoverRecord | undefined;
  windows: Map<string, MigrationWindowRecord | undefined>;
  components: Stored<Pod>[];
  isReady = false;
  /** The tenant controller's work in progress, which is lost when the process is killed. */
  rotator?: Rotator;
  search?: { advance(): Promise<void> };

  constructor(name: Component, model: ClusterModel) {
    this.name = name;
    this.pod = model.pod("cladding", { svc: name, "app.kubernetes.io/name": "cladding" }, "clad");
    this.mounted = model.master.masters;
    this.takeover = model.takeover;
    this.windows = model.windows();
    this.components = model.components();
  }

  get leads(): boolean {
    return this.isReady && this.running(this.name).length === 0;
  }

  running(component: string) {
    return runningAmong(this.components, component);
  }

  migrationWindowOf(tenant: string): MigrationWindowRecord | undefined {
    return openMigrationWindow(this.keys, this.windows.get(tenant));
  }
}

export class ClusterModel {
  readonly setting: Setting;
  readonly tenants: Tenant[];
  readonly fissionComponents = new Map<Component, Stored<Pod>>();
  readonly claddingComponents = new Map<Component, Process>();
  master: MasterState = { masters: [FISSION_MASTER_KEY] };
  takeovers: TakeoverRecord[] = [];
  /** The records that the hook wrote, as a backup holds them. */
  backup?: { takeover: TakeoverRecord; window: MigrationWindowRecord };
  clockMs = 0;
  #pods = 0;

  constructor(setting: Setting) {
    this.setting = setting;
    const isDynamic = setting.from === "1.27 dynamic";
    const components: Component[] = ["storagesvc", "executor", "buildermgr", "router"];
    for (const svc of isDynamic ? (["tenantcontroller", ...components] as const) : components)
      this.fissionComponents.set(svc, this.pod("cladding", { svc }, "/fission-bundle"));

    const tenant = (name: string, roles: Role[]): Tenant => ({
      name,
      isProvisioned: false,
      windows: [],
      secrets: new Map<string, Entries>([
        isDynamic ? [FISSION_KEYS_SECRET, {}] : [AUTH, { secret: FISSION_MASTER_KEY.toString("base64") }],
      ]),
      deployments: new Set(roles),
      replicaSets: new Set(roles),
      fissionPods: [],
      claddingPods: [],
    });
    this.tenants = [tenant("busy", ["pool", "newdeploy", "builder"]), tenant("idle", [])];
    for (const each of this.tenants) for (const role of each.replicaSets) this.addFissionPod(each, role);
  }

  get takeover(): TakeoverRecord | undefined {
    return merged(TAKEOVER_RECORDS, this.takeovers);
  }

  migrationWindowOf(tenant: Tenant): MigrationWindowRecord | undefined {
    return merged(MIGRATION_WINDOW_RECORDS, tenant.windows);
  }

  windows(): Map<string, MigrationWindowRecord | undefined> {
    return new Map(this.tenants.map((tenant) => [tenant.name, this.migrationWindowOf(tenant)]));
  }

  tenant(name: string): Tenant {
    return this.tenants.find((each) => each.name === name)!;
  }

  components(): Stored<Pod>[] {
    const claddingComponents = [...this.claddingComponents.values()].map(({ pod, isReady }) => ({
      ...pod,
      status: { conditions: [{ type: "Ready", status: isReady ? "True" : "False" }] },
    }));
    return [...this.fissionComponents.values(), ...claddingComponents];
  }

  workloadsOf(tenant: Tenant): Workloads {
    const owner = (role: Role) => ({
      metadata: { name: role, uid: role, resourceVersion: "1", labels: LABELS[role] },
      spec: { selector: {}, template: { metadata: { labels: LABELS[role] } } },
    });
    return {
      deployments: [...tenant.deployments].map(owner),
      replicaSets: [...tenant.replicaSets].map(owner),
      pods: [...tenant.fissionPods, ...tenant.claddingPods].map(({ object }) => object),
    };
  }

  /**
   * Returns the keys that a Fission pod reads when a container starts. It treats a missing Secret as "no
   * authentication".
   */
  environmentIn({ secrets }: Tenant): FissionPod["env"] {
    const master = secrets.get(AUTH)?.secret;
    return {
      master: master ? Buffer.from(master, "base64") : undefined,
      hasOwnKeys: this.setting.from !== "1.26" && secrets.has(FISSION_KEYS_SECRET),
    };
  }

  addFissionPod(tenant: Tenant, role: Role, isRestored = false): void {
    const object = this.pod(tenant.name, LABELS[role], "/fetcher");
    if (this.setting.from === "1.27 dynamic" && role !== "newdeploy")
      object.metadata.annotations = { "fission.io/auth-key-scheme": "namespace" };
    tenant.fissionPods.push({ role, object, env: this.environmentIn(tenant), isRestored });
  }

  addCladdingPod(tenant: Tenant): void {
    const object = this.pod(tenant.name, LABELS.pool, "clad-fetcher");
    object.metadata.annotations = { "cladding.dev/environment-revision": "1" };
    tenant.claddingPods.push({ object, mounted: { ...tenant.secrets.get(AUTH) } });
  }

  pod(namespace: string, labels: Entries, command: string): Stored<Pod> {
    const name = `pod-${++this.#pods}`;
    return {
      metadata: { namespace, name, uid: name, resourceVersion: "1", labels },
      spec: { nodeName: "node", containers: [{ name: "fetcher", command: [command] }] },
    };
  }
}

const keyIn = (entry: string) => decodeKey(Buffer.from(entry, "base64"));

export function keysMountedIn({ mounted }: CladdingPod): TenantKeyring {
  return (service) =>
    ["", "Old"].flatMap((suffix) => mounted[TENANT_KEY_ENTRIES[service] + suffix] ?? []).map(keyIn) as Keys;
}

/**
 * Returns the only key that Fission's fetcher has for a service. It prefers its tenant's own key to the
 * shared one.
 */
export function keyOfFissionPod(
  { env, object }: FissionPod,
  service: "fetcher" | "storagesvc",
): Buffer | undefined {
  if (env.hasOwnKeys) return keysUnder([FISSION_MASTER_KEY], service, object.metadata.namespace)[0];
  return env.master && keysUnder([env.master], service)[0];
}
