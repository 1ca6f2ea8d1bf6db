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
import type { Executor } from "../balancer/load-balancer.ts";
import { executorCall, UNKNOWN_PATH, whenWatched, type KnownPods } from "./transport.ts";
import { fissionExecutor } from "../fission/executor-client.ts";

/** An executor that does not know our paths is Fission's, and is asked again in its own way. */
export function executorClient(context: KeyedContext, known: KnownPods): Executor {
  const call = executorCall(context);
  const fissions = fissionExecutor(call, known);

  return {
    async askForPods(fn, pods, signal, cause) {
      const request: CapacityRequest = { ...fn, pods, cause };
      const outcome = await call(CAPACITY_PATH, request, signal, async (answer) => {
        const { pods, expected = [] } = JSON.parse(await textOf(answer)) as CapacityResponse;
        for (const pod of pods) known.updateFromWrite(pod);
        for (const pod of expected) known.assume(pod);
        return undefined;
      });
      return outcome === UNKNOWN_PATH ? fissions.askForPods(fn, pods, signal) : outcome;
    },

    async askForSlot(fn, avoid, signal, cause) {
      const request: PermitRequest = { ...fn, avoid, cause };
      const outcome = await call(PERMIT_PATH, request, signal, ({ headers, body }) => {
        // It has no content, and ends only with the slot.
        body.on("error", () => undefined).resume();
        return whenWatched(() => known.backendOf(fn, String(headers[PERMIT_POD_HEADER])), signal);
      });
      return outcome === UNKNOWN_PATH ? fissions.askForSlot(fn, avoid, signal) : outcome;
    },
  };
}
