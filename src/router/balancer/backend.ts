import Pool from "undici/lib/dispatcher/pool.js";
import { SECOND } from "../../base/time.ts";

/** One function pod, as this router sees it. */
export class Backend {
  readonly uid: string;
  readonly connections: Pool;
  /** `requestsPerPod` does not apply: it is a pod of a Deployment, or one that functions share. */
  readonly takesAny: boolean;
  inFlight = 0;
  /** The same pod before it was withdrawn for a moment, with the requests that it had then. */
  earlier: Backend[] = [];
  lastUsed = -Infinity;
  /** Requests that have timed out with no answer at all since the last one that got any. */
  silentInARow = 0;
  /** Set after a failed connection, so that other pods get the requests until then. */
  shunnedUntil = 0;
  /** The pod takes no new requests. Its address may already be another pod's. */
  withdrawn = false;

  constructor(uid: string, origin: string, takesAny = false) {
    this.uid = uid;
    this.takesAny = takesAny;
    // The function's own timeout bounds each exchange, so undici's are off.
    this.connections = new Pool(origin, { connectTimeout: 2 * SECOND, headersTimeout: 0, bodyTimeout: 0 });
  }

  get load(): number {
    return this.earlier.reduce((sum, { inFlight }) => sum + inFlight, this.inFlight);
  }

  /** Lets the requests in flight finish, then closes the connections. */
  withdraw(): void {
    this.withdrawn = true;
    this.connections.close().catch(() => undefined);
  }
}
