/**
 * Leases pod addresses to Fission's routers, which get an address with one request and release it with
 * another.
 */

import { limitsOf, maxRequestMs } from "../../api/defaults.ts";
import { hasBuiltInRuntime, type FunctionPod } from "../../api/function-pods.ts";
import { HttpError } from "../../base/http-server.ts";
import { linkedAbortController, onAbort } from "../../base/time.ts";
import type { AddressResolver } from "../../kube/address-resolver.ts";
import type { Ref } from "../../kube/objects.ts";
import type { ExecutorCaches } from "../cache/informers.ts";
import { observeFunction } from "../function/observe.ts";
import type { IdleTracker } from "../scaling/idle-tracker.ts";
import type { Permits } from "../scaling/permits.ts";
import type { Scaler } from "../scaling/scaler.ts";
import { strategyOf } from "../strategy/select.ts";
import { LeaseTable } from "./lease-table.ts";
import { functionOriginOf } from "../../api/workers.ts";

export interface LeaseDeps {
  caches: ExecutorCaches;
  addresses: Pick<AddressResolver, "pod" | "chosenPort">;
  idleTracker: Pick<IdleTracker, "touch">;
}

export interface AddressLeasesDeps extends LeaseDeps {
  scaler: Scaler;
  permits: Permits;
  leaderSignal: AbortSignal;
}

export class AddressLeases extends LeaseTable {
  readonly #deps: AddressLeasesDeps;

  constructor(deps: AddressLeasesDeps) {
    super();
    this.#deps = deps;
  }

  /**
   * Returns the address of a pod that has room. The router has filled the `busyPods` oldest pods by its own
   * count.
   */
  async acquire(ref: Ref, busyPods: number, clientSignal: AbortSignal): Promise<string> {
    const { caches, scaler, permits, leaderSignal } = this.#deps;
    const { resolved, serving } = observeFunction(ref, caches);
    if (resolved && !strategyOf(resolved).limitsRequestsPerPod) {
      const pods = await scaler.ensure(ref, { pods: 1 }, clientSignal);
      return this.#use(pods[Math.floor(Math.random() * pods.length)]);
    }

    const lease = linkedAbortController(leaderSignal);
    const detach = onAbort(clientSignal, () => lease.abort());
    try {
      const fn = caches.functions.get(ref);
      // Fission's router takes the default to be 1, so it counts a pod of a built-in runtime as full too early.
      const isFull = (pod: FunctionPod) => !hasBuiltInRuntime(pod) || (fn && limitsOf(fn).requestsPerPod);
      const busy = serving.toSorted(oldestFirst).slice(0, busyPods).filter(isFull);
      const avoid = busy.map(({ metadata }) => metadata.uid);
      const address = this.#use(await permits.acquireForFission(ref, avoid, lease.signal));
      this.add(ref, address, fn ? maxRequestMs(limitsOf(fn)) : 0, lease);
      return address;
    } catch (error) {
      lease.abort();
      throw error;
    } finally {
      detach();
    }
  }

  /**
   * Records that a router has used an address. The address of the function's Service stands for all of its
   * pods.
   */
  touch(ref: Ref, address: string): void {
    const { caches, addresses, idleTracker } = this.#deps;
    const pods = caches.podsOfFunction(ref);
    const matching = pods.filter((pod) => addressOf(pod, addresses) === address);
    for (const pod of matching.length > 0 ? matching : pods) idleTracker.touch(pod);
  }

  #use(pod: FunctionPod | undefined): string {
    const address = pod && addressOf(pod, this.#deps.addresses);
    if (!address) throw new HttpError(503, "The pod has no address. Retry the request.");
    this.#deps.idleTracker.touch(pod);
    return address;
  }
}

/** Returns the pod's address in the form that Fission's router expects, which has no scheme. */
export function addressOf(pod: FunctionPod, addresses: LeaseDeps["addresses"]): string | undefined {
  return functionOriginOf(pod, addresses)?.replace("http://", "");
}

function oldestFirst(a: FunctionPod, b: FunctionPod): number {
  return Date.parse(a.metadata.creationTimestamp ?? "") - Date.parse(b.metadata.creationTimestamp ?? "");
}
