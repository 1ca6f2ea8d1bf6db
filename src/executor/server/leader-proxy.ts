/** Gets each call to the executor that leads, which during a takeover is Fission's. */
import type { ServerResponse } from "node:http";
import { pipeline } from "node:stream";
import type { Pod } from "kubernetes-types/core/v1.js";
import { isReady } from "../../api/function-pods.ts";
import { Port } from "../../api/names.ts";
import { PERMIT_POD_HEADER } from "../../api/protocol.ts";
import { signed } from "../../auth/sign.ts";
import { verifiedBody } from "../../auth/verify.ts";
import { isRecord, parseJson } from "../../base/data.ts";
import { httpClient } from "../../base/http-client.ts";
import { clientAbortSignal, HttpError, type Handler } from "../../base/http-server.ts";
import { MIB } from "../../base/streams.ts";
import { poll, SECOND } from "../../base/time.ts";
import type { Cache } from "../../kube/cache.ts";
import { isDeleting } from "../../kube/objects.ts";
import type { ElectedContext } from "../../component/context.ts";
import type { Loans } from "../fission/address-leases.ts";
import type { Scaler } from "../scaling/scaler.ts";
import type { Slots } from "../scaling/permits.ts";

/** What only the leading executor has. */
export interface Leadership {
  pods: Pick<Cache<Pod>, "isAssumed">;
  scaler: Scaler;
  slots: Slots;
  loans: Loans;
  leaderSignal: AbortSignal;
}

export type Answerer = (leader: Leadership, body: unknown, response: ServerResponse) => Promise<void> | void;

/** Answers a call if it can do so without being the leader, and otherwise leaves the response alone. */
export type InterimAnswerer = (body: unknown, response: ServerResponse) => void;

/** A call is passed on once at most. */
const FORWARDED_HEADER = "x-cladding-forwarded";

/** Fission's router sends whole Functions. */
const BODY_LIMIT = 4 * MIB;

/**
 * Gives a function that makes a route of an `Answerer`. For `patienceMs` a call waits for someone to lead,
 * unless `interim` answers it.
 */
export function leaderRouting(
  { keys, addresses, election, fission, controlPlane }: ElectedContext,
  peers: Cache<Pod>,
  leadership: () => Leadership | undefined,
) {
  const leadingPeer = () => {
    const fissions = fission.running("executor");
    if (fissions.length > 0) return fissions.find((pod) => isReady(pod) && !isDeleting(pod));
    return election.holder ? peers.get({ namespace: controlPlane, name: election.holder }) : undefined;
  };

  const forward = async (target: string, body: Buffer, response: ServerResponse) => {
    const leader = leadingPeer();
    const origin = leader && addresses.pod(leader, Port.executor);
    const noLeader = () => new HttpError(503, "No executor is leading at the moment.");
    if (!origin) throw noLeader();

    const headers = { "content-type": "application/json", [FORWARDED_HEADER]: "true" };
    const call = { method: "POST", target, headers, body, signal: clientAbortSignal(response) };
    const answer = await httpClient(origin)(signed({ key: keys?.("executor")[0] }, call)).catch(() =>
      Promise.reject(noLeader()),
    );
    const pod = answer.headers[PERMIT_POD_HEADER];
    response.writeHead(answer.status, pod ? { [PERMIT_POD_HEADER]: pod } : {}).flushHeaders();
    pipeline(answer.body, response, () => undefined);
  };

  return (path: string, answer: Answerer, patienceMs = 0, interim?: InterimAnswerer): [string, Handler] => [
    `POST ${path}`,
    async (request, response) => {
      const raw = await verifiedBody(request, keys?.("executor"), BODY_LIMIT);
      const body = parseJson(raw);
      // A call can stay open and silent for long, and a caller whose node has died closes nothing.
      request.socket.setKeepAlive(true, 10 * SECOND);
      const hasLeader = () => Boolean(leadership() ?? leadingPeer());
      const isSettled = () => {
        if (!hasLeader()) interim?.(body, response);
        return response.headersSent || hasLeader();
      };
      if (patienceMs > 0)
        await poll(isSettled, { timeoutMs: patienceMs, signal: clientAbortSignal(response) });
      if (response.headersSent) return;

      const leader = leadership();
      if (leader) return answer(leader, body, response);
      // The release before says so in the body.
      if (FORWARDED_HEADER in request.headers || (isRecord(body) && body.forwarded))
        throw new HttpError(503, "This executor is not leading.");
      return forward(path, raw, response);
    },
  ];
}
