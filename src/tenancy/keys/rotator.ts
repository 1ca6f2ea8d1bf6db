import { randomBytes } from "node:crypto";
import {
  epochAfter,
  stepAfter,
  type Epoch,
  type StaleKeyHolder,
  type RotationStep,
} from "../../api/key-rotation.ts";
import { masterKeyId } from "../../auth/key-id.ts";
import {
  componentKeyIds,
  tenantKeyringFromMaster,
  type Keys,
  type MasterKeyring,
} from "../../auth/keyring.ts";
import { hashObject } from "../../base/data.ts";
import type { Logger } from "../../base/log.ts";
import { SECOND } from "../../base/time.ts";
import { createLimiter } from "../../base/limiter.ts";
import { Patience } from "./wait-limits.ts";
import { areSameKeys, staleComponents, staleTenantHolders, type KeyProbe } from "./stale-holders.ts";

export interface MasterState {
  /** The entries `secret` and `oldSecret`. */
  masters: Keys;
  step?: RotationStep;
}

/** What a rotator reads and writes. Each write must fail if `from` is no longer so. */
export interface Stage extends KeyProbe {
  /** Absent unless the master is being rotated. */
  master(): MasterState | undefined;
  writeMaster(from: MasterState, to: MasterState): Promise<void>;
  /** The tenants that are being rotated. */
  rotations(): [tenant: string, Epoch][];
  writeEpoch(tenant: string, from: Epoch, to: Epoch): Promise<void>;
  tenants(): string[];
  /** Without `tenant`: whether any is. */
  isWindowOpen(tenant?: string): boolean;
  /** Hastens them. A pod that has been given this `mark` before is left alone. */
  urge(staleHolders: StaleKeyHolder[], token: string): Promise<void>;
  restartFissions(master: string): Promise<void>;
}

/** For a request that was signed just before its sender changed keys. */
export const IN_FLIGHT_MS = 5 * SECOND;

/** A kubelet may hear of the annotation before it hears of the Secret. */
const REFRESH_AGAIN_MS = 5 * SECOND;

const MAX_CONCURRENT_TENANTS = 8;

/** What is known of one step. */
interface StepProgress {
  digest: string;
  waitLimits: Patience;
  /** The tenants that have got there. */
  doneTenants: Set<string>;
  propagatedAt?: number;
}

export function masterAfter({ masters, step = "retire" }: MasterState): MasterState {
  const [current, other = current] = masters;
  const next: Record<RotationStep, () => Keys> = {
    // Text, since Fission's components take it from a variable.
    requested: () => [current, Buffer.from(randomBytes(32).toString("hex"))],
    accept: () => [other, current],
    sign: () => [current],
    retire: () => masters,
  };
  return { masters: next[step](), step: stepAfter(step) };
}

/**
 * Takes each rotation a step further once every holder of its keys has got the last one. A tenant's Secret has room for
 * two keys, so the master and the tenants take turns.
 */
export class Rotator {
  readonly #store: Stage;
  readonly #keys: MasterKeyring;
  readonly #log: Logger;
  readonly #now: () => number;
  /** By tenant, and the master's under `undefined`. */
  readonly #progress = new Map<string | undefined, StepProgress>();
  /** The masters that everybody is known to have. */
  #propagatedMasters: string[];

  constructor(store: Stage, keys: MasterKeyring, log: Logger, now = () => performance.now()) {
    this.#store = store;
    this.#keys = keys;
    this.#log = log;
    this.#now = now;
    this.#propagatedMasters = componentKeyIds(keys).slice(0, 1);
  }

  /** Looks once, and takes the steps that are safe. With nothing under way it makes no request. */
  async pass(): Promise<void> {
    const rotations = this.#store.rotations().filter(([tenant]) => !this.#store.isWindowOpen(tenant));
    const inProgress = rotations.filter(([, { step }]) => step !== "requested");
    const hasMasterWork = this.#hasMasterWork();
    try {
      if (hasMasterWork && inProgress.length === 0) await this.#reconcileMaster();
      else
        await forEachLimited(hasMasterWork ? inProgress : rotations, (each) =>
          this.#reconcileTenant(...each),
        );
    } catch (error) {
      // The time in which nobody could be asked must not count as waiting for them.
      this.#progress.clear();
      throw error;
    }
  }

  /** A master that its owner changes by hand has no steps, but is spread in the same way. */
  #hasMasterWork(): boolean {
    if (this.#store.isWindowOpen()) return false;
    return (
      this.#store.master() !== undefined || !areSameKeys(componentKeyIds(this.#keys), this.#propagatedMasters)
    );
  }

  async #reconcileMaster(): Promise<void> {
    const state = this.#store.master();
    const wanted = state?.masters.map(masterKeyId) ?? componentKeyIds(this.#keys);
    // An `oldSecret` that was there before is about to be replaced, so nobody may still sign with it.
    const mayBegin = state?.step === "requested" && wanted.length === 1;
    if (!mayBegin && !(await this.#advancePropagation(undefined, wanted, state?.step))) return;
    this.#propagatedMasters = wanted;
    if (!state) return this.#log.info("every holder has the master's entries", { masters: wanted });
    const next = masterAfter(state);
    await this.#store.writeMaster(state, next);
    this.#log.info("the master's rotation has taken a step", { step: next.step ?? "done" });
  }

  async #reconcileTenant(tenant: string, state: Epoch): Promise<void> {
    const wanted = componentKeyIds(this.#keys, tenant);
    if (state.step !== "requested" && !(await this.#advancePropagation(tenant, wanted, state.step))) return;
    const next = epochAfter(state);
    await this.#store.writeEpoch(tenant, state, next);
    this.#log.info("a tenant's rotation has taken a step", { tenant, ...next, step: next.step ?? "done" });
  }

  async #advancePropagation(
    tenant: string | undefined,
    wanted: string[],
    step: RotationStep | undefined,
  ): Promise<boolean> {
    const digest = hashObject([wanted, step]);
    let progress = this.#progress.get(tenant);
    if (progress?.digest !== digest)
      this.#progress.set(
        tenant,
        (progress = { digest, waitLimits: new Patience(this.#now), doneTenants: new Set() }),
      );

    if (progress.propagatedAt === undefined && !(await this.#propagate(progress, tenant, wanted)))
      return false;
    progress.propagatedAt ??= this.#now();
    if (step === "sign" && this.#now() - progress.propagatedAt < IN_FLIGHT_MS) return false;
    return this.#progress.delete(tenant);
  }

  /** The components come first: until they have the keys, they would go on making Secrets and builders with others. */
  async #propagate(
    progress: StepProgress,
    onlyTenant: string | undefined,
    wanted: string[],
  ): Promise<boolean> {
    const store = this.#store;
    const components = await staleComponents(store, wanted, onlyTenant);
    if (components.some(({ kind }) => kind === "restart")) await store.restartFissions(wanted[0] ?? "");
    // A tenant's epoch reaches them through a watch, and not through the kubelet.
    if (!(await this.#refreshStaleHolders(progress, undefined, components, onlyTenant === undefined)))
      return false;
    if (!areSameKeys(componentKeyIds(this.#keys, onlyTenant), wanted)) return false;

    const tenants = (onlyTenant === undefined ? store.tenants() : [onlyTenant]).filter(
      (each) => !progress.doneTenants.has(each),
    );
    await forEachLimited(tenants, async (tenant) => {
      const staleHolders = await staleTenantHolders(
        store,
        tenant,
        tenantKeyringFromMaster(this.#keys, tenant),
      );
      if (await this.#refreshStaleHolders(progress, tenant, staleHolders, true))
        progress.doneTenants.add(tenant);
    });
    return tenants.every((tenant) => progress.doneTenants.has(tenant));
  }

  async #refreshStaleHolders(
    { digest, waitLimits }: StepProgress,
    tenant: string | undefined,
    found: StaleKeyHolder[],
    shouldRefresh: boolean,
  ) {
    const outstanding = waitLimits.outstanding(tenant, found);
    if (outstanding.length === 0) {
      if (tenant !== undefined && found.length > 0)
        this.#log.info("going on without hearing from some", {
          tenant,
          count: found.length,
          first: found[0],
        });
      return true;
    }
    const isLate = outstanding.some((holder) => waitLimits.waitedMs(holder) > REFRESH_AGAIN_MS);
    if (shouldRefresh) await this.#store.urge(outstanding, isLate ? `${digest}-again` : digest);
    return false;
  }
}

/** Throws only once all have ended, so that no work outlives its pass. */
async function forEachLimited<T>(items: T[], work: (item: T) => Promise<void>): Promise<void> {
  const limiter = createLimiter(MAX_CONCURRENT_TENANTS);
  const all = items.map((item) => limiter(() => work(item)));
  await Promise.allSettled(all);
  await Promise.all(all);
}
