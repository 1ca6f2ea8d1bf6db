/** Renders a function's async calls or its dead letters, and redrives those. */

import { useState } from "preact/hooks";
import type { State } from "../api-types.ts";
import { callApi, usePolling } from "./api.ts";
import { Card, Choice, Notices, Status, Time } from "./components.tsx";
import { Confirm, type Change } from "./confirm.tsx";
import { useQuery } from "./route.ts";
import { Table } from "./tables.tsx";

const STATES: Record<string, State["status"]> = {
  queued: "Unknown",
  running: "Unknown",
  succeeded: "True",
  failed: "False",
  cancelled: "Unknown",
};

export function AsyncCalls({ onlyDead, ...fn }: { tenant: string; name: string; onlyDead?: boolean }) {
  const [get] = useQuery();
  const live = usePolling("asyncCalls", { ...fn, state: onlyDead ? "failed" : get("state") }, 2000);
  const [change, setChange] = useState<Change>();
  const ask = (id: string) =>
    setChange({
      question: id === "all" ? `Redrive all dead letters of ${fn.name}?` : "Redrive this dead letter?",
      effect: `The function ${fn.name} in ${fn.tenant} is called again, with new attempts.`,
      verb: "Redrive",
      make: () => callApi("redrive", { ...fn, id }),
    });
  const rows = live.data?.calls.map(({ id, state, attempts, acceptedAt, error }) => ({
    key: id,
    cells: [
      <code>{id}</code>,
      <Time at={acceptedAt} />,
      attempts,
      <Status state={{ status: STATES[state] ?? "Unknown", reason: state, message: error }} />,
      state === "failed" && (
        <button aria-label={`Redrive ${id}`} onClick={() => ask(id)}>
          Redrive
        </button>
      ),
    ],
  }));
  const states = Object.keys(STATES).map((state): [string, string] => [state, state]);
  const tools = onlyDead ? (
    Boolean(rows?.length) && <button onClick={() => ask("all")}>Redrive all</button>
  ) : (
    <Choice label="State" name="state" options={[["", "Any state"], ...states]} />
  );
  return (
    <Card title={onlyDead ? "Dead letters" : "Async calls"} tools={tools}>
      <Notices {...live} />
      {rows && (
        <Table
          columns={["Id", "Accepted", "Attempts", "State", ""]}
          rows={rows}
          empty={onlyDead ? "No async call has failed for good." : "There are no such calls."}
        />
      )}
      {change && <Confirm change={change} onClose={() => setChange(undefined)} />}
    </Card>
  );
}
