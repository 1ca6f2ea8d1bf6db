/** Renders the findings of `clad tenant audit`. An audit reads much, so it runs again only on request. */

import { useState } from "preact/hooks";
import type { AuditPage, State } from "../api-types.ts";
import { usePolling } from "./api.ts";
import { Badge, Card, Notices, Title } from "./components.tsx";
import { Message } from "./message.tsx";
import { Table } from "./tables.tsx";

const RESULTS: Record<AuditPage["result"], [State["status"], string]> = {
  breach: ["False", "Tenants are not isolated"],
  incomplete: ["Unknown", "No breach, but some checks could not run"],
  clean: ["True", "No breach"],
};

const LEVELS = {
  breach: ["False", "Breaches"],
  notice: ["Unknown", "To review"],
  unchecked: ["Unknown", "Not checked"],
} as const;

export function Audit() {
  const [run, setRun] = useState(0);
  return <AuditRun key={run} onRepeat={() => setRun(run + 1)} />;
}

function AuditRun({ onRepeat }: { onRepeat: () => void }) {
  const live = usePolling("audit", {}, Infinity);
  const [status, verdict] = live.data ? RESULTS[live.data.result] : [];
  return (
    <>
      <Title text="Audit">
        {status && <Badge status={status}>{verdict}</Badge>}
        <button onClick={onRepeat}>Run again</button>
      </Title>
      <Notices {...live} />
      {Object.entries(LEVELS).map(([level, [tone, title]]) => {
        const rows = live.data?.findings
          .filter((finding) => finding.level === level)
          .map(({ check, tenant, message, fix }, i) => ({
            key: String(i),
            cells: [
              <Badge status={tone}>{check}</Badge>,
              tenant ? <a href={`#/tenants/${tenant}`}>{tenant}</a> : "All",
              <>
                <Message text={message} />
                {fix && (
                  <div class="why">
                    <Message text={fix} />
                  </div>
                )}
              </>,
            ],
          }));
        return (
          rows && (
            <Card title={title}>
              <Table columns={["Check", "Tenant", "Finding"]} rows={rows} />
            </Card>
          )
        );
      })}
      {live.data && (
        <p class="quiet">
          <Message text='To test the network too, run "clad tenant audit --probe", which starts a pod.' />
        </p>
      )}
    </>
  );
}
