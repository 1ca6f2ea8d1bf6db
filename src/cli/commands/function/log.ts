/** The `clad function log` command, which prints or follows the logs of a function's pods. */

import type { FunctionPod } from "../../../api/function-pods.ts";
import { Functions } from "../../../api/kinds.ts";
import { getOrCreate } from "../../../base/data.ts";
import { messageOf, UserError } from "../../../base/errors.ts";
import { SECOND, sleepOrAbort, terminationSignal } from "../../../base/time.ts";
import type { KubeClient, Scope } from "../../../kube/client.ts";
import { Pods } from "../../../kube/kinds.ts";
import { listAndWatch } from "../../../kube/reflector.ts";
import { action, integer, oneOf, text, toggle, unlisted } from "../../framework/flags.ts";
import { podScope, readLog, recentLog, sourcesOf, type LogEntry, type LogSource } from "../../client/logs.ts";
import { podNamespaces } from "../../client/discovery.ts";
import { NAME } from "../../resources/common-flags.ts";
import { mustGet } from "../../resources/crud.ts";
import { warnOnce, print } from "../../output/terminal.ts";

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
    if (flags.follow) {
      const followIn = (namespace: string) =>
        follow({ kube, scope: podScope(namespace, pod), name, tailLines, show });
      return void (await Promise.all(namespaces.map(followIn)));
    }
    const entries = await recentLog(kube, { namespaces, name, pod, tailLines });
    if (!entries) {
      throw new UserError(
        `Function "${name}" has no pod${pod ? ` ${pod}` : ""} now, and logs are deleted with their pod. Call the function, or pass --follow.`,
      );
    }
    (flags.reverse ? entries.reverse() : entries).forEach(show);
  },
});

async function follow(options: {
  kube: KubeClient;
  scope: Scope;
  name: string;
  tailLines: number;
  show: (entry: LogEntry) => void;
}) {
  const { kube, scope, name: fn, tailLines, show } = options;
  const signal = terminationSignal();
  const followed = new Map<string, Set<string>>();

  /**
   * Reads a log for as long as its pod exists. It reconnects, because the stream ends when the container
   * restarts or a proxy times out.
   */
  const keepReading = async (source: LogSource, tail: number | undefined) => {
    const { uid, name } = source.pod.metadata;
    let last = "";
    while (followed.has(uid) && !signal.aborted) {
      const seen = last;
      const from = seen ? { sinceTime: seen.replace(/\.\d+/, "") } : { tailLines: tail };
      await readLog(kube, source, { ...from, follow: true, signal }, (entry) => {
        if (entry.time <= seen) return;
        last = entry.time;
        show(entry);
      }).catch(
        (error: unknown) => signal.aborted || warnOnce(`Lost the log of ${name}: ${messageOf(error)}`),
      );
      await sleepOrAbort(SECOND, signal);
    }
  };
  const attach = (pod: FunctionPod, tail?: number) => {
    const containers = getOrCreate(followed, pod.metadata.uid, () => new Set());
    for (const source of sourcesOf(pod, fn).filter(({ container }) => !containers.has(container))) {
      containers.add(source.container);
      void keepReading(source, tail);
    }
  };
  await listAndWatch(
    { kube, kind: Pods, scope },
    {
      replace({ items }) {
        for (const uid of followed.keys())
          if (!items.some((pod) => pod.metadata.uid === uid)) followed.delete(uid);
        for (const pod of items) attach(pod, tailLines);
      },
      change: (pod, deleted) => (deleted ? followed.delete(pod.metadata.uid) : attach(pod)),
      health: (error) => error && warnOnce(`Cannot watch for new pods: ${messageOf(error)}`),
    },
    signal,
  );
}
