/**
 * Tells a pod's fetcher to load a function, and links that load to the waiting request in logs and traces.
 */

import { isReady, type FunctionPod } from "../../api/function-pods.ts";
import { Port } from "../../api/names.ts";
import {
  FAILURE_REASON_HEADER,
  FETCH_CONFIGURED,
  FETCHER_STEPS,
  REQUEST_ID_HEADER,
  SERVER_TIMING_HEADER,
} from "../../api/protocol.ts";
import { authFailures } from "../../auth/metrics.ts";
import { signedPost } from "../../auth/sign.ts";
import { errorCodeOf } from "../../base/errors.ts";
import {
  httpClient,
  isListening,
  isSuccess,
  textOf,
  type HttpRequest,
  type HttpResponse,
} from "../../base/http-client.ts";
import { poll } from "../../base/time.ts";
import type { Span, TraceContext } from "../../base/tracing.ts";
import type { KeyedContext } from "../../component/context.ts";
import { stalled, type ConditionState } from "../../kube/conditions.ts";
import { isDeleting, namespaceOf } from "../../kube/objects.ts";
import type { ResolvedRuntimeFunction } from "../function/types.ts";
import { specializationOf } from "../strategy/select.ts";
import { directRequest } from "./specialize-request.ts";
import type { StartWorkerRequest } from "../../api/worker-protocol.ts";
import type { ExecutorCaches } from "../cache/informers.ts";

/** The load of one function into one pod. */
export interface PodLoad {
  pod: FunctionPod;
  resolved: ResolvedRuntimeFunction;
  signal: AbortSignal;
  /**
   * The request that waits for the pod. It is absent if none does, as when a pod is replaced after an update.
   */
  trace?: TraceContext;
  span?: Span;
}

/**
 * Sends a load to `path`. Returns the failure if another pod would fail in the same way, and throws any other
 * error.
 */
export type FetcherClient = (
  path: string,
  load: PodLoad,
  worker?: StartWorkerRequest,
) => Promise<{ failure?: ConditionState; port?: unknown }>;

/**
 * The pod has mounted keys that the executor does not have, as after a restore into a cluster with another
 * master key. Or its fetcher is from before an upgrade, and cannot set variables or mount paths.
 */
export class OutdatedPodError extends Error {}

export function fetcherClient(
  { addresses, fission, tenants, controlPlane }: KeyedContext,
  { literals, pods }: Pick<ExecutorCaches, "literals" | "pods">,
): FetcherClient {
  return async (path, load, worker) => {
    const { pod, resolved, signal } = load;
    const tenant = tenants.tenantOf(namespaceOf(pod));
    const origin = addresses.pod(pod, Port.fetcher);
    if (!origin) throw new Error(`pod ${pod.metadata.name} has no address`);

    const key = fission.keyFor("fetcher", tenant, pod);
    const fileName = worker?.worker.name ?? specializationOf(resolved).fileName;
    const literal = literals.get(tenant, resolved.archiveDigest);
    const body = { ...directRequest(resolved, controlPlane, { name: fileName, key, literal }), ...worker };
    const send = () => sendTraced(origin, signedPost(key, path, body, signal), load);
    const response = await send().catch(async (error: unknown) => {
      if (!worker || errorCodeOf(error) !== "ECONNREFUSED") throw error;
      await whileStarting(origin, () => pods.podOf(pod), signal);
      return send();
    });
    const text = await textOf(response);
    if (isSuccess(response)) return worker ? { port: (JSON.parse(text) as { port?: unknown }).port } : {};
    const [reason, isUnauthorized] = [response.headers[FAILURE_REASON_HEADER], response.status === 401];
    if (isUnauthorized) authFailures.add("refused", "fetcher");
    if (isUnauthorized || reason === "FetchFailed") tenants.health.requestRepair(tenant);
    if (typeof reason === "string" && /^[A-Za-z]{1,64}$/.test(reason))
      return { failure: stalled(reason, text) };
    const isTooOld = response.status === 400 && body.FetchReq.fetchType === FETCH_CONFIGURED;
    throw new (isUnauthorized || isTooOld ? OutdatedPodError : Error)(
      `the fetcher answered ${response.status}: ${text}`,
    );
  };
}

/** Waits until the fetcher listens, or its pod has failed. A pod for workers has no probe, so it is ready before then. */
async function whileStarting(
  origin: string,
  latest: () => FunctionPod | undefined,
  signal: AbortSignal,
): Promise<void> {
  const hasFailed = (pod?: FunctionPod) => !pod || isDeleting(pod) || !isReady(pod);
  await poll(() => hasFailed(latest()) || isListening(origin, signal), {
    timeoutMs: Infinity,
    everyMs: 20,
    signal,
  });
}

/**
 * A fetcher has no access to the trace collector. It reports its steps in a header, and the executor records
 * the spans.
 */
async function sendTraced(
  origin: string,
  request: HttpRequest,
  { trace, span: parent }: PodLoad,
): Promise<HttpResponse> {
  const startedAt = performance.now();
  const span = parent?.child("order the fetcher", { kind: "client", at: startedAt });
  const traceparent = span?.traceparent ?? trace?.traceparent;
  const headers = {
    ...request.headers,
    ...(trace?.requestId && { [REQUEST_ID_HEADER]: trace.requestId }),
    ...(traceparent && { traceparent }),
  };
  const response = await httpClient(origin)({ ...request, headers }).catch((error: unknown) => {
    span?.end({ error: "no_answer" });
    throw error;
  });
  if (span) recordSteps(span, String(response.headers[SERVER_TIMING_HEADER]), startedAt);
  span?.end({ error: response.status >= 400 ? `${response.status}` : undefined });
  return response;
}

/**
 * Records the steps backwards from the response. A tenant's pod can report any duration, so none begins
 * before `earliest`.
 */
function recordSteps(span: Span, serverTiming: string, earliest: number): void {
  let end = performance.now();
  for (const step of FETCHER_STEPS.toReversed()) {
    const ms = new RegExp(`\\b${step};dur=(\\d+(\\.\\d+)?)`).exec(serverTiming)?.[1];
    if (ms === undefined) continue;
    const at = Math.max(end - Number(ms), earliest);
    span.child(step, { service: "fetcher", at }).end({ at: end });
    end = at;
  }
}
