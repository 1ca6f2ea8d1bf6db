import { jitter, MINUTE, SECOND } from "../../base/time.ts";
import type { Outcome } from "./apply.ts";

/** What we provision is not watched, which would cost every idle tenant three watches. It is read this often. */
const ROUTINE_MS = 10 * MINUTE;

/** The least time between two checks. It doubles with each false alarm, since a stranger's bad signature is one. */
const FIRST_PAUSE_MS = SECOND;
const LONGEST_PAUSE_MS = MINUTE;

interface Check {
  /** Of what was wanted. */
  digest: string;
  outcome: Outcome;
  at: number;
  dueAt: number;
  pauseMs: number;
}

/** When each tenant's objects were last read, so that a change of its conditions alone costs no reads. */
export class Checks {
  readonly #checks = new Map<string, Check>();

  /** The last outcome, if it still holds for what is wanted now. */
  current(tenant: string, digest: string): Outcome | undefined {
    const check = this.#checks.get(tenant);
    return check?.digest === digest && this.dueInMs(tenant) > 0 ? check.outcome : undefined;
  }

  dueInMs(tenant: string): number {
    return Math.max(0, (this.#checks.get(tenant)?.dueAt ?? 0) - performance.now());
  }

  record(tenant: string, digest: string, outcome: Outcome): Outcome {
    const [last, at] = [this.#checks.get(tenant), performance.now()];
    const inVain = last?.digest === digest && !outcome.changed && at - last.at < 2 * LONGEST_PAUSE_MS;
    const pauseMs = inVain ? Math.min(2 * last.pauseMs, LONGEST_PAUSE_MS) : FIRST_PAUSE_MS;
    const dueAt = at + jitter(outcome.failure ? pauseMs : ROUTINE_MS);
    this.#checks.set(tenant, { digest, outcome, at, dueAt, pauseMs });
    return outcome;
  }

  hasten(tenant: string): void {
    const check = this.#checks.get(tenant);
    if (check) check.dueAt = Math.min(check.dueAt, check.at + check.pauseMs);
  }

  forget(tenant: string): void {
    this.#checks.delete(tenant);
  }
}
