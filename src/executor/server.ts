import type { Pod } from "kubernetes-types/core/v1.js";
import { Port } from "../api/names.ts";
import { CAPACITY_PATH, type CapacityRequest, type CapacityResponse } from "../api/protocol.ts";
import { signedPost } from "../auth/sign.ts";
import { verifiedJson } from "../auth/verify.ts";
import { endpoint, isSuccess, textOf } from "../base/http-client.ts";
import { answerOk, callerSignal, HttpError, routes, sendJson, type Handler } from "../base/http-server.ts";
import type { Cache } from "../kube/cache.ts";
import { isNewerVersion } from "../kube/objects.ts";
import type { ElectedContext } from "../tenancy/component.ts";
import type { Scaler } from "./scaler.ts";

/** The rest of a large function's pods reach the router through its watch. */
const PODS_PER_ANSWER = 16;

export function executorRoutes(
  context: ElectedContext,
  peers: Cache<Pod>,
  scaler: () => Scaler | undefined,
): Handler {
  const { keys, network, election, controlPlane } = context;

  const provide = async (
    leader: Scaler,
    { pods, ...fn }: CapacityRequest,
    signal: AbortSignal,
  ): Promise<CapacityResponse> => {
    const serving = await leader.ensure(fn, pods, signal);
    const newestFirst = serving.toSorted((a, b) =>
      isNewerVersion(a.metadata.resourceVersion, b.metadata.resourceVersion) ? -1 : 1,
    );
    return { pods: newestFirst.slice(0, PODS_PER_ANSWER) };
  };

  const forward = async (request: CapacityRequest, signal: AbortSignal): Promise<unknown> => {
    const leader = election.holder && peers.get({ namespace: controlPlane, name: election.holder });
    const origin = leader && network.pod(leader, Port.executor);
    const noLeader = () => new HttpError(503, "No executor is leading at the moment.");
    if (!origin) throw noLeader();

    const call = signedPost(keys?.("executor")[0], CAPACITY_PATH, { ...request, forwarded: true }, signal);
    const answer = await endpoint(origin)(call).catch(() => Promise.reject(noLeader()));
    const text = await textOf(answer);
    if (!isSuccess(answer)) throw new HttpError(answer.status, text);
    return JSON.parse(text);
  };

  return routes({
    "GET /healthz": answerOk,
    [`POST ${CAPACITY_PATH}`]: async (request, response) => {
      const { namespace, name, pods, forwarded } = await verifiedJson(request, keys?.("executor"));
      if (typeof namespace !== "string" || typeof name !== "string" || typeof pods !== "number") {
        throw new HttpError(400, "Send namespace, name and pods.");
      }
      const [leader, wanted, signal] = [scaler(), { namespace, name, pods }, callerSignal(response)];
      if (!leader && forwarded) throw new HttpError(503, "This executor is not leading.");
      sendJson(response, 200, await (leader ? provide(leader, wanted, signal) : forward(wanted, signal)));
    },
  });
}
