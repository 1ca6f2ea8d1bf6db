/** Renders the stored usage of a period, and saves it as CSV. Days are in UTC, as `clad tenant usage` has them. */

import { usePolling } from "./api.ts";
import { Card, headingOf, Notices, Title } from "./components.tsx";
import { useQuery } from "./route.ts";
import { Table } from "./tables.tsx";

const DAY_MS = 86_400_000;

const dayOf = (time: number) => new Date(time).toISOString().slice(0, 10);

function periods(): Record<string, { from: string; to: string }> {
  const now = new Date();
  const month = (offset: number) => Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + offset);
  const to = dayOf(now.getTime());
  return {
    Today: { from: to, to },
    "7 days": { from: dayOf(now.getTime() - 6 * DAY_MS), to },
    "This month": { from: dayOf(month(0)), to },
    "Last month": { from: dayOf(month(-1)), to: dayOf(month(0) - DAY_MS) },
  };
}

export function Usage() {
  return (
    <>
      <Title text="Usage" />
      <UsageReport tenant="" />
    </>
  );
}

export function UsageReport({ tenant }: { tenant: string }) {
  const [[get, set], choices] = [useQuery(), periods()];
  const { from, to } = {
    from: get("from") || (choices["This month"]?.from ?? ""),
    to: get("to") || dayOf(Date.now()),
  };
  const live = usePolling(
    "usage",
    { tenant, from: String(Date.parse(from)), to: String(Date.parse(to) + DAY_MS) },
    10_000,
  );
  const { columns = [], keys = 0, rows = [], csv = "" } = (!live.error && live.data) || {};
  const save = () => {
    const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
    Object.assign(document.createElement("a"), {
      href,
      download: ["usage", tenant, from, to].filter(Boolean).join("_") + ".csv",
    }).click();
    URL.revokeObjectURL(href);
  };
  const day = (label: string, name: string, value: string) => (
    <label>
      {label}{" "}
      <input type="date" value={value} onChange={(event) => set({ [name]: event.currentTarget.value })} />
    </label>
  );
  const tools = (
    <>
      {Object.entries(choices).map(([text, period]) => (
        <button aria-pressed={period.from === from && period.to === to} onClick={() => set(period)}>
          {text}
        </button>
      ))}
      {day("From", "from", from)}
      {day("To", "to", to)}
      {csv && <button onClick={save}>Save as CSV</button>}
    </>
  );
  // The rows of one tenant need not repeat its name.
  const first = keys - 1;
  const cellOf = (cell: string, i: number) =>
    i < keys ? cell : Number(cell).toLocaleString(undefined, { maximumFractionDigits: 1 });
  return (
    <Card title="Usage by UTC day" tools={tools}>
      <Notices {...live} />
      {csv && (
        <Table
          columns={columns.slice(first).map(headingOf)}
          numbersFrom={1}
          rows={rows.map((cells) => ({
            key: cells.slice(0, keys).join(),
            cells: cells.map(cellOf).slice(first),
          }))}
          empty="Nothing was used in this period."
        />
      )}
    </Card>
  );
}
