/** Asks the executor for pods and for permits. */

import {
  CAPACITY_PATH,
  PERMIT_PATH,
  PERMIT_POD_HEADER,
  type CapacityRequest,
  type CapacityResponse,
  type PermitRequest,
} from "../../api/protocol.ts";
import { textOf } from "../../base/http-client.ts";
import type { KeyedContext } from "../../component/context.ts";
import { fissionExecutorClient } from "../fission/executor-client.ts";
import {
  executorTransport,
  UNKNOWN_PATH,
  waitForBackend,
  type ExecutorClient,
  type PodCache,
} from "./transport.ts";

/** Returns the client. A 404 means that Fission's executor has responded, so the request is repeated in its protocol. */
export function executorClient(context: KeyedContext, cache: PodCache): ExecutorClient {
  const post = executorTransport(context);
  const fission = fissionExecutorClient(post, cache);

  return {
    async requestPods(target, demand, signal, cause) {
      cache.watch(target.namespace);
      const request: CapacityRequest = { ...target, ...demand, cause };
      const result = await post(CAPACITY_PATH, request, signal, async (response) => {
        const { pods, expected = [] } = JSON.parse(await textOf(response)) as CapacityResponse;
        for (const pod of pods) cache.updateFromWrite(pod);
        for (const pod of expected) cache.assume(pod);
      });
      if (result.ok) return undefined;
      return result.failure === UNKNOWN_PATH ? fission.requestPods(target, demand, signal) : result.failure;
    },

    async requestPermit(target, avoid, signal, cause) {
      cache.watch(target.namespace);
      const request: PermitRequest = { ...target, avoid, cause };
      const result = await post(PERMIT_PATH, request, signal, ({ headers, body }) => {
        // The body is empty, and ends only when the permit is returned.
        body.on("error", () => undefined).resume();
        return waitForBackend(() => cache.backendOf(target, String(headers[PERMIT_POD_HEADER])), signal);
      });
      if (result.ok) return result.value;
      return result.failure === UNKNOWN_PATH ? fission.requestPermit(target, avoid, signal) : result;
    },
  };
}
