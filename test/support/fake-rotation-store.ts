/** A rotator's surroundings, in which every holder of a key gets it late, and at a time of its own. */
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
import type { MasterState, Stage } from "../../src/tenancy/keys/rotator.ts";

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

  /** Remembered, since deriving would take most of a run's time. */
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
  /** What its fetchers have mounted. That of an earlier release does not say. */
  fetchers: Record<"reporting" | "silent", TenantKeyring>;
  builder: Buffer;
}

export class KeyWorld implements Stage {
  secret: MasterState = { masters: [FIRST_MASTER] };
  epochs: Epochs = {};
  readonly controller = new Component("tenantcontroller");
  readonly buildermgr = new Component("buildermgr");
  readonly components = [this.controller, this.buildermgr, new Component("storagesvc")];
  readonly holders = TENANTS.map((name): TenantKeys => {
    const secret = this.provisionOf(name);
    return { name, secret, fetchers: { reporting: secret, silent: secret }, builder: secret("builder")[0] };
  });
  readonly #meanwhile: () => void;

  /** `meanwhile` runs before each call is answered, and may throw. */
  constructor(meanwhile: () => void) {
    this.#meanwhile = meanwhile;
  }

  /** The tenant's Secret, as the controller would write it now. */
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

  /** The calls that would get a 401 now. */
  refusals(): string[] {
    const found: string[] = [];
    const call = (what: string, [key]: Buffer[], accepted: Buffer[]) =>
      accepted.some((each) => key?.equals(each)) || found.push(what);
    for (const { name, keys } of this.components) {
      for (const other of this.components)
        call(`${name} to ${other.name}`, keys("executor"), other.keys("executor"));
      for (const tenant of this.holders) {
        for (const [kind, mounted] of Object.entries(tenant.fetchers)) {
          const fetcher = `the ${kind} fetcher of ${tenant.name}`;
          call(`${name} to ${fetcher}`, keys("fetcher", tenant.name), mounted("fetcher"));
          call(`${fetcher} to ${name}`, mounted("storagesvc"), keys("storagesvc", tenant.name));
        }
      }
    }
    for (const { name, builder } of this.holders)
      call(`to the builder of ${name}`, [builder], this.buildermgr.keys("builder", name));
    return found;
  }

  master() {
    return this.secret.step && this.secret;
  }

  writeMaster(_: MasterState, to: MasterState) {
    return this.#answer(() => void (this.secret = to));
  }

  rotations() {
    return TENANTS.flatMap((tenant): [string, Epoch][] => {
      const state = this.controller.epochs[tenant]?.[masterKeyId(this.controller.masters[0])];
      return state?.step ? [[tenant, state]] : [];
    });
  }

  writeEpoch(tenant: string, _: Epoch, to: Epoch) {
    return this.#answer(() => this.record(tenant, this.controller.masters[0], to));
  }

  /** The controller has its own writes at once, and here the command's too. */
  record(tenant: string, master: Buffer, state: Epoch): void {
    this.epochs = {
      ...this.epochs,
      [tenant]: { ...this.epochs[tenant], [masterKeyId(master)]: state },
    };
    this.controller.epochs = this.epochs;
  }

  componentPods() {
    return this.#answer(() =>
      this.components.map(({ name }) => pod("home", name, { [Label.component]: name })),
    );
  }

  podsIn(namespace: string) {
    return this.#answer(() => {
      const { fetchers, builder } = this.#tenant(namespace);
      const held = { [KeyAnnotation.builderKey]: keyIdOf(builder) };
      return [
        ...Object.keys(fetchers).map((name) => pod(namespace, name)),
        pod(namespace, "builder", { [Label.owner]: "buildermgr" }, held),
      ];
    });
  }

  entriesIn(namespace: string) {
    return this.#answer(() => tenantEntries(this.#tenant(namespace).secret));
  }

  ask({ metadata: { namespace = "", name } }: Stored<Pod>, _: number, tenant?: string) {
    return this.#answer(() => {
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
  isWindowOpen = () => false;
  fissionsMaster = () => undefined;
  isBuilding = () => this.#answer(() => true);
  urge = () => this.#answer(() => undefined);
  restartFissions = () => Promise.reject(new Error("nothing of Fission's is here"));

  #tenant(name: string): TenantKeys {
    return this.holders.find((each) => each.name === name)!;
  }

  async #answer<T>(read: () => T): Promise<T> {
    await Promise.resolve();
    this.#meanwhile();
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
