/**
 * The HTTP routes of Fission's executor. In a takeover, Fission's router calls them until Cladding's router
 * is ready.
 */

import type { ServerResponse } from "node:http";
import * as z from "zod/mini";
import {
  ENSURE_CAPACITY_PATH,
  GET_SERVICE_PATH,
  TAP_PATH,
  UNTAP_PATH,
} from "../../api/fission-executor-protocol.ts";
import { clientAbortSignal, sendText } from "../../base/http-server.ts";
import { SECOND } from "../../base/time.ts";
import type { LeaderRoute } from "../server/leader-proxy.ts";
import { parseBody, refFields } from "../server/request-body.ts";
import type { InterimLeases } from "./interim-leases.ts";
import type { LeaseTable } from "./lease-table.ts";

/**
 * Fission's executor can take this long to stop. Requests wait for it, because Fission's router retries only
 * a few times.
 */
const waitForLeaderMs = 45 * SECOND;

const FunctionBody = z.object({ metadata: z.object(refFields) });
const EnsureCapacityBody = z.object({
  function: FunctionBody,
  observedBusyEndpoints: z.catch(z.number(), 0),
});
const TapBody = z.object({ FnMetadata: z.object(refFields), ServiceURL: z.catch(z.string(), "") });
const TapListBody = z.array(TapBody);

const withoutScheme = (url: string) => url.replace("http://", "");

/**
 * Returns the routes by path. While there is no leader, `interim` answers the requests that need no new pod.
 */
export function fissionRoutes(interim: InterimLeases): Record<string, LeaderRoute> {
  return {
    [GET_SERVICE_PATH]: {
      waitForLeaderMs,
      async handle({ leases }, body, response) {
        const { metadata } = parseBody(FunctionBody, body);
        sendAddress(response, await leases.acquire(metadata, 0, clientAbortSignal(response)));
      },
      handleWithoutLeader(body, response) {
        const address = interim.acquire(parseBody(FunctionBody, body).metadata);
        if (address) sendAddress(response, address);
      },
    },
    [ENSURE_CAPACITY_PATH]: {
      waitForLeaderMs,
      async handle({ leases }, body, response) {
        const { function: fn, observedBusyEndpoints: busyPods } = parseBody(EnsureCapacityBody, body);
        sendAddress(response, await leases.acquire(fn.metadata, busyPods, clientAbortSignal(response)));
      },
    },
    [TAP_PATH]: {
      waitForLeaderMs,
      handle({ leases }, body, response) {
        for (const tap of parseBody(TapListBody, body))
          leases.touch(tap.FnMetadata, withoutScheme(tap.ServiceURL));
        sendText(response, 200, "");
      },
    },
    [UNTAP_PATH]: {
      waitForLeaderMs,
      handle: ({ leases }, body, response) => untap(leases, body, response),
      handleWithoutLeader: (body, response) => untap(interim, body, response),
    },
  };
}

function untap(leases: LeaseTable, body: unknown, response: ServerResponse): void {
  const { FnMetadata, ServiceURL } = parseBody(TapBody, body);
  leases.release(FnMetadata, withoutScheme(ServiceURL));
  sendText(response, 200, "");
}

/** Fission's router reads the whole body as the address, so the body must not end with a newline. */
function sendAddress(response: ServerResponse, address: string): void {
  response.writeHead(200, { "content-type": "text/plain" }).end(address);
}
