/**
 * Moves key rotations through their steps. A rotation takes its next step only after every holder of the keys
 * has the keys of the current step, so no request is rejected.
 */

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
import { WaitLimits } from "./wait-limits.ts";
import { areSameKeys, staleComponents, staleTenantHolders, type KeyProbe } from "./stale-holders.ts";

export interface MasterState {
  /** The entries `secret` and `oldSecret` of the master Secret. */
  masters: Keys;
  step?: RotationStep;
}

/**
 * Everything that a `Rotator` reads and writes. A write must fail if the stored state is no longer `from`.
 */
export interface RotationStore extends KeyProbe {
  /** Returns the state of the master key's rotation, or `undefined` if there is none. */
  master(): MasterState | undefined;
  writeMaster(from: MasterState, to: MasterState): Promise<void>;
  /** Returns the tenants whose keys are being rotated. */
  rotations(): [tenant: string, Epoch][];
  writeEpoch(tenant: string, from: Epoch, to: Epoch): Promise<void>;
  tenants(): string[];
  /** Returns whether the tenant's migration window is open. Without `tenant`, it returns whether any is. */
  isMigrationWindowOpen(tenant?: string): boolean;
  /**
   * Makes the holders get their keys sooner. A pod that was already refreshed with this `token` is skipped.
   */
  triggerSecretRefresh(staleHolders: StaleKeyHolder[], token: string): Promise<void>;
  /** Restarts the components of Fission that read the master key only at startup. */
  restartFissionComponents(master: string): Promise<void>;
}

/**
 * How long the old key is still accepted for a request that was signed just before its sender changed keys.
 */
export const IN_FLIGHT_MS = 5 * SECOND;

/**
 * When a pod is refreshed a second time, because a kubelet may see the annotation before it sees the new
 * Secret.
 */
const REFRESH_AGAIN_MS = 5 * SECOND;

const MAX_CONCURRENT_TENANTS = 8;

/** How far the keys of one rotation step have propagated. */
interface StepProgress {
  /** The tenant whose keys are being rotated. It is `undefined` for the master key. */
  tenant: string | undefined;
  /** The ids of the keys that every holder must get. */
  wanted: string[];
  digest: string;
  waitLimits: WaitLimits;
  /** The tenants that no longer need to be waited for. */
  doneTenants: Set<string>;
  propagatedAt?: number;
}

/** Returns the master Secret's state after the next step. */
export function masterAfter({ masters, step = "retire" }: MasterState): MasterState {
  const [current, other = current] = masters;
  const next: Record<RotationStep, () => Keys> = {
    // The key is text, because Fission's components read it from an environment variable.
    requested: () => [current, Buffer.from(randomBytes(32).toString("hex"))],
    accept: () => [other, current],
    sign: () => [current],
    retire: () => masters,
  };
  return { masters: next[step](), step: stepAfter(step) };
}

/**
 * A tenant's Secret has room for only two keys, so the master key and tenants' keys are never rotated at the
 * same time.
 */
export class Rotator {
  readonly #store: RotationStore;
  readonly #keys: MasterKeyring;
  readonly #log: Logger;
  readonly #now: () => number;
  /** By tenant. The progress of the master key is under `undefined`. */
  readonly #progress = new Map<string | undefined, StepProgress>();
  /** The ids of the master keys that every holder is known to have. */
  #propagatedMasters: string[];

  constructor(store: RotationStore, keys: MasterKeyring, log: Logger, now = () => performance.now()) {
    this.#store = store;
    this.#keys = keys;
    this.#log = log;
    this.#now = now;
    this.#propagatedMasters = componentKeyIds(keys).slice(0, 1);
  }

  /**
   * Probes the holders once, and takes the steps that are safe. With no rotation in progress it makes no
   * request.
   */
  async reconcile(): Promise<void> {
    const rotations = this.#store
      .rotations()
      .filter(([tenant]) => !this.#store.isMigrationWindowOpen(tenant));
    const inProgress = rotations.filter(([, { step }]) => step !== "requested");
    const hasMasterWork = this.#hasMasterWork();
    const due = hasMasterWork ? inProgress : rotations;
    try {
      if (hasMasterWork && inProgress.length === 0) await this.#reconcileMaster();
      else await forEachLimited(due, (rotation) => this.#reconcileTenant(...rotation));
    } catch (error) {
      // Time in which the holders could not be probed must not count towards the wait limits.
      this.#progress.clear();
      throw error;
    }
  }

  /** A master key that its owner changes by hand has no steps, but is propagated in the same way. */
  #hasMasterWork(): boolean {
    const hasChanged = !areSameKeys(componentKeyIds(this.#keys), this.#propagatedMasters);
    return !this.#store.isMigrationWindowOpen() && (this.#store.master() !== undefined || hasChanged);
  }

  async #reconcileMaster(): Promise<void> {
    const state = this.#store.master();
    const wanted = state?.masters.map(masterKeyId) ?? componentKeyIds(this.#keys);
    // An existing `oldSecret` is about to be replaced, so first wait until no holder still signs with it.
    const mayBegin = state?.step === "requested" && wanted.length === 1;
    if (!mayBegin && !(await this.#advancePropagation(undefined, wanted, state?.step))) return;
    this.#propagatedMasters = wanted;
    if (!state) return this.#log.info("the master keys have reached every holder", { masters: wanted });
    const next = masterAfter(state);
    await this.#store.writeMaster(state, next);
    this.#log.info("the master key's rotation has advanced", { step: next.step ?? "done" });
  }

  async #reconcileTenant(tenant: string, state: Epoch): Promise<void> {
    const wanted = componentKeyIds(this.#keys, tenant);
    if (state.step !== "requested" && !(await this.#advancePropagation(tenant, wanted, state.step))) return;
    const next = epochAfter(state);
    await this.#store.writeEpoch(tenant, state, next);
    this.#log.info("a tenant's key rotation has advanced", { tenant, ...next, step: next.step ?? "done" });
  }

  /** Propagates the keys of the current step further, and returns whether the next step may be taken. */
  async #advancePropagation(tenant: string | undefined, wanted: string[], step: RotationStep | undefined) {
    const digest = hashObject([wanted, step]);
    let progress = this.#progress.get(tenant);
    if (progress?.digest !== digest) {
      progress = { tenant, wanted, digest, waitLimits: new WaitLimits(this.#now), doneTenants: new Set() };
      this.#progress.set(tenant, progress);
    }
    if (progress.propagatedAt === undefined && !(await this.#propagate(progress))) return false;
    progress.propagatedAt ??= this.#now();
    if (step === "sign" && this.#now() - progress.propagatedAt < IN_FLIGHT_MS) return false;
    return this.#progress.delete(tenant);
  }

  /**
   * Probes the holders, refreshes the stale ones, and returns whether none is left. The components come
   * first, because until they have the new keys they keep creating Secrets and builders with the old ones.
   */
  async #propagate(progress: StepProgress): Promise<boolean> {
    const store = this.#store;
    const { wanted, doneTenants } = progress;
    const components = await staleComponents(store, wanted, progress.tenant);
    if (components.some(({ kind }) => kind === "restart"))
      await store.restartFissionComponents(wanted[0] ?? "");
    if (!(await this.#refreshHolders(progress, undefined, components))) return false;
    if (!areSameKeys(componentKeyIds(this.#keys, progress.tenant), wanted)) return false;

    const tenants = progress.tenant === undefined ? store.tenants() : [progress.tenant];
    const pending = tenants.filter((tenant) => !doneTenants.has(tenant));
    await forEachLimited(pending, async (tenant) => {
      const stale = await staleTenantHolders(store, tenant, tenantKeyringFromMaster(this.#keys, tenant));
      if (await this.#refreshHolders(progress, tenant, stale)) doneTenants.add(tenant);
    });
    return pending.every((tenant) => doneTenants.has(tenant));
  }

  /**
   * Refreshes the stale holders in `tenant`, or without it in the control plane, that are still waited for.
   * Returns whether there are none.
   */
  async #refreshHolders(progress: StepProgress, tenant: string | undefined, stale: StaleKeyHolder[]) {
    const { digest, waitLimits } = progress;
    const outstanding = waitLimits.outstanding(tenant, stale);
    if (outstanding.length === 0) {
      const fields = { tenant, count: stale.length, first: stale[0] };
      if (tenant !== undefined && stale.length > 0)
        this.#log.info("continuing the rotation without some stale key holders", fields);
      return true;
    }
    const isLate = outstanding.some((holder) => waitLimits.waitedMs(holder) > REFRESH_AGAIN_MS);
    // Components get a tenant's epoch through a watch and not from the kubelet, so they need no refresh for it.
    const usesWatch = tenant === undefined && progress.tenant !== undefined;
    if (!usesWatch) await this.#store.triggerSecretRefresh(outstanding, isLate ? `${digest}-again` : digest);
    return false;
  }
}

/**
 * Runs `work` for each item. It throws only after all have ended, so that no work continues into the next
 * run.
 */
async function forEachLimited<T>(items: T[], work: (item: T) => Promise<void>): Promise<void> {
  const limiter = createLimiter(MAX_CONCURRENT_TENANTS);
  const all = items.map((item) => limiter(() => work(item)));
  await Promise.allSettled(all);
  await Promise.all(all);
}
