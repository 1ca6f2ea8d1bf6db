/** Defines the small components that several pages share. */

import type { ComponentChildren } from "preact";
import type { Absent, BudgetView, State } from "../api-types.ts";
import { Message } from "./message.tsx";
import { useQuery } from "./route.ts";

export const TONES = { True: "good", False: "bad", Unknown: "waiting" };

/** An icon for each status, so that colour is not the only signal. */
const ICONS = { True: "●", False: "✕", Unknown: "◐" };

export function Badge({ status, children }: { status: State["status"]; children: ComponentChildren }) {
  return (
    <span class={`badge ${TONES[status]}`}>
      <span aria-hidden="true">{ICONS[status]}</span> {children}
    </span>
  );
}

/** Shows a state, with its message unless all is well. A log at the end of the message opens on request. */
export function Status({ state: { status, reason, message } }: { state: State }) {
  const [first = "", ...log] = message.split("\n");
  return (
    <div title={status === "True" ? message : undefined}>
      <Badge status={status}>{reason}</Badge>
      {status !== "True" && message && (
        <div class="why">
          {log.length > 2 ? (
            <details>
              <summary>{first}</summary>
              <pre>{log.join("\n")}</pre>
            </details>
          ) : (
            <Message text={message} />
          )}
        </div>
      )}
    </div>
  );
}

export function present<T extends object>(data: T | Absent | undefined): T | undefined {
  return data && !("absent" in data) ? data : undefined;
}

/** Shows the error, loading indicator and notes between a page's heading and its content. */
export function Notices({ data, error }: { data?: object; error?: string }) {
  const { notes = [], absent } = (data ?? {}) as { notes?: string[]; absent?: string };
  return (
    <>
      {error && (
        <p role="alert">
          <Message text={error} />
        </p>
      )}
      {!data && !error && <p class="quiet">Loading…</p>}
      {absent && <p class="card empty">{absent}</p>}
      {notes.map((note) => (
        <p class="note">
          <Message text={note} />
        </p>
      ))}
    </>
  );
}

/** `trail` has the links to the pages above this one, by their text. */
export function Title({
  text,
  trail = [],
  children,
}: {
  text: string;
  trail?: [string, string][];
  children?: ComponentChildren;
}) {
  document.title = `${text} · Cladding`;
  return (
    <div class="title">
      {trail.length > 0 && (
        <nav class="trail" aria-label="Breadcrumb">
          {trail.map(([name, href]) => (
            <a href={href}>{name}</a>
          ))}
        </nav>
      )}
      <h1>{text}</h1>
      {children}
    </div>
  );
}

/** `tabs` has the titles, by the last segment of each page's path. */
export function Tabs({
  base,
  tabs,
  current,
}: {
  base: string;
  tabs: Record<string, string>;
  current: string;
}) {
  return (
    <nav class="tabs" aria-label="Tabs">
      {Object.entries(tabs).map(([key, title]) => (
        <a href={key ? `${base}/${key}` : base} aria-current={key === current ? "page" : undefined}>
          {title}
        </a>
      ))}
    </nav>
  );
}

/** Edits the setting `filter`, and returns to the first page. */
export function Filter({ label = "Filter by name" }: { label?: string }) {
  const [get, set] = useQuery();
  return (
    <input
      type="search"
      aria-label={label}
      placeholder={label}
      value={get("filter")}
      onInput={(event) => set({ filter: event.currentTarget.value, page: "" })}
    />
  );
}

/** Edits one setting. `options` are pairs of a value and its text. */
export function Choice({
  label,
  name,
  options,
}: {
  label: string;
  name: string;
  options: [string, string][];
}) {
  const [get, set] = useQuery();
  return (
    <select
      aria-label={label}
      value={get(name)}
      onChange={(event) => set({ [name]: event.currentTarget.value })}
    >
      {options.map(([value, text]) => (
        <option value={value}>{text}</option>
      ))}
    </select>
  );
}

export function Card({
  title,
  tools,
  children,
}: {
  title: string;
  tools?: ComponentChildren;
  children: ComponentChildren;
}) {
  return (
    <section class="card" aria-label={title}>
      <div class="toolbar">
        <h2>{title}</h2>
        {tools}
      </div>
      {children}
    </section>
  );
}

export function Time({ at }: { at: string }) {
  return (
    <time dateTime={at}>
      {at && new Date(at).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" })}
    </time>
  );
}

/** Turns a field's name, such as `functionPods`, into a heading. */
export function headingOf(name: string): string {
  return name
    .replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`)
    .replace("cpu", "CPU")
    .replace("gib", "GiB")
    .replace(/^./, (c) => c.toUpperCase());
}

export function Budget({ budget: { name, used, limit, share } }: { budget: BudgetView }) {
  if (share === undefined) return <>{used}</>;
  return (
    <>
      {used} <span class="quiet">of {limit}</span>
      <meter aria-label={headingOf(name)} value={share} low={0.75} high={0.95} optimum={0} />
    </>
  );
}

export function Facts({ label, facts }: { label: string; facts: [string, ComponentChildren][] }) {
  return (
    <dl class="card facts" aria-label={label}>
      {facts.map(([name, value]) => (
        <div>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
