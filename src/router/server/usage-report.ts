import { USAGE_REPORT_PATH } from "../../api/usage-report.ts";
import { Port } from "../../api/names.ts";
import { CONTROLLER_SERVICE } from "../../api/protocol.ts";
import { withMetricsToken } from "../../auth/metrics-token.ts";
import { messageOf } from "../../base/errors.ts";
import { httpClient, isSuccess, textOf } from "../../base/http-client.ts";
import { HttpError } from "../../base/http-server.ts";
import { MIB } from "../../base/streams.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { withQuery } from "../../kube/client.ts";
import type { Context } from "../../component/context.ts";

export type ActivitySource = (tenant: string | undefined) => Promise<unknown>;

/** A tenant's members can reach us and not the tenant controller, which would show them every tenant. */
export function activityFromController({ addresses, controlPlane }: Context): ActivitySource {
  return (tenant) =>
    withDeadline(10 * SECOND, undefined, async (signal) => {
      const origin = addresses.service({ namespace: controlPlane, name: CONTROLLER_SERVICE }, Port.service);
      const answer = await withMetricsToken(httpClient(origin))({
        target: withQuery(USAGE_REPORT_PATH, { tenant }),
        signal,
      });
      const text = await textOf(answer, 64 * MIB);
      if (!isSuccess(answer)) throw new Error(`it answers ${answer.status}`);
      return JSON.parse(text) as unknown;
    }).catch((error: unknown) => {
      throw new HttpError(503, `The tenant controller gives no figures: ${messageOf(error)}.`);
    });
}
