/** The `clad tenant status` command, which shows a tenant's conditions and budget usage. */

import { Environments, FissionTenants, Functions, HttpTriggers } from "../../../api/kinds.ts";
import type { BudgetUsage } from "../../../api/protocol.ts";
import { BUDGETS, type BudgetName } from "../../../api/tenants.ts";
import { messageOf } from "../../../base/errors.ts";
import type { Kind } from "../../../kube/objects.ts";
import { action } from "../../framework/flags.ts";
import { findControlPlane, connectToController } from "../../client/discovery.ts";
import { listObjects } from "../../resources/crud.ts";
import { asManifest, conditionTable, OUTPUT, printData, table } from "../../output/printers.ts";
import { connectToTenant, mustBeTenant } from "../../resources/tenants.ts";
import { warnOnce, print } from "../../output/terminal.ts";
import { formatBudgetAmount, fetchBudgetUsage } from "../../client/usage.ts";

const PER_ROUTER: BudgetName[] = ["concurrentRequests", "requestsPerSecond"];

export const status = action({
  names: ["status"],
  summary: "show a tenant's conditions, and how much of its budget it uses",
  flags: OUTPUT,
  async run(flags, session) {
    const connection = await connectToTenant(session);
    const tenant = await mustBeTenant(connection);
    const { kube, namespace } = connection;
    const live = await findControlPlane(kube)
      .then((controlPlane) => connectToController(kube, controlPlane))
      .then((controller) => fetchBudgetUsage(controller, namespace))
      .catch((error: unknown) => warnOnce(`The tenant's usage is not shown. ${messageOf(error)}`));
    const withUse = { ...tenant, status: { ...tenant.status, budget: live?.budget, usage: live?.use } };
    if (await printData(asManifest(FissionTenants, withUse), flags.output)) return;

    const count = async (kind: Kind) => `${kind.plural}: ${(await listObjects(connection, kind)).length}`;
    const counts = await Promise.all([Environments, Functions, HttpTriggers].map(count));
    print(`Tenant ${namespace} (${counts.join(", ")})\n`);
    print(conditionTable(tenant));
    if (!live) return;
    const rows = BUDGETS.map((name) => budgetRow(name, live));
    print(`\n${table([["BUDGET", "USED", "LIMIT", "COUNTED"], ...rows])}`);
  },
});

function budgetRow(name: BudgetName, { budget, use }: BudgetUsage): string[] {
  const show = (amount: number | undefined, otherwise: string) =>
    amount === undefined ? otherwise : formatBudgetAmount(name, amount);
  return [
    name,
    show(use[name], "-"),
    show(budget[name], "none"),
    PER_ROUTER.includes(name) ? "on the busiest router" : "in all",
  ];
}
