/** Builds the data for a function's pages in the console, and makes their changes. */

import { executorTypeOf, limitsOf } from "../../api/defaults.ts";
import { STATES } from "../../api/invocations.ts";
import { Functions, HttpTriggers } from "../../api/kinds.ts";
import { Label } from "../../api/names.ts";
import { runsFunction } from "../../api/versions/pods.ts";
import { withWorkers } from "../../api/workers.ts";
import { counted } from "../../base/data.ts";
import { HOUR, SECOND } from "../../base/time.ts";
import type { Absent, AsyncCallsPage, FunctionPage, LogPage, VersionsPage } from "../../console/api-types.ts";
import { hasStatus } from "../../kube/client.ts";
import { podNamespaces } from "../client/discovery.ts";
import { lastLines, listSources } from "../client/logs.ts";
import { findRequestLog } from "../client/request-logs.ts";
import { connectToStore } from "../client/store.ts";
import { mergeLogs, storedLog } from "../client/stored-logs.ts";
import { rollBack } from "../commands/function/rollback.ts";
import { usersOf, versionFields } from "../commands/function/versions.ts";
import type { Connection } from "../framework/context.ts";
import { withCapturedOutput } from "../output/terminal.ts";
import { listObjects, listPods } from "../resources/crud.ts";
import { noVersionsMessage, readHistory } from "../versions/history.ts";
import { aliasesOf } from "../versions/lookup.ts";
import { listTriggers } from "../versions/triggers.ts";
import { noting, podRow, routeRow, stateOfObject } from "./rows.ts";
import { activityOf, notAllowedIn } from "./tenant-view.ts";

const LOG_LINES = 500;
const MAX_CALLS = 100;

export async function functionView(connection: Connection, name: string): Promise<FunctionPage | Absent> {
  const { kube, namespace } = connection;
  const fn = await kube.get(Functions, { namespace, name }).catch((error: unknown) => {
    if (hasStatus(error, 403)) return null;
    throw error;
  });
  if (!fn)
    return fn === null
      ? notAllowedIn(namespace)
      : { absent: `The function ${name} does not exist in ${namespace}.` };
  const notes: string[] = [];
  const orNote = noting(notes);
  const [routes = [], pods = [], activity] = await Promise.all([
    orNote("Routes", listObjects(connection, HttpTriggers)),
    orNote("Pods", listPods(connection, { labelSelector: Label.executorType })),
    orNote("Charts", activityOf(connection)),
  ]);
  const fields = {
    Environment: fn.spec.environment.name ?? "",
    Executor: executorTypeOf(fn),
    Version: fn.status?.version ?? "",
    Timeout: `${limitsOf(fn).requestTimeoutMs / SECOND} s`,
  };
  const isOwn = ({ spec: { functionref } }: (typeof routes)[0]) =>
    functionref.name === name || Object.hasOwn(functionref.functionweights ?? {}, name);
  return {
    state: stateOfObject(fn),
    fields: Object.fromEntries(Object.entries(fields).filter(([, value]) => value)),
    routes: routes.filter(isOwn).map(routeRow),
    pods: withWorkers(pods)
      .filter((pod) => runsFunction(pod, name))
      .map(podRow),
    activity: activity && { ...activity, functions: activity.functions.filter((each) => each.name === name) },
    notes: notes.sort(),
  };
}

export async function versionsView(connection: Connection, name: string): Promise<VersionsPage> {
  const [history, aliases, triggers] = await Promise.all([
    readHistory(connection, name),
    aliasesOf(connection, name),
    listTriggers(connection),
  ]);
  const versions = history.versions.map((version) => {
    const {
      Published: publishedAt = "",
      Commit: commit = "",
      Description: description = "",
      State: state = "",
    } = versionFields(version);
    const serves = usersOf(version, history, aliases, triggers);
    return {
      name: version.metadata.name,
      publishedAt,
      commit,
      description,
      state,
      serves,
      isLive: version === history.live,
    };
  });
  const note =
    versions.length === 0
      ? noVersionsMessage(history.fn)
      : "The present code and settings are not a version.";
  return { versions, notes: history.live ? [] : [note] };
}

export async function rollBackTo(connection: Connection, name: string, version: string): Promise<string[]> {
  return (await withCapturedOutput(() => rollBack(connection, { name, to: version }))).output;
}

/** Returns the last lines of the function's pods, including those that are gone. */
export async function logView(
  connection: Connection,
  name: string,
  filter: string,
  hours: number,
): Promise<LogPage> {
  const { kube } = connection;
  const query = { namespaces: await podNamespaces(connection), name };
  const search = {
    grep: filter || undefined,
    since: hours > 0 ? Math.floor(Date.now() - hours * HOUR) : undefined,
    tailLines: LOG_LINES,
  };
  const liveLog = async () => {
    const sources = await listSources(kube, query);
    return filter || hours > 0
      ? (await findRequestLog(kube, sources, search)).entries
      : lastLines(kube, sources, LOG_LINES);
  };
  const { result, output } = await withCapturedOutput(() =>
    Promise.all([liveLog(), storedLog(connection, query, search)]),
  );
  const lines = mergeLogs(...result, LOG_LINES).map(({ time, text }) => ({ time, text }));
  return {
    lines,
    notes: [...output, ...(lines.length === LOG_LINES ? [`These are the last ${LOG_LINES} lines.`] : [])],
  };
}

export async function asyncCallsView(
  connection: Connection,
  name: string,
  state: string,
): Promise<AsyncCallsPage> {
  const store = await connectToStore(connection);
  const found = await store("listInvocations", {
    function: name,
    state: STATES.find((each) => each === state),
    limit: MAX_CALLS + 1,
  });
  return {
    calls: found.slice(0, MAX_CALLS).map(({ id, state, attempts, enqueuedAt, reason, lastError }) => ({
      id,
      state,
      attempts,
      acceptedAt: enqueuedAt,
      error: [reason, lastError].filter(Boolean).join(": "),
    })),
    notes: found.length > MAX_CALLS ? [`These are the newest ${MAX_CALLS}.`] : [],
  };
}

/** Queues one dead letter of the function again, or with the id `all`, each of them. */
export async function redrive(connection: Connection, name: string, id: string): Promise<string[]> {
  const store = await connectToStore(connection);
  const { count } = await store("redrive", { function: name, ids: id === "all" ? undefined : [id] });
  return [`${counted(count, "dead letter")} redriven`];
}
