/** What a call to the executor takes, whether ours or Fission's answers it. */
import type { FunctionPod } from "../../api/function-pods.ts";
import type { Fn } from "../../api/kinds.ts";
import { Port } from "../../api/names.ts";
import { quotaNamedIn } from "../../api/pods/status.ts";
import { OVER_POD_BUDGET, OVER_QUOTA } from "../../api/protocol.ts";
import { signedPost } from "../../auth/sign.ts";
import { messageOf } from "../../base/errors.ts";
import { httpClient, isSuccess, textOf, type HttpResponse } from "../../base/http-client.ts";
import { poll, SECOND } from "../../base/time.ts";
import type { Ref } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { Backend } from "../balancer/backend.ts";
import type { Failure } from "../server/errors.ts";

/** The router's own view of the pods. */
export interface KnownPods {
  updateFromWrite(pod: FunctionPod): void;
  assume(pod: FunctionPod): void;
  /** The whole object, from the API server. */
  functionOf(fn: Ref, signal: AbortSignal): Promise<Fn | undefined>;
  backendOf(fn: Ref, uid: string): Backend | undefined;
  /** By the address that Fission's executor has given the pod. */
  backendAt(fn: Ref, address: string): Backend | undefined;
}

export type ExecutorCall = <T>(
  path: string,
  body: object,
  signal: AbortSignal,
  read: (answer: HttpResponse) => Promise<T>,
) => Promise<T | Failure>;

export const UNKNOWN_PATH: Failure = { reason: "executor_unavailable", message: "It answers 404." };

/** How far our watch may be behind the executor's. */
const WATCH_LAG_MS = 5 * SECOND;

export function executorCall({ addresses, keys, controlPlane }: KeyedContext): ExecutorCall {
  return async (path, body, signal, read) => {
    try {
      const executor = httpClient(
        addresses.service({ namespace: controlPlane, name: "executor" }, Port.service),
      );
      const answer = await executor(signedPost(keys?.("executor")[0], path, body, signal));
      return isSuccess(answer) ? await read(answer) : failureOf(answer.status, await textOf(answer));
    } catch (error) {
      return { reason: "executor_unavailable", message: messageOf(error) };
    }
  };
}

/** A pod that the executor has named, once our watch has brought it. */
export async function whenWatched(
  find: () => Backend | undefined,
  signal: AbortSignal,
): Promise<Backend | Failure> {
  const found = await poll(find, { timeoutMs: WATCH_LAG_MS, everyMs: 2, signal }).catch(() => undefined);
  return found ?? { reason: "capacity_exceeded" };
}

function failureOf(status: number, message: string): Failure {
  if (status === 404) return UNKNOWN_PATH;
  if (status === 424) return { reason: "specialization_failed", message };
  if (status === 429) return { reason: "capacity_exceeded", message };
  if (status === OVER_POD_BUDGET) return { reason: "budget_exceeded", budget: "functionPods", message };
  if (status === OVER_QUOTA) return { reason: "quota_exceeded", quota: quotaNamedIn(message), message };
  return { reason: "executor_unavailable", message };
}
