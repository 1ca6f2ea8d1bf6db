import { limitsOf, longestRequestMs, type FunctionLimits } from "../../api/defaults.ts";
import { stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { getOrCreate } from "../../base/data.ts";
import { HttpError } from "../../base/http-server.ts";
import { linkedAbortController, onAbort, SECOND } from "../../base/time.ts";
import type { TraceContext } from "../../base/tracing.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import type { Inventory } from "../cache/informers.ts";
import type { PodActions } from "../pool/pod-lifecycle.ts";
import type { Scaler } from "./scaler.ts";
import { situationOf } from "../function/observe.ts";
import type { Census } from "./idle-tracker.ts";

export interface SlotsOptions {
  inventory: Inventory;
  actions: PodActions;
  scaler: Scaler;
  leaderSignal: AbortSignal;
}

interface Claim {
  signal: AbortSignal;
  /** UIDs of pods that its router has just failed to reach. */
  avoid: string[];
  since: number;
  cause?: TraceContext;
  grant(pod: FunctionPod): void;
  refuse(error: unknown): void;
}

interface Line {
  fn: Ref;
  waiting: Set<Claim>;
  /** Slots in use, by the UID of their pod. */
  held: Map<string, number>;
  ask?: { pods: number; controller: AbortController };
  /** Fission's router has us count for any function, and takes part in no census. */
  isLent?: boolean;
}

/**
 * Counts the requests of strict and `onceOnly` functions for all routers together. A router holds a slot for as long
 * as it keeps its call open, so one that dies holds none.
 */
export class Slots {
  readonly #options: SlotsOptions;
  readonly #lines = new Map<string, Line>();
  /** Pods that may still have requests which an earlier leader let in. */
  readonly #inherited: Set<string>;
  readonly #startedAt = performance.now();

  constructor(options: SlotsOptions) {
    this.#options = options;
    const serving = options.inventory.pods.all().filter((pod) => stateOf(pod) === "serving");
    this.#inherited = new Set(serving.map(({ metadata }) => metadata.uid));
  }

  /** Resolves with a pod that has room for one request. The slot is free again when `signal` aborts. */
  take(fn: Ref, avoid: string[], signal: AbortSignal, cause?: TraceContext): Promise<FunctionPod> {
    return new Promise((grant, refuse) => {
      const line = this.#lineOf(fn);
      const claim = { signal, avoid, cause, since: performance.now(), grant, refuse };
      line.waiting.add(claim);
      onAbort(signal, () => {
        refuse(new HttpError(503, "This executor no longer leads."));
        if (line.waiting.delete(claim)) this.advance(fn);
      });
      this.advance(fn);
    });
  }

  /** The same, for Fission's router. */
  lend(fn: Ref, avoid: string[], signal: AbortSignal): Promise<FunctionPod> {
    this.#lineOf(fn).isLent = true;
    return this.take(fn, avoid, signal);
  }

  isHeld({ metadata: { uid } }: FunctionPod): boolean {
    return [...this.#lines.values()].some(({ held }) => held.has(uid));
  }

  /** A census shows that the earlier leader's requests have ended. It is also our clock. */
  sawCensus({ inFlight, complete }: Census): void {
    if (complete) for (const uid of this.#inherited) if (!inFlight.has(uid)) this.#inherited.delete(uid);
    for (const { fn } of this.#lines.values()) this.advance(fn);
  }

  /** Call it whenever something that concerns the Function has changed. */
  advance(ref: Ref): void {
    const { inventory, leaderSignal } = this.#options;
    const line = this.#lines.get(keyOf(ref));
    if (!line || leaderSignal.aborted) return;
    const fn = inventory.functions.get(ref);
    const limits = fn && limitsOf(fn);

    if (!limits) this.#ask(line, Number(line.waiting.size > 0));
    else if (limits.isCountedCentrally || line.isLent) this.#ask(line, this.#serve(line, limits));
    else {
      // The router has seen another version of the Function than we have.
      refuseAll(line, new HttpError(429, "The function has no slots. Ask again."));
      this.#ask(line, 0);
    }
    if (line.waiting.size === 0 && line.held.size === 0) this.#lines.delete(keyOf(ref));
  }

  #lineOf(fn: Ref): Line {
    return getOrCreate(this.#lines, keyOf(fn), () => ({ fn, waiting: new Set(), held: new Map() }));
  }

  /** Gives out the slots that there are. Says how many pods the rest need, or 0 if no more than there are. */
  #serve(line: Line, limits: FunctionLimits): number {
    const { requestsPerPod, maxPods, onceOnly } = limits;
    const situation = situationOf(line.fn, this.#options.inventory);
    const { serving, outdated, leftover } = situation.fallback ?? situation;
    const heldIn = ({ metadata }: FunctionPod) => line.held.get(metadata.uid) ?? 0;
    const mayBeInherited = !line.isLent && performance.now() - this.#startedAt < longestRequestMs(limits);
    // An outdated pod may be from before the function was onceOnly, and so not unused.
    const usable = (
      onceOnly ? serving.filter((pod) => !outdated.includes(pod)) : [...serving, ...leftover]
    ).filter(({ metadata }) => !(mayBeInherited && this.#inherited.has(metadata.uid)));
    for (const claim of line.waiting) {
      const pod = usable.find((each) => heldIn(each) < requestsPerPod && !avoids(claim, each));
      if (!pod) break;
      void this.#grant(line, claim, pod, onceOnly);
    }

    const spent = onceOnly ? line.held.size - serving.filter(heldIn).length : 0;
    const pods = Math.min(serving.length + Math.ceil(line.waiting.size / requestsPerPod), maxPods - spent);
    return pods > serving.length ? pods + leftover.length : 0;
  }

  async #grant(line: Line, claim: Claim, pod: FunctionPod, onceOnly: boolean): Promise<void> {
    const { actions, leaderSignal } = this.#options;
    const { uid } = pod.metadata;
    const count = (change: number) => {
      const held = (line.held.get(uid) ?? 0) + change;
      if (held > 0) line.held.set(uid, held);
      else line.held.delete(uid);
    };
    line.waiting.delete(claim);
    count(1);
    try {
      // Recorded before the request is let in, so that no successor can give the pod out again.
      if (onceOnly && !(await actions.spend(pod, leaderSignal))) throw new Error("the pod has changed");
      claim.grant(pod);
    } catch {
      claim.refuse(new HttpError(429, "The pod has gone. Ask again."));
    }
    onAbort(claim.signal, () => {
      count(-1);
      queueMicrotask(() => this.advance(line.fn));
    });
  }

  /** Keeps one request for pods with the scaler. Its refusal goes to all who wait, and their routers judge it. */
  #ask(line: Line, pods: number): void {
    if (pods === (line.ask?.pods ?? 0)) return;
    line.ask?.controller.abort();
    const ask =
      pods > 0 ? { pods, controller: linkedAbortController(this.#options.leaderSignal) } : undefined;
    line.ask = ask;
    if (!ask) return;

    const settle = (error?: unknown) => {
      if (line.ask !== ask) return;
      ask.controller.abort();
      line.ask = undefined;
      if (error) refuseAll(line, error);
      // Not at once: if the scaler is content and we are not, only a change in the caches can end that.
      setImmediate(() => this.advance(line.fn));
    };
    const cause = [...line.waiting].at(-1)?.cause;
    this.#options.scaler.ensure(line.fn, pods, ask.controller.signal, cause).then(() => settle(), settle);
  }
}

function refuseAll({ waiting }: Line, error: unknown): void {
  for (const claim of waiting) claim.refuse(error);
  waiting.clear();
}

/** Only for a moment, as its router does: the pod may be the only one, and may recover. */
function avoids({ avoid, since }: Claim, { metadata }: FunctionPod): boolean {
  return avoid.includes(metadata.uid) && performance.now() - since < SECOND;
}
