/** Reads the logs of a function's pods. */

import { FUNCTION_SELECTOR, type FunctionPod } from "../../api/function-pods.ts";
import { splitWorkerName } from "../../api/worker-protocol.ts";
import { isWorker, ofPod, podRefOf, withWorkers, workerNameOf } from "../../api/workers.ts";
import { Annotation, FETCHER_CONTAINER } from "../../api/names.ts";
import { compareText, getOrCreate } from "../../base/data.ts";
import { messageOf } from "../../base/errors.ts";
import { lines } from "../../base/streams.ts";
import { linkedAbortController, MINUTE, SECOND, sleepOrAbort } from "../../base/time.ts";
import { ignoreStatus, pathOf, withQuery, type KubeClient, type Scope } from "../../kube/client.ts";
import { Pods } from "../../kube/kinds.ts";
import { listAndWatch } from "../../kube/reflector.ts";
import { warnOnce } from "../output/terminal.ts";
import { runsFunction } from "../../api/versions/pods.ts";
import type { Selection } from "../versions/lookup.ts";
import { parseLogLine } from "../../api/log-lines.ts";

export interface LogEntry {
  time: string;
  pod: string;
  text: string;
  /** The pod, as it was when its log was opened. */
  source?: FunctionPod;
  /** For a stored line: the version that its pod ran, if that is known. */
  version?: string;
}

export interface LogQuery {
  /** The namespaces of the tenant's pods. */
  namespaces: string[];
  /** The function's name. */
  name: string;
  pod?: string;
  /** Selects the pods of some versions, in place of all of the function's pods. */
  selection?: Selection;
  /** How many of the last lines to read. The default is all of them. */
  tailLines?: number;
  /** For `follow`: the time of the last line that has been read already from each log, by `sourceKey`. */
  readUntil?: Map<string, string>;
}

export interface LogSource {
  pod: FunctionPod;
  container: string;
}

/** The parameters of the API server's log request. */
interface ReadOptions {
  tailLines?: number;
  sinceTime?: string;
  sinceSeconds?: number;
  follow?: true;
  previous?: true;
  signal?: AbortSignal;
}

function podScope(namespace: string, pod: string | undefined): Scope {
  return { namespace, labelSelector: FUNCTION_SELECTOR, fieldSelector: pod && `metadata.name=${ofPod(pod)}` };
}

export async function lastLines(
  kube: KubeClient,
  sources: LogSource[],
  tailLines: number,
): Promise<LogEntry[]> {
  const entries: LogEntry[] = [];
  await Promise.all(
    sources.map((source) => readLog(kube, source, { tailLines }, (entry) => entries.push(entry))),
  );
  keepLast(entries, tailLines);
  return entries;
}

/** Sorts the lines by time, and removes all but the last `count`. */
export function keepLast(entries: LogEntry[], count: number): void {
  entries.sort((a, b) => compareText(a.time, b.time)).splice(0, entries.length - count);
}

export async function listSources(kube: KubeClient, query: LogQuery): Promise<LogSource[]> {
  const { namespaces, pod } = query;
  const lists = await Promise.all(namespaces.map((namespace) => kube.list(Pods, podScope(namespace, pod))));
  return lists.flatMap(({ items }) => withWorkers(items).flatMap((each) => sourcesOf(each, query)));
}

export function sourceKey({ pod, container }: LogSource): string {
  return `${pod.metadata.uid}/${container}`;
}

/** Returns the containers of a pod that have a log of the query's function. */
function sourcesOf(pod: FunctionPod, { name: fn, pod: named, selection }: LogQuery): LogSource[] {
  if (named?.includes("/") && named !== pod.metadata.name) return [];
  if (!runsFunction(pod, fn) || selection?.hasPod(pod) === false) return [];
  return (pod.status?.containerStatuses ?? []).flatMap(({ name, containerID }) =>
    containerID && name !== FETCHER_CONTAINER ? { pod, container: name } : [],
  );
}

export async function readLog(
  kube: KubeClient,
  source: LogSource,
  options: ReadOptions,
  onEntry: (entry: LogEntry) => unknown,
): Promise<void> {
  if (!isWorker(source.pod)) return readLines(kube, source, options, onEntry);
  // The kubelet would count the lines of the pod's other workers too, so the last lines are chosen here.
  const { tailLines, follow, ...rest } = options;
  const startedAt = Date.parse(source.pod.metadata.annotations?.[Annotation.claimedAt] ?? "") || MINUTE;
  const sinceTime =
    rest.sinceTime ?? (rest.sinceSeconds ? undefined : new Date(startedAt - MINUTE).toISOString());
  if (tailLines === undefined) return readLines(kube, source, { ...rest, sinceTime, follow }, onEntry);
  const entries: LogEntry[] = [];
  await readLines(kube, source, { ...rest, sinceTime }, (entry) => entries.push(entry));
  const last = entries.at(-1)?.time ?? "";
  keepLast(entries, tailLines);
  entries.forEach((entry) => onEntry(entry));
  const later = { signal: rest.signal, follow, sinceTime: last.replace(/\.\d+/, "") || sinceTime };
  if (follow) await readLines(kube, source, later, (entry) => entry.time > last && onEntry(entry));
}

async function readLines(
  kube: KubeClient,
  { pod, container }: LogSource,
  { signal, ...query }: ReadOptions,
  onEntry: (entry: LogEntry) => unknown,
): Promise<void> {
  const target = withQuery(pathOf(Pods, podRefOf(pod), "log"), { container, timestamps: true, ...query });
  // The pod may have been deleted since it was listed.
  const response = await kube.stream({ target, signal }).catch(ignoreStatus(400, 404));
  if (!response) return;
  for await (const line of lines(response.body)) {
    const parsed = parseLogLine(line);
    const marked = parsed && isWorker(pod) ? splitWorkerName(parsed.text) : undefined;
    if (!parsed || (isWorker(pod) && marked?.name !== workerNameOf(pod))) continue;
    onEntry({ time: parsed.time, text: (marked ?? parsed).text, pod: pod.metadata.name, source: pod });
  }
}

/**
 * Passes each pod's last lines and then every new line to `show`, including those of new pods, until `signal`
 * aborts. The function need not exist yet.
 */
export async function follow(
  kube: KubeClient,
  query: LogQuery,
  show: (entry: LogEntry) => void,
  signal: AbortSignal,
): Promise<void> {
  await Promise.all(query.namespaces.map((namespace) => followIn(namespace, kube, query, show, signal)));
}

async function followIn(
  namespace: string,
  kube: KubeClient,
  query: LogQuery,
  show: (entry: LogEntry) => void,
  signal: AbortSignal,
): Promise<void> {
  const { pod, tailLines, readUntil } = query;
  const scope = podScope(namespace, pod);
  /** By the UID of a pod or worker: its containers that are being read, and what ends those reads. */
  const followed = new Map<string, { containers: Set<string>; gone: AbortController }>();

  /**
   * Reads a log for as long as its pod exists. It reconnects, because the stream ends when the container
   * restarts or a proxy times out.
   */
  const keepReading = async (source: LogSource, tail: number | undefined, signal: AbortSignal) => {
    const { uid, name } = source.pod.metadata;
    let last = readUntil?.get(sourceKey(source)) ?? "";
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
    const { containers, gone } = getOrCreate(followed, pod.metadata.uid, () => ({
      containers: new Set<string>(),
      gone: linkedAbortController(signal),
    }));
    for (const source of sourcesOf(pod, query).filter(({ container }) => !containers.has(container))) {
      containers.add(source.container);
      void keepReading(source, tail, gone.signal);
    }
  };
  /** The stream of a worker does not end with it, and its last lines can come after it has gone. */
  const detach = (isGone: (uid: string) => boolean) => {
    for (const [uid, { gone }] of followed)
      if (isGone(uid) && followed.delete(uid)) setTimeout(() => gone.abort(), MINUTE).unref();
  };
  const update = (pods: FunctionPod[], isConcerned: (uid: string) => boolean, tail?: number) => {
    const present = withWorkers(pods);
    detach((uid) => isConcerned(uid) && !present.some(({ metadata }) => metadata.uid === uid));
    for (const each of present) attach(each, tail);
  };
  await listAndWatch(
    { kube, kind: Pods, scope },
    {
      replace: ({ items }) => update(items, () => true, tailLines),
      change: (pod, deleted) => update(deleted ? [] : [pod], (uid) => ofPod(uid) === pod.metadata.uid),
      health: (error) => error && warnOnce(`Cannot watch for new pods: ${messageOf(error)}`),
    },
    signal,
  );
}
