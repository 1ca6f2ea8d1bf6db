/** Renders the progress of a takeover from Fission. */

import { usePolling } from "./api.ts";
import { Notices, Table } from "./components.tsx";

export function Upgrade() {
  const live = usePolling("upgrade", {}, 5000);
  const { data: page } = live;
  return (
    <>
      <div class="title">
        <h1>Upgrade</h1>
        <span class="quiet">{page?.headline}</span>
      </div>
      <Notices {...live} />
      {page && (
        <>
          <div class="card">
            {page.windows && (
              <label>
                {page.windows.all - page.windows.open} of {page.windows.all} migration windows have closed
                <progress value={page.windows.all - page.windows.open} max={page.windows.all} />
              </label>
            )}
            <p>{page.next}</p>
          </div>
          {page.components.length > 0 && (
            <Table
              title="Components"
              columns={["Name", "Fission's pods", "Cladding's pods", "Handover"]}
              rows={page.components}
            />
          )}
          <Table
            title="Namespaces"
            columns={["Name", "Fission's pods", "Master key", "Outdated Cladding pods", "Migration window"]}
            rows={page.namespaces}
          />
        </>
      )}
    </>
  );
}
