/** Renders the progress of a takeover from Fission. */

import { usePolling } from "./api.ts";
import { Notices, present, Title } from "./components.tsx";
import { Message } from "./message.tsx";
import { Rows } from "./tables.tsx";

export function Upgrade() {
  const live = usePolling("upgrade", {}, 5000);
  const page = present(live.data);
  return (
    <>
      <Title text="Upgrade">
        <span class="quiet">{page?.headline}</span>
      </Title>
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
            <p>
              <Message text={page.next} />
            </p>
          </div>
          {page.components.length > 0 && (
            <Rows
              title="Components"
              columns={["Name", "Fission's pods", "Cladding's pods", "Handover"]}
              rows={page.components}
            />
          )}
          <Rows
            title="Namespaces"
            columns={["Name", "Fission's pods", "Master key", "Outdated Cladding pods", "Migration window"]}
            rows={page.namespaces}
          />
        </>
      )}
    </>
  );
}
