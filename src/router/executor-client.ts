import type { FunctionPod } from "../api/function-pods.ts";
import { Port } from "../api/names.ts";
import { quotaNamedIn } from "../api/pods/trouble.ts";
import {
  CAPACITY_PATH,
  OVER_POD_BUDGET,
  OVER_QUOTA,
  SLOT_PATH,
  SLOT_POD_HEADER,
  type CapacityRequest,
  type CapacityResponse,
  type SlotRequest,
} from "../api/protocol.ts";
import { signedPost } from "../auth/sign.ts";
import { messageOf } from "../base/errors.ts";
import { endpoint, isSuccess, textOf, type Answer } from "../base/http-client.ts";
import { poll, SECOND } from "../base/time.ts";
import type { Ref } from "../kube/objects.ts";
import type { KeyedContext } from "../tenancy/component.ts";
import type { Backend } from "./backend.ts";
import type { Executor } from "./dispatcher.ts";
import type { Failure } from "./failures.ts";

/** The router's own view of the pods. */
export interface KnownPods {
  refresh(pod: FunctionPod): void;
  backendOf(fn: Ref, uid: string): Backend | undefined;
}

/** How far our watch may be behind the executor's. */
const WATCH_LAG_MS = 5 * SECOND;

export function executorClient({ network, keys, controlPlane }: KeyedContext, known: KnownPods): Executor {
  const call = async <T>(
    path: string,
    body: object,
    signal: AbortSignal,
    read: (answer: Answer) => Promise<T>,
  ): Promise<T | Failure> => {
    try {
      const executor = endpoint(network.service({ namespace: controlPlane, name: "executor" }, Port.service));
      const answer = await executor(signedPost(keys?.("executor")[0], path, body, signal));
      return isSuccess(answer) ? await read(answer) : failureOf(answer.status, await textOf(answer));
    } catch (error) {
      return { reason: "executor_unavailable", message: messageOf(error) };
    }
  };

  return {
    askForPods: (fn, pods, signal) =>
      call(CAPACITY_PATH, { ...fn, pods } satisfies CapacityRequest, signal, async (answer) => {
        for (const pod of (JSON.parse(await textOf(answer)) as CapacityResponse).pods) known.refresh(pod);
        return undefined;
      }),

    askForSlot: (fn, avoid, signal) =>
      call(
        SLOT_PATH,
        { ...fn, avoid } satisfies SlotRequest,
        signal,
        async ({ headers, body }): Promise<Backend | Failure> => {
          // It has no content, and ends only with the slot.
          body.on("error", () => undefined).resume();
          const find = () => known.backendOf(fn, String(headers[SLOT_POD_HEADER]));
          return (
            (await poll(find, { timeoutMs: WATCH_LAG_MS, everyMs: 2, signal })) ?? {
              reason: "capacity_exceeded",
            }
          );
        },
      ),
  };
}

function failureOf(status: number, message: string): Failure {
  if (status === 424) return { reason: "specialization_failed", message };
  if (status === 429) return { reason: "capacity_exceeded", message };
  if (status === OVER_POD_BUDGET) return { reason: "budget_exceeded", budget: "functionPods", message };
  if (status === OVER_QUOTA) return { reason: "quota_exceeded", quota: quotaNamedIn(message), message };
  return { reason: "executor_unavailable", message };
}
