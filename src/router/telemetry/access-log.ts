/** Writes the router's access log. */

import type { Logger } from "../../base/log.ts";
import { splitTarget, statusOf, onResponseClosed } from "../../base/http-server.ts";
import { idsOf } from "../../base/tracing.ts";
import type { RequestContext } from "../server/request-context.ts";
import { clientAddressOf } from "../proxy/headers.ts";

/** Logs one line when the request ends. It omits the query, because that often contains secrets. */
export function logAccess(context: RequestContext, log: Logger): void {
  const { response } = context;
  const { req: request } = response;
  const [startedAt, client] = [performance.now(), clientAddressOf(request)];
  onResponseClosed(response, () => {
    const { statusCode, writableEnded } = response;
    log.info("request", {
      method: request.method,
      host: request.headers.host,
      path: splitTarget(request.url).path,
      status: statusOf(response),
      reason: context.failedWith ?? (writableEnded || statusCode === 101 ? undefined : "client_disconnect"),
      tenant: context.fn?.namespace,
      namespace: context.fn?.namespace,
      function: context.fn?.name,
      version: context.version,
      durationMs: Math.round(performance.now() - startedAt),
      client,
      ...idsOf(context),
    });
  });
}
