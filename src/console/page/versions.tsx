/** Renders a function's versions, and rolls it back to one. */

import { useState } from "preact/hooks";
import { callApi, usePolling } from "./api.ts";
import { Badge, Card, Notices, Time } from "./components.tsx";
import { Confirm, type Change } from "./confirm.tsx";
import { Table } from "./tables.tsx";

export function Versions(fn: { tenant: string; name: string }) {
  const live = usePolling("versions", fn, 2000);
  const [change, setChange] = useState<Change>();
  const ask = (version: string) =>
    setChange({
      question: `Roll ${fn.name} back to ${version}?`,
      effect: `The function in ${fn.tenant} gets the code and settings of that version. Aliases and pinned routes stay as they are.`,
      verb: "Roll back",
      make: () => callApi("rollback", { ...fn, version }),
    });
  const rows = live.data?.versions.map(
    ({ name, publishedAt, commit, description, state, serves, isLive }) => ({
      key: name,
      cells: [
        <>
          {name} {description && <div class="why">{description}</div>}
        </>,
        <Time at={publishedAt} />,
        commit && <code>{commit.replace(/^([0-9a-f]{7})[0-9a-f]{33,}/, "$1")}</code>,
        state,
        serves.map((user) => <Badge status="True">{user}</Badge>),
        !isLive && (
          <button aria-label={`Roll back to ${name}`} onClick={() => ask(name)}>
            Roll back
          </button>
        ),
      ],
    }),
  );
  return (
    <Card title="Versions">
      <Notices {...live} />
      {rows && <Table columns={["Version", "Published", "Commit", "Code", "Serves", ""]} rows={rows} />}
      {change && <Confirm change={change} onClose={() => setChange(undefined)} />}
    </Card>
  );
}
