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
import { areSame, componentHoldouts, tenantHoldouts, type Holders } from "./stale-holders.ts";

export interface MasterState {
  /** The entries `secret` and `oldSecret`. */
  masters: Keys;
  step?: RotationStep;
}

/** What a rotator reads and writes. Each write must fail if `from` is no longer so. */
export interface Stage extends Holders {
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
  urge(holdouts: StaleKeyHolder[], mark: string): Promise<void>;
  restartFissions(master: string): Promise<void>;
}

/** For a request that was signed just before its sender changed keys. */
export const IN_FLIGHT_MS = 5 * SECOND;

/** A kubelet may hear of the annotation before it hears of the Secret. */
const URGE_AGAIN_MS = 5 * SECOND;

const TENANTS_AT_A_TIME = 8;

/** What is known of one step. */
interface Progress {
  goal: string;
  patience: Patience;
  /** The tenants that have got there. */
  done: Set<string>;
  reachedAt?: number;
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
  readonly #stage: Stage;
  readonly #keys: MasterKeyring;
  readonly #log: Logger;
  readonly #now: () => number;
  /** By tenant, and the master's under `undefined`. */
  readonly #progress = new Map<string | undefined, Progress>();
  /** The masters that everybody is known to have. */
  #settled: string[];

  constructor(stage: Stage, keys: MasterKeyring, log: Logger, now = () => performance.now()) {
    this.#stage = stage;
    this.#keys = keys;
    this.#log = log;
    this.#now = now;
    this.#settled = componentKeyIds(keys).slice(0, 1);
  }

  /** Looks once, and takes the steps that are safe. With nothing under way it makes no request. */
  async pass(): Promise<void> {
    const rotations = this.#stage.rotations().filter(([tenant]) => !this.#stage.isWindowOpen(tenant));
    const begun = rotations.filter(([, { step }]) => step !== "requested");
    const isMastersTurn = this.#hasMasterWork();
    try {
      if (isMastersTurn && begun.length === 0) await this.#tendMaster();
      else await inTurns(isMastersTurn ? begun : rotations, (each) => this.#tendTenant(...each));
    } catch (error) {
      // The time in which nobody could be asked must not count as waiting for them.
      this.#progress.clear();
      throw error;
    }
  }

  /** A master that its owner changes by hand has no steps, but is spread in the same way. */
  #hasMasterWork(): boolean {
    if (this.#stage.isWindowOpen()) return false;
    return this.#stage.master() !== undefined || !areSame(componentKeyIds(this.#keys), this.#settled);
  }

  async #tendMaster(): Promise<void> {
    const state = this.#stage.master();
    const wanted = state?.masters.map(masterKeyId) ?? componentKeyIds(this.#keys);
    // An `oldSecret` that was there before is about to be replaced, so nobody may still sign with it.
    const mayBegin = state?.step === "requested" && wanted.length === 1;
    if (!mayBegin && !(await this.#hasSpread(undefined, wanted, state?.step))) return;
    this.#settled = wanted;
    if (!state) return this.#log.info("every holder has the master's entries", { masters: wanted });
    const next = masterAfter(state);
    await this.#stage.writeMaster(state, next);
    this.#log.info("the master's rotation has taken a step", { step: next.step ?? "done" });
  }

  async #tendTenant(tenant: string, state: Epoch): Promise<void> {
    const wanted = componentKeyIds(this.#keys, tenant);
    if (state.step !== "requested" && !(await this.#hasSpread(tenant, wanted, state.step))) return;
    const next = epochAfter(state);
    await this.#stage.writeEpoch(tenant, state, next);
    this.#log.info("a tenant's rotation has taken a step", { tenant, ...next, step: next.step ?? "done" });
  }

  async #hasSpread(
    tenant: string | undefined,
    wanted: string[],
    step: RotationStep | undefined,
  ): Promise<boolean> {
    const goal = hashObject([wanted, step]);
    let progress = this.#progress.get(tenant);
    if (progress?.goal !== goal)
      this.#progress.set(tenant, (progress = { goal, patience: new Patience(this.#now), done: new Set() }));

    if (progress.reachedAt === undefined && !(await this.#look(progress, tenant, wanted))) return false;
    progress.reachedAt ??= this.#now();
    if (step === "sign" && this.#now() - progress.reachedAt < IN_FLIGHT_MS) return false;
    return this.#progress.delete(tenant);
  }

  /** The components come first: until they have the keys, they would go on making Secrets and builders with others. */
  async #look(progress: Progress, only: string | undefined, wanted: string[]): Promise<boolean> {
    const stage = this.#stage;
    const components = await componentHoldouts(stage, wanted, only);
    if (components.some(({ kind }) => kind === "restart")) await stage.restartFissions(wanted[0] ?? "");
    // A tenant's epoch reaches them through a watch, and not through the kubelet.
    if (!(await this.#isOver(progress, undefined, components, only === undefined))) return false;
    if (!areSame(componentKeyIds(this.#keys, only), wanted)) return false;

    const tenants = (only === undefined ? stage.tenants() : [only]).filter(
      (each) => !progress.done.has(each),
    );
    await inTurns(tenants, async (tenant) => {
      const holdouts = await tenantHoldouts(stage, tenant, tenantKeyringFromMaster(this.#keys, tenant));
      if (await this.#isOver(progress, tenant, holdouts, true)) progress.done.add(tenant);
    });
    return tenants.every((tenant) => progress.done.has(tenant));
  }

  async #isOver(
    { goal, patience }: Progress,
    tenant: string | undefined,
    found: StaleKeyHolder[],
    urge: boolean,
  ) {
    const outstanding = patience.outstanding(tenant, found);
    if (outstanding.length === 0) {
      if (tenant !== undefined && found.length > 0)
        this.#log.info("going on without hearing from some", {
          tenant,
          count: found.length,
          first: found[0],
        });
      return true;
    }
    const isLate = outstanding.some((holdout) => patience.waitedMs(holdout) > URGE_AGAIN_MS);
    if (urge) await this.#stage.urge(outstanding, isLate ? `${goal}-again` : goal);
    return false;
  }
}

/** Throws only once all have ended, so that no work outlives its pass. */
async function inTurns<T>(items: T[], work: (item: T) => Promise<void>): Promise<void> {
  const limiter = createLimiter(TENANTS_AT_A_TIME);
  const all = items.map((item) => limiter(() => work(item)));
  await Promise.allSettled(all);
  await Promise.all(all);
}
