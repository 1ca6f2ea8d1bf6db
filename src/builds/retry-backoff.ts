import { getOrCreate } from "../base/data.ts";
import { backoff, MINUTE } from "../base/time.ts";
import { keyOf, type Ref } from "../kube/objects.ts";

/** What mends these is no change that we would see: storage has room again, a clock is set, a server is back. */
const MAY_HEAL = ["SourceUnavailable", "UploadFailed"];

interface Round {
  /** Of the source, the command and the builder. */
  attempt: string;
  count: number;
  dueAt?: number;
}

/** When a build that has used up its attempts gets new ones. A successor begins with the shortest pause again. */
export class Retries {
  readonly #rounds = new Map<string, Round>();
  readonly #firstPauseMs: number;

  constructor(firstPauseMs: number) {
    this.#firstPauseMs = firstPauseMs;
  }

  /** Gives 0 once for each round, and `undefined` for a failure that needs a person. */
  waitMs(pkg: Ref, attempt: string, reason: string): number | undefined {
    if (!MAY_HEAL.includes(reason)) return undefined;
    if (this.#rounds.get(keyOf(pkg))?.attempt !== attempt) this.forget(pkg);
    const round = getOrCreate(this.#rounds, keyOf(pkg), (): Round => ({ attempt, count: 0 }));
    round.dueAt ??= performance.now() + backoff(++round.count, this.#firstPauseMs, 30 * MINUTE);
    const waitMs = Math.max(round.dueAt - performance.now(), 0);
    if (waitMs === 0) round.dueAt = undefined;
    return waitMs;
  }

  forget(pkg: Ref): void {
    this.#rounds.delete(keyOf(pkg));
  }
}
