/** Renders one function's pages. */

import { usePolling } from "./api.ts";
import { AsyncCalls } from "./async-calls.tsx";
import { CallForm } from "./call-form.tsx";
import { Charts } from "./charts.tsx";
import { Facts, Notices, present, Status, Tabs, Title } from "./components.tsx";
import { Log } from "./log.tsx";
import { hrefOf } from "./route.ts";
import { Rows } from "./tables.tsx";
import { POD_COLUMNS, ROUTE_COLUMNS, trailOf } from "./tenant.tsx";
import { Versions } from "./versions.tsx";

const TABS = {
  "": "Overview",
  log: "Log",
  versions: "Versions",
  calls: "Async calls",
  "dead-letters": "Dead letters",
};

export function FunctionPages({ tab, ...fn }: { tenant: string; name: string; tab: string }) {
  const live = usePolling("function", fn, 2000);
  const page = present(live.data);
  return (
    <>
      <Title text={fn.name} trail={trailOf(fn.tenant)}>
        {page && <Status state={page.state} />}
      </Title>
      <Notices {...live} />
      {page && (
        <>
          <Tabs base={hrefOf({ kind: "Function", ...fn })} tabs={TABS} current={tab} />
          {tab === "" && (
            <>
              {page.activity && <Charts latest={page.activity} />}
              <div class="pair">
                <CallForm {...fn} />
                <Log {...fn} isBrief />
              </div>
              <Facts label="Settings" facts={Object.entries(page.fields)} />
              <Rows title="Routes" columns={ROUTE_COLUMNS} rows={page.routes} />
              <Rows title="Pods" columns={POD_COLUMNS} rows={page.pods} />
            </>
          )}
          {tab === "log" && <Log {...fn} />}
          {tab === "versions" && <Versions {...fn} />}
          {tab === "calls" && <AsyncCalls {...fn} />}
          {tab === "dead-letters" && <AsyncCalls {...fn} onlyDead />}
        </>
      )}
    </>
  );
}
