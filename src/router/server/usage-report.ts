/**
 * Proxies the usage report from the tenant controller. A tenant's members can reach the router, but not the
 * tenant controller, which would show them every tenant.
 */

import { USAGE_REPORT_PATH } from "../../api/usage-report.ts";
import { Port } from "../../api/names.ts";
import { CONTROLLER_SERVICE } from "../../api/protocol.ts";
import { withMetricsToken } from "../../auth/metrics-token.ts";
import { messageOf } from "../../base/errors.ts";
import { httpClient, requestJson } from "../../base/http-client.ts";
import { HttpError } from "../../base/http-server.ts";
import { MIB } from "../../base/streams.ts";
import { SECOND } from "../../base/time.ts";
import { withQuery } from "../../kube/client.ts";
import type { Context } from "../../component/context.ts";

export type UsageReportSource = (tenant: string | undefined) => Promise<unknown>;

export function usageReportProxy({ addresses, controlPlane }: Context): UsageReportSource {
  return async (tenant) => {
    try {
      const origin = addresses.service({ namespace: controlPlane, name: CONTROLLER_SERVICE }, Port.service);
      const request = { target: withQuery(USAGE_REPORT_PATH, { tenant }) };
      const limits = { timeoutMs: 10 * SECOND, maxBytes: 64 * MIB };
      return await requestJson(withMetricsToken(httpClient(origin)), request, limits);
    } catch (error) {
      throw new HttpError(503, `The tenant controller did not return the usage report: ${messageOf(error)}.`);
    }
  };
}
