import type { ServerResponse } from "node:http";
import type { Pod } from "kubernetes-types/core/v1.js";
import { CAPACITY_PATH, PERMIT_PATH, PERMIT_POD_HEADER, type CapacityResponse } from "../../api/protocol.ts";
import { isRecord } from "../../base/data.ts";
import {
  sendOk,
  clientAbortSignal,
  HttpError,
  routes,
  sendJson,
  onResponseClosed,
  type Handler,
} from "../../base/http-server.ts";
import { linkedAbortController, SECOND, whenAborted } from "../../base/time.ts";
import { RequestMetrics } from "../../base/request-metrics.ts";
import { traceContextFrom, type TraceContext } from "../../base/tracing.ts";
import type { Cache } from "../../kube/cache.ts";
import { isNewerVersion, type Ref } from "../../kube/objects.ts";
import type { ElectedContext } from "../../component/context.ts";
import { FISSION_ROUTES, interimAnswerer } from "../fission/routes.ts";
import type { InterimLoans } from "../fission/interim-leases.ts";
import { leaderRouting, type Leadership } from "./leader-proxy.ts";

/** The rest of a large function's pods reach the router through its watch. */
const PODS_PER_ANSWER = 16;

/** Fission's router gives up after a few tries, and its executor can take this long to end. */
const HANDOVER_MS = 45 * SECOND;

export function executorRoutes(
  context: ElectedContext,
  peers: Cache<Pod>,
  leadership: () => Leadership | undefined,
  interim: InterimLoans,
): Handler {
  const led = leaderRouting(context, peers, leadership);
  const handler = routes({
    "GET /healthz": sendOk,
    ...Object.fromEntries([
      led(CAPACITY_PATH, provideCapacity),
      led(PERMIT_PATH, holdSlot),
      ...Object.entries(FISSION_ROUTES).map(([path, answer]) =>
        led(path, answer, HANDOVER_MS, interimAnswerer(path, interim)),
      ),
    ]),
  });
  const paths = [CAPACITY_PATH, PERMIT_PATH, ...Object.keys(FISSION_ROUTES)];
  return new RequestMetrics(context.metrics).counting(paths, handler);
}

function orderIn(body: unknown): Ref & { cause: TraceContext } & Record<string, unknown> {
  const { namespace, name, cause, ...rest } = isRecord(body) ? body : {};
  const { requestId, traceparent } = isRecord(cause) ? cause : {};
  if (typeof namespace === "string" && typeof name === "string")
    return { ...rest, namespace, name, cause: traceContextFrom(requestId, traceparent) };
  throw new HttpError(400, "Send namespace and name.");
}

async function provideCapacity({ scaler, pods: cache }: Leadership, body: unknown, response: ServerResponse) {
  const { namespace, name, pods, cause } = orderIn(body);
  if (typeof pods !== "number") throw new HttpError(400, "Send the number of pods.");
  const serving = await scaler.ensure({ namespace, name }, pods, clientAbortSignal(response), cause);
  const expected = serving.filter((pod) => cache.isAssumed(pod));
  const newestFirst = serving
    .filter((pod) => !cache.isAssumed(pod))
    .sort((a, b) => (isNewerVersion(a.metadata.resourceVersion, b.metadata.resourceVersion) ? -1 : 1));
  sendJson(response, 200, {
    pods: newestFirst.slice(0, PODS_PER_ANSWER),
    expected,
  } satisfies CapacityResponse);
}

async function holdSlot({ slots, leaderSignal }: Leadership, body: unknown, response: ServerResponse) {
  const { namespace, name, avoid, cause } = orderIn(body);
  const holding = linkedAbortController(leaderSignal);
  onResponseClosed(response, () => holding.abort());
  const pod = await slots.take(
    { namespace, name },
    Array.isArray(avoid) ? avoid.map(String) : [],
    holding.signal,
    cause,
  );
  response.writeHead(200, { [PERMIT_POD_HEADER]: pod.metadata.uid }).flushHeaders();
  await whenAborted(holding.signal);
  response.end();
}
