/** Builds the data for the console's list of tenants. */

import { FissionTenants, type FissionTenant } from "../../api/kinds.ts";
import type { BudgetUsage } from "../../api/protocol.ts";
import { BUDGETS, activeTenantAmong } from "../../api/tenants.ts";
import { groupBy } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { silentLogger } from "../../base/log.ts";
import { createLimiter } from "../../base/limiter.ts";
import type { BudgetView, TenantRow, TenantsPage } from "../../console/api-types.ts";
import { hasStatus } from "../../kube/client.ts";
import { CLUSTER_SCOPE, Informer } from "../../kube/informer.ts";
import type { Stored } from "../../kube/objects.ts";
import { findControlPlane, connectToController } from "../client/discovery.ts";
import { requireTenant } from "../resources/crud.ts";
import type { Connection } from "../framework/context.ts";
import { formatBudgetAmount, fetchBudgetUsage } from "../client/usage.ts";

/**
 * The number of tenants on a page. Budget usage takes a request to every component, so it is fetched for one
 * page only.
 */
const PAGE_SIZE = 20;

const SINGLE_TENANT_NOTE =
  "You may not list tenants, so this page shows only the namespace from your kubeconfig or from -n.";

/** Lists tenants from an informer that starts at the first request. Unhealthy tenants come first. */
export class TenantsView {
  readonly #connection: Connection;
  readonly #tenants: Informer<FissionTenant>;

  constructor(connection: Connection, signal: AbortSignal) {
    this.#connection = connection;
    this.#tenants = new Informer({ kube: connection.kube, kind: FissionTenants, log: silentLogger, signal });
  }

  async page(filter: string, requestedPage: number): Promise<TenantsPage> {
    const all = await this.#rows();
    if (!all) {
      await requireTenant(this.#connection);
      const rows = [{ name: this.#connection.namespace, conditions: [], budgets: [] }];
      return { total: 1, unhealthy: 0, page: 0, pages: 1, rows, notes: [SINGLE_TENANT_NOTE] };
    }
    const unhealthy = all.filter(isUnhealthy);
    const matching = [...unhealthy, ...all.filter((row) => !isUnhealthy(row))].filter(({ name }) =>
      name.includes(filter.trim().toLowerCase()),
    );
    const pages = Math.max(Math.ceil(matching.length / PAGE_SIZE), 1);
    const page = Math.min(Math.max(Math.floor(requestedPage), 0), pages - 1);
    const rows = matching.slice(page * PAGE_SIZE, (page + 1) * PAGE_SIZE);
    return {
      total: all.length,
      unhealthy: unhealthy.length,
      page,
      pages,
      rows,
      notes: await this.#addUsage(rows),
    };
  }

  /** Returns one tenant's row, or `undefined` if there is no such tenant or the user may not list tenants. */
  async get(name: string): Promise<TenantRow | undefined> {
    const row = (await this.#rows())?.find((each) => each.name === name);
    if (row) await this.#addUsage([row]);
    return row;
  }

  async #rows(): Promise<TenantRow[] | undefined> {
    await this.#tenants.open(CLUSTER_SCOPE).whenSynced(Boolean);
    const error = this.#tenants.errorIn(CLUSTER_SCOPE);
    if (hasStatus(error, 403)) return undefined;
    if (error instanceof Error) throw error;
    const claims = groupBy(this.#tenants.all(), ({ spec }) => spec.namespace);
    return [...claims.keys()].sort().map((name) => rowOf(name, activeTenantAmong(claims.get(name) ?? [])));
  }

  /** Adds budget usage to the rows. Returns notes that explain any usage that could not be fetched. */
  async #addUsage(rows: TenantRow[]): Promise<string[]> {
    const { kube } = this.#connection;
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
}

function rowOf(name: string, tenant: Stored<FissionTenant> | undefined): TenantRow {
  return { name, conditions: tenant?.status?.conditions ?? [], budgets: [] };
}

function isUnhealthy({ conditions }: TenantRow): boolean {
  return conditions.length === 0 || conditions.some(({ status }) => status !== "True");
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
