/** Holds the router's state for one function in one pod: its connections, its requests in flight and its health. */

import { connect } from "node:net";
import Pool from "undici/lib/dispatcher/pool.js";
import { SECOND } from "../../base/time.ts";

/** How long a pod gets no requests after a failed connection. */
export const EJECTION_MS = 3 * SECOND;

const STUCK_AFTER_TIMEOUTS = 3;

interface BackendOptions {
  unlimitedConcurrency?: boolean;
  hasBuiltInRuntime?: boolean;
  isWorker?: boolean;
  /** Earlier backends of the same pod, which was removed for a moment. Their requests still count against the pod. */
  draining?: Backend[];
}

export class Backend {
  readonly uid: string;
  readonly connections: Pool;
  /** Whether `requestsPerPod` does not apply, as in a pod of a Deployment or a pod that functions share. */
  readonly unlimitedConcurrency: boolean;
  readonly hasBuiltInRuntime: boolean;
  readonly isWorker: boolean;
  inFlight = 0;
  /** The number of responses that the pod has begun. */
  responses = 0;
  /** Whether the pod must get no new request. Its address may already belong to another pod. */
  isDraining = false;
  readonly #origin: string;
  readonly #earlier: Backend[];
  /** The executor's permits for the requests in flight. Aborting a permit returns it. */
  readonly #permits: AbortController[] = [];
  #lastUsedAt?: number;
  #ejectedUntil?: number;
  #consecutiveTimeouts = 0;
  #openProbes = 0;

  constructor(uid: string, origin: string, options: BackendOptions = {}) {
    this.uid = uid;
    this.unlimitedConcurrency = options.unlimitedConcurrency ?? false;
    this.hasBuiltInRuntime = options.hasBuiltInRuntime ?? false;
    this.isWorker = options.isWorker ?? false;
    this.#origin = origin;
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
    return this.#consecutiveTimeouts >= STUCK_AFTER_TIMEOUTS;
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
    this.#consecutiveTimeouts = 0;
  }

  markStuck(): void {
    this.#consecutiveTimeouts = STUCK_AFTER_TIMEOUTS;
  }

  recordTimeout(): void {
    this.#consecutiveTimeouts++;
  }

  /**
   * Checks that the pod's server still runs, without calling the function. It opens a connection and closes its
   * own side. A server that is stuck in a loop does not close the other side, which counts as a timeout.
   */
  probe(timeoutMs: number): void {
    if (this.isDraining || this.#openProbes >= STUCK_AFTER_TIMEOUTS) return;
    const [{ hostname, port }, responses] = [new URL(this.#origin), this.responses];
    const socket = connect(Number(port), hostname.replace(/[[\]]/g, ""));
    this.#openProbes++;
    socket.setTimeout(timeoutMs, () => {
      if (this.responses === responses) this.recordTimeout();
      socket.destroy();
    });
    socket.on("error", () => undefined).on("close", () => this.#openProbes--);
    socket.unref().resume().end();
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
