/** Renders a function's log, and keeps it up to date. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { usePolling } from "./api.ts";
import { Card, Choice, Filter, Notices } from "./components.tsx";
import { useQuery } from "./route.ts";

const PERIODS: [string, string][] = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
];

/** With `isBrief`, it has no filters. Times are in the browser's time zone. */
export function Log({ isBrief, ...fn }: { tenant: string; name: string; isBrief?: boolean }) {
  const [get] = useQuery();
  const filters = { filter: isBrief ? "" : get("filter"), hours: isBrief ? "" : get("hours") };
  const live = usePolling("log", { ...fn, ...filters }, 2000);
  const { lines } = live.data ?? {};
  const format = new Intl.DateTimeFormat(undefined, {
    dateStyle: isBrief ? undefined : "short",
    timeStyle: "medium",
  });
  const tools = !isBrief && (
    <>
      <Filter label="Lines that contain" />
      <Choice label="Period" name="hours" options={PERIODS} />
    </>
  );
  return (
    <Card title="Log" tools={tools}>
      <Notices {...live} />
      {lines?.length === 0 && (
        <p class="empty">
          {filters.filter || filters.hours
            ? "No line matches."
            : "There are no lines yet. Call the function."}
        </p>
      )}
      {Boolean(lines?.length) && (
        <FollowedText isBrief={isBrief}>
          {lines?.map(({ time, text }) => (
            <div>
              <time class="quiet" dateTime={time}>
                {format.format(new Date(time))}
              </time>{" "}
              {text}
            </div>
          ))}
        </FollowedText>
      )}
    </Card>
  );
}

/** Scrolls to new lines until the user scrolls up. */
export function FollowedText({ isBrief, children }: { isBrief?: boolean; children: ComponentChildren }) {
  const [box, follows] = [useRef<HTMLPreElement>(null), useRef(true)];
  useLayoutEffect(() => {
    if (follows.current) box.current?.scrollTo(0, box.current.scrollHeight);
  });
  return (
    <pre
      ref={box}
      class={isBrief ? undefined : "tall"}
      tabIndex={0}
      onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) =>
        (follows.current = scrollHeight - scrollTop - clientHeight < 8)
      }
    >
      {children}
    </pre>
  );
}
