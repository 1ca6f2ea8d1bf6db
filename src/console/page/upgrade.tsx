/** Renders the progress of a takeover from Fission. */

import { useLive } from "./api.ts";
import { Remarks, Table } from "./components.tsx";

export function Upgrade() {
  const live = useLive("upgrade", {}, 5000);
  const { answer: page } = live;
  return (
    <>
      <div class="title">
        <h1>Upgrade</h1>
        <span class="quiet">{page?.headline}</span>
      </div>
      <Remarks {...live} />
      {page && (
        <>
          <div class="card">
            {page.windows && (
              <label>
                {page.windows.all - page.windows.open} of {page.windows.all} windows have closed
                <progress value={page.windows.all - page.windows.open} max={page.windows.all} />
              </label>
            )}
            <p>{page.next}</p>
          </div>
          {page.components.length > 0 && (
            <Table
              title="Components"
              columns={["Name", "Fission's pods", "Ours", "Handover"]}
              rows={page.components}
            />
          )}
          <Table
            title="Namespaces"
            columns={["Name", "Fission's pods", "Master key", "Outdated pods of ours", "Window"]}
            rows={page.namespaces}
          />
        </>
      )}
    </>
  );
}
