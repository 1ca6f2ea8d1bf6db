/** Sends signed requests to the executor Service. Cladding's executor or Fission's may respond to them. */

import type { FunctionPod } from "../../api/function-pods.ts";
import type { FunctionTarget } from "../../api/function-target.ts";
import type { Fn } from "../../api/kinds.ts";
import { Port } from "../../api/names.ts";
import { quotaNamedIn } from "../../api/pods/status.ts";
import { OVER_POD_BUDGET, OVER_QUOTA, type PodDemand } from "../../api/protocol.ts";
import { signedPost } from "../../auth/sign.ts";
import { messageOf } from "../../base/errors.ts";
import { httpClient, isSuccess, textOf, type HttpResponse } from "../../base/http-client.ts";
import { poll, SECOND } from "../../base/time.ts";
import type { TraceContext } from "../../base/tracing.ts";
import type { Ref } from "../../kube/objects.ts";
import type { KeyedContext } from "../../component/context.ts";
import type { Backend } from "../balancer/backend.ts";
import type { RouterFailure } from "../server/failures.ts";

export interface ExecutorClient {
  /** Resolves to `undefined` when the function has that many pods, or else to the failure. */
  requestPods(
    target: FunctionTarget,
    demand: PodDemand,
    signal: AbortSignal,
    trace?: TraceContext,
  ): Promise<RouterFailure | undefined>;
  /** Resolves to a pod that has room for one request. The router has that permit until `signal` aborts. */
  requestPermit(
    target: FunctionTarget,
    avoid: string[],
    signal: AbortSignal,
    trace?: TraceContext,
  ): Promise<ExecutorResult<Backend>>;
}

/** The router's cache of pods, as the executor clients use it. */
export interface PodCache {
  /** Makes sure that the tenant's pods are being watched. */
  watch(tenant: string): void;
  updateFromWrite(pod: FunctionPod): void;
  assume(pod: FunctionPod): void;
  /** Reads the whole Function from the API server. The router caches only a few of its fields. */
  readFunction(fn: Ref, signal: AbortSignal): Promise<Fn | undefined>;
  backendOf(target: FunctionTarget, uid: string): Backend | undefined;
  /** Finds a backend by the address that Fission's executor has given its pod. */
  backendAt(target: FunctionTarget, address: string): Backend | undefined;
}

export type ExecutorResult<T> = { ok: true; value: T } | { ok: false; failure: RouterFailure };

/** Posts `body`, and passes a successful response to `read`. It never rejects. */
export type ExecutorTransport = <T>(
  path: string,
  body: object,
  signal: AbortSignal,
  read: (response: HttpResponse) => Promise<T>,
) => Promise<ExecutorResult<T>>;

export const UNKNOWN_PATH: RouterFailure = {
  reason: "executor_unavailable",
  message: "The executor responded with 404.",
};

/** How far the router's pod watch may be behind the executor's. */
const WATCH_LAG_MS = 5 * SECOND;

export const failed = (failure: RouterFailure) => ({ ok: false, failure }) as const;

export function executorTransport({ addresses, keys, controlPlane }: KeyedContext): ExecutorTransport {
  return async (path, body, signal, read) => {
    try {
      const origin = addresses.service({ namespace: controlPlane, name: "executor" }, Port.service);
      const response = await httpClient(origin)(signedPost(keys?.("executor")[0], path, body, signal));
      if (isSuccess(response)) return { ok: true, value: await read(response) };
      return failed(failureOf(response.status, await textOf(response)));
    } catch (error) {
      return failed({ reason: "executor_unavailable", message: messageOf(error) });
    }
  };
}

/** Waits until the router's watch has delivered a pod that the executor has named. */
export async function waitForBackend(
  find: () => Backend | undefined,
  signal: AbortSignal,
): Promise<ExecutorResult<Backend>> {
  const value = await poll(find, { timeoutMs: WATCH_LAG_MS, everyMs: 2, signal }).catch(() => undefined);
  return value ? { ok: true, value } : failed({ reason: "capacity_exceeded" });
}

function failureOf(status: number, message: string): RouterFailure {
  if (status === 404) return UNKNOWN_PATH;
  if (status === 424) return { reason: "specialization_failed", message };
  if (status === 429) return { reason: "capacity_exceeded", message };
  if (status === OVER_POD_BUDGET) return { reason: "budget_exceeded", budget: "functionPods", message };
  if (status === OVER_QUOTA) return { reason: "quota_exceeded", quota: quotaNamedIn(message), message };
  return { reason: "executor_unavailable", message };
}
