import type { SpecializeRequest } from "../api/protocol.ts";
import { messageOf } from "../base/errors.ts";
import { endpoint, isSuccess, isUnreachable, retrying, textOf } from "../base/http-client.ts";
import { SECOND } from "../base/time.ts";
import { Failure } from "./failure.ts";

/** Tells the runtime at `origin` to load the code. Runtimes take this once, so only an undelivered call is repeated. */
export async function load(
  origin: string,
  request: SpecializeRequest["LoadReq"],
  signal: AbortSignal,
): Promise<void> {
  const call =
    request.envVersion < 2
      ? { target: "/specialize", headers: { "content-type": "text/plain" }, body: "" }
      : {
          target: "/v2/specialize",
          headers: { "content-type": "application/json" },
          body: JSON.stringify(request),
        };
  const send = () => endpoint(origin)({ method: "POST", ...call, signal });

  const failure = (cause: string) =>
    new Failure(
      500,
      "LoadFailed",
      `The code does not load: ${cause}\nMend the code or its entry point, and update the function.`,
    );
  const answer = await retrying(send, { patienceMs: 30 * SECOND, isPassing: isUnreachable, signal }).catch(
    (error: unknown) => {
      throw failure(`the runtime stopped without an answer (${messageOf(error)}).`);
    },
  );
  const text = await textOf(answer);
  if (!isSuccess(answer)) throw failure(text.slice(0, 2000) || `the runtime answered ${answer.status}.`);
}
