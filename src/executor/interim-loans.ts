import { limitsOf } from "../api/defaults.ts";
import { isDeployed, isShared, portOf, type FunctionPod } from "../api/function-pods.ts";
import type { Network } from "../kube/network.ts";
import type { Ref } from "../kube/objects.ts";
import type { Inventory } from "./inventory.ts";
import { situationOf } from "./situation.ts";
import type { Usage } from "./usage.ts";

interface Options {
  inventory: Inventory;
  network: Pick<Network, "pod">;
  usage: Pick<Usage, "touch">;
}

/**
 * Lends Fission's router the pods that serve already, while no executor leads. That router asks the executor on every
 * call to a tenant that was onboarded after it started, and Fission's executor can take half a minute to end.
 * Nothing is written, so this needs no Lease.
 */
export class InterimLoans {
  readonly #options: Options;
  /** The number of requests that each address has been lent for. */
  readonly #open = new Map<string, number>();

  constructor(options: Options) {
    this.#options = options;
  }

  /** Gives the address of a pod that has room, if there is one. */
  lend(ref: Ref): string | undefined {
    const { inventory, network, usage } = this.#options;
    const fn = inventory.functions.get(ref);
    const limits = fn && limitsOf(fn);
    // Only the leader knows how many requests such a function has.
    if (!limits || limits.isCountedCentrally) return undefined;

    for (const pod of situationOf(ref, inventory).serving) {
      const address = network.pod(pod, portOf(pod))?.replace("http://", "");
      if (!address) continue;
      const lent = this.#open.get(address) ?? 0;
      if (isCounted(pod) && lent >= limits.requestsPerPod) continue;
      if (isCounted(pod)) this.#open.set(address, lent + 1);
      usage.touch(pod);
      return address;
    }
    return undefined;
  }

  takeBack(address: string): void {
    const lent = this.#open.get(address) ?? 0;
    if (lent > 1) this.#open.set(address, lent - 1);
    else this.#open.delete(address);
  }
}

function isCounted(pod: FunctionPod): boolean {
  return !isDeployed(pod) && !isShared(pod);
}
