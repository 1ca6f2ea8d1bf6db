import type { IncomingMessage } from "node:http";
import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { isRecord } from "../src/base/data.ts";

const SOLE = "";

type Order = Record<string, unknown>;

function uidIn({ FunctionMetadata: metadata }: Order): string {
  return isRecord(metadata) && typeof metadata.uid === "string" ? metadata.uid : SOLE;
}

/**
 * The functions that a pod has loaded: one for good, or any number where the Environment allows `infinite`.
 * Each of those comes in a path that starts with its UID, and a later load takes its place.
 */
export class Held<T> {
  readonly #functions = new Map<string, T>();
  #soleOrder: Order | undefined;

  /** Fission's fetcher gives its order again after a restart, and its pod is not ready until that has succeeded. */
  hasMet(order: Order): boolean {
    return uidIn(order) !== SOLE && isDeepStrictEqual(order, this.#soleOrder);
  }

  /** Gives the way to put a specialization's function in, or `undefined` if the pod cannot take it. */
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
