import type { ServerResponse } from "node:http";
import { pipeline } from "node:stream";
import type { Pod } from "kubernetes-types/core/v1.js";
import { Port } from "../api/names.ts";
import { CAPACITY_PATH, SLOT_PATH, SLOT_POD_HEADER, type CapacityResponse } from "../api/protocol.ts";
import { signedPost } from "../auth/sign.ts";
import { verifiedJson } from "../auth/verify.ts";
import { endpoint } from "../base/http-client.ts";
import {
  answerOk,
  callerSignal,
  HttpError,
  routes,
  sendJson,
  whenOver,
  type Handler,
} from "../base/http-server.ts";
import { childController, SECOND, whenAborted } from "../base/time.ts";
import type { Cache } from "../kube/cache.ts";
import { isNewerVersion, type Ref } from "../kube/objects.ts";
import type { ElectedContext } from "../tenancy/component.ts";
import type { Scaler } from "./scaler.ts";
import type { Slots } from "./slots.ts";

/** The rest of a large function's pods reach the router through its watch. */
const PODS_PER_ANSWER = 16;

/** What only the leading executor has. */
export interface Leadership {
  scaler: Scaler;
  slots: Slots;
  term: AbortSignal;
}

type Order = Ref & Record<string, unknown>;

export function executorRoutes(
  { keys, network, election, controlPlane }: ElectedContext,
  peers: Cache<Pod>,
  leadership: () => Leadership | undefined,
): Handler {
  const forward = async (path: string, order: Order, response: ServerResponse) => {
    const leader = election.holder && peers.get({ namespace: controlPlane, name: election.holder });
    const origin = leader && network.pod(leader, Port.executor);
    const noLeader = () => new HttpError(503, "No executor is leading at the moment.");
    if (!origin) throw noLeader();

    const call = signedPost(
      keys?.("executor")[0],
      path,
      { ...order, forwarded: true },
      callerSignal(response),
    );
    const { status, headers, body } = await endpoint(origin)(call).catch(() => Promise.reject(noLeader()));
    const pod = headers[SLOT_POD_HEADER];
    response.writeHead(status, pod ? { [SLOT_POD_HEADER]: pod } : {}).flushHeaders();
    pipeline(body, response, () => undefined);
  };

  const led = (
    path: string,
    answer: (leader: Leadership, order: Order, response: ServerResponse) => Promise<void>,
  ) => {
    const handler: Handler = async (request, response) => {
      const { namespace, name, forwarded, ...rest } = await verifiedJson(request, keys?.("executor"));
      if (typeof namespace !== "string" || typeof name !== "string")
        throw new HttpError(400, "Send namespace and name.");
      // A call can stay open and silent for long, and a caller whose node has died closes nothing.
      request.socket.setKeepAlive(true, 10 * SECOND);
      const [leader, order] = [leadership(), { ...rest, namespace, name }];
      if (!leader && forwarded) throw new HttpError(503, "This executor is not leading.");
      await (leader ? answer(leader, order, response) : forward(path, order, response));
    };
    return { [`POST ${path}`]: handler };
  };

  return routes({
    "GET /healthz": answerOk,
    ...led(CAPACITY_PATH, provideCapacity),
    ...led(SLOT_PATH, holdSlot),
  });
}

async function provideCapacity(
  { scaler }: Leadership,
  { namespace, name, pods }: Order,
  response: ServerResponse,
) {
  if (typeof pods !== "number") throw new HttpError(400, "Send the number of pods.");
  const serving = await scaler.ensure({ namespace, name }, pods, callerSignal(response));
  const newestFirst = serving.toSorted((a, b) =>
    isNewerVersion(a.metadata.resourceVersion, b.metadata.resourceVersion) ? -1 : 1,
  );
  sendJson(response, 200, { pods: newestFirst.slice(0, PODS_PER_ANSWER) } satisfies CapacityResponse);
}

async function holdSlot(
  { slots, term }: Leadership,
  { namespace, name, avoid }: Order,
  response: ServerResponse,
) {
  const holding = childController(term);
  whenOver(response, () => holding.abort());
  const pod = await slots.take(
    { namespace, name },
    Array.isArray(avoid) ? avoid.map(String) : [],
    holding.signal,
  );
  response.writeHead(200, { [SLOT_POD_HEADER]: pod.metadata.uid }).flushHeaders();
  await whenAborted(holding.signal);
  response.end();
}
