/** Describes a request that a function has sent with its token, and stops calls that would never end. */

import type { IncomingHttpHeaders } from "node:http";
import { requestsPerPodOf, type FunctionLimits } from "../../api/defaults.ts";
import {
  CALL_CHAIN_HEADER,
  CALLER_FUNCTION_HEADER,
  CALLER_TENANT_HEADER,
  LOADING_HEADER,
} from "../../api/function-calls.ts";
import { functionRefOf } from "../../api/function-target.ts";
import type { Identity } from "../../api/identities.ts";
import { sha256 } from "../../base/data.ts";
import { keyOf, type Ref } from "../../kube/objects.ts";
import type { Backend } from "../balancer/backend.ts";
import type { RouterFailure } from "../server/failures.ts";

/** The most calls in a row, each made by the function that the previous one has called. */
export const MAX_CALL_DEPTH = 16;

/** Follows the id of a function that has made its call while it was loading. */
const LOADING_MARK = "!";

interface CalledFunction {
  target: Ref;
  limits: FunctionLimits;
  backends: readonly Backend[];
}

export class FunctionCall {
  readonly caller: Ref;
  /** Tells the called function who has called it, as a flat list of names and values. */
  readonly headers: string[];
  /** The tenants that have had the name of the caller's namespace. */
  readonly identity: Identity;
  /**
   * The ids of the functions that have led to this call, with the caller last. A caller that leaves out the earlier
   * ones is still stopped by its tenant's budget.
   */
  readonly #chain: string[];

  constructor(caller: Ref, identity: Identity, headers: IncomingHttpHeaders) {
    const earlier = String(headers[CALL_CHAIN_HEADER] ?? "").match(/[0-9a-f]{8}!?/g) ?? [];
    this.caller = caller;
    this.identity = identity;
    this.#chain = [...earlier, idOf(caller) + (headers[LOADING_HEADER] ? LOADING_MARK : "")];
    this.headers = [
      ...[CALLER_TENANT_HEADER, caller.namespace],
      ...[CALLER_FUNCTION_HEADER, caller.name],
      ...[CALL_CHAIN_HEADER, this.#chain.join(",")],
    ];
  }

  /** Returns why the call must not wait for one of these pods: it is too deep, or it would wait for itself. */
  refusalByPods({ target, limits, backends }: CalledFunction): RouterFailure | undefined {
    if (this.#chain.length > MAX_CALL_DEPTH) return { reason: "call_too_deep" };
    const id = idOf(functionRefOf(target));
    if (backends.length === 0 && this.#chain.includes(id + LOADING_MARK)) return { reason: "call_deadlock" };
    const isFull =
      this.#chain.includes(id) &&
      backends.length >= limits.maxPods &&
      backends.every(
        (pod) => !pod.unlimitedConcurrency && pod.load >= requestsPerPodOf(limits, pod.hasBuiltInRuntime),
      );
    return isFull ? { reason: "call_deadlock" } : undefined;
  }
}

/** The chain has hashes and not names, because it can reach another tenant. */
function idOf(fn: Ref): string {
  return sha256(keyOf(fn)).slice(0, 8);
}
