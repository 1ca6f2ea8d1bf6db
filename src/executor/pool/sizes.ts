/**
 * Decides how many warm pods each Environment needs now. A pool that has not been used for a while has none, and is
 * then asleep. With packed pods, a pool needs warm pods only for functions that no running pod can take.
 */

import {
  BUILT_IN_REQUESTS_PER_POD,
  limitsOf,
  packsFunctions,
  poolSizeOf,
  requestsPerPodOf,
  sleepsAfterMs,
  type SleepSettings,
} from "../../api/defaults.ts";
import { isAsleep as saysAsleep } from "../../api/conditions.ts";
import { environmentOf, isDeploymentBacked, isShared, stateOf } from "../../api/function-pods.ts";
import type { Environment } from "../../api/kinds.ts";
import { groupOf } from "../../api/workers.ts";
import { getOrCreate } from "../../base/data.ts";
import { Listeners } from "../../base/listeners.ts";
import type { Logger } from "../../base/log.ts";
import { periodic } from "../../base/periodic.ts";
import { MINUTE, SECOND } from "../../base/time.ts";
import { currentCondition } from "../../kube/conditions.ts";
import { keyOf, refOf, type Ref, type Stored } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import type { IdleTracker } from "../scaling/idle-tracker.ts";
import { groupFor } from "../workers/groups.ts";
import { packedPodsOf, pooledFunctionsOf } from "../workers/packed-pods.ts";
import { freeWorkers, isBusy } from "../workers/room.ts";

/** After a function has waited for a further pod, its pool stays full for this long. */
const FULL_AFTER_SCALE_UP_MS = 10 * MINUTE;

/** The scaler repeats its report while a function waits. */
const SHORTAGE_MS = SECOND;

interface PoolState {
  usedAt: number;
  generation?: number;
  /** Until when the pool has all of its pods, and until when it has at least one. */
  fullUntil: number;
  neededUntil: number;
  /** The last result of `#update`. */
  key?: string;
}

export class PoolSizes {
  readonly #caches: ExecutorCaches;
  readonly #settings: SleepSettings;
  readonly #states = new Map<string, PoolState>();
  readonly #listeners = new Listeners<[Ref]>();

  constructor(caches: ExecutorCaches, settings: SleepSettings) {
    this.#caches = caches;
    this.#settings = settings;
    caches.environments.onChange(
      ({ object, deleted }) => deleted && this.#states.delete(keyOf(refOf(object))),
    );
  }

  /** Calls `listener` with each Environment whose pool should change. */
  onChange(listener: (environment: Ref) => void): void {
    this.#listeners.add(listener);
  }

  /** A pool that does not work stays awake, so that its condition goes on saying why. */
  isAsleep(env: Stored<Environment>): boolean {
    const isIdle = performance.now() - this.#stateOf(env).usedAt > sleepsAfterMs(env, this.#settings);
    return isIdle && currentCondition(env, "Ready")?.status !== "False";
  }

  sizeOf(env: Stored<Environment>): number {
    if (this.isAsleep(env)) return 0;
    const [{ fullUntil, neededUntil }, now] = [this.#stateOf(env), performance.now()];
    if (!packsFunctions(env) || now < fullUntil) return poolSizeOf(env);
    return Math.min(Math.max(this.#podsLacking(env), Number(now < neededUntil)), poolSizeOf(env));
  }

  /** Wakes the pool if it is asleep. `shortage` says which pod a function waits for, if it finds no warm one. */
  recordUse(environment: Ref, shortage?: "first" | "further"): void {
    const env = this.#caches.environments.get(environment);
    if (!env) return;
    const [state, now, wasAsleep] = [this.#stateOf(env), performance.now(), this.isAsleep(env)];
    state.usedAt = now;
    if (shortage === "further") state.fullUntil = now + FULL_AFTER_SCALE_UP_MS;
    if (shortage) state.neededUntil = now + SHORTAGE_MS;
    if (shortage || wasAsleep) this.#update(env);
  }

  run(idleTracker: Pick<IdleTracker, "idleMs">, log: Logger, signal: AbortSignal): Promise<void> {
    const { pods, environments, tenants } = this.#caches;
    // Another executor may have led since this one did.
    this.#states.clear();
    return periodic({ name: "pool-sizes", intervalMs: SECOND, log, signal }, () => {
      for (const pod of pods.all()) {
        const isUsable =
          stateOf(pod) === "serving" && !isDeploymentBacked(pod) && (!isShared(pod) || !groupOf(pod));
        const env =
          isUsable &&
          environments.get(tenants.toTenantRef(environmentOf(pod)) ?? { namespace: "", name: "" });
        if (!env) continue;
        const state = this.#stateOf(env);
        state.usedAt = Math.max(state.usedAt, performance.now() - idleTracker.idleMs(pod));
      }
      for (const env of environments.all()) this.#update(env);
    });
  }

  #update(env: Stored<Environment>): void {
    const [state, key] = [this.#stateOf(env), this.isAsleep(env) ? "asleep" : String(this.sizeOf(env))];
    if (state.key === key) return;
    state.key = key;
    this.#listeners.call(refOf(env));
  }

  /** Returns how many warm pods the functions would need if each were called now. */
  #podsLacking(env: Stored<Environment>): number {
    const packed = packedPodsOf(env, this.#caches);
    const withRoom = new Set(
      packed
        .filter((each) => freeWorkers(each, env) > 0 && !isBusy(each, env))
        .map(({ pod }) => groupOf(pod)),
    );
    const lacking = new Set<string | undefined>();
    for (const fn of pooledFunctionsOf(env, this.#caches)) {
      // Such a function needs further pods under little load.
      if (requestsPerPodOf(limitsOf(fn), true) < BUILT_IN_REQUESTS_PER_POD) return Infinity;
      lacking.add(groupFor(fn, env, this.#caches));
    }
    return [...lacking].filter((group) => !withRoom.has(group)).length || Number(packed.length === 0);
  }

  /** A new leader finds in the Environment's condition that it is asleep. A change of its spec wakes it. */
  #stateOf(env: Stored<Environment>): PoolState {
    const { generation } = env.metadata;
    const state = getOrCreate(this.#states, keyOf(refOf(env)), () => ({
      usedAt: saysAsleep(env) ? -Infinity : performance.now(),
      generation,
      fullUntil: 0,
      neededUntil: 0,
    }));
    if (state.generation !== generation) Object.assign(state, { generation, usedAt: performance.now() });
    return state;
  }
}
