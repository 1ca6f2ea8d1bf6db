/**
 * Gets pods from Fission's executor while it is still the leader during a takeover. That executor leases a pod's
 * address to the router, and the router finds the pod in its own watch by that address.
 */

import { executorTypeOf } from "../../api/defaults.ts";
import {
  ENSURE_CAPACITY_PATH,
  GET_SERVICE_PATH,
  UNTAP_PATH,
  type EnsureCapacityRequest,
  type Tap,
} from "../../api/fission-executor-protocol.ts";
import { parseQualifiedName, type FunctionTarget } from "../../api/function-target.ts";
import type { Fn } from "../../api/kinds.ts";
import { messageOf } from "../../base/errors.ts";
import { textOf } from "../../base/http-client.ts";
import { linkedAbortController, onAbort, SECOND } from "../../base/time.ts";
import {
  failed,
  waitForBackend,
  type ExecutorClient,
  type ExecutorTransport,
  type PodCache,
} from "../executor-client/transport.ts";

export function fissionExecutorClient(post: ExecutorTransport, cache: PodCache): ExecutorClient {
  const release = (fn: Fn, address: string) => {
    const tap: Tap = { FnMetadata: fn.metadata ?? {}, FnExecutorType: "poolmgr", ServiceURL: address };
    void post(UNTAP_PATH, tap, AbortSignal.timeout(10 * SECOND), textOf);
  };

  /** Leases a pool pod until `signal` aborts. Resolves to `undefined` for a Deployment, whose pods are not leased. */
  const lease = async (target: FunctionTarget, busy: number, signal: AbortSignal) => {
    // Fission's executor knows no versions, and would load the Function's present code.
    if (parseQualifiedName(target.name).version)
      return failed({
        reason: "executor_unavailable",
        message:
          "Fission's executor is still running, and cannot start a version. Try again after the takeover.",
      });
    let fn: Fn | undefined;
    try {
      fn = await cache.readFunction(target, signal);
    } catch (error) {
      return failed({ reason: "executor_unavailable", message: messageOf(error) });
    }
    if (!fn) return failed({ reason: "no_function" });
    const more: EnsureCapacityRequest = {
      function: fn,
      observedReadyEndpoints: busy,
      observedBusyEndpoints: busy,
    };
    const [path, body] = busy > 0 ? [ENSURE_CAPACITY_PATH, more] : [GET_SERVICE_PATH, fn];
    const address = await post(path, body, signal, textOf);
    if (!address.ok) return address;
    if (executorTypeOf(fn) !== "poolmgr") return undefined;
    onAbort(signal, () => release(fn, address.value));
    return waitForBackend(() => cache.backendAt(target, address.value), signal);
  };

  return {
    async requestPods(target, { pods }, signal) {
      const request = linkedAbortController(signal);
      const result = await lease(target, pods - 1, request.signal).finally(() => request.abort());
      return result?.ok === false ? result.failure : undefined;
    },
    requestPermit: async (target, _avoid, signal) =>
      (await lease(target, 0, signal)) ?? failed({ reason: "capacity_exceeded" }),
  };
}
