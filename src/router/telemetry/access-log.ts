import type { Logger } from "../../base/log.ts";
import { splitTarget, statusOf, onResponseClosed } from "../../base/http-server.ts";
import { idsOf } from "../../base/tracing.ts";
import type { Caller } from "../server/errors.ts";
import { clientOf } from "../proxy/headers.ts";

/** Logs one line when the request is over. The query is left out, because people put keys into it. */
export function logAccess(caller: Caller, log: Logger): void {
  const { response } = caller;
  const { req: request } = response;
  const [startedAt, client] = [performance.now(), clientOf(request)];
  onResponseClosed(response, () => {
    const { statusCode, writableEnded } = response;
    log.info("request", {
      method: request.method,
      host: request.headers.host,
      path: splitTarget(request.url).path,
      status: statusOf(response),
      reason: caller.failedWith ?? (writableEnded || statusCode === 101 ? undefined : "client_disconnect"),
      tenant: caller.fn?.namespace,
      namespace: caller.fn?.namespace,
      function: caller.fn?.name,
      durationMs: Math.round(performance.now() - startedAt),
      client,
      ...idsOf(caller),
    });
  });
}
