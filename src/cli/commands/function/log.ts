/** The `clad function log` command, which prints or follows the logs of a function's pods. */

import { Functions } from "../../../api/kinds.ts";
import { UserError } from "../../../base/errors.ts";
import { terminationSignal } from "../../../base/time.ts";
import { action, integer, oneOf, text, toggle, unlisted } from "../../framework/flags.ts";
import { follow, recentLog, type LogEntry } from "../../client/logs.ts";
import { podNamespaces } from "../../client/discovery.ts";
import { NAME } from "../../resources/common-flags.ts";
import { mustGet } from "../../resources/crud.ts";
import { print } from "../../output/terminal.ts";

export const DBTYPE = oneOf(
  ["kubernetes", "influxdb", "loki"],
  "where to read the logs from; only kubernetes is supported",
);

const LOKI_FILTERS = {
  "request-id": unlisted(text("")),
  "trace-id": unlisted(text("")),
  level: unlisted(text("")),
};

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
    follow: toggle("keep printing new lines, including those of new pods", "f"),
    reverse: toggle("print the newest line first", "r"),
    recordcount: integer("the number of lines to print (default 20)"),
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
    const { name, pod, recordcount: tailLines = 20 } = flags;
    await mustGet(connection, Functions, name);
    const show = (entry: LogEntry) =>
      print(flags.detail ? `${entry.time} ${entry.pod} ${entry.text}` : entry.text);

    const namespaces = flags["pod-namespace"] ? [flags["pod-namespace"]] : await podNamespaces(connection);
    const query = { namespaces, name, pod, tailLines };
    if (flags.follow) return follow(kube, query, show, terminationSignal());
    const entries = await recentLog(kube, query);
    if (!entries) {
      throw new UserError(
        `Function "${name}" has no pod${pod ? ` ${pod}` : ""} now, and logs are deleted with their pod. Call the function, or pass --follow.`,
      );
    }
    (flags.reverse ? entries.reverse() : entries).forEach(show);
  },
});
