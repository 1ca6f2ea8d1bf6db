/** Renders a function's log or a Package's build log, and keeps it up to date. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { usePolling } from "./api.ts";
import { Card, Notices } from "./components.tsx";

const KINDS = {
  log: { title: "Log", empty: "No log lines yet. A pod's log is deleted with the pod." },
  buildLog: { title: "Build log", empty: "No build log yet." },
};

export function Log({ of, tenant, name }: { of: keyof typeof KINDS; tenant: string; name: string }) {
  const live = usePolling(of, { tenant, name }, 2000);
  const box = useRef<HTMLPreElement>(null);
  /** The view scrolls to new lines until the user scrolls up. */
  const follows = useRef(true);
  useLayoutEffect(() => {
    if (follows.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [live.data]);

  return (
    <Card title={KINDS[of].title}>
      <Notices {...live} />
      {live.data === "" && <p class="quiet">{KINDS[of].empty}</p>}
      {live.data && (
        <pre
          ref={box}
          tabIndex={0}
          onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) =>
            (follows.current = scrollHeight - scrollTop - clientHeight < 8)
          }
        >
          {live.data}
        </pre>
      )}
    </Card>
  );
}
