import { stripVTControlCharacters } from "node:util";
import type { FunctionPod } from "../../api/function-pods.ts";
import { Functions } from "../../api/kinds.ts";
import { FETCHER_CONTAINER, Label } from "../../api/names.ts";
import { messageOf, UserError } from "../../base/errors.ts";
import { lines } from "../../base/streams.ts";
import { terminationSignal } from "../../base/time.ts";
import { ignoreStatus, pathOf, withQuery, type KubeClient, type Scope } from "../../kube/client.ts";
import { Pods } from "../../kube/kinds.ts";
import { listAndWatch } from "../../kube/list-watch.ts";
import { refOf, selector } from "../../kube/objects.ts";
import { action, integer, oneOf, text, toggle } from "../support/flags.ts";
import { podNamespaces } from "../support/install.ts";
import { listPods, mustGet, NAME } from "../support/objects.ts";
import { note, print } from "../support/output.ts";

interface Entry {
  time: string;
  pod: string;
  text: string;
}

interface Source {
  pod: FunctionPod;
  container: string;
  id: string;
}

export const log = action({
  names: ["log", "logs"],
  summary: "print what a function's pods have written",
  flags: {
    ...NAME,
    follow: toggle("go on printing, from new pods too", "f"),
    reverse: toggle("newest first", "r"),
    recordcount: integer("how many lines to show (default 20)"),
    detail: toggle("put the time and the pod before each line", "d"),
    pod: text("only this pod"),
    "all-pods": toggle("every pod, which is the default"),
    dbtype: oneOf(["kubernetes"], "where the logs are read"),
  },
  async run(flags, session) {
    const connection = await session.connect();
    const { kube } = connection;
    const { name, pod, recordcount: tailLines = 20 } = flags;
    await mustGet(connection, Functions, name);
    const scope = {
      labelSelector: selector({ [Label.functionName]: name }),
      fieldSelector: pod && `metadata.name=${pod}`,
    };
    const show = (entry: Entry) =>
      print(flags.detail ? `${entry.time} ${entry.pod} ${entry.text}` : entry.text);

    if (flags.follow) {
      const followIn = (namespace: string) =>
        follow({ kube, scope: { ...scope, namespace }, tailLines, show });
      return void (await Promise.all((await podNamespaces(connection)).map(followIn)));
    }
    const sources = (await listPods(connection, scope)).flatMap(sourcesOf);
    if (sources.length === 0) {
      throw new UserError(
        `Function "${name}" has no pod${pod ? ` ${pod}` : ""} now, and logs go with their pod. Call it, or pass --follow.`,
      );
    }
    const entries: Entry[] = [];
    await Promise.all(
      sources.map((source) => read(kube, source, { tailLines }, (entry) => entries.push(entry))),
    );
    entries.sort((a, b) => Date.parse(a.time) - Date.parse(b.time)).splice(0, entries.length - tailLines);
    (flags.reverse ? entries.reverse() : entries).forEach(show);
  },
});

async function follow(options: {
  kube: KubeClient;
  scope: Scope;
  tailLines: number;
  show: (entry: Entry) => void;
}) {
  const { kube, scope, tailLines, show } = options;
  const signal = terminationSignal();
  const followed = new Set<string>();
  const attach = (pod: FunctionPod, tail?: number) => {
    for (const source of sourcesOf(pod).filter(({ id }) => !followed.has(id))) {
      followed.add(source.id);
      read(kube, source, { tailLines: tail, follow: true, signal }, show).catch((error: unknown) => {
        if (!signal.aborted) note(`Lost the log of ${pod.metadata.name}: ${messageOf(error)}`);
      });
    }
  };
  await listAndWatch(
    { kube, kind: Pods, scope },
    {
      replace: ({ items }) => items.forEach((pod) => attach(pod, tailLines)),
      change: (pod, deleted) => deleted || attach(pod),
      health: (error) => error && note(`Cannot watch for new pods: ${messageOf(error)}`),
    },
    signal,
  );
}

function sourcesOf(pod: FunctionPod): Source[] {
  return (pod.status?.containerStatuses ?? []).flatMap(({ name, containerID }) =>
    containerID && name !== FETCHER_CONTAINER ? { pod, container: name, id: containerID } : [],
  );
}

async function read(
  kube: KubeClient,
  { pod, container }: Source,
  { signal, ...query }: { tailLines?: number; follow?: true; signal?: AbortSignal },
  onEntry: (entry: Entry) => unknown,
): Promise<void> {
  const target = withQuery(pathOf(Pods, refOf(pod), "log"), { container, timestamps: true, ...query });
  // The pod may have been reaped since it was listed.
  const answer = await kube.stream({ target, signal }).catch(ignoreStatus(400, 404));
  if (!answer) return;
  for await (const line of lines(answer.body)) {
    const space = line.indexOf(" ");
    onEntry({
      time: line.slice(0, space),
      pod: pod.metadata.name,
      text: stripVTControlCharacters(line.slice(space + 1)).trimEnd(),
    });
  }
}
