/** Renders tables, with their filters and pages. */

import type { ComponentChildren } from "preact";
import type { FoundObject, Row } from "../api-types.ts";
import { Card, Filter, Status } from "./components.tsx";
import { hrefOf, useQuery } from "./route.ts";

const PAGE_SIZE = 50;

interface TableProps {
  columns: string[];
  /** The first cell of each row names it. */
  rows: { key: string; cells: ComponentChildren[] }[];
  /** The text for a table with no rows. */
  empty?: ComponentChildren;
  /** The index of the first column of numbers. */
  numbersFrom?: number;
}

/** In a narrow window, each row becomes a block, and each cell shows its column's name. */
export function Table({ columns, rows, empty = "None.", numbersFrom = Infinity }: TableProps) {
  if (rows.length === 0) return <p class="empty">{empty}</p>;
  const classOf = (i: number) => (i >= numbersFrom ? "number" : columns[i] === "State" ? "state" : undefined);
  return (
    <table>
      <thead>
        <tr>
          {columns.map((column, i) => (
            <th scope="col" class={classOf(i)}>
              {column}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map(({ key, cells: [first, ...others] }) => (
          <tr key={key}>
            <th scope="row">{first}</th>
            {others.map((cell, i) => (
              <td data-column={columns[i + 1]} class={classOf(i + 1)}>
                {cell}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** Edits the setting `page`, which counts from 1. The argument counts from 0. */
export function Pages({ page, pages }: { page: number; pages: number }) {
  const [, set] = useQuery();
  const button = (text: string, to: number) => (
    <button
      aria-disabled={to < 0 || to >= pages}
      onClick={() => to >= 0 && to < pages && set({ page: to > 0 ? String(to + 1) : "" })}
    >
      {text}
    </button>
  );
  if (pages < 2) return null;
  return (
    <nav class="pages" aria-label="Pages">
      {button("Previous", page - 1)}
      <span>
        Page {page + 1} of {pages}
      </span>
      {button("Next", page + 1)}
    </nav>
  );
}

export function useRequestedPage(): number {
  return Math.max(Math.floor(Number(useQuery()[0]("page"))) - 1, 0) || 0;
}

interface RowsProps {
  title: string;
  /** The first column holds the name, and the last holds the state. */
  columns: string[];
  rows: Row[];
  linkTo?: (name: string) => string;
  /** Only one table of a page can have a filter and pages, because they are in the URL. */
  isMain?: boolean;
}

/** Shows objects, with those that do not work first. */
export function Rows({ title, columns, rows, linkTo, isMain }: RowsProps) {
  const [[get], requested] = [useQuery(), useRequestedPage()];
  const filter = isMain ? get("filter").trim().toLowerCase() : "";
  const rank = ({ state }: Row) => Number(state.status !== "False");
  const matching = rows
    .filter(({ name, cells }) => [name, ...cells].some((text) => text.toLowerCase().includes(filter)))
    .sort((a, b) => rank(a) - rank(b));
  const size = isMain ? PAGE_SIZE : Math.max(matching.length, 1);
  const pages = Math.max(Math.ceil(matching.length / size), 1);
  const page = Math.min(requested, pages - 1);
  return (
    <Card title={title} tools={isMain && <Filter />}>
      <Table
        columns={columns}
        empty={rows.length > 0 ? `None of the ${rows.length} matches the filter.` : undefined}
        rows={matching.slice(page * size, (page + 1) * size).map(({ name, cells, state }) => ({
          key: [name, ...cells].join(),
          cells: [linkTo ? <a href={linkTo(name)}>{name}</a> : name, ...cells, <Status state={state} />],
        }))}
      />
      <Pages page={page} pages={pages} />
    </Card>
  );
}

/** Shows objects of several kinds and tenants. */
export function FoundObjects({ objects, empty }: { objects: FoundObject[]; empty: string }) {
  const rows = objects.map((each) => {
    const { kind, tenant, name, detail, state } = each;
    const link = (
      <>
        <a href={hrefOf(each)}>{name}</a> {detail && <span class="quiet">{detail}</span>}
      </>
    );
    const tenantLink = <a href={hrefOf({ kind: "Tenant", tenant, name })}>{tenant}</a>;
    return {
      key: [kind, tenant, name, detail].join(),
      cells: [link, kind, kind !== "Tenant" && tenantLink, state && <Status state={state} />],
    };
  });
  return <Table columns={["Name", "Kind", "Tenant", "State"]} rows={rows} empty={empty} />;
}
