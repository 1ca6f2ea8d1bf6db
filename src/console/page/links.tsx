/** Renders the Secrets page, which draws Secret links as trees. */

import { useState } from "preact/hooks";
import type { Link } from "../api-types.ts";
import { usePolling } from "./api.ts";
import { NameFilter, Notices, Status, TONES } from "./components.tsx";

const MAX_LINKS = 200;

export function Links() {
  const live = usePolling("links", {}, 10_000);
  const [filter, setFilter] = useState("");
  const { links = [], only } = live.data ?? {};
  const isBlocked = ({ state }: Link) => state.status === "False";
  const matching = links
    .filter(({ source, target }) => `${source} ${target}`.includes(filter.trim().toLowerCase()))
    .sort((a, b) => Number(isBlocked(b)) - Number(isBlocked(a)));
  const shown = matching.slice(0, MAX_LINKS);

  const targets = new Set(shown.filter(({ source }) => source).map(({ target }) => target));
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
    ...(only
      ? [`You may not list Secrets in all namespaces, so this page shows only the links of ${only}.`]
      : []),
    ...(matching.length > shown.length ? [`Showing ${shown.length} of ${matching.length} links.`] : []),
  ];

  return (
    <>
      <div class="title">
        <h1>Secrets</h1>
        {live.data && (
          <span class="quiet">
            {links.length} links, {links.filter(isBlocked).length} blocked
          </span>
        )}
        <NameFilter onChange={setFilter} />
      </div>
      <Notices {...live} notes={notes} />
      {live.data && links.length === 0 && (
        <p class="quiet">There are no links. Create one with "clad secret share".</p>
      )}
      {[...sources.filter((source) => !targets.has(source)), ...sources].map((source) => {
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
