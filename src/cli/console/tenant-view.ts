/** Builds the data for a tenant's pages in the console. What the user may not read is replaced by a note. */

import { stripVTControlCharacters } from "node:util";
import { executorTypeOf, hasContent } from "../../api/defaults.ts";
import { FunctionAliases, Functions, HttpTriggers, Packages } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { transformPackage } from "../../api/packages.ts";
import { LATENCY_BOUNDS } from "../../api/usage-report.ts";
import type { Absent, BuildPage, Sample, TenantPage } from "../../console/api-types.ts";
import { ignoreStatus } from "../../kube/client.ts";
import { currentCondition } from "../../kube/conditions.ts";
import { fetchUsageReport } from "../client/usage.ts";
import type { Connection } from "../framework/context.ts";
import { listObjects, listPods } from "../resources/crud.ts";
import type { Contents } from "./inventory.ts";
import { noting, podRow, routeRow, rowOf, stateOfObject } from "./rows.ts";
import { addBudgets, tenantRow } from "./tenants-view.ts";

export function notAllowedIn(tenant: string): Absent {
  return { absent: `You may not see the tenant ${tenant}, or it does not exist.` };
}

export async function tenantView(
  connection: Connection,
  { tenants, objects }: Contents,
): Promise<TenantPage | Absent> {
  const { kube, namespace } = connection;
  if (tenants && !tenants.has(namespace)) return { absent: `The tenant ${namespace} does not exist.` };
  const functions = await listObjects(connection, Functions).catch(ignoreStatus(403));
  if (!functions) return notAllowedIn(namespace);

  const own = objects.filter(({ tenant }) => tenant === namespace);
  const row = tenantRow(namespace, tenants?.get(namespace), own);
  const notes = tenants ? [] : ["Only cluster administrators see a tenant's conditions and budgets."];
  const orNote = noting(notes);
  const [routes = [], packages, pods = [], activity, aliases = [], budgetNotes = []] = await Promise.all([
    orNote("Routes", listObjects(connection, HttpTriggers)),
    orNote("Builds", kube.list(Packages, { namespace }, { transform: transformPackage })),
    orNote("Pods", listPods(connection, { labelSelector: Label.executorType })),
    orNote("Charts", activityOf(connection)),
    listObjects(connection, FunctionAliases).catch(ignoreStatus(403, 404)),
    tenants && addBudgets(kube, [row]),
  ]);
  for (const alias of aliases) {
    const ready = currentCondition(alias, "Ready");
    if (ready?.status === "False")
      notes.push(
        `Alias "${alias.metadata.name}" of function "${alias.spec.functionName}" does not work. ${ready.message}`,
      );
  }
  return {
    ...row,
    functions: functions.map((fn) => rowOf(fn, [fn.spec.environment.name, executorTypeOf(fn)])),
    routes: routes.map(routeRow),
    triggers: own.flatMap(({ kind, name, detail = "", state }) =>
      kind === "Trigger" && state ? { name, cells: [detail], state } : [],
    ),
    builds: (packages?.items ?? [])
      .filter(({ spec }) => hasContent(spec.source))
      .map((pkg) => rowOf(pkg, [pkg.spec.environment.name, pkg.status?.buildstatus])),
    pods: pods.map(podRow),
    activity,
    notes: [...notes, ...budgetNotes].sort(),
  };
}

export async function activityOf(connection: Connection): Promise<Sample> {
  const { functions } = await fetchUsageReport(connection, connection.namespace);
  return { at: Date.now(), bounds: LATENCY_BOUNDS, functions };
}

export async function buildView({ kube, namespace }: Connection, name: string): Promise<BuildPage | Absent> {
  const pkg = await kube.get(Packages, { namespace, name });
  if (!pkg) return { absent: `The package ${name} does not exist in ${namespace}.` };
  return { state: stateOfObject(pkg), log: stripVTControlCharacters(pkg.status?.buildlog ?? "") };
}
