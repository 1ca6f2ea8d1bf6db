/** Works out how many pods a `provisionedConcurrency` asks for at one time, with a bound on the CPU time. */

import {
  parseWindow,
  type ProvisionedConcurrency,
  type ProvisionedWindow,
  type WindowState,
} from "../../api/provisioned-windows.ts";
import { getOrCreate } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";

/** The most windows with different times in one tenant. Their evaluation blocks the executor for all tenants. */
export const MAX_WINDOWS_PER_TENANT = 500;

export interface AskedPods {
  pods: number;
  /** Why a window has no effect. The base target and the other windows still apply. */
  problem?: ConditionState;
}

interface Evaluated extends WindowState {
  error?: string;
}

/** The windows of one tenant at one time. It reuses the results of `previous` that still hold. */
export class Schedules {
  /** No window that has been asked about opens or closes before this time. */
  until = Infinity;
  readonly #now: number;
  readonly #windows = new Map<string, Evaluated>();
  readonly #previous: Map<string, Evaluated> | undefined;

  constructor(now: number, previous?: Schedules) {
    this.#now = now;
    this.#previous = previous ? previous.#windows : undefined;
  }

  /** Returns the highest target of the open windows, even if it is below the base target, and otherwise the base. */
  askedBy({ target, windows = [] }: ProvisionedConcurrency): AskedPods {
    const states = windows.map((window) => ({ ...window, ...this.#stateOf(window) }));
    const open = states.filter(({ isOpen }) => isOpen).map((window) => window.target);
    const invalid = states.find(({ error }) => error);
    return {
      pods: open.length > 0 ? Math.max(...open) : target,
      problem:
        invalid &&
        stalled("InvalidSchedule", `The window "${invalid.name}" is ignored. ${invalid.error ?? ""}`),
    };
  }

  #stateOf(window: ProvisionedWindow): Evaluated {
    const key = JSON.stringify([window.start, window.duration]);
    if (!this.#windows.has(key) && this.#windows.size >= MAX_WINDOWS_PER_TENANT)
      return failed(`A tenant can have ${MAX_WINDOWS_PER_TENANT} windows with different times. Remove some.`);
    const state = getOrCreate(this.#windows, key, () => {
      const known = this.#previous?.get(key);
      try {
        return known && this.#now < known.until ? known : parseWindow(window)(this.#now);
      } catch (error) {
        return failed(messageOf(error));
      }
    });
    this.until = Math.min(this.until, state.until);
    return state;
  }
}

const failed = (error: string): Evaluated => ({ isOpen: false, until: Infinity, error });
