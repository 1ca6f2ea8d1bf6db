/** Prints the logs of a changing set of functions. */

import { linkedAbortController } from "../../../base/time.ts";
import type { KubeClient } from "../../../kube/client.ts";
import { keyOf, type Ref } from "../../../kube/objects.ts";
import { podNamespaces } from "../../client/discovery.ts";
import { follow, type LogEntry } from "../../client/logs.ts";
import { formatError } from "../../framework/format-error.ts";
import { print, warnOnce } from "../../output/terminal.ts";

const MAX_REMEMBERED_LINES = 1000;

/**
 * Hides the repeats of a load error. The executor keeps trying code that has failed to load, each time in a new pod
 * that prints the same lines.
 */
export class RepeatFilter {
  /** The pods that had printed a line before the current deploy. */
  readonly #earlierPods = new Set<string>();
  /** The lines of the other pods, each with the first pod that printed it. */
  readonly #lines = new Map<string, string>();
  #hasFailed = false;

  onDeploy(): void {
    for (const pod of this.#lines.values()) this.#earlierPods.add(pod);
    this.#lines.clear();
    this.#hasFailed = false;
  }

  onFailure(): void {
    this.#hasFailed = true;
  }

  /** Records a line, and returns whether to print it. */
  accept(pod: string, line: string): boolean {
    if (this.#earlierPods.has(pod)) return true;
    if (!this.#lines.has(line) && this.#lines.size < MAX_REMEMBERED_LINES) this.#lines.set(line, pod);
    return !this.#hasFailed || (this.#lines.get(line) ?? pod) === pod;
  }
}

export class LogStreams {
  readonly repeats = new RepeatFilter();
  readonly #kube: KubeClient;
  readonly #signal: AbortSignal;
  readonly #streams = new Map<string, AbortController>();

  constructor(kube: KubeClient, signal: AbortSignal) {
    this.#kube = kube;
    this.#signal = signal;
  }

  /** Follows these functions from now on, and no others. */
  follow(functions: Ref[]): void {
    const wanted = new Map(functions.map((fn) => [keyOf(fn), fn]));
    for (const [key, stream] of this.#streams) {
      if (wanted.delete(key)) continue;
      stream.abort();
      this.#streams.delete(key);
    }
    for (const [key, fn] of wanted) {
      const stream = linkedAbortController(this.#signal);
      this.#streams.set(key, stream);
      this.#print(fn, stream.signal).catch((error: unknown) => {
        // The next deploy tries again.
        this.#streams.delete(key);
        warnOnce(`Cannot read the log of ${fn.name}. ${formatError(error)}`);
      });
    }
  }

  async #print({ namespace, name }: Ref, signal: AbortSignal): Promise<void> {
    const namespaces = await podNamespaces({ kube: this.#kube, namespace });
    const show = ({ pod, text }: LogEntry) => {
      const line = `${name} | ${text}`;
      if (this.repeats.accept(pod, line)) print(line);
    };
    await follow(this.#kube, { namespaces, name, tailLines: 0 }, show, signal);
  }
}
