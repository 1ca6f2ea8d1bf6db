import type { Logger } from "../base/log.ts";
import { splitTarget, whenOver } from "../base/http-server.ts";
import type { Caller } from "./failures.ts";
import { clientOf, traceIdOf } from "./headers.ts";

/** No caller ever gets this status. It stands for one who left before the answer. */
const CLIENT_DISCONNECT = 499;

/** Logs one line when the request is over. The query is left out, because people put keys into it. */
export function logAccess(caller: Caller, log: Logger): void {
  const { response, requestId } = caller;
  const { req: request } = response;
  const [startedAt, client] = [performance.now(), clientOf(request)];
  whenOver(response, () => {
    const { headersSent, statusCode, writableEnded } = response;
    log.info("request", {
      method: request.method,
      host: request.headers.host,
      path: splitTarget(request.url).path,
      status: headersSent ? statusCode : CLIENT_DISCONNECT,
      reason: caller.failedWith ?? (writableEnded || statusCode === 101 ? undefined : "client_disconnect"),
      namespace: caller.fn?.namespace,
      function: caller.fn?.name,
      durationMs: Math.round(performance.now() - startedAt),
      client,
      requestId,
      traceId: traceIdOf(request),
    });
  });
}
