/** The `clad function log` command, which prints or follows the logs of a function's pods. */

import { environmentOf } from "../../../api/function-pods.ts";
import { Functions, type Fn } from "../../../api/kinds.ts";
import { passes } from "../../../api/log-lines.ts";
import { UserError } from "../../../base/errors.ts";
import { terminationSignal } from "../../../base/time.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { refOf, type Stored } from "../../../kube/objects.ts";
import { action, integer, oneOf, since, text, toggle, unlisted } from "../../framework/flags.ts";
import {
  follow,
  listSources,
  lastLines,
  type LogEntry,
  type LogQuery,
  type LogSource,
} from "../../client/logs.ts";
import {
  findRequestLog,
  hasRequestIds,
  MAX_REQUEST_LINES,
  type RequestLogQuery,
} from "../../client/request-logs.ts";
import { podNamespaces } from "../../client/discovery.ts";
import { NAME } from "../../resources/common-flags.ts";
import { mustGet } from "../../resources/crud.ts";
import { print, warn } from "../../output/terminal.ts";
import { select, SELECTOR } from "../../versions/lookup.ts";
import { versionsIn } from "../../../api/versions/pods.ts";
import { mergeLogs, storedLog } from "../../client/stored-logs.ts";
import { checkedName } from "../../framework/context.ts";

export const DBTYPE = oneOf(
  ["kubernetes", "influxdb", "loki"],
  "where to read the logs from; only kubernetes is supported",
);

const LOKI_FILTERS = {
  "trace-id": unlisted(text("")),
  level: unlisted(text("")),
};

const WHERE_TO_FIND_ID = "The id is in the response's header X-Fission-Request-Id.";

/** Rejects the flags of Fission's CLI that need a log database. */
export function requirePodLogs(flags: { dbtype?: string }): void {
  const { dbtype = "kubernetes" } = flags;
  const filter = Object.keys(LOKI_FILTERS).find((name) => name in flags);
  if (dbtype === "kubernetes" && !filter) return;
  throw new UserError(
    `--${filter ?? `dbtype ${dbtype}`} needs a log database, but clad reads logs only from pods and the state store. Leave the flag out, or query your log database by the pod label functionName.`,
  );
}

export const log = action({
  names: ["log", "logs"],
  summary: "print the logs of a function's pods, including pods that are gone",
  flags: {
    ...NAME,
    ...SELECTOR,
    follow: toggle("keep printing new lines, including those of new pods", "f"),
    reverse: toggle("print the newest line first", "r"),
    "request-id": text(
      "print only the lines of the request with this X-Fission-Request-Id, on a built-in runtime",
    ),
    since: since("print only the lines since this time, such as 2h, 3d or 2030-01-31T12:00:00Z"),
    grep: text("print only the lines that contain this text"),
    recordcount: integer(
      "the number of lines to print (default 20, or 10000 with --since, --grep or --request-id)",
    ),
    detail: toggle("print the time and the pod name before each line", "d"),
    pod: text("print only the log of this pod"),
    "all-pods": toggle("print the logs of all pods (the default)"),
    "pod-namespace": text("look for pods only in this namespace (default: all of the tenant's)"),
    dbtype: DBTYPE,
    ...LOKI_FILTERS,
  },
  async run(flags, session) {
    requirePodLogs(flags);
    const connection = await session.connect();
    const { kube } = connection;
    const { name, pod, recordcount, grep } = flags;
    // An id that was cut from a response's headers can end with a carriage return.
    const requestId = flags["request-id"]?.trim();
    if (requestId === "") throw new UserError(`--request-id is empty. ${WHERE_TO_FIND_ID}`);
    const isSearch = (requestId ?? grep ?? flags.since) !== undefined;
    const search = {
      requestId,
      grep,
      since: flags.since,
      tailLines: recordcount ?? (isSearch ? MAX_REQUEST_LINES : 20),
    };
    // The log of a function that has been deleted is still stored.
    const isPinned = (flags.alias ?? flags.version) !== undefined;
    const fn = await (isPinned || flags.follow
      ? mustGet(connection, Functions, name)
      : kube.get(Functions, { namespace: connection.namespace, name: checkedName(name, "name") }));
    const namespaces = flags["pod-namespace"] ? [flags["pod-namespace"]] : await podNamespaces(connection);
    const query = { namespaces, name, pod, selection: fn && (await select(connection, fn, flags)) };
    const printer = new LogPrinter(kube, fn, flags.detail);
    const show = (entry: LogEntry) => printer.add(entry);
    if (flags.follow && !isSearch)
      return follow(kube, { ...query, tailLines: search.tailLines }, show, terminationSignal());

    const [live, stored] = await Promise.all([
      liveLog(kube, query, search, isSearch),
      storedLog(connection, query, search),
    ]);
    const entries = mergeLogs(live.entries, stored, search.tailLines);
    if (!fn && entries.length === 0) await mustGet(connection, Functions, name);
    explain(entries, live, { query, search, isSearch, follows: flags.follow });
    (flags.reverse && !flags.follow ? entries.reverse() : entries).forEach(show);
    const showMatch = (entry: LogEntry) => passes(entry, search) && show(entry);
    if (flags.follow)
      await follow(kube, { ...query, readUntil: live.readUntil }, showMatch, terminationSignal());
    await printer.printed;
  },
});

/**
 * Prints log lines in order. Before lines of another version than the last, it names that version on standard
 * error, so that standard output has only the log.
 */
class LogPrinter {
  printed = Promise.resolve();
  readonly #kube: KubeClient;
  readonly #isDetailed: boolean;
  readonly #versionOfPod = new Map<string, string>();
  #fn: Stored<Fn> | undefined;
  #lastVersion = "";

  constructor(kube: KubeClient, fn: Stored<Fn> | undefined, isDetailed = false) {
    this.#kube = kube;
    this.#fn = fn;
    this.#isDetailed = isDetailed;
  }

  add(entry: LogEntry): void {
    this.printed = this.printed.then(async () => {
      // A script may read both streams together, and expect only the log.
      const version = process.stderr.isTTY || this.#isDetailed ? await this.#versionOf(entry) : "";
      if (version !== this.#lastVersion) warn(`==> ${version || "unknown version"} <==`);
      this.#lastVersion = version;
      print(this.#isDetailed ? `${entry.time} ${entry.pod} ${entry.text}` : entry.text);
    });
  }

  async #versionOf({ pod, source, version: stored }: LogEntry): Promise<string> {
    const known = this.#versionOfPod.get(pod);
    if (known !== undefined || !source || !this.#fn) return known ?? stored ?? "";
    const ref = refOf(this.#fn);
    // A pod that starts during --follow can run a version that was published after the command began.
    if (this.#fn.spec.versioning && versionsIn(source, this.#fn).length === 0)
      this.#fn = (await this.#kube.get(Functions, ref).catch(() => undefined)) ?? this.#fn;
    const version = versionsIn(source, this.#fn).join(", ");
    this.#versionOfPod.set(pod, version);
    return version;
  }
}

async function liveLog(kube: KubeClient, query: LogQuery, search: RequestLogQuery, isSearch: boolean) {
  const sources = await listSources(kube, query);
  if (isSearch) return { sources, ...(await findRequestLog(kube, sources, search)) };
  return {
    sources,
    entries: await lastLines(kube, sources, search.tailLines),
    total: 0,
    readUntil: undefined,
  };
}

/** Says why there are no lines, or that there are more. It throws where a script should see a failure. */
function explain(
  entries: LogEntry[],
  { sources, total }: { sources: LogSource[]; total: number },
  {
    query,
    search,
    isSearch,
    follows,
  }: { query: LogQuery; search: RequestLogQuery; isSearch: boolean; follows?: boolean },
): void {
  const { requestId, tailLines } = search;
  if (total > tailLines)
    warn(
      `These are the last ${tailLines} of the ${requestId ? "request's " : ""}${total} lines. --recordcount sets that number.`,
    );
  else if (isSearch && entries.length === MAX_REQUEST_LINES)
    warn(`These are the last ${tailLines} lines. --recordcount sets that number.`);
  if (entries.length > 0 || tailLines === 0) return;
  if (requestId && follows)
    return warn(`No line has the request id ${requestId} yet. ${whyNoLines(sources, query)}`);
  if (requestId)
    throw new UserError(`No line has the request id ${requestId}. ${whyNoLines(sources, query)}`);
  if (isSearch) return warn("No line matches.");
  if (sources.length === 0)
    throw new UserError(`${noPodMessage(query)} Call the function, or pass --follow.`);
}

function whyNoLines(sources: LogSource[], query: LogQuery): string {
  const [first] = sources;
  if (!first) return noPodMessage(query);
  if (sources.some(hasRequestIds))
    return `The log may have expired, or the request may not have reached function "${query.name}". ${WHERE_TO_FIND_ID}`;
  const env = environmentOf(first.pod)?.name;
  const fix = env ? `, or run "clad env update --name ${env} --runtime NAME"` : "";
  return `Only a built-in runtime adds the id to log lines, and this function's pods run an image. Leave --request-id out${fix}.`;
}

function noPodMessage({ name, pod, selection }: LogQuery): string {
  const of = selection ? ` of ${selection.versions.join(" or ")}` : "";
  return `Function "${name}" has no pod${pod ? ` ${pod}` : ""}${of} now, and no stored log.`;
}
