import { limitsOf, longestRequestMs } from "../../api/defaults.ts";
import { portOf, type FunctionPod } from "../../api/function-pods.ts";
import { getOrCreate } from "../../base/data.ts";
import { HttpError } from "../../base/http-server.ts";
import { linkedAbortController, onAbort } from "../../base/time.ts";
import type { AddressResolver } from "../../kube/address-resolver.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import type { Inventory } from "../cache/informers.ts";
import { isSharing } from "../function/resolve.ts";
import type { Scaler } from "../scaling/scaler.ts";
import { isPooled, situationOf } from "../function/observe.ts";
import type { Slots } from "../scaling/permits.ts";
import type { Usage } from "../scaling/idle-tracker.ts";

export interface LoansOptions {
  inventory: Inventory;
  addresses: AddressResolver;
  scaler: Scaler;
  slots: Slots;
  usage: Usage;
  leaderSignal: AbortSignal;
}

/** Lends pods to Fission's routers, which ask for an address with one call and give it back with another. */
export class Loans {
  readonly #options: LoansOptions;
  /** By function and address. */
  readonly #open = new Map<string, Set<AbortController>>();

  constructor(options: LoansOptions) {
    this.#options = options;
  }

  /** The router counts its own requests to the `busy` oldest pods, and has no room left in them. */
  async lend(fn: Ref, busy: number, caller: AbortSignal): Promise<string> {
    const { inventory, scaler, slots, leaderSignal } = this.#options;
    const { plan, serving } = situationOf(fn, inventory);
    if (plan && (!isPooled(plan) || isSharing(plan))) {
      const pods = await scaler.ensure(fn, 1, caller);
      return this.#use(pods[Math.floor(Math.random() * pods.length)]);
    }

    const loan = linkedAbortController(leaderSignal);
    const detach = onAbort(caller, () => loan.abort());
    try {
      const avoid = serving.toSorted(oldestFirst).slice(0, busy);
      const uids = avoid.map(({ metadata }) => metadata.uid);
      return this.#record(fn, this.#use(await slots.lend(fn, uids, loan.signal)), loan);
    } catch (error) {
      loan.abort();
      throw error;
    } finally {
      detach();
    }
  }

  takeBack(fn: Ref, address: string): void {
    const [loan] = this.#open.get(`${keyOf(fn)} ${address}`) ?? [];
    loan?.abort();
  }

  /** A function's Service stands for all of its pods. */
  noteUse(fn: Ref, address: string): void {
    const { inventory, usage } = this.#options;
    const pods = inventory.podsOfFunction(fn);
    const named = pods.filter((pod) => addressOf(pod, this.#options.addresses) === address);
    for (const pod of named.length > 0 ? named : pods) usage.touch(pod);
  }

  #record(fn: Ref, address: string, loan: AbortController): string {
    const key = `${keyOf(fn)} ${address}`;
    const loans = getOrCreate(this.#open, key, () => new Set()).add(loan);
    // A router that has died gives nothing back.
    const known = this.#options.inventory.functions.get(fn);
    const expiry = setTimeout(() => loan.abort(), known ? longestRequestMs(limitsOf(known)) : 0);
    onAbort(loan.signal, () => {
      clearTimeout(expiry);
      if (loans.delete(loan) && loans.size === 0) this.#open.delete(key);
    });
    return address;
  }

  #use(pod: FunctionPod | undefined): string {
    const address = pod && addressOf(pod, this.#options.addresses);
    if (!address) throw new HttpError(503, "The pod has no address. Ask again.");
    this.#options.usage.touch(pod);
    return address;
  }
}

/** As Fission's router takes it: with no scheme. */
export function addressOf(pod: FunctionPod, addresses: Pick<AddressResolver, "pod">): string | undefined {
  return addresses.pod(pod, portOf(pod))?.replace("http://", "");
}

function oldestFirst(a: FunctionPod, b: FunctionPod): number {
  return Date.parse(a.metadata.creationTimestamp ?? "") - Date.parse(b.metadata.creationTimestamp ?? "");
}
