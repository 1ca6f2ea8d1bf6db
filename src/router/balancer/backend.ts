/** Holds the router's state for one function in one pod: its connections, its requests in flight and its health. */

import Pool from "undici/lib/dispatcher/pool.js";
import { SECOND } from "../../base/time.ts";

/** How long a pod gets no requests after a failed connection. */
export const EJECTION_MS = 3 * SECOND;

const STUCK_AFTER_TIMEOUTS = 3;

interface BackendOptions {
  unlimitedConcurrency?: boolean;
  hasBuiltInRuntime?: boolean;
  /** Earlier backends of the same pod, which was removed for a moment. Their requests still count against the pod. */
  draining?: Backend[];
}

export class Backend {
  readonly uid: string;
  readonly connections: Pool;
  /** Whether `requestsPerPod` does not apply, as in a pod of a Deployment or a pod that functions share. */
  readonly unlimitedConcurrency: boolean;
  readonly hasBuiltInRuntime: boolean;
  inFlight = 0;
  /** The number of responses that the pod has begun. */
  responses = 0;
  /** Whether the pod must get no new request. Its address may already belong to another pod. */
  isDraining = false;
  readonly #earlier: Backend[];
  /** The executor's permits for the requests in flight. Aborting a permit returns it. */
  readonly #permits: AbortController[] = [];
  #lastUsedAt?: number;
  #ejectedUntil?: number;
  /** When each of the first requests since the pod's last response has timed out, or would have. */
  #timeouts?: number[];

  constructor(uid: string, origin: string, options: BackendOptions = {}) {
    this.uid = uid;
    this.unlimitedConcurrency = options.unlimitedConcurrency ?? false;
    this.hasBuiltInRuntime = options.hasBuiltInRuntime ?? false;
    this.#earlier = options.draining ?? [];
    // The function's own timeout limits each request, so undici's timeouts are off.
    this.connections = new Pool(origin, { connectTimeout: 2 * SECOND, headersTimeout: 0, bodyTimeout: 0 });
  }

  /** The requests in flight in the pod, including those of its earlier backends. */
  get load(): number {
    return this.#earlier.reduce((sum, { inFlight }) => sum + inFlight, this.inFlight);
  }

  get isEjected(): boolean {
    return this.#ejectedUntil !== undefined && this.#ejectedUntil >= performance.now();
  }

  /** Whether several requests in a row have timed out with no response at all. */
  get isStuck(): boolean {
    return (
      this.#timeouts?.length === STUCK_AFTER_TIMEOUTS && Math.max(...this.#timeouts) <= performance.now()
    );
  }

  wasUsedSince(time: number): boolean {
    return this.#lastUsedAt !== undefined && this.#lastUsedAt >= time;
  }

  startRequest(permit?: AbortController): void {
    this.inFlight++;
    if (permit) this.#permits.push(permit);
  }

  endRequest(): void {
    this.inFlight--;
    this.#lastUsedAt = performance.now();
    this.#permits.pop()?.abort();
  }

  recordResponse(): void {
    this.responses++;
    this.#timeouts = undefined;
  }

  /** Records a request that got no response. It counts as a timeout after `afterMs`, unless the pod responds first. */
  recordTimeout(afterMs = 0): void {
    this.#timeouts ??= [];
    if (this.#timeouts.length < STUCK_AFTER_TIMEOUTS) this.#timeouts.push(performance.now() + afterMs);
  }

  eject(): void {
    this.#ejectedUntil = performance.now() + EJECTION_MS;
  }

  /** Lets the requests in flight finish, and then closes the connections. */
  drain(): void {
    this.isDraining = true;
    this.connections.close().catch(() => undefined);
  }
}
