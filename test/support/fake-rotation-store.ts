/** A fake cluster for the `Rotator`, in which each holder gets new keys only when the test says so. */

import type { Pod } from "kubernetes-types/core/v1.js";
import { acceptedEpochs, KeyAnnotation, type Epoch, type EpochRecord } from "../../src/api/key-rotation.ts";
import { Annotation, FETCHER_CONTAINER, Label } from "../../src/api/names.ts";
import { keyIdOf, masterKeyId } from "../../src/auth/key-id.ts";
import {
  builderEntry,
  componentKeyIds,
  fetcherKeyIds,
  keyringOf,
  tenantEntries,
  tenantKeyringFromMaster,
  type Keys,
  type MasterKeyring,
  type TenantKeyring,
} from "../../src/auth/keyring.ts";
import { TENANT_SERVICES, type TenantService } from "../../src/auth/derive.ts";
import { getOrCreate } from "../../src/base/data.ts";
import type { Stored } from "../../src/kube/objects.ts";
import type { MasterState, RotationStore } from "../../src/tenancy/keys/rotator.ts";

export const TENANTS = ["a", "b"];
export const FIRST_MASTER = Buffer.from("the first master");

type Epochs = Record<string, EpochRecord>;

class Component {
  readonly name: string;
  masters: Keys = [FIRST_MASTER];
  epochs: Epochs = {};
  #known = { masters: this.masters, epochs: this.epochs, keys: new Map<string, Keys>() };

  constructor(name: string) {
    this.name = name;
  }

  /** The keys are cached, because deriving them would take most of the test's time. */
  readonly keys: MasterKeyring = (service, tenant) => {
    const { masters, epochs } = this;
    if (this.#known.masters !== masters || this.#known.epochs !== epochs)
      this.#known = { masters, epochs, keys: new Map() };
    const epochsOf = (name: string, master: string) => acceptedEpochs(epochs[name]?.[master]);
    return getOrCreate(this.#known.keys, `${service} ${tenant}`, () =>
      keyringOf(() => masters, { epochsOf })(service, tenant),
    );
  };
}

export interface TenantKeys {
  name: string;
  secret: TenantKeyring;
  /** The keys that the tenant's fetchers have mounted. The `silent` fetcher does not respond to probes. */
  fetchers: Record<"reporting" | "silent", TenantKeyring>;
  builder: Buffer;
}

export class FakeRotationStore implements RotationStore {
  secret: MasterState = { masters: [FIRST_MASTER] };
  epochs: Epochs = {};
  readonly controller = new Component("tenantcontroller");
  readonly buildermgr = new Component("buildermgr");
  readonly components = [this.controller, this.buildermgr, new Component("storagesvc")];
  readonly holders = TENANTS.map((name): TenantKeys => {
    const secret = this.provisionOf(name);
    return { name, secret, fetchers: { reporting: secret, silent: secret }, builder: secret("builder")[0] };
  });
  readonly #beforeEachCall: () => void;

  /** `beforeEachCall` runs before each method returns, and may throw. */
  constructor(beforeEachCall: () => void) {
    this.#beforeEachCall = beforeEachCall;
  }

  /** Returns the tenant's Secret as the controller would write it now. */
  provisionOf(tenant: string): TenantKeyring {
    const share = tenantKeyringFromMaster(this.controller.keys, tenant);
    const keys = Object.fromEntries(TENANT_SERVICES.map((service) => [service, share(service)]));
    return (service) => (keys as Record<TenantService, Keys>)[service];
  }

  /** A new builder does not start until the Secret has its key. */
  replaceBuilder(tenant: TenantKeys): void {
    const [key] = this.buildermgr.keys("builder", tenant.name);
    if (tenantEntries(tenant.secret)[builderEntry(key)]) tenant.builder = key;
  }

  /** Returns the requests that would get a 401 now. */
  rejections(): string[] {
    const found: string[] = [];
    const check = (what: string, [key]: Buffer[], accepted: Buffer[]) =>
      accepted.some((each) => key?.equals(each)) || found.push(what);
    for (const { name, keys } of this.components) {
      for (const other of this.components)
        check(`${name} to ${other.name}`, keys("executor"), other.keys("executor"));
      for (const tenant of this.holders) {
        for (const [kind, mounted] of Object.entries(tenant.fetchers)) {
          const fetcher = `the ${kind} fetcher of ${tenant.name}`;
          check(`${name} to ${fetcher}`, keys("fetcher", tenant.name), mounted("fetcher"));
          check(`${fetcher} to ${name}`, mounted("storagesvc"), keys("storagesvc", tenant.name));
        }
      }
    }
    for (const { name, builder } of this.holders)
      check(`to the builder of ${name}`, [builder], this.buildermgr.keys("builder", name));
    return found;
  }

  master() {
    return this.secret.step && this.secret;
  }

  writeMaster(_: MasterState, to: MasterState) {
    return this.#respond(() => void (this.secret = to));
  }

  rotations() {
    return TENANTS.flatMap((tenant): [string, Epoch][] => {
      const state = this.controller.epochs[tenant]?.[masterKeyId(this.controller.masters[0])];
      return state?.step ? [[tenant, state]] : [];
    });
  }

  writeEpoch(tenant: string, _: Epoch, to: Epoch) {
    return this.#respond(() => this.record(tenant, this.controller.masters[0], to));
  }

  /** Stores an epoch. The controller sees it at once, even if the CLI wrote it. */
  record(tenant: string, master: Buffer, state: Epoch): void {
    this.epochs = {
      ...this.epochs,
      [tenant]: { ...this.epochs[tenant], [masterKeyId(master)]: state },
    };
    this.controller.epochs = this.epochs;
  }

  componentPods() {
    return this.#respond(() =>
      this.components.map(({ name }) => pod("home", name, { [Label.component]: name })),
    );
  }

  podsIn(namespace: string) {
    return this.#respond(() => {
      const { fetchers, builder } = this.#tenant(namespace);
      const held = { [KeyAnnotation.builderKey]: keyIdOf(builder) };
      return [
        ...Object.keys(fetchers).map((name) => pod(namespace, name)),
        pod(namespace, "builder", { [Label.owner]: "buildermgr" }, held),
      ];
    });
  }

  secretDataIn(namespace: string) {
    return this.#respond(() => tenantEntries(this.#tenant(namespace).secret));
  }

  requestKeyReport({ metadata: { namespace = "", name } }: Stored<Pod>, _: number, tenant?: string) {
    return this.#respond(() => {
      if (name === "silent") return undefined;
      const component = this.components.find((each) => each.name === name);
      const keys = component
        ? componentKeyIds(component.keys, tenant)
        : fetcherKeyIds(this.#tenant(namespace).fetchers.reporting);
      return { keys, acceptsUnsigned: false };
    });
  }

  tenants = () => TENANTS;
  namespacesOf = (tenant: string) => [tenant];
  isMigrationWindowOpen = () => false;
  fissionMasterKeyId = () => undefined;
  isBuilding = () => this.#respond(() => true);
  triggerSecretRefresh = () => this.#respond(() => undefined);
  restartFissionComponents = () => Promise.reject(new Error("nothing of Fission's is here"));

  #tenant(name: string): TenantKeys {
    return this.holders.find((each) => each.name === name)!;
  }

  async #respond<T>(read: () => T): Promise<T> {
    await Promise.resolve();
    this.#beforeEachCall();
    return read();
  }
}

function pod(namespace: string, name: string, labels = {}, annotations = {}): Stored<Pod> {
  return {
    metadata: {
      namespace,
      name,
      labels,
      annotations: { [Annotation.environmentRevision]: "1", ...annotations },
    },
    spec: { nodeName: "node", containers: [{ name: FETCHER_CONTAINER }] },
    status: { phase: "Running", conditions: [{ type: "Ready", status: "True" }] },
  } as unknown as Stored<Pod>;
}
