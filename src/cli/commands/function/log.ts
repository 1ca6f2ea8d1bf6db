/** The `clad function log` command, which prints or follows the logs of a function's pods. */

import { environmentOf } from "../../../api/function-pods.ts";
import { Functions, type Fn } from "../../../api/kinds.ts";
import { hasRequestId } from "../../../api/request-log.ts";
import { UserError } from "../../../base/errors.ts";
import { terminationSignal } from "../../../base/time.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { refOf, type Stored } from "../../../kube/objects.ts";
import { action, integer, oneOf, text, toggle, unlisted } from "../../framework/flags.ts";
import {
  follow,
  listSources,
  recentLog,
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
    `--${filter ?? `dbtype ${dbtype}`} needs a log database, but clad reads logs only from pods. Leave the flag out, or query your log database by the pod label functionName.`,
  );
}

export const log = action({
  names: ["log", "logs"],
  summary: "print the logs of a function's pods",
  flags: {
    ...NAME,
    ...SELECTOR,
    follow: toggle("keep printing new lines, including those of new pods", "f"),
    reverse: toggle("print the newest line first", "r"),
    "request-id": text(
      "print only the lines of the request with this X-Fission-Request-Id, on a built-in runtime",
    ),
    recordcount: integer("the number of lines to print (default 20, or 10000 with --request-id)"),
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
    const { name, pod, recordcount } = flags;
    const fn = await mustGet(connection, Functions, name);
    const selection = await select(connection, fn, flags);
    const printer = new LogPrinter(kube, fn, flags.detail);
    const show = (entry: LogEntry) => printer.add(entry);

    const namespaces = flags["pod-namespace"] ? [flags["pod-namespace"]] : await podNamespaces(connection);
    const query = { namespaces, name, pod, selection };
    // An id that was cut from a response's headers can end with a carriage return.
    const requestId = flags["request-id"]?.trim();
    if (requestId === "") throw new UserError(`--request-id is empty. ${WHERE_TO_FIND_ID}`);
    const request = requestId && { requestId, tailLines: recordcount ?? MAX_REQUEST_LINES };
    const tailLines = recordcount ?? 20;
    if (flags.follow && request) return followRequest(kube, query, request, show);
    if (flags.follow) return follow(kube, { ...query, tailLines }, show, terminationSignal());

    const entries = await (request
      ? requestLines(kube, query, request)
      : recentLog(kube, { ...query, tailLines }));
    if (!entries) throw new UserError(`${noPodMessage(query)} Call the function, or pass --follow.`);
    (flags.reverse ? entries.reverse() : entries).forEach(show);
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
  #fn: Stored<Fn>;
  #lastVersion = "";

  constructor(kube: KubeClient, fn: Stored<Fn>, isDetailed = false) {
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

  async #versionOf({ pod, source }: LogEntry): Promise<string> {
    const known = this.#versionOfPod.get(pod);
    if (known !== undefined || !source) return known ?? "";
    const ref = refOf(this.#fn);
    // A pod that starts during --follow can run a version that was published after the command began.
    if (this.#fn.spec.versioning && versionsIn(source, this.#fn).length === 0)
      this.#fn = (await this.#kube.get(Functions, ref).catch(() => undefined)) ?? this.#fn;
    const version = versionsIn(source, this.#fn).join(", ");
    this.#versionOfPod.set(pod, version);
    return version;
  }
}

async function requestLines(
  kube: KubeClient,
  query: LogQuery,
  request: RequestLogQuery,
): Promise<LogEntry[]> {
  const sources = await listSources(kube, query);
  const { entries, total } = await findRequestLog(kube, sources, request);
  if (total === 0)
    throw new UserError(`No line has the request id ${request.requestId}. ${whyNoLines(sources, query)}`);
  if (total > entries.length)
    warn(
      `These are the last ${entries.length} of the request's ${total} lines. --recordcount sets that number.`,
    );
  return entries;
}

/** Prints the request's earlier lines from all pods in order, and then continues each log from where it was read. */
async function followRequest(
  kube: KubeClient,
  query: LogQuery,
  request: RequestLogQuery,
  show: (entry: LogEntry) => void,
): Promise<void> {
  const sources = await listSources(kube, query);
  const { entries, total, readUntil } = await findRequestLog(kube, sources, request);
  entries.forEach(show);
  if (total === 0) warn(`No line has the request id ${request.requestId} yet. ${whyNoLines(sources, query)}`);
  const showMatch = (entry: LogEntry) => hasRequestId(entry.text, request.requestId) && show(entry);
  await follow(kube, { ...query, readUntil }, showMatch, terminationSignal());
}

function whyNoLines(sources: LogSource[], query: LogQuery): string {
  const [first] = sources;
  if (!first) return noPodMessage(query);
  if (sources.some(hasRequestIds))
    return `The request's pod may have been deleted with its log, or the request may not have reached function "${query.name}". ${WHERE_TO_FIND_ID}`;
  const env = environmentOf(first.pod)?.name;
  const fix = env ? `, or run "clad env update --name ${env} --runtime NAME"` : "";
  return `Only a built-in runtime adds the id to log lines, and this function's pods run an image. Leave --request-id out${fix}.`;
}

function noPodMessage({ name, pod, selection }: LogQuery): string {
  const of = selection ? ` of ${selection.versions.join(" or ")}` : "";
  return `Function "${name}" has no pod${pod ? ` ${pod}` : ""}${of} now, and logs are deleted with their pod.`;
}
