/** Reads the logs of a function's pods. */

import { stripVTControlCharacters } from "node:util";
import { FUNCTION_SELECTOR, type FunctionPod } from "../../api/function-pods.ts";
import { FETCHER_CONTAINER } from "../../api/names.ts";
import { lines } from "../../base/streams.ts";
import { ignoreStatus, pathOf, withQuery, type KubeClient, type Scope } from "../../kube/client.ts";
import { Pods } from "../../kube/kinds.ts";
import { refOf } from "../../kube/objects.ts";
import { runsFunction } from "../resources/generic-commands.ts";

export interface LogEntry {
  time: string;
  pod: string;
  text: string;
}

export interface LogSource {
  pod: FunctionPod;
  container: string;
}

export function podScope(namespace: string, pod: string | undefined): Scope {
  return { namespace, labelSelector: FUNCTION_SELECTOR, fieldSelector: pod && `metadata.name=${pod}` };
}

/** Returns the last log lines, oldest first, or `undefined` if the function has no pod. */
export async function recentLog(
  kube: KubeClient,
  query: { namespaces: string[]; name: string; pod?: string; tailLines: number },
): Promise<LogEntry[] | undefined> {
  const { namespaces, name, pod, tailLines } = query;
  const lists = await Promise.all(namespaces.map((namespace) => kube.list(Pods, podScope(namespace, pod))));
  const sources = lists.flatMap(({ items }) => items.flatMap((each) => sourcesOf(each, name)));
  if (sources.length === 0) return undefined;
  const entries: LogEntry[] = [];
  await Promise.all(
    sources.map((source) => readLog(kube, source, { tailLines }, (entry) => entries.push(entry))),
  );
  entries.sort((a, b) => Date.parse(a.time) - Date.parse(b.time)).splice(0, entries.length - tailLines);
  return entries;
}

/** Returns the containers of a pod that have a log of the function `fn`. */
export function sourcesOf(pod: FunctionPod, fn: string): LogSource[] {
  if (!runsFunction(pod, fn)) return [];
  return (pod.status?.containerStatuses ?? []).flatMap(({ name, containerID }) =>
    containerID && name !== FETCHER_CONTAINER ? { pod, container: name } : [],
  );
}

export async function readLog(
  kube: KubeClient,
  { pod, container }: LogSource,
  { signal, ...query }: { tailLines?: number; sinceTime?: string; follow?: true; signal?: AbortSignal },
  onEntry: (entry: LogEntry) => unknown,
): Promise<void> {
  const target = withQuery(pathOf(Pods, refOf(pod), "log"), { container, timestamps: true, ...query });
  // The pod may have been deleted since it was listed.
  const response = await kube.stream({ target, signal }).catch(ignoreStatus(400, 404));
  if (!response) return;
  for await (const line of lines(response.body)) {
    const space = line.indexOf(" ");
    onEntry({
      time: line.slice(0, space),
      pod: pod.metadata.name,
      text: stripVTControlCharacters(line.slice(space + 1)).trimEnd(),
    });
  }
}
