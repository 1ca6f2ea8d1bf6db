/**
 * Leases the addresses of serving pods to Fission's router while no executor is the leader. In a takeover,
 * Fission's executor can take half a minute to stop. In a rollback, it can become ready later than its
 * router. This module writes nothing to the cluster, so it needs no leader election.
 */

import { limitsOf, maxRequestMs, requestsPerPodOf } from "../../api/defaults.ts";
import { isFissionDeployment, isFissionPod } from "../../api/fission-compat.ts";
import { hasBuiltInRuntime, isDeploymentBacked, type FunctionPod } from "../../api/function-pods.ts";
import { namespaceOf, type Ref } from "../../kube/objects.ts";
import { observeFunction } from "../function/observe.ts";
import { strategyOfPods } from "../strategy/select.ts";
import { addressOf, type LeaseDeps } from "./address-leases.ts";
import { LeaseTable } from "./lease-table.ts";

export class InterimLeases extends LeaseTable {
  readonly #deps: LeaseDeps;

  constructor(deps: LeaseDeps) {
    super();
    this.#deps = deps;
  }

  /** Returns the address of a pod that has room for a request, if there is one. */
  acquire(ref: Ref): string | undefined {
    const { caches, idleTracker } = this.#deps;
    const fn = caches.functions.get(ref);
    // Only the leader knows how many requests a strict or `onceOnly` function has.
    if (!fn || limitsOf(fn).isCountedCentrally) return undefined;

    for (const pod of observeFunction(ref, caches).serving) {
      const address = this.#addressOf(pod, ref);
      if (!address) continue;
      if (strategyOfPods(fn, [pod]).limitsRequestsPerPod) {
        if (this.count(ref, address) >= requestsPerPodOf(limitsOf(fn), hasBuiltInRuntime(pod))) continue;
        this.add(ref, address, maxRequestMs(limitsOf(fn)));
      }
      idleTracker.touch(pod);
      return address;
    }
    return undefined;
  }

  /**
   * Returns the address of Fission's Service for a pod of Fission's Deployment. Fission's router caches such
   * an address, and Fission's executor may replace the pod.
   */
  #addressOf(pod: FunctionPod, ref: Ref): string | undefined {
    const { caches, addresses } = this.#deps;
    const deployment =
      isDeploymentBacked(pod) && isFissionPod(pod) && caches.deploymentsOf(ref).find(isFissionDeployment);
    return deployment ? `${deployment.metadata.name}.${namespaceOf(deployment)}` : addressOf(pod, addresses);
  }
}
