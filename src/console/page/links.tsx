/** Renders the Secrets page, which draws Secret links as trees. */

import { useState } from "preact/hooks";
import type { Link } from "../api-types.ts";
import { useLive } from "./api.ts";
import { Remarks, Status, TONES } from "./components.tsx";

const LINKS_SHOWN = 200;

export function Links() {
  const live = useLive("links", {}, 10_000);
  const [filter, setFilter] = useState("");
  const { links = [], only } = live.answer ?? {};
  const isBlocked = ({ state }: Link) => state.status === "False";
  const matching = links
    .filter(({ source, target }) => `${source} ${target}`.includes(filter.trim().toLowerCase()))
    .sort((a, b) => Number(isBlocked(b)) - Number(isBlocked(a)));
  const shown = matching.slice(0, LINKS_SHOWN);

  const fed = new Set(shown.filter(({ source }) => source).map(({ target }) => target));
  const sources = [...new Set(shown.map(({ source }) => source))];
  const drawn = new Set<string>();
  /** Draws the links from a Secret. Each Secret is expanded only once, which also stops at cycles. */
  const branchesOf = (secret: string) => {
    const own = drawn.has(secret) ? [] : shown.filter(({ source }) => source === secret);
    drawn.add(secret);
    if (own.length === 0) return undefined;
    return (
      <ul>
        {own.map(({ target, state }) => (
          <li class={`edge-${TONES[state.status]}`}>
            <div class="link">
              <code>{target}</code>
              <Status state={state} />
            </div>
            {branchesOf(target)}
          </li>
        ))}
      </ul>
    );
  };
  const notes = [
    ...(only ? [`You may not list Secrets everywhere, so these are the links of ${only}.`] : []),
    ...(matching.length > shown.length ? [`These are ${shown.length} of ${matching.length} links.`] : []),
  ];

  return (
    <>
      <div class="title">
        <h1>Secrets</h1>
        {live.answer && (
          <span class="quiet">
            {links.length} in all, {links.filter(isBlocked).length} blocked
          </span>
        )}
        <input
          type="search"
          aria-label="Filter by name"
          placeholder="Filter by name"
          onInput={({ currentTarget }) => setFilter(currentTarget.value)}
        />
      </div>
      <Remarks {...live} notes={notes} />
      {live.answer && links.length === 0 && <p class="quiet">Make a link with "clad secret share".</p>}
      {[...sources.filter((source) => !fed.has(source)), ...sources].map((source) => {
        const branches = branchesOf(source);
        return (
          branches && (
            <section class="card graph" aria-label={source}>
              <code>{source || "A source that cannot be read"}</code>
              {branches}
            </section>
          )
        );
      })}
    </>
  );
}
