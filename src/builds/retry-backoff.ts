import { getOrCreate } from "../base/data.ts";
import { backoff, MINUTE } from "../base/time.ts";
import { keyOf, type Ref } from "../kube/objects.ts";

/** What mends these is no change that we would see: storage has room again, a clock is set, a server is back. */
const TRANSIENT_REASONS = ["SourceUnavailable", "UploadFailed"];

interface RetryState {
  /** Of the source, the command and the builder. */
  attemptHash: string;
  count: number;
  dueAt?: number;
}

/** When a build that has used up its attempts gets new ones. A successor begins with the shortest pause again. */
export class RetryBackoff {
  readonly #byPackage = new Map<string, RetryState>();
  readonly #initialDelayMs: number;

  constructor(initialDelayMs: number) {
    this.#initialDelayMs = initialDelayMs;
  }

  /** Gives 0 once for each round, and `undefined` for a failure that needs a person. */
  takeDelayMs(pkg: Ref, attemptHash: string, reason: string): number | undefined {
    if (!TRANSIENT_REASONS.includes(reason)) return undefined;
    if (this.#byPackage.get(keyOf(pkg))?.attemptHash !== attemptHash) this.forget(pkg);
    const state = getOrCreate(this.#byPackage, keyOf(pkg), (): RetryState => ({ attemptHash, count: 0 }));
    state.dueAt ??= performance.now() + backoff(++state.count, this.#initialDelayMs, 30 * MINUTE);
    const waitMs = Math.max(state.dueAt - performance.now(), 0);
    if (waitMs === 0) state.dueAt = undefined;
    return waitMs;
  }

  forget(pkg: Ref): void {
    this.#byPackage.delete(keyOf(pkg));
  }
}
