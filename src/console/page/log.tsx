/** Renders a function's log or a Package's build log, and keeps it up to date. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { useLive } from "./api.ts";
import { Card, Remarks } from "./components.tsx";

const KINDS = {
  log: { title: "Log", empty: "Nothing yet. A log goes with its pod." },
  buildLog: { title: "Build log", empty: "Nothing yet." },
};

export function Log({ of, tenant, name }: { of: keyof typeof KINDS; tenant: string; name: string }) {
  const live = useLive(of, { tenant, name }, 2000);
  const box = useRef<HTMLPreElement>(null);
  /** The view scrolls to new lines until the user scrolls up. */
  const follows = useRef(true);
  useLayoutEffect(() => {
    if (follows.current) box.current?.scrollTo(0, box.current.scrollHeight);
  }, [live.answer]);

  return (
    <Card title={KINDS[of].title}>
      <Remarks {...live} />
      {live.answer === "" && <p class="quiet">{KINDS[of].empty}</p>}
      {live.answer && (
        <pre
          ref={box}
          tabIndex={0}
          onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) =>
            (follows.current = scrollHeight - scrollTop - clientHeight < 8)
          }
        >
          {live.answer}
        </pre>
      )}
    </Card>
  );
}
