import { Environments, FissionTenants, Functions, HttpTriggers } from "../../api/kinds.ts";
import { TENANT_USE_PATH, type TenantUse } from "../../api/protocol.ts";
import { BUDGETS, type BudgetName } from "../../api/tenants.ts";
import { messageOf } from "../../base/errors.ts";
import { isSuccess, textOf } from "../../base/http-client.ts";
import { SECOND, withDeadline } from "../../base/time.ts";
import { withQuery } from "../../kube/client.ts";
import type { Kind } from "../../kube/objects.ts";
import { asQuantity } from "../../kube/quantity.ts";
import { action } from "../support/flags.ts";
import { findControlPlane, reachController } from "../support/install.ts";
import { listObjects } from "../support/objects.ts";
import { asManifest, OUTPUT, printData, table } from "../support/output.ts";
import type { Connection } from "../support/session.ts";
import { connectToTenant, mustBeTenant } from "../support/tenants.ts";
import { note, print } from "../support/terminal.ts";

const PER_ROUTER: BudgetName[] = ["concurrentRequests", "requestsPerSecond"];

export const status = action({
  names: ["status"],
  summary: "show a tenant's conditions, and how much of its budget it uses",
  flags: OUTPUT,
  async run(flags, session) {
    const connection = await connectToTenant(session);
    const tenant = await mustBeTenant(connection);
    const live = await askUse(connection).catch((error: unknown) =>
      note(`Its use is not shown: ${messageOf(error)}`),
    );
    const withUse = { ...tenant, status: { ...tenant.status, budget: live?.budget, usage: live?.use } };
    if (await printData(asManifest(FissionTenants, withUse), flags.output)) return;

    const count = async (kind: Kind) => `${kind.plural}: ${(await listObjects(connection, kind)).length}`;
    const counts = await Promise.all([Environments, Functions, HttpTriggers].map(count));
    const conditions = (tenant.status?.conditions ?? []).map((each) => [
      each.type,
      each.status,
      each.reason,
      each.message,
    ]);
    print(`Tenant ${connection.namespace} (${counts.join(", ")})\n`);
    print(table([["CONDITION", "STATUS", "REASON", "MESSAGE"], ...conditions]));
    if (live)
      print(
        `\n${table([["BUDGET", "USED", "LIMIT", "COUNTED"], ...BUDGETS.map((name) => budgetRow(name, live))])}`,
      );
  },
});

/** Use is never stored: that would be a write for every change in a tenant's traffic. */
async function askUse({ kube, namespace }: Connection): Promise<TenantUse> {
  const controller = await reachController(kube, await findControlPlane(kube));
  return withDeadline(10 * SECOND, undefined, async (signal) => {
    const answer = await controller({ target: withQuery(TENANT_USE_PATH, { tenant: namespace }), signal });
    const text = await textOf(answer);
    const given = isSuccess(answer) ? (JSON.parse(text) as Partial<TenantUse>) : {};
    if (given.budget && given.use) return { budget: given.budget, use: given.use };
    throw new Error(
      answer.status === 403
        ? "that takes the right to services/proxy on the Service tenantcontroller."
        : `the tenant controller has none to give (${answer.status}). See whether its pod is running.`,
    );
  });
}

function budgetRow(name: BudgetName, { budget, use }: TenantUse): string[] {
  const show = (amount: number | undefined, otherwise: string) =>
    amount === undefined ? otherwise : name === "archiveBytes" ? asQuantity(amount) : String(amount);
  return [
    name,
    show(use[name], "-"),
    show(budget[name], "none"),
    PER_ROUTER.includes(name) ? "on the busiest router" : "in all",
  ];
}
