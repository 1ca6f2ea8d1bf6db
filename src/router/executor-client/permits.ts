import { getOrCreate } from "../../base/data.ts";
import { onAbort } from "../../base/time.ts";
import type { Backend } from "../balancer/backend.ts";
import type { Failure } from "../server/errors.ts";

/** The line of requests that the slots are for. */
export interface Line {
  askForSlot(signal: AbortSignal): Promise<Failure | Backend>;
  keepAsking(signal: AbortSignal, ask: () => Promise<Failure | undefined>): Promise<void>;
  /** Gives the step that hands the outcome to a request, if one has a use for it. */
  recipientOf(outcome: Failure | Backend): (() => void) | undefined;
}

/** Where the executor counts a function's requests: the calls that wait for a slot, and those that hold one. */
export class SlotCalls {
  readonly #line: Line;
  /** Oldest first. */
  readonly #asks = new Set<AbortController>();
  readonly #held = new Map<Backend, AbortController[]>();

  constructor(line: Line) {
    this.#line = line;
  }

  keepWaiting(count: number): void {
    if (this.#asks.size === count) return;
    for (const ask of [...this.#asks].slice(count)) this.#end(ask);
    while (this.#asks.size < count) {
      const ask = new AbortController();
      this.#asks.add(ask);
      void this.#line.keepAsking(ask.signal, () => this.#call(ask));
    }
  }

  free(backend: Backend): void {
    const held = this.#held.get(backend);
    held?.pop()?.abort();
    if (held?.length === 0) this.#held.delete(backend);
  }

  /** A call that gets a slot outlasts its `ask`, since the slot is ours for as long as the call stays open. */
  async #call(ask: AbortController): Promise<Failure | undefined> {
    const call = new AbortController();
    const detach = onAbort(ask.signal, () => call.abort());
    const outcome = await this.#line.askForSlot(call.signal);
    detach();
    const handOver = ask.signal.aborted ? undefined : this.#line.recipientOf(outcome);
    if (!handOver) {
      call.abort();
      return "reason" in outcome ? outcome : undefined;
    }
    this.#end(ask);
    if (!("reason" in outcome)) getOrCreate(this.#held, outcome, () => []).push(call);
    handOver();
    return undefined;
  }

  #end(ask: AbortController): void {
    ask.abort();
    this.#asks.delete(ask);
  }
}
