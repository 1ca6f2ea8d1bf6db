/** The executor's HTTP routes. Routers call them to get pods and permits. */

import type { ServerResponse } from "node:http";
import type { Pod } from "kubernetes-types/core/v1.js";
import * as z from "zod/mini";
import { CAPACITY_PATH, PERMIT_PATH, PERMIT_POD_HEADER, type CapacityResponse } from "../../api/protocol.ts";
import {
  clientAbortSignal,
  onResponseClosed,
  routes,
  sendJson,
  sendOk,
  type Handler,
} from "../../base/http-server.ts";
import { RequestMetrics } from "../../base/request-metrics.ts";
import { linkedAbortController, whenAborted } from "../../base/time.ts";
import { traceContextFrom } from "../../base/tracing.ts";
import type { ElectedContext } from "../../component/context.ts";
import type { Cache } from "../../kube/cache.ts";
import { isNewerVersion } from "../../kube/objects.ts";
import type { InterimLeases } from "../fission/interim-leases.ts";
import { fissionRoutes } from "../fission/routes.ts";
import { leaderProxy, type LeaderRoute, type LeaderServices } from "./leader-proxy.ts";
import { parseBody, refFields } from "./request-body.ts";

/** The router gets the rest of a large function's pods from its watch. */
const MAX_PODS_PER_RESPONSE = 16;

/** The IDs of the request that waits. A bad value is ignored, because it affects only logs and traces. */
const cause = z.catch(z.record(z.string(), z.unknown()), {});
const CapacityBody = z.object({
  ...refFields,
  cause,
  pods: z.number(),
  existingPods: z.optional(z.number()),
});
const PermitBody = z.object({ ...refFields, cause, avoid: z.catch(z.array(z.string()), []) });

export function executorRoutes(
  context: ElectedContext,
  peers: Cache<Pod>,
  leader: () => LeaderServices | undefined,
  interim: InterimLeases,
): Handler {
  const toHandler = leaderProxy(context, peers, leader);
  const byPath: Record<string, LeaderRoute> = {
    [CAPACITY_PATH]: { handle: provideCapacity },
    [PERMIT_PATH]: { handle: holdPermit },
    ...fissionRoutes(interim),
  };
  const handlers = Object.entries(byPath).map(
    ([path, route]) => [`POST ${path}`, toHandler(path, route)] as const,
  );
  const handler = routes({ "GET /healthz": sendOk, ...Object.fromEntries(handlers) });
  return new RequestMetrics(context.metrics).counting(Object.keys(byPath), handler);
}

async function provideCapacity(
  { scaler, pods: cache }: LeaderServices,
  body: unknown,
  response: ServerResponse,
) {
  const { pods, existingPods, cause, ...target } = parseBody(CapacityBody, body);
  const trace = traceContextFrom(cause.requestId, cause.traceparent);
  const serving = await scaler.ensure(target, { pods, existingPods }, clientAbortSignal(response), trace);
  const expected = serving.filter((pod) => cache.isAssumed(pod));
  const newestFirst = serving
    .filter((pod) => !cache.isAssumed(pod))
    .flatMap((pod) => cache.podOf(pod) ?? [])
    .sort((a, b) => (isNewerVersion(a.metadata.resourceVersion, b.metadata.resourceVersion) ? -1 : 1));
  sendJson(response, 200, {
    pods: newestFirst.slice(0, MAX_PODS_PER_RESPONSE),
    expected,
  } satisfies CapacityResponse);
}

/**
 * Sends the headers when the permit is granted, and keeps the response open for as long as the permit is
 * held.
 */
async function holdPermit(
  { permits, leaderSignal }: LeaderServices,
  body: unknown,
  response: ServerResponse,
) {
  const { avoid, cause, ...target } = parseBody(PermitBody, body);
  const permit = linkedAbortController(leaderSignal);
  onResponseClosed(response, () => permit.abort());
  const pod = await permits.acquire(
    target,
    avoid,
    permit.signal,
    traceContextFrom(cause.requestId, cause.traceparent),
  );
  response.writeHead(200, { [PERMIT_POD_HEADER]: pod.metadata.uid }).flushHeaders();
  await whenAborted(permit.signal);
  response.end();
}
