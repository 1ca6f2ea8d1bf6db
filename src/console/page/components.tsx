/** Defines the components that several pages share. */

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import type { BudgetView, Row, State } from "../api-types.ts";

export const TONES = { True: "good", False: "bad", Unknown: "waiting" };

/** An icon for each status, so that colour is not the only signal. */
const ICONS = { True: "●", False: "✕", Unknown: "◐" };

const INITIAL_ROWS = 50;

export function Status({ state: { status, reason, message }, label }: { state: State; label?: string }) {
  return (
    <div>
      <span class={`state ${TONES[status]}`} title={message}>
        <span aria-hidden="true">{ICONS[status]}</span> {label ?? reason}
      </span>
      {status !== "True" && message && <div class="why">{message}</div>}
    </div>
  );
}

/** Shows the error, loading indicator and notes between a page's heading and its content. */
export function Notices(props: { data?: unknown; error?: string; notes?: string[] }) {
  return (
    <>
      {props.error && <p role="alert">{props.error}</p>}
      {props.data === undefined && !props.error && <p class="quiet">Loading…</p>}
      {props.notes?.map((note) => (
        <p class="note">{note}</p>
      ))}
    </>
  );
}

export function NameFilter({ onChange }: { onChange: (text: string) => void }) {
  const label = "Filter by name";
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      onInput={(event) => onChange(event.currentTarget.value)}
    />
  );
}

export function Card({ title, children }: { title: string; children: ComponentChildren }) {
  return (
    <section class="card" aria-label={title}>
      <h2>{title}</h2>
      {children}
    </section>
  );
}

export function Head({ columns }: { columns: string[] }) {
  return (
    <thead>
      <tr>
        {columns.map((column) => (
          <th scope="col">{column}</th>
        ))}
      </tr>
    </thead>
  );
}

interface TableProps {
  title: string;
  /** The column headings. The first column holds the name, and the last holds the state. */
  columns: string[];
  rows: Row[];
  linkTo?: (name: string) => string;
  chosen?: string;
}

export function Table({ title, columns, rows, linkTo, chosen }: TableProps) {
  const [limit, setLimit] = useState(INITIAL_ROWS);
  const rank = ({ state }: Row) => Number(state.status !== "False");
  return (
    <Card title={title}>
      {rows.length === 0 ? (
        <p class="quiet">None.</p>
      ) : (
        <table>
          <Head columns={columns} />
          <tbody>
            {rows
              .toSorted((a, b) => rank(a) - rank(b))
              .slice(0, limit)
              .map(({ name, cells, state }) => (
                <tr key={name} class={name === chosen ? "chosen" : undefined}>
                  <th scope="row">{linkTo ? <a href={linkTo(name)}>{name}</a> : name}</th>
                  {cells.map((cell) => (
                    <td>{cell}</td>
                  ))}
                  <td>
                    <Status state={state} />
                  </td>
                </tr>
              ))}
          </tbody>
        </table>
      )}
      {rows.length > limit && <button onClick={() => setLimit(Infinity)}>Show all {rows.length}</button>}
    </Card>
  );
}

export function budgetTitle(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`).replace(/^./, (c) => c.toUpperCase());
}

export function Budget({ budget: { name, used, limit, share } }: { budget: BudgetView }) {
  if (share === undefined) return <>{used}</>;
  return (
    <>
      {used} <span class="quiet">of {limit}</span>
      <meter aria-label={budgetTitle(name)} value={share} low={0.75} high={0.95} optimum={0} />
    </>
  );
}
