/** Tracks the functions that the Node.js or binary runtime has loaded. */

import type { IncomingMessage } from "node:http";
import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { isRecord } from "../src/base/data.ts";

/** The key of the function in a pod that serves only one function. */
const SOLE = "";

type Order = Record<string, unknown>;

function uidIn({ FunctionMetadata: metadata }: Order): string {
  return isRecord(metadata) && typeof metadata.uid === "string" ? metadata.uid : SOLE;
}

/**
 * The functions of a pod. A pod normally loads one function, once. If the Environment's
 * `allowedFunctionsPerContainer` is `infinite`, it loads any number. The file name of each then starts with
 * the function's UID, and a later load with that UID replaces it.
 */
export class Held<T> {
  readonly #functions = new Map<string, T>();
  #soleOrder: Order | undefined;

  /**
   * Returns whether this exact request has already succeeded. Fission's fetcher repeats its request after a
   * restart, and its pod is not ready until the request succeeds.
   */
  hasMet(order: Order): boolean {
    return uidIn(order) !== SOLE && isDeepStrictEqual(order, this.#soleOrder);
  }

  /**
   * Returns a function that registers the loaded code, or `undefined` if the pod cannot accept this function.
   */
  placeFor(filepath: string, order: Order): ((loaded: T) => void) | undefined {
    const uid = uidIn(order);
    const key = posix.basename(filepath).startsWith(`${uid}-`) ? uid : SOLE;
    const isTaken = key === SOLE ? this.#functions.size > 0 : this.#functions.has(SOLE);
    if (isTaken) return undefined;
    return (loaded) => {
      this.#functions.set(key, loaded);
      if (key === SOLE) this.#soleOrder = order;
    };
  }

  for({ headers }: IncomingMessage): T | undefined {
    return this.#functions.get(SOLE) ?? this.#functions.get(String(headers["x-fission-function-uid"]));
  }
}
