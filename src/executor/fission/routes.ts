/** Answers Fission's router, which runs on until ours is ready. */
import type { ServerResponse } from "node:http";
import {
  ENSURE_CAPACITY_PATH,
  GET_SERVICE_PATH,
  TAP_PATH,
  UNTAP_PATH,
} from "../../api/fission-executor-protocol.ts";
import { isRecord } from "../../base/data.ts";
import { clientAbortSignal, HttpError, sendText } from "../../base/http-server.ts";
import type { Ref } from "../../kube/objects.ts";
import type { InterimLoans } from "./interim-leases.ts";
import type { Answerer, InterimAnswerer } from "../server/leader-proxy.ts";

const lending =
  (read: (body: unknown) => { fn: unknown; busy: number }): Answerer =>
  async ({ loans }, body, response) => {
    const { fn, busy } = read(body);
    sendAddress(
      response,
      await loans.lend(refIn(fieldOf(fn, "metadata")), busy, clientAbortSignal(response)),
    );
  };

export const FISSION_ROUTES: Record<string, Answerer> = {
  [GET_SERVICE_PATH]: lending((fn) => ({ fn, busy: 0 })),

  [ENSURE_CAPACITY_PATH]: lending((body) => ({
    fn: fieldOf(body, "function"),
    busy: Number(fieldOf(body, "observedBusyEndpoints")) || 0,
  })),

  [TAP_PATH]: ({ loans }, taps, response) => {
    if (!Array.isArray(taps)) throw new HttpError(400, "Send a list.");
    for (const tap of taps) loans.noteUse(...readTap(tap));
    sendText(response, 200, "");
  },

  [UNTAP_PATH]: ({ loans }, tap, response) => {
    loans.takeBack(...readTap(tap));
    sendText(response, 200, "");
  },
};

/** Answers the calls of warm requests while no executor leads. The others wait for the leader. */
export function interimAnswerer(path: string, loans: InterimLoans): InterimAnswerer {
  return (body, response) => {
    if (path === GET_SERVICE_PATH) {
      const address = loans.lend(refIn(fieldOf(body, "metadata")));
      if (address) sendAddress(response, address);
    } else if (path === UNTAP_PATH) {
      loans.takeBack(readTap(body)[1]);
      sendText(response, 200, "");
    }
  };
}

/** The router takes the whole body for the address, even a newline at its end. */
function sendAddress(response: ServerResponse, address: string): void {
  response.writeHead(200, { "content-type": "text/plain" }).end(address);
}

function readTap(tap: unknown): [fn: Ref, address: string] {
  return [refIn(fieldOf(tap, "FnMetadata")), String(fieldOf(tap, "ServiceURL")).replace("http://", "")];
}

function refIn(metadata: unknown): Ref {
  const [namespace, name] = [fieldOf(metadata, "namespace"), fieldOf(metadata, "name")];
  if (typeof namespace === "string" && typeof name === "string") return { namespace, name };
  throw new HttpError(400, "Send the Function's namespace and name.");
}

function fieldOf(value: unknown, name: string): unknown {
  return isRecord(value) ? value[name] : undefined;
}
