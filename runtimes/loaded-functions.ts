/** Tracks the functions that the Node.js or binary runtime has loaded. */

import type { IncomingMessage } from "node:http";
import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { LOAD_WITH_VARIABLES_PATH } from "../src/api/load-variables.ts";
import { isRecord } from "../src/base/data.ts";
import { splitTarget } from "../src/base/http-server.ts";
import { IS_BUILT_IN } from "./invocation.ts";

/** The key of the function in a pod that serves only one function. */
const SINGLE = "";

type LoadRequest = Record<string, unknown>;

/** Returns whether the fetcher is asking the runtime to load a function. */
export function isLoadRequest(request: IncomingMessage): boolean {
  if (request.method !== "POST") return false;
  const { path } = splitTarget(request.url);
  return /^(\/v2)?\/specialize$/.test(path) || (IS_BUILT_IN && path === LOAD_WITH_VARIABLES_PATH);
}

function functionUid({ FunctionMetadata: metadata }: LoadRequest): string {
  return isRecord(metadata) && typeof metadata.uid === "string" ? metadata.uid : SINGLE;
}

/**
 * The functions of a pod. A pod normally loads one function, once. If the Environment's
 * `allowedFunctionsPerContainer` is `infinite`, it loads any number. The file name of each then starts with
 * the function's UID, and a later load with that UID replaces it.
 */
export class LoadedFunctions<T> {
  readonly #functions = new Map<string, T>();
  #singleRequest: LoadRequest | undefined;

  /**
   * Returns whether this exact request has already succeeded. Fission's fetcher repeats its request after a
   * restart, and its pod is not ready until the request succeeds.
   */
  isRepeat(request: LoadRequest): boolean {
    if (!this.#singleRequest) return false;
    return functionUid(request) !== SINGLE && isDeepStrictEqual(request, this.#singleRequest);
  }

  /**
   * Returns a function that registers the loaded code, or `undefined` if the pod cannot accept this function.
   */
  registrarFor(filepath: string, request: LoadRequest): ((loaded: T) => void) | undefined {
    const uid = functionUid(request);
    const key = posix.basename(filepath).startsWith(`${uid}-`) ? uid : SINGLE;
    const isTaken = key === SINGLE ? this.#functions.size > 0 : this.#functions.has(SINGLE);
    if (isTaken) return undefined;
    return (loaded) => {
      this.#functions.set(key, loaded);
      if (key === SINGLE) this.#singleRequest = request;
    };
  }

  forRequest({ headers }: IncomingMessage): T | undefined {
    return this.#functions.get(SINGLE) ?? this.#functions.get(String(headers["x-fission-function-uid"]));
  }
}
