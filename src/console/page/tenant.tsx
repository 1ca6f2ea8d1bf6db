/** Renders one tenant's pages, and that of a build. */

import { usePolling } from "./api.ts";
import { Charts } from "./charts.tsx";
import { Budget, Card, Facts, headingOf, Notices, present, Status, Tabs, Title } from "./components.tsx";
import { FollowedText } from "./log.tsx";
import { hrefOf } from "./route.ts";
import { Rows } from "./tables.tsx";
import { Health } from "./tenants.tsx";
import { UsageReport } from "./usage.tsx";

export const ROUTE_COLUMNS = ["Name", "Methods", "Path", "Function", "Protection", "State"];
export const POD_COLUMNS = ["Name", "Functions", "Environment", "State"];

const TABS = {
  "": "Functions",
  routes: "Routes",
  triggers: "Triggers",
  builds: "Builds",
  pods: "Pods",
  usage: "Usage",
};

export function trailOf(tenant?: string): [string, string][] {
  return [["Tenants", "#/tenants"], ...(tenant ? [[tenant, `#/tenants/${tenant}`] as [string, string]] : [])];
}

export function Tenant({ tenant, tab }: { tenant: string; tab: string }) {
  const live = usePolling("tenant", { tenant }, 2000);
  const page = present(live.data);
  return (
    <>
      <Title text={tenant} trail={trailOf()}>
        {page && <Health {...page} />}
      </Title>
      <Notices {...live} />
      {page && (
        <>
          {page.activity && <Charts latest={page.activity} />}
          <Tabs base={`#/tenants/${tenant}`} tabs={TABS} current={tab} />
          {tab === "" && (
            <Rows
              isMain
              title="Functions"
              columns={["Name", "Environment", "Executor", "State"]}
              rows={page.functions}
              linkTo={(name) => hrefOf({ kind: "Function", tenant, name })}
            />
          )}
          {tab === "routes" && <Rows isMain title="Routes" columns={ROUTE_COLUMNS} rows={page.routes} />}
          {tab === "triggers" && (
            <Rows isMain title="Triggers" columns={["Name", "Kind", "State"]} rows={page.triggers} />
          )}
          {tab === "builds" && (
            <Rows
              isMain
              title="Builds"
              columns={["Package", "Environment", "Build", "State"]}
              rows={page.builds}
              linkTo={(name) => hrefOf({ kind: "Build", tenant, name })}
            />
          )}
          {tab === "pods" && <Rows isMain title="Pods" columns={POD_COLUMNS} rows={page.pods} />}
          {tab === "usage" && page.budgets.length > 0 && (
            <Facts
              label="Budgets"
              facts={page.budgets.map((budget) => [headingOf(budget.name), <Budget budget={budget} />])}
            />
          )}
          {tab === "usage" && <UsageReport tenant={tenant} />}
        </>
      )}
    </>
  );
}

export function Build({ tenant, name }: { tenant: string; name: string }) {
  const live = usePolling("build", { tenant, name }, 2000);
  const page = present(live.data);
  return (
    <>
      <Title text={name} trail={trailOf(tenant)}>
        {page && <Status state={page.state} />}
      </Title>
      <Notices {...live} />
      {page && (
        <Card title="Build log">
          {page.log ? (
            <FollowedText>{page.log}</FollowedText>
          ) : (
            <p class="empty">There is no build log yet.</p>
          )}
        </Card>
      )}
    </>
  );
}
