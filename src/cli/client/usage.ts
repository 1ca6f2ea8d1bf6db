/** Asks the running components for tenants' usage. */

import { USAGE_REPORT_PATH, type UsageReport } from "../../api/usage-report.ts";
import { BUDGET_USAGE_PATH, type BudgetUsage } from "../../api/protocol.ts";
import type { BudgetName } from "../../api/tenants.ts";
import { METRICS_SECRET } from "../../auth/metrics-token.ts";
import { UserError } from "../../base/errors.ts";
import { requestJson, type HttpClient } from "../../base/http-client.ts";
import { MIB } from "../../base/streams.ts";
import { SECOND } from "../../base/time.ts";
import { withQuery } from "../../kube/client.ts";
import { asQuantity } from "../../kube/quantity.ts";
import type { Connection } from "../framework/context.ts";
import { proxyForbiddenError, signedRouter } from "./signed-clients.ts";
import { withStatusErrors } from "./status-errors.ts";

/** Returns a tenant's budget, and how much of it is in use. */
export async function fetchBudgetUsage(controller: HttpClient, tenant: string): Promise<BudgetUsage> {
  const errorFor = (status: number) =>
    new Error(
      [401, 403].includes(status)
        ? `You need permission to use services/proxy on the Service tenantcontroller, and to read Secret ${METRICS_SECRET}.`
        : `The tenant controller reported no usage (HTTP ${status}). Check that its pod is running.`,
    );
  const request = { target: withQuery(BUDGET_USAGE_PATH, { tenant }) };
  const send = withStatusErrors(controller, errorFor);
  const { budget, use } = await requestJson<Partial<BudgetUsage>>(send, request, { timeoutMs: 10 * SECOND });
  if (budget && use) return { budget, use };
  throw errorFor(200);
}

export function formatBudgetAmount(budget: BudgetName, amount: number): string {
  return budget.endsWith("Bytes") ? asQuantity(amount) : String(amount);
}

/**
 * Returns the calls and pod time of each function. A request that is signed with a tenant's key gets only
 * that tenant's usage, whatever `tenant` is.
 */
export async function fetchUsageReport(
  connection: Connection,
  tenant: string | undefined,
): Promise<UsageReport> {
  const { router, controlPlane } = await signedRouter(connection);
  const errorFor = (status: number, body: string) =>
    proxyForbiddenError("the router", status, body, controlPlane) ??
    new UserError(`The router rejected the request (HTTP ${status}). ${body}`);
  const send = withStatusErrors(({ target, signal }) => router({ target, signal }), errorFor);
  const request = { target: withQuery(USAGE_REPORT_PATH, { tenant }) };
  return requestJson(send, request, { timeoutMs: 15 * SECOND, maxBytes: 64 * MIB });
}
