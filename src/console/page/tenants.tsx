/** Renders the list of tenants. */

import { useState } from "preact/hooks";
import type { TenantRow } from "../api-types.ts";
import { usePolling } from "./api.ts";
import { Budget, budgetTitle, Head, NameFilter, Notices, Status } from "./components.tsx";

export function Tenants() {
  const [filter, setFilter] = useState("");
  const [requestedPage, setRequestedPage] = useState(0);
  const live = usePolling("tenants", { filter, page: String(requestedPage) }, 4000);
  const { rows = [], total = 0, unhealthy = 0, page = 0, pages = 1, notes } = live.data ?? {};
  const budgets = rows.find((row) => row.budgets.length > 0)?.budgets.map(({ name }) => name) ?? [];

  return (
    <>
      <div class="title">
        <h1>Tenants</h1>
        {live.data && (
          <span class="quiet">
            {total} in total{unhealthy > 0 && `, ${unhealthy} unhealthy`}
          </span>
        )}
        <NameFilter
          onChange={(text) => {
            setFilter(text);
            setRequestedPage(0);
          }}
        />
      </div>
      <Notices {...live} notes={notes} />
      {live.data && (
        <div class="card">
          <table>
            <Head columns={["Tenant", "State", ...budgets.map(budgetTitle)]} />
            <tbody>
              {rows.map((row) => (
                <tr key={row.name}>
                  <th scope="row">
                    <a href={`#/tenants/${row.name}`}>{row.name}</a>
                  </th>
                  <td>
                    <Summary {...row} />
                  </td>
                  {budgets.map((_, i) => (
                    <td>{row.budgets[i] && <Budget budget={row.budgets[i]} />}</td>
                  ))}
                </tr>
              ))}
            </tbody>
          </table>
          {rows.length === 0 && (
            <p class="quiet">
              {total > 0
                ? "No tenant matches the filter."
                : 'There are no tenants. Add one with "clad tenant enable -n NAME".'}
            </p>
          )}
        </div>
      )}
      {pages > 1 && (
        <nav class="pages" aria-label="Pages">
          <button aria-disabled={page === 0} onClick={() => setRequestedPage(Math.max(page - 1, 0))}>
            Previous
          </button>
          <span>
            Page {page + 1} of {pages}
          </span>
          <button
            aria-disabled={page === pages - 1}
            onClick={() => setRequestedPage(Math.min(page + 1, pages - 1))}
          >
            Next
          </button>
        </nav>
      )}
    </>
  );
}

/**
 * Shows a tenant's Ready condition. If the tenant is ready, it also shows the first condition that is not
 * True.
 */
function Summary({ conditions }: TenantRow) {
  const ready = conditions.find(({ type }) => type === "Ready");
  const other = conditions.find(({ status }) => status !== "True");
  if (!ready) return <span class="quiet">Unknown</span>;
  if (ready.status !== "True") return <Status state={ready} />;
  return (
    <>
      <Status state={ready} label="Ready" />
      {other && <Status state={other} />}
    </>
  );
}
