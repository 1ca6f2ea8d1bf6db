import { KIB, lines, MIB } from "../base/streams.ts";
import { SECOND, sleepOrAbort } from "../base/time.ts";
import { pathOf, withQuery, type KubeClient } from "../kube/client.ts";
import { Pods } from "../kube/kinds.ts";
import type { Ref } from "../kube/objects.ts";
import { outputOf } from "./log-filter.ts";
import { BUILDER_CONTAINER } from "./builder-pod.ts";

/** Less than is kept at the end, because every update is a write to etcd and an event for each watcher. */
const LONGEST_TAIL = 16 * KIB;
const UPDATE_EVERY_MS = 1.5 * SECOND;

/** What a build that floods its log may cost us. The kubelet keeps 10 MiB of earlier builds. */
const MOST_READ = 32 * MIB;
const MOST_CONNECTIONS = 5;

/** Gives `onTail` the end of a build's output now and then, when it has changed, until `signal` aborts. It never rejects. */
export async function followBuild(
  kube: KubeClient,
  { pod, source, redact }: { pod: Ref; source: string; redact: (line: string) => string },
  onTail: (tail: string) => void,
  signal: AbortSignal,
): Promise<void> {
  const target = withQuery(pathOf(Pods, pod, "log"), {
    container: BUILDER_CONTAINER,
    follow: true,
    limitBytes: MOST_READ,
  });
  let [output, given] = ["", ""];
  const report = () => {
    const tail = output.slice(-LONGEST_TAIL).toWellFormed();
    if (tail && tail !== given) onTail((given = tail));
  };
  const read = async () => {
    const { body } = await kube.stream({ target, signal });
    const pick = outputOf(source);
    output = "";
    for await (const line of lines(body)) {
      const shown = pick(line);
      if (shown !== undefined) output += `${redact(shown)}\n`;
      if (output.length > 2 * LONGEST_TAIL) output = output.slice(-LONGEST_TAIL);
    }
  };

  const timer = setInterval(report, UPDATE_EVERY_MS);
  // Only a broken connection is made again. The build's own answer brings its output in any case.
  for (let tries = 1; tries <= MOST_CONNECTIONS && !signal.aborted; tries++) {
    if (
      await read().then(
        () => true,
        () => false,
      )
    )
      break;
    await sleepOrAbort(2 ** tries * SECOND, signal);
  }
  clearInterval(timer);
  report();
}
