import {
  ENSURE_CAPACITY_PATH,
  GET_SERVICE_PATH,
  UNTAP_PATH,
  type EnsureCapacityRequest,
  type Tap,
} from "../../api/fission-executor-protocol.ts";
import { executorTypeOf } from "../../api/defaults.ts";
import type { Fn } from "../../api/kinds.ts";
import { messageOf } from "../../base/errors.ts";
import { textOf } from "../../base/http-client.ts";
import { linkedAbortController, onAbort, SECOND, withDeadline } from "../../base/time.ts";
import type { Ref } from "../../kube/objects.ts";
import type { Backend } from "../balancer/backend.ts";
import type { Executor } from "../balancer/load-balancer.ts";
import { whenWatched, type ExecutorCall, type KnownPods } from "../executor-client/transport.ts";
import type { Failure } from "../server/errors.ts";

/** Gets pods from Fission's executor, while that leads. It lends an address, by which we find the pod in our watch. */
export function fissionExecutor(call: ExecutorCall, known: KnownPods): Executor {
  const giveBack = (fn: Fn, address: string) => {
    const tap: Tap = { FnMetadata: fn.metadata ?? {}, FnExecutorType: "poolmgr", ServiceURL: address };
    void withDeadline(10 * SECOND, undefined, (signal) => call(UNTAP_PATH, tap, signal, textOf)).catch(
      () => undefined,
    );
  };

  const borrow = async (
    ref: Ref,
    busy: number,
    signal: AbortSignal,
  ): Promise<Failure | Backend | undefined> => {
    const fn = await known
      .functionOf(ref, signal)
      .catch((error: unknown): Failure => ({ reason: "executor_unavailable", message: messageOf(error) }));
    if (!fn) return { reason: "no_function" };
    if ("reason" in fn) return fn;
    const more: EnsureCapacityRequest = {
      function: fn,
      observedReadyEndpoints: busy,
      observedBusyEndpoints: busy,
    };
    const address = await (busy > 0
      ? call(ENSURE_CAPACITY_PATH, more, signal, textOf)
      : call(GET_SERVICE_PATH, fn, signal, textOf));
    if (typeof address !== "string") return address;
    if (executorTypeOf(fn) !== "poolmgr") return undefined;
    onAbort(signal, () => giveBack(fn, address));
    return whenWatched(() => known.backendAt(ref, address), signal);
  };

  return {
    async askForPods(fn, pods, signal) {
      const loan = linkedAbortController(signal);
      const outcome = await borrow(fn, pods - 1, loan.signal).finally(() => loan.abort());
      return outcome && "reason" in outcome ? outcome : undefined;
    },
    askForSlot: async (fn, _avoid, signal) =>
      (await borrow(fn, 0, signal)) ?? { reason: "capacity_exceeded" },
  };
}
