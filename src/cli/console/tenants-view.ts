/** Builds the data for the console's list of tenants. */

import type { FissionTenant } from "../../api/kinds.ts";
import type { BudgetUsage } from "../../api/protocol.ts";
import { BUDGETS } from "../../api/tenants.ts";
import { counted, groupBy } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { createLimiter } from "../../base/limiter.ts";
import type { BudgetView, FoundObject, TenantRow, TenantsPage } from "../../console/api-types.ts";
import type { KubeClient } from "../../kube/client.ts";
import { connectToController, findControlPlane } from "../client/discovery.ts";
import { fetchBudgetUsage, formatBudgetAmount } from "../client/usage.ts";
import { isBroken, stateOfTenant, type Contents } from "./inventory.ts";

/** The number of tenants on a page. Budget usage takes a request to every component, so it is fetched for one page only. */
const PAGE_SIZE = 20;

/** Unhealthy tenants come first. */
export async function tenantsView(
  kube: KubeClient,
  contents: Contents,
  filter: string,
  requestedPage: number,
): Promise<TenantsPage> {
  const all = tenantRows(contents);
  const unhealthy = all.filter(isUnhealthy);
  const matching = [...unhealthy, ...all.filter((row) => !isUnhealthy(row))].filter(({ name }) =>
    name.includes(filter.trim().toLowerCase()),
  );
  const pages = Math.max(Math.ceil(matching.length / PAGE_SIZE), 1);
  const page = Math.min(Math.max(Math.floor(requestedPage), 0), pages - 1);
  const rows = matching.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
  const notes = [...contents.notes, ...(contents.tenants ? await addBudgets(kube, rows) : [])];
  return { total: all.length, unhealthy: unhealthy.length, page, pages, rows, notes };
}

function tenantRows({ tenants, objects }: Contents): TenantRow[] {
  return [...groupBy(objects, ({ tenant }) => tenant)].map(([name, own]) =>
    tenantRow(name, tenants?.get(name), own),
  );
}

export function tenantRow(
  name: string,
  tenant: FissionTenant | undefined,
  objects: FoundObject[],
): TenantRow {
  const state = tenant && stateOfTenant(tenant);
  const problems = [...groupBy(objects, ({ kind }) => kind)].flatMap(([kind, own]) => {
    const broken = own.filter(isBroken).length;
    return kind !== "Tenant" && broken > 0
      ? `${broken} of ${counted(own.length, kind.toLowerCase())} ${broken > 1 ? "do" : "does"} not work`
      : [];
  });
  // While a tenant is not ready, its other conditions repeat the cause.
  const others = state?.status === "True" ? (tenant?.status?.conditions ?? []) : [];
  return { name, state, warnings: others.filter(({ status }) => status !== "True"), problems, budgets: [] };
}

function isUnhealthy({ state, warnings, problems }: TenantRow): boolean {
  return (
    warnings.length + problems.length > 0 ||
    (state !== undefined && state.status !== "True" && state.reason !== "Suspended")
  );
}

/** Adds budget usage to the rows. Returns notes that explain any usage that could not be fetched. */
export async function addBudgets(kube: KubeClient, rows: TenantRow[]): Promise<string[]> {
  const limiter = createLimiter(8);
  try {
    const controller = await connectToController(kube, await findControlPlane(kube));
    const add = async (row: TenantRow) =>
      void (row.budgets = budgetsOf(await fetchBudgetUsage(controller, row.name)));
    const failures = await Promise.all(rows.map((row) => limiter(() => add(row)).catch(messageOf)));
    return [...new Set(failures)].flatMap((cause) =>
      cause ? `Some budget usage is not shown: ${cause}` : [],
    );
  } catch (error) {
    return [`Budget usage is not shown: ${messageOf(error)}`];
  }
}

function budgetsOf({ budget, use }: BudgetUsage): BudgetView[] {
  return BUDGETS.map((name) => {
    const [used = 0, limit] = [use[name], budget[name]];
    return {
      name,
      used: formatBudgetAmount(name, used),
      ...(limit !== undefined && {
        limit: formatBudgetAmount(name, limit),
        share: limit > 0 ? used / limit : 1,
      }),
    };
  });
}
