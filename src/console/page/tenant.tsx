/** Renders one tenant's page. */

import { useEffect, useState } from "preact/hooks";
import { pointsOf } from "../series.ts";
import type { Sample } from "../api-types.ts";
import { usePolling } from "./api.ts";
import { InvokeForm } from "./invoke-form.tsx";
import { Charts, WINDOW_MS } from "./charts.tsx";
import { Log } from "./log.tsx";
import { Budget, budgetTitle, Notices, Status, Table } from "./components.tsx";

export function Tenant({ tenant, fn, build }: { tenant: string; fn?: string; build?: string }) {
  const live = usePolling("tenant", { tenant }, 2000);
  const { data: page } = live;
  const [samples, setSamples] = useState<Sample[]>([]);
  useEffect(() => {
    const latest = page?.activity;
    if (latest) setSamples((all) => [...all.filter(({ at }) => at > latest.at - WINDOW_MS), latest]);
  }, [page]);
  const here = `#/tenants/${tenant}`;

  return (
    <>
      <div class="title">
        <h1>
          {(fn ?? build) ? (
            <>
              <a href={here}>{tenant}</a> / {fn ?? build}
            </>
          ) : (
            tenant
          )}
        </h1>
        <div class="conditions">
          {page?.conditions.map((condition) => (
            <Status state={condition} label={condition.type} />
          ))}
        </div>
      </div>
      <Notices {...live} notes={page?.notes} />
      {page && (
        <>
          {page.activity && <Charts points={pointsOf(samples, fn)} />}
          {fn && (
            <div class="pair" key={fn}>
              <InvokeForm tenant={tenant} name={fn} />
              <Log of="log" tenant={tenant} name={fn} />
            </div>
          )}
          {build && <Log key={build} of="buildLog" tenant={tenant} name={build} />}
          <div class="pair">
            <Table
              title="Functions"
              columns={["Name", "Environment", "Executor", "State"]}
              rows={page.functions}
              linkTo={(name) => `${here}/functions/${name}`}
              chosen={fn}
            />
            <Table
              title="Routes"
              columns={["Name", "Methods", "Path", "Function", "State"]}
              rows={page.routes}
            />
            <Table title="Pods" columns={["Name", "Function", "Environment", "State"]} rows={page.pods} />
            <Table
              title="Builds"
              columns={["Package", "Environment", "Build", "State"]}
              rows={page.builds}
              linkTo={(name) => `${here}/builds/${name}`}
              chosen={build}
            />
          </div>
          {page.budgets.length > 0 && (
            <dl class="card budgets" aria-label="Budget usage">
              {page.budgets.map((budget) => (
                <div>
                  <dt>{budgetTitle(budget.name)}</dt>
                  <dd>
                    <Budget budget={budget} />
                  </dd>
                </div>
              ))}
            </dl>
          )}
        </>
      )}
    </>
  );
}
