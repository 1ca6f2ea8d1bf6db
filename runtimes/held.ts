import type { IncomingMessage } from "node:http";
import { posix } from "node:path";
import { isRecord } from "../src/base/data.ts";

const SOLE = "";

/**
 * The functions that a pod has loaded: one for good, or any number where the Environment allows `infinite`.
 * Each of those comes in a path that starts with its UID, and a later load takes its place.
 */
export class Held<T> {
  readonly #functions = new Map<string, T>();

  /** Gives the way to put a specialization's function in, or `undefined` if the pod cannot take it. */
  placeFor(filepath: string, metadata: unknown): ((loaded: T) => void) | undefined {
    const uid = isRecord(metadata) && typeof metadata.uid === "string" ? metadata.uid : SOLE;
    const key = posix.basename(filepath).startsWith(`${uid}-`) ? uid : SOLE;
    const isTaken = key === SOLE ? this.#functions.size > 0 : this.#functions.has(SOLE);
    return isTaken ? undefined : (loaded) => this.#functions.set(key, loaded);
  }

  for({ headers }: IncomingMessage): T | undefined {
    return this.#functions.get(SOLE) ?? this.#functions.get(String(headers["x-fission-function-uid"]));
  }
}
