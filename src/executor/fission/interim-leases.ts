import { limitsOf, longestRequestMs } from "../../api/defaults.ts";
import { isDeploymentBacked, isShared, type FunctionPod } from "../../api/function-pods.ts";
import { isFissionDeployment, isFissionPod } from "../../api/fission-compat.ts";
import type { AddressResolver } from "../../kube/address-resolver.ts";
import { namespaceOf, type Ref } from "../../kube/objects.ts";
import type { Inventory } from "../cache/informers.ts";
import { addressOf } from "./address-leases.ts";
import { situationOf } from "../function/observe.ts";
import type { Usage } from "../scaling/idle-tracker.ts";

interface Options {
  inventory: Inventory;
  addresses: Pick<AddressResolver, "pod">;
  usage: Pick<Usage, "touch">;
}

/**
 * Lends Fission's router the pods that serve already, while no executor leads. Fission's executor can take half a minute
 * to end in a takeover, and can be ready later than its router in a rollback. Nothing is written, so this needs no Lease.
 */
export class InterimLoans {
  readonly #options: Options;
  /** By address: when each loan expires, since a router that has died gives nothing back. */
  readonly #open = new Map<string, number[]>();

  constructor(options: Options) {
    this.#options = options;
  }

  /** Gives an address that has room for a request, if there is one. */
  lend(ref: Ref): string | undefined {
    const { inventory, usage } = this.#options;
    const fn = inventory.functions.get(ref);
    const limits = fn && limitsOf(fn);
    // Only the leader knows how many requests such a function has.
    if (!limits || limits.isCountedCentrally) return undefined;

    const now = performance.now();
    for (const pod of situationOf(ref, inventory).serving) {
      const address = this.#addressOf(pod, ref);
      if (!address) continue;
      if (!isDeploymentBacked(pod) && !isShared(pod)) {
        const open = (this.#open.get(address) ?? []).filter((expiry) => expiry > now);
        if (open.length >= limits.requestsPerPod) continue;
        this.#open.set(address, [...open, now + longestRequestMs(limits)]);
      }
      usage.touch(pod);
      return address;
    }
    return undefined;
  }

  takeBack(address: string): void {
    this.#open.get(address)?.shift();
  }

  /** That router keeps the address of a Deployment, whose pods Fission's executor replaces. So it gets Fission's Service. */
  #addressOf(pod: FunctionPod, fn: Ref): string | undefined {
    const { inventory, addresses } = this.#options;
    const fissions =
      isDeploymentBacked(pod) && isFissionPod(pod) && inventory.deploymentsOf(fn).find(isFissionDeployment);
    if (fissions) return `${fissions.metadata.name}.${namespaceOf(fissions)}`;
    return addressOf(pod, addresses);
  }
}
