/** Asks the running components what tenants use. It is never stored: that would be a write for every change in traffic. */
import { USAGE_REPORT_PATH, type UsageReport } from "../../api/usage-report.ts";
import { BUDGET_USAGE_PATH, type BudgetUsage } from "../../api/protocol.ts";
import type { BudgetName } from "../../api/tenants.ts";
import { METRICS_SECRET } from "../../auth/metrics-token.ts";
import { UserError } from "../../base/errors.ts";
import { isSuccess, textOf, type HttpClient } from "../../base/http-client.ts";
import { MIB } from "../../base/streams.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { withQuery } from "../../kube/client.ts";
import { asQuantity } from "../../kube/quantity.ts";
import { proxyRefusal, signedRouter } from "./discovery.ts";
import type { Connection } from "../framework/context.ts";

export function askUse(controller: HttpClient, tenant: string): Promise<BudgetUsage> {
  return withDeadline(10 * SECOND, undefined, async (signal) => {
    const answer = await controller({ target: withQuery(BUDGET_USAGE_PATH, { tenant }), signal });
    const text = await textOf(answer);
    const given = isSuccess(answer) ? (JSON.parse(text) as Partial<BudgetUsage>) : {};
    if (given.budget && given.use) return { budget: given.budget, use: given.use };
    throw new Error(
      [401, 403].includes(answer.status)
        ? `that takes the rights to services/proxy on the Service tenantcontroller, and to read Secret ${METRICS_SECRET}.`
        : `the tenant controller has none to give (${answer.status}). See whether its pod is running.`,
    );
  });
}

export function amountOf(budget: BudgetName, amount: number): string {
  return budget.endsWith("Bytes") ? asQuantity(amount) : String(amount);
}

/** With the connection's tenant key, the answer is of that tenant whatever is asked. */
export async function askActivity(connection: Connection, tenant: string | undefined): Promise<UsageReport> {
  const { router, controlPlane } = await signedRouter(connection);
  return withDeadline(15 * SECOND, undefined, async (signal) => {
    const answer = await router({ target: withQuery(USAGE_REPORT_PATH, { tenant }), signal });
    const text = await textOf(answer, 64 * MIB);
    if (isSuccess(answer)) return JSON.parse(text) as UsageReport;
    throw (
      proxyRefusal("the router", answer.status, text, controlPlane) ??
      new UserError(
        answer.status === 404
          ? "The install counts no usage. Upgrade it to the version of this command."
          : `The router refused it (${answer.status}). ${text}`,
      )
    );
  });
}
