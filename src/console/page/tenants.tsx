/** Renders the list of tenants. */

import type { TenantRow } from "../api-types.ts";
import { usePolling } from "./api.ts";
import { Badge, Budget, Card, Filter, headingOf, Notices, Status, Title } from "./components.tsx";
import { Message } from "./message.tsx";
import { useQuery } from "./route.ts";
import { Pages, Table, useRequestedPage } from "./tables.tsx";

/** A tenant's page has the others. */
const LISTED_BUDGETS = ["functionPods", "concurrentRequests", "archiveBytes", "objects"];

export function Tenants() {
  const live = usePolling(
    "tenants",
    { filter: useQuery()[0]("filter"), page: String(useRequestedPage()) },
    4000,
  );
  const { rows = [], total = 0, unhealthy = 0, page = 0, pages = 1 } = live.data ?? {};
  const budgets = rows.some((row) => row.budgets.length > 0) ? LISTED_BUDGETS : [];
  const cellsOf = (row: TenantRow) => [
    <a href={`#/tenants/${row.name}`}>{row.name}</a>,
    <Health {...row} />,
    ...budgets.map((name) =>
      row.budgets.flatMap((budget) => (budget.name === name ? <Budget budget={budget} /> : [])),
    ),
  ];
  return (
    <>
      <Title text="Tenants">
        {live.data && (
          <span class="quiet">
            {total} in total{unhealthy > 0 && `, ${unhealthy} with problems`}
          </span>
        )}
      </Title>
      <Notices {...live} />
      {live.data && (
        <Card title="All tenants" tools={<Filter />}>
          <Table
            columns={["Tenant", "State", ...budgets.map(headingOf)]}
            rows={rows.map((row) => ({ key: row.name, cells: cellsOf(row) }))}
            empty={
              total > 0 ? (
                "No tenant matches the filter."
              ) : (
                <Message text='There are no tenants. Add one with "clad tenant enable -n NAME".' />
              )
            }
          />
          <Pages page={page} pages={pages} />
        </Card>
      )}
    </>
  );
}

/** A tenant counts as well only if its objects work too. */
export function Health({ state, warnings, problems }: TenantRow) {
  const isWell = warnings.length + problems.length === 0;
  return (
    <div class="health">
      {state && (state.status !== "True" || isWell) && <Status state={state} />}
      {!state && isWell && <Badge status="True">No problems</Badge>}
      {problems.map((text) => (
        <Badge status="False">{text}</Badge>
      ))}
      {warnings.map((each) => (
        <Status state={each} />
      ))}
    </div>
  );
}
