/** Sends the fetcher's requests to the supervisor in the runtime container. */

import { Port } from "../../api/names.ts";
import {
  START_WORKER_PATH,
  STOP_WORKER_PATH,
  WORKER_REPORT_PATH,
  type StopWorkerRequest,
  type WorkerReport,
  type WorkerSettings,
} from "../../api/worker-protocol.ts";
import { httpClient, isSuccess, textOf } from "../../base/http-client.ts";
import { HttpError } from "../../base/http-server.ts";
import type { AddressResolver } from "../../kube/address-resolver.ts";

export type SupervisorClient = ReturnType<typeof supervisorClient>;

export function supervisorClient(addresses: AddressResolver) {
  const post = async <T>(target: string, request: unknown, signal?: AbortSignal) => {
    const send = httpClient(addresses.sibling(Port.runtime));
    const response = await send({ method: "POST", target, body: JSON.stringify(request), signal });
    const text = await textOf(response);
    if (!isSuccess(response)) throw new HttpError(502, `The runtime's supervisor has responded: ${text}`);
    return JSON.parse(text) as T;
  };
  return {
    start: async (settings: WorkerSettings) =>
      (await post<{ port: number }>(START_WORKER_PATH, settings)).port,
    stop: (request: StopWorkerRequest) => post<unknown>(STOP_WORKER_PATH, request),
    report: (waitMs = 0, signal?: AbortSignal) => post<WorkerReport>(WORKER_REPORT_PATH, { waitMs }, signal),
  };
}
