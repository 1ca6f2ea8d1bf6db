/** Searches the logs of live pods, such as for the lines that a built-in runtime has marked with a request's id. */

import { hasBuiltInRuntime } from "../../api/function-pods.ts";
import { passes, type LogFilter } from "../../api/log-lines.ts";
import { createLimiter } from "../../base/limiter.ts";
import type { KubeClient } from "../../kube/client.ts";
import { keepLast, readLog, sourceKey, type LogEntry, type LogSource } from "./logs.ts";

/** The most lines of one request that are kept by default. Any number of requests can have the same id. */
export const MAX_REQUEST_LINES = 10_000;

const CONCURRENT_READS = 16;

export interface RequestLogQuery extends LogFilter {
  /** How many of the request's last lines to keep. */
  tailLines: number;
  /** How far back to search. The default is the whole log. */
  sinceSeconds?: number;
  signal?: AbortSignal;
}

export interface RequestLog {
  /** Oldest first. */
  entries: LogEntry[];
  /** The number of the request's lines, including those that were not kept. */
  total: number;
  /** The time of the last line of each log, by `sourceKey`. */
  readUntil: Map<string, string>;
}

export async function findRequestLog(
  kube: KubeClient,
  sources: LogSource[],
  { tailLines, sinceSeconds, signal, ...filter }: RequestLogQuery,
): Promise<RequestLog> {
  const sinceTime = filter.since ? new Date(filter.since).toISOString().replace(/\.\d+/, "") : undefined;
  const options = { sinceSeconds, sinceTime, signal };
  const found: RequestLog = { entries: [], total: 0, readUntil: new Map() };
  const search = async (source: LogSource) => {
    const key = sourceKey(source);
    const onEntry = (entry: LogEntry) => {
      found.readUntil.set(key, entry.time);
      if (!passes(entry, filter)) return;
      found.total++;
      if (found.entries.push(entry) > 2 * tailLines) keepLast(found.entries, tailLines);
    };
    // The request may be what made the container exit.
    if (hasRestarted(source)) await readLog(kube, source, { ...options, previous: true }, onEntry);
    await readLog(kube, source, options, onEntry);
  };
  const limit = createLimiter(CONCURRENT_READS);
  await Promise.all(sources.map((source) => limit(() => search(source))));
  keepLast(found.entries, tailLines);
  return found;
}

/** Returns whether the log is that of a built-in runtime, and so has request ids. */
export function hasRequestIds({ pod }: LogSource): boolean {
  return hasBuiltInRuntime(pod);
}

/** Returns whether the container is in a later run. While it waits to restart, its log is still that of the last run. */
function hasRestarted({ pod, container }: LogSource): boolean {
  const status = pod.status?.containerStatuses?.find(({ name }) => name === container);
  return Boolean(status?.restartCount) && !status?.state?.waiting;
}
