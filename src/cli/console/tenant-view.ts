/** Builds the data for a tenant's page in the console. What the user may not read is replaced by a note. */

import { stripVTControlCharacters } from "node:util";
import { LATENCY_BOUNDS } from "../../api/usage-report.ts";
import { executorTypeOf, hasContent } from "../../api/defaults.ts";
import { executorOf, functionsIn, isReady, stateOf, type FunctionPod } from "../../api/function-pods.ts";
import { FunctionAliases, Functions, HttpTriggers, Packages } from "../../api/kinds.ts";
import { HTTP_METHODS, Label } from "../../api/names.ts";
import { transformPackage } from "../../api/packages.ts";
import { UserError } from "../../base/errors.ts";
import { KIB } from "../../base/streams.ts";
import { ignoreStatus } from "../../kube/client.ts";
import type { CallResult, Row, TenantPage, TenantRow } from "../../console/api-types.ts";
import { currentCondition, type HasConditions } from "../../kube/conditions.ts";
import type { Stored } from "../../kube/objects.ts";
import { ROUTES } from "../commands/route.ts";
import { callFunction, type FunctionCall } from "../client/invoke.ts";
import { formatError } from "../framework/format-error.ts";
import { recentLog } from "../client/logs.ts";
import { podNamespaces } from "../client/discovery.ts";
import { listObjects, listPods, mustGet } from "../resources/crud.ts";
import type { Connection } from "../framework/context.ts";
import { fetchUsageReport } from "../client/usage.ts";
import { withWorkers } from "../../api/workers.ts";

const LOG_LINES = 200;
const MAX_RESPONSE_BYTES = 256 * KIB;

export async function tenantView(connection: Connection, row: TenantRow | undefined): Promise<TenantPage> {
  const { kube, namespace } = connection;
  // The whole page fails if the user may not list Functions.
  const functions = await listObjects(connection, Functions);
  const notes: string[] = [];
  const orNote = <T>(what: string, read: Promise<T>) =>
    read.catch((error: unknown) => void notes.push(`${what} are not shown. ${formatError(error)}`));
  const [routes = [], packages, pods = [], activity, aliases = []] = await Promise.all([
    orNote("Routes", listObjects(connection, HttpTriggers)),
    orNote("Builds", kube.list(Packages, { namespace }, { transform: transformPackage })),
    orNote("Pods", listPods(connection, { labelSelector: Label.executorType })),
    orNote("Charts", fetchUsageReport(connection, namespace)),
    listObjects(connection, FunctionAliases).catch(ignoreStatus(403, 404)),
  ]);
  for (const alias of aliases) {
    const ready = currentCondition(alias, "Ready");
    if (ready?.status === "False")
      notes.push(
        `Alias "${alias.metadata.name}" of function "${alias.spec.functionName}" does not work. ${ready.message}`,
      );
  }

  return {
    conditions: row?.conditions ?? [],
    budgets: row?.budgets ?? [],
    functions: functions.map((fn) => rowOf(fn, [fn.spec.environment.name, executorTypeOf(fn)])),
    routes: routes.map((route) =>
      rowOf(
        route,
        Object.values(ROUTES.columns).map((cell) => cell(route)),
      ),
    ),
    builds: (packages?.items ?? [])
      .filter(({ spec }) => hasContent(spec.source))
      .map((pkg) => rowOf(pkg, [pkg.spec.environment.name, pkg.status?.buildstatus])),
    pods: pods.map(podRow),
    activity: activity && { at: Date.now(), bounds: LATENCY_BOUNDS, functions: activity.functions },
    notes: notes.sort(),
  };
}

function rowOf(object: Stored<HasConditions>, cells: (string | number | undefined)[]): Row {
  const pending = { status: "Unknown", reason: "Pending", message: "" } as const;
  return {
    name: object.metadata.name,
    cells: cells.map((cell) => String(cell ?? "")),
    state: currentCondition(object, "Ready") ?? pending,
  };
}

function podRow(pod: FunctionPod): Row {
  const isBuilder = executorOf(pod) === "builder";
  const reason = isBuilder ? "builder" : stateOf(pod);
  const waiting = pod.status?.containerStatuses?.find(({ state }) => state?.waiting)?.state?.waiting;
  const functions = withWorkers([pod])
    .flatMap(functionsIn)
    .map(({ name }) => name);
  return {
    name: pod.metadata.name,
    cells: [functions.join(", "), pod.metadata.labels?.[Label.environmentName] ?? ""],
    state: {
      status: isReady(pod) && ["builder", "warm", "serving"].includes(reason) ? "True" : "Unknown",
      reason: waiting?.reason ?? reason,
      message: waiting?.message ?? "",
    },
  };
}

export async function logView(connection: Connection, name: string): Promise<string> {
  const namespaces = await podNamespaces(connection);
  const entries = await recentLog(connection.kube, { namespaces, name, tailLines: LOG_LINES });
  return entries?.map(({ time, text }) => `${time.slice(11, 19)}  ${text}`).join("\n") ?? "";
}

export async function buildLogView(connection: Connection, name: string): Promise<string> {
  return stripVTControlCharacters((await mustGet(connection, Packages, name)).status?.buildlog ?? "");
}

export async function callView(connection: Connection, request: FunctionCall): Promise<CallResult> {
  if (!HTTP_METHODS.some((method) => method === request.method))
    throw new UserError(`Choose a method from ${HTTP_METHODS.join(", ")}.`);
  return callFunction(connection, request, async ({ status, headers, body }) => {
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of body as AsyncIterable<Buffer>) {
      chunks.push(chunk);
      if ((size += chunk.length) > MAX_RESPONSE_BYTES) break;
    }
    const text = Buffer.concat(chunks).toString("utf8", 0, MAX_RESPONSE_BYTES);
    return { status, type: headers["content-type"] ?? "", text, isTruncated: size > MAX_RESPONSE_BYTES };
  });
}
