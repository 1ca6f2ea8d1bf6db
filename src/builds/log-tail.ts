/** Follows the log of a builder pod, so that a Package's status shows the output of a build while it runs. */

import { KIB, lines, MIB } from "../base/streams.ts";
import { periodic } from "../base/periodic.ts";
import { backoff, MINUTE, SECOND, sleepOrAbort } from "../base/time.ts";
import type { Context } from "../component/context.ts";
import { pathOf, withQuery } from "../kube/client.ts";
import { Pods } from "../kube/kinds.ts";
import type { Ref } from "../kube/objects.ts";
import { buildLogFilter } from "./log-filter.ts";
import { BUILDER_CONTAINER } from "./builder-pod.ts";

/**
 * This is smaller than the final log, because every update is a write to etcd and an event for each watcher.
 */
const MAX_TAIL_LENGTH = 16 * KIB;
const UPDATE_INTERVAL_MS = 1.5 * SECOND;

/**
 * Limits the cost of a build that floods its log. Up to 10 MiB of this can be earlier builds, which the
 * kubelet keeps.
 */
const MAX_READ_BYTES = 32 * MIB;
const MAX_CONNECTIONS = 5;

/**
 * Calls `onTail` at intervals with the end of the build's output, if that has changed, until `signal` aborts.
 * It never rejects.
 */
export async function tailBuildLog(
  { kube, log }: Context,
  { pod, source, redact }: { pod: Ref; source: string; redact: (line: string) => string },
  onTail: (tail: string) => void,
  signal: AbortSignal,
): Promise<void> {
  const query = { container: BUILDER_CONTAINER, follow: true, limitBytes: MAX_READ_BYTES };
  const target = withQuery(pathOf(Pods, pod, "log"), query);
  let [output, reported] = ["", ""];
  const report = () => {
    const tail = output.slice(-MAX_TAIL_LENGTH).toWellFormed();
    if (tail && tail !== reported) onTail((reported = tail));
  };
  const read = async () => {
    const { body } = await kube.stream({ target, signal });
    const filter = buildLogFilter(source);
    output = "";
    for await (const line of lines(body)) {
      const shown = filter(line);
      if (shown !== undefined) output += `${redact(shown)}\n`;
      if (output.length > 2 * MAX_TAIL_LENGTH) output = output.slice(-MAX_TAIL_LENGTH);
    }
  };

  void periodic({ name: "build-log", intervalMs: UPDATE_INTERVAL_MS, log, signal }, report);
  // Only a broken connection is opened again. The builder's response contains the output in any case.
  for (let attempt = 1; attempt <= MAX_CONNECTIONS && !signal.aborted; attempt++) {
    try {
      await read();
      break;
    } catch {
      await sleepOrAbort(backoff(attempt, 2 * SECOND, MINUTE), signal);
    }
  }
  report();
}
