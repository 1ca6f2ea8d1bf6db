/**
 * Handles a request if this executor is the leader, and otherwise forwards it to the leader. During a
 * takeover, the leader can be Fission's executor.
 */

import type { ServerResponse } from "node:http";
import { pipeline } from "node:stream";
import type { Pod } from "kubernetes-types/core/v1.js";
import { isReady } from "../../api/function-pods.ts";
import { Port } from "../../api/names.ts";
import { PERMIT_POD_HEADER } from "../../api/protocol.ts";
import { signed } from "../../auth/sign.ts";
import { verifiedBody } from "../../auth/verify.ts";
import { parseJson } from "../../base/data.ts";
import { httpClient } from "../../base/http-client.ts";
import { clientAbortSignal, HttpError, type Handler } from "../../base/http-server.ts";
import { MIB } from "../../base/streams.ts";
import { poll, SECOND } from "../../base/time.ts";
import type { ElectedContext } from "../../component/context.ts";
import type { Cache } from "../../kube/cache.ts";
import { isDeleting } from "../../kube/objects.ts";
import type { AddressLeases } from "../fission/address-leases.ts";
import type { Permits } from "../scaling/permits.ts";
import type { Scaler } from "../scaling/scaler.ts";
import type { PodCache } from "../../api/pod-cache.ts";

/** The parts of the executor that exist only while it is the leader. */
export interface LeaderServices {
  pods: PodCache;
  scaler: Scaler;
  permits: Permits;
  leases: AddressLeases;
  leaderSignal: AbortSignal;
}

export interface LeaderRoute {
  handle: (leader: LeaderServices, body: unknown, response: ServerResponse) => Promise<void> | void;
  /** How long a request waits for an executor to become the leader. By default, it fails at once. */
  waitForLeaderMs?: number;
  /** Runs repeatedly during that wait. It sends a response if it can do so without a leader. */
  handleWithoutLeader?: (body: unknown, response: ServerResponse) => void;
}

/** Marks a forwarded request, so that no request is forwarded twice. */
const FORWARDED_HEADER = "x-cladding-forwarded";

/** Fission's router sends whole Functions. */
const MAX_BODY_BYTES = 4 * MIB;

const noLeader = () => new HttpError(503, "No executor is the leader at the moment. Retry the request.");

/** Returns a function that makes the HTTP handler for a route. */
export function leaderProxy(
  { keys, addresses, election, fission, controlPlane }: ElectedContext,
  peers: Cache<Pod>,
  localLeader: () => LeaderServices | undefined,
): (path: string, route: LeaderRoute) => Handler {
  const leaderPod = () => {
    const fissionPods = fission.running("executor");
    if (fissionPods.length > 0) return fissionPods.find((pod) => isReady(pod) && !isDeleting(pod));
    return election.holder ? peers.get({ namespace: controlPlane, name: election.holder }) : undefined;
  };

  const forward = async (target: string, body: Buffer, response: ServerResponse) => {
    const pod = leaderPod();
    const origin = pod && addresses.pod(pod, Port.executor);
    if (!origin) throw noLeader();

    const headers = { "content-type": "application/json", [FORWARDED_HEADER]: "true" };
    const request = { method: "POST", target, headers, body, signal: clientAbortSignal(response) };
    const upstream = await httpClient(origin)(signed({ key: keys?.("executor")[0] }, request)).catch(() =>
      Promise.reject(noLeader()),
    );
    const permitPod = upstream.headers[PERMIT_POD_HEADER];
    response.writeHead(upstream.status, permitPod ? { [PERMIT_POD_HEADER]: permitPod } : {}).flushHeaders();
    pipeline(upstream.body, response, () => undefined);
  };

  return (path, route) => async (request, response) => {
    const raw = await verifiedBody(request, keys?.("executor"), MAX_BODY_BYTES);
    const body = parseJson(raw);
    // A request can stay open with no traffic for a long time, and a client whose node has failed closes
    // nothing.
    request.socket.setKeepAlive(true, 10 * SECOND);
    const tryWithoutLeader = () => {
      if (localLeader() ?? leaderPod()) return true;
      route.handleWithoutLeader?.(body, response);
      return response.headersSent;
    };
    if (route.waitForLeaderMs)
      await poll(tryWithoutLeader, { timeoutMs: route.waitForLeaderMs, signal: clientAbortSignal(response) });
    if (response.headersSent) return;

    const leader = localLeader();
    if (leader) return route.handle(leader, body, response);
    if (FORWARDED_HEADER in request.headers) throw new HttpError(503, "This executor is not the leader.");
    return forward(path, raw, response);
  };
}
